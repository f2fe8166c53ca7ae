"""Machines with little memory, a read-only install and home, or a full temporary folder."""

import errno
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import pfem
from pfem.base.memory import cgroup_limits
from pfem.base.temporary import TemporaryFolderError, temporary_folder
from pfem.case import load_case
from pfem.mesh.cad import mesher
from pfem.model.meshing import build_mesh

ROD = {
    "parameters": {"k": 1},
    "mesh": {"box": [[0, 1]], "cells": [8]},
    "equation": {"conductivity": "k", "source": 1},
    "boundaries": {"rest": {"value": 0}},
}
NO_LIMIT = 9223372036854771712  # as cgroup 1 writes it
COMPILE = "from kernels import double; print(double(21))"


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {"memory.max": 500}, 500),
        (None, {"memory.max": 500}, 500),
        ("0::/job/step", {"job/memory.max": 300, "job/step/memory.max": "max", "other/memory.max": 1}, 300),
        ("0::/job/step", {"job/memory.max": 300, "job/step/memory.max": 200}, 200),
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/job:1\n0::/",
            {
                "memory/memory.limit_in_bytes": NO_LIMIT,
                "memory/slurm/memory.limit_in_bytes": 400,
                "memory/other/memory.limit_in_bytes": 1,
            },
            400,
        ),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 600}, 600),
        ("0::/user", {"user/memory.max": "max"}, None),
        (None, {}, None),
    ],
)
def test_the_memory_limits_of_control_groups(groups, files, limit, tmp_path):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert min(cgroup_limits(tmp_path), default=None) == limit


def python(script, folder):
    """With a file for a home, in which not even root can make a folder."""
    (folder / "home").touch()
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "MPLCONFIG", "NUMBA_"))}
    environment = kept | {"HOME": str(folder / "home"), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    return done.stdout, done.stderr


@pytest.fixture
def kernels(tmp_path):
    (tmp_path / "kernels.py").write_text("from pfem.pls._compile import compiled\ndouble = compiled(lambda x: 2 * x)")
    return tmp_path


def test_compiled_code_is_cached_where_it_can_be(kernels):
    assert python(COMPILE, kernels) == ("42\n", "") and list(kernels.glob("__pycache__/*.nbc"))


def test_compiled_code_needs_no_folder_for_its_cache(kernels):
    (kernels / "__pycache__").touch()
    assert python(COMPILE, kernels) == ("42\n", "")


def test_compiled_code_needs_no_space_for_its_cache(kernels):
    pytest.importorskip("resource")
    no_space = "import numba, resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    assert python(no_space + COMPILE, kernels) == ("42\n", "")


@pytest.mark.parametrize("module", ["sweep_report", "pages"])
def test_pictures_need_no_home(module, tmp_path):
    assert python(f"import pfem.publish.{module}", tmp_path) == ("", "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_temporary_folder_stops_a_sweep_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "rb+"))  # noqa: SIM115
    with pytest.raises(pfem.InputError, match=r"No space left.*TMPDIR"):
        pfem.sweep(ROD, {"parameters.k": [1, 2]}, jobs=1, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_temporary_folder_that_fills_keeps_the_finished_runs(tmp_path, monkeypatch):
    folders = [tempfile.TemporaryDirectory()]

    def only_once():
        if not folders:
            raise OSError(errno.ENOSPC, "No space left on device")
        return folders.pop()

    monkeypatch.setattr(tempfile, "TemporaryDirectory", only_once)
    with pytest.raises(pfem.InputError, match="TMPDIR"):
        pfem.sweep(ROD, {"parameters.k": [1, 2, 3]}, jobs=1, out=tmp_path)
    assert len((tmp_path / "sweep.csv").read_bytes().splitlines()) == 2


def test_a_full_temporary_folder_stops_propagation(monkeypatch):
    if not Path("/dev/full").exists():
        pytest.skip("needs a device that is always full")
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "rb+"))  # noqa: SIM115
    with pytest.raises(pfem.InputError, match="TMPDIR"):
        pfem.solve(ROD | {"parameters": {"k": {"distribution": "uniform", "low": 1, "high": 2}}}, jobs=1)


DISC = ROD | {"mesh": {"blocks": [{"region": "disc", "circle": {"centre": [0, 0], "radius": 1}}]}}


def test_the_folder_of_a_killed_process_is_removed_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "pfem-mesher-mine").mkdir()
    script = "import os, pfem.base.temporary as t\nwith t.temporary_folder('pfem-mesher-'): os._exit(0)"
    with temporary_folder("pfem-mesher-") as living:
        subprocess.run([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)
        assert len(list(tmp_path.iterdir())) == 3
        build_mesh(load_case(DISC))
        assert {path.name for path in tmp_path.iterdir()} == {living.name, "pfem-mesher-mine"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("mesh", [DISC["mesh"], {"file": Path(__file__).parents[1] / "meshes" / "heat_sink.step"}])
def test_a_full_temporary_folder_is_not_blamed_on_the_geometry(mesh, monkeypatch):
    script = "import resource, pfem.mesh.cad.worker as w; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)); w.main()"
    monkeypatch.setattr(mesher, "_COMMAND", [sys.executable, "-B", "-c", script])
    with pytest.raises(TemporaryFolderError, match=r"^(?!mesh).*temporary files cannot be written.*TMPDIR"):
        build_mesh(load_case(DISC | {"mesh": mesh}))
