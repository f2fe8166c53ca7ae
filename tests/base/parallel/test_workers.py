"""Where runs are done: real processes and a real Dask cluster, with real kills."""

import importlib.util
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from worker_states import Adder

import pfem
from pfem.base.parallel import dask, dispatch
from pfem.base.parallel.dispatch import LostTask
from pfem.base.parallel.pool import WorkerPool
from pfem.base.parallel.tasks import Chain
from pfem.studies.result import Execution

MESHES = Path(__file__).parents[3] / "meshes"
CASE = """
parameters.k = 1
mesh.file = "plate.msh"
equation = { conductivity = "k", source = 1 }
boundaries.rest.value = 0
quantities.u.average = "all"
"""
QUIET_CLUSTER = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": 50,
}
posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


@pytest.fixture
def case(tmp_path):
    shutil.copy(MESHES / "nafems_t4.msh", tmp_path / "plate.msh")
    (tmp_path / "case.toml").write_text(CASE)
    return tmp_path / "case.toml"


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def stamps(case):
    return {path.parent.name: path.stat().st_mtime_ns for path in case.parent.glob("case.results/runs/*/run.json")}


def test_a_task_that_kills_its_workers_is_given_up_and_the_rest_go_on(monkeypatch):
    monkeypatch.setattr(dispatch, "_MOST_DEATHS", 2)
    sent = []

    def payload():
        sent.append(1)
        return pickle.dumps(Adder)

    chains = [Chain(payload, tasks) for tasks in ([1, 2, 3], [10, "die", 20], [5, 5], [7])]
    with WorkerPool(Execution(jobs=2)) as workers:
        outcomes = {(number, place): outcome for number, place, outcome in workers.run(chains)}
    assert isinstance(outcomes.pop((1, 1)), LostTask)
    totals, processes, threads = zip(*(outcomes[key] for key in sorted(outcomes)), strict=True)
    assert totals == (1, 3, 6, 10, 20, 5, 10, 7) and set(threads) == {1}
    assert len(sent) <= 4 and not any(map(psutil.pid_exists, processes))


@posix_only
@pytest.mark.slow
def test_a_sweep_survives_a_dead_worker_ctrl_c_and_a_kill(case):
    values = list(range(1, 41))
    script = case.with_name("plain.py")
    script.write_text(f"import pfem\nprint(len(pfem.sweep('case.toml', {{'parameters.k': {values}}}, jobs=2)))")
    vary = "parameters.k=" + ",".join(map(str, values))

    def start(*words):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        return subprocess.Popen([sys.executable, *words], cwd=case.parent, **options)

    def has_ended(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    kept = {}
    for how, status in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        with start("-m", "pfem", "sweep", "case.toml", "--vary", vary, "--jobs", "2") as process:
            wait_until(lambda known=kept: len(stamps(case)) >= len(known) + 3)
            workers = psutil.Process(process.pid).children(recursive=True)
            os.killpg(process.pid, how)
            assert "Traceback" not in process.communicate()[1] and process.returncode == status
        wait_until(lambda started=workers: all(map(has_ended, started)))
        assert len(workers) == 2 and kept.items() < stamps(case).items()
        # A run that was caught in its commit does not count.
        kept = {
            name: stamp for name, stamp in stamps(case).items() if not list(case.parent.glob(f"*/runs/{name}/.pfem*"))
        }
    with start(script.name) as process:
        wait_until(lambda: len(stamps(case)) >= len(kept) + 3)
        psutil.Process(process.pid).children()[0].kill()
        assert process.communicate()[0] == "40\n"
    finished = stamps(case)
    rows = pfem.sweep(case, {"parameters.k": values}, jobs=1)
    assert kept.items() < finished.items() and stamps(case) == finished
    assert [row["u.mean"] * row["parameters.k"] for row in rows] == pytest.approx([rows[0]["u.mean"]] * 40)
    assert not list(case.parent.rglob(".pfem*"))


@posix_only
@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker_gives_the_same_numbers(case, monkeypatch):
    distributed = pytest.importorskip("distributed")
    variations = {"parameters.k": range(1, 13)}
    uncertain = pfem.load_case(case, {"parameters.k": {"distribution": "lognormal", "mean": 1, "std": 0.3}})
    local_rows, local_summary = pfem.sweep(case, variations, jobs=1, out=False), pfem.solve(uncertain, jobs=1).summary
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **QUIET_CLUSTER) as cluster:
        address, submit, loaded, slots = cluster.scheduler_address, dask.DaskCluster.submit, set(), []
        assert pfem.solve(uncertain, scheduler=address).summary == local_summary
        processes = {nanny.worker_address: nanny.pid for nanny in cluster.workers.values()}

        def submit_and_kill(self, slot, payload, message):
            # The workers cannot have read what is no longer there.
            case.with_name("plate.msh").unlink(missing_ok=True)
            future = submit(self, slot, payload, message)
            loaded.add((slot[0], self._payloads[slot[0]][1].key))
            slots.append(slot)
            if len(slots) == 5:
                os.kill(processes[slot[0]], signal.SIGKILL)
            return future

        monkeypatch.setattr(dask.DaskCluster, "submit", submit_and_kill)
        rows = pfem.sweep(case, variations, scheduler=address)
    assert [row | {"folder": None} for row in rows] == local_rows
    assert len(slots) > 12 and len(loaded) == len(dict(loaded)) >= 2, "the mesh travels once to each worker"
    assert len(list(case.parent.glob("case.results/runs/*/solution.vtu"))) == 12


