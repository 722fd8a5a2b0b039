"""Pieces of work side by side, and BLAS's own threads."""

import threading

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import pcca
from pcca.inference import threads


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2, "blas"):
        yield


def blas_threads():
    return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}


def test_threads_change_no_answer():
    rng = np.random.default_rng(0)
    views = rng.standard_normal((1300, 1)) + rng.standard_normal((3, 1300, 25))
    views[rng.random(views.shape) < 0.1] = np.nan

    def tables():
        fit = pcca.fit(list(views), views[0, :, 0] > 0, groups=np.arange(1300) // 2, progress=False)
        return fit.correlations, fit.loadings, fit.coefficients, fit.components

    together = tables()
    with threadpool_limits(1, "blas"):
        for ours, alone in zip(together, tables(), strict=True):
            pd.testing.assert_frame_equal(ours, alone)


def test_an_error_stops_the_pieces_in_progress():
    started, ended = threading.Event(), []

    def piece(number):
        if number == 0:
            started.wait(10)
            raise KeyboardInterrupt
        started.set()
        for _ in range(1000):
            threads.stop_if_abandoned()
            threading.Event().wait(0.01)
        ended.append(number)

    with pytest.raises(KeyboardInterrupt):
        threads.side_by_side(piece, range(3), 100_000)
    assert started.is_set() and not ended


def test_the_users_setting_returns_whichever_block_ends_first():
    first, second = threads.threads_for(0), threads.threads_for(0)
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert min(blas_threads()) == 1
    second.__exit__(None, None, None)
    assert blas_threads() == {2}
