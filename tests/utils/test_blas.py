"""A fit holds BLAS to one thread, and leaves the process as it found it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from nearkin import AutoKNNRegressor
from nearkin.utils.blas import single_threaded_blas


def blas_threads():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def threads_under_limit(limit):
    with threadpool_limits(limit):
        return blas_threads()


@pytest.fixture
def elsewhere():
    """Calls a function in one other thread, which lives as long as the test."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda *call: pool.submit(*call).result()


@pytest.fixture
def found():
    if not (threads := blas_threads()) - {1}:
        pytest.skip("needs a BLAS with several threads")
    return threads


def test_another_thread_can_set_a_limit_after_a_fit(found, elsewhere, rng):
    AutoKNNRegressor().fit(rng.normal(size=(50, 2)), rng.normal(size=50))
    assert elsewhere(threads_under_limit, 1) == {1}
    assert blas_threads() == found


def test_the_first_of_two_fits_may_end_first(found, elsewhere):
    second = ExitStack()
    with single_threaded_blas():
        elsewhere(second.enter_context, single_threaded_blas())
    assert elsewhere(blas_threads) == {1}
    elsewhere(second.close)
    assert blas_threads() == elsewhere(blas_threads) == found


def test_a_fit_under_another_threads_limit(found, elsewhere):
    fit = ExitStack()
    with threadpool_limits(3):
        elsewhere(fit.enter_context, single_threaded_blas())
        assert elsewhere(blas_threads) == {1}
        elsewhere(fit.close)
        assert blas_threads() == {3}
    assert blas_threads() == found


@pytest.mark.parametrize("limit", [1, 3])
def test_a_limit_that_ends_during_a_fit_stays_lifted(limit, found, elsewhere):
    fit = ExitStack()
    with threadpool_limits(limit):
        elsewhere(fit.enter_context, single_threaded_blas())
    elsewhere(fit.close)
    assert blas_threads() == found


def test_a_failed_fit_lifts_the_limit(found):
    with pytest.raises(KeyboardInterrupt), single_threaded_blas():
        raise KeyboardInterrupt
    assert blas_threads() == found