def test_a_dask_worker_that_finds_a_bare_folder_called_pfem(case, tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "pfem").mkdir()

    def find_only_the_folder():
        from importlib.machinery import PathFinder
        from importlib.util import module_from_spec

        sys.modules["pfem"] = module_from_spec(PathFinder.find_spec("pfem", [str(tmp_path)]))

    with distributed.LocalCluster(n_workers=1, **QUIET_CLUSTER) as cluster, cluster.get_client() as client:
        client.run(find_only_the_folder)
        with pytest.raises(pfem.InputError, match="a folder or a file called pfem"):
            pfem.sweep(case, {"parameters.k": [1]}, scheduler=cluster.scheduler_address)


def test_a_scheduler_that_does_not_answer(case, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(dask, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(pfem.InputError, match="no Dask scheduler answers"):
            pfem.sweep(case, {"parameters.k": [1]}, scheduler=f"tcp://127.0.0.1:{held.getsockname()[1]}")
    assert not case.with_suffix(".results").exists()


@pytest.mark.parametrize("jobs", [0, -1, 1.5, "2"])
def test_jobs_must_be_a_count(case, jobs):
    with pytest.raises(pfem.InputError, match="jobs"):
        pfem.sweep(case, {"parameters.k": [1]}, jobs=jobs)


def test_a_function_reaches_a_dask_worker_that_lacks_its_file(tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "soils.py").write_text("SCALE = 3\n\n\ndef conductivity(x, a):\n    return SCALE * a + 0 * x\n")
    spec = importlib.util.spec_from_file_location("soils", tmp_path / "soils.py")
    soils = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(soils)
    rod = {
        "parameters": {"a": 1},
        "mesh": {"box": [[0, 1]], "cells": 4},
        "equation": {"conductivity": soils.conductivity},
        "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 1}},
        "quantities": {"q": {"inflow": "xmax"}},
    }
    with pytest.MonkeyPatch.context() as patch, distributed.LocalCluster(n_workers=1, **QUIET_CLUSTER) as cluster:
        patch.setitem(sys.modules, "soils", soils)
        rows = pfem.sweep(rod, {"parameters.a": [1, 2]}, scheduler=cluster.scheduler_address)
    assert [row["q.mean"] for row in rows] == pytest.approx([3, 6])
