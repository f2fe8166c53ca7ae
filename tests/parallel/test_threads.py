"""The threads of one solve."""

import multiprocessing
import os
import threading

import numpy as np
import pytest
import scipy.sparse as sp

import pfem
from pfem.parallel import limited_threads, meanwhile, sparse, thread_map, thread_sum
from pfem.parallel.cached import cached_property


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
        np.testing.assert_allclose(sparse.by_rows(lambda rows: rows @ matrix.T, matrix).toarray(), dense @ dense.T)
        np.testing.assert_allclose(thread_sum(20, lambda row: (np.arange(20), row), dense), dense.sum(axis=0))
        assert not thread_sum(2, tuple, []).any()


def test_a_run_gives_the_same_numbers_on_any_number_of_threads():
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
            solution = pfem.solve(case)
            found.append((solution.quantities, solution.field.node_variance.tolist()))
    assert found[0] == found[1]
