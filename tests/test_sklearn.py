"""Life among other libraries: scikit-learn's conventions, and pools of processes."""

import multiprocessing
from functools import partial

import jax
import joblib
import numpy as np
import pandas as pd
import pytest
from cases import assert_same, fit, low
from sklearn.utils.estimator_checks import parametrize_with_checks

import pcca
from pcca.sklearn import PartialCCA

VIEWS = {"a": [0], "b": [1]}


@parametrize_with_checks([PartialCCA(VIEWS, model="ppcca", n_components=1)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([PartialCCA(VIEWS)])
def test_estimator_checks_of_the_default_model(estimator, check):
    check(estimator)


def test_an_array_of_objects_keeps_its_numbers_and_categories():
    views, x = low()
    table = pd.concat([*views.values(), x.assign(size=np.where(x["size"] > 0, "l", "s"))], axis=1)
    estimator = PartialCCA({"a": range(5), "b": range(5, 9)}, [9, 11], model="ppcca")
    scores = estimator.fit_transform(table)
    np.testing.assert_allclose(estimator.fit_transform(table.to_numpy()), scores)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("how", [*multiprocessing.get_all_start_methods(), "loky", "threading"])
def test_fits_come_back_from_workers(how):
    work = partial(fit, *low(60))
    if how in ("loky", "threading"):
        fits = joblib.Parallel(2, backend=how, timeout=120)(joblib.delayed(work)() for _ in "ab")
    else:
        with multiprocessing.get_context(how).Pool(1) as pool:
            fits = [pool.apply_async(work).get(120)]
    for result in fits:
        assert_same(result, work())


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_refuses_jax_rather_than_hang():
    work = partial(fit, *low(60), model="ppcca", n_components=1)
    work(), jax.devices()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(work).get(60).n_rows == 60
        with pytest.raises(pcca.InputError, match="spawn"):
            pool.apply_async(partial(work, method="nuts")).get(60)
