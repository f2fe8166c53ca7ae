"""The threads of one solve."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import pfem
from pfem.base.parallel import limited_threads, meanwhile, sparse, thread_map, thread_sum
from pfem.base.parallel.cached import cached_property
from pfem.base.parallel.owned import Owned
from pfem.base.parallel.threads import stop_if_unwanted
from pfem.fem.constraints import submatrix
from pfem.studies.transient import methods


@pytest.mark.parametrize("threads", [1, 4])
def test_outcomes_keep_their_order_and_the_earliest_error_is_raised(threads):
    def work(item):
        if item in (17, 18, 40):
            raise IndexError(item)
        return item

    with limited_threads(threads):
        assert thread_map(lambda item: thread_map(str, [item, 0])[0], range(50)) == list(map(str, range(50)))
        with pytest.raises(IndexError, match="17"):
            thread_map(work, range(50))
        with meanwhile(lambda: work(40)) as outcome:
            pass
        with pytest.raises(IndexError, match="40"):
            outcome()


def squares():
    with limited_threads(2):
        raise SystemExit(thread_map(lambda item: item**2, range(4)) != [0, 1, 4, 9])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_does_not_wait_for_its_parents_threads():
    with pytest.raises(SystemExit):
        squares()
    child = multiprocessing.get_context("fork").Process(target=squares, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_cached_value_is_computed_once_and_holds_up_no_other_instance():
    both, calls = threading.Barrier(2, timeout=60), []

    class Meeting:
        @cached_property
        def value(self):
            calls.append(self)
            return both.wait()

    first, second = Meeting(), Meeting()
    with limited_threads(3):
        found = thread_map(lambda one: one.value, [first, first, second])
    assert len(calls) == 2 and found[0] == found[1] != found[2]


def test_sums_and_blocks_of_rows_agree_with_dense_algebra(monkeypatch):
    monkeypatch.setattr(sparse, "_WORTH_A_THREAD", 10)
    rng = np.random.default_rng(0)
    dense, x = rng.random((30, 20)) * (rng.random((30, 20)) < 0.3), rng.random(20)
    dense[[0, 14, 15, 29]] = 0
    matrix = sp.csr_array(dense)
    with limited_threads(3):
        assert len(sparse.row_blocks(matrix)) == 3
        np.testing.assert_allclose(sparse.multiplier(matrix)(x), dense @ x)
        np.testing.assert_allclose(sparse.by_rows(lambda rows: matrix[rows], len(dense), matrix.nnz).toarray(), dense)
        rows, columns = np.flatnonzero(dense[:, 0] < 0.5), np.arange(1, 20, 2)
        np.testing.assert_array_equal(submatrix(1j * matrix, rows, columns).toarray(), 1j * dense[rows][:, columns])
        np.testing.assert_allclose(thread_sum(20, lambda row: (np.arange(20), row), dense), dense.sum(axis=0))
        assert not thread_sum(2, tuple, []).any()


def test_a_block_that_fails_does_not_wait_for_long_work():
    has_started, rounds = threading.Event(), []

    def long_work():
        has_started.set()
        while len(rounds) < 1000:
            rounds.append(stop_if_unwanted())
            time.sleep(0.01)

    with limited_threads(2), pytest.raises(KeyError), meanwhile(long_work):
        has_started.wait()
        raise KeyError
    assert len(rounds) < 1000


def test_what_a_passing_thread_asked_for_is_made_and_freed_by_one_thread():
    threads, is_freed = [], threading.Event()

    class Noting:
        def __init__(self):
            threads.append(threading.current_thread())

        def __del__(self):
            threads.append(threading.current_thread())
            is_freed.set()

    with ThreadPoolExecutor(1) as pool:
        owned = pool.submit(Owned, Noting).result()
        assert isinstance(pool.submit(Owned, lambda: 1 / 0).exception(), ZeroDivisionError)
    assert isinstance(owned.value, Noting)
    del owned
    assert is_freed.wait(30) and threads[0] is threads[1] and threads[0].is_alive()


def test_a_script_that_keeps_a_factor_from_another_thread_ends_cleanly():
    script = """
import concurrent.futures, scipy.sparse as sp
from pfem.pls.factor import Factor
with concurrent.futures.ThreadPoolExecutor(1) as pool:
    kept = [pool.submit(Factor, size * sp.eye_array(3, format="csr")) for size in (0, 1)]
print(type(kept[0].exception()).__name__, kept[1].result().entries > 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "RuntimeError True\n", "")


@pytest.mark.parametrize(
    "tables",
    [
        {},
        {
            "mesh": {"box": [[0, 1]] * 2, "cells": 6},
            "equation": {"conductivity": "1 + u", "source": "1 + x", "capacity": 1},
            "quantities": {"probe": {"point": [0.3, 0.7]}},
            "time": {"end": 0.2, "initial": 0, "outputs": 2},
        },
    ],
    ids=["steady", "stepped"],
)
def test_a_run_gives_the_same_numbers_on_any_number_of_threads(tables, monkeypatch):
    monkeypatch.setattr(methods, "_WORTH_A_THREAD", 0)
    case = {
        "mesh": {"box": [[0, 1]] * 3, "cells": 12, "degree": 2},
        "equation": {"conductivity": 1, "source": "1 + x"},
        "regions": {"core": {"where": "x < 0.5 and y < 0.5", "conductivity": 30}},
        "boundaries": {"xmax": {"h": 3, "ambient": 0}},
        "quantities": {"probe": {"point": [0.3, 0.7, 0.2]}},
    }
    found = []
    for threads in 1, 4:
        with limited_threads(threads):
            solution = pfem.solve(case | tables)
            found.append((solution.quantities, solution.field.node_variance.tolist()))
    assert found[0] == found[1]
