"""What a kernel accepts from Python."""

import pickle
import sys

import numpy as np
import pytest

from nearkin import AutoKNNRegressor, KNNImputer, KNNRegressor, NeighborIndex
from nearkin.kernels.jit.compile import TypedKernel
from nearkin.kernels.jit.spans import Doubles
from nearkin.kernels.search.copying import copy_finite, count_found, scatter


def read_only(array):
    array = array.view()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "i2", "u4", "S4", "U1", "O", "M8[s]", "2f2"])
def test_another_dtype_is_refused_and_left_alone(dtype):
    array = np.zeros(4, dtype)
    before, references = array.tobytes(), sys.getrefcount(array)
    with pytest.raises((TypeError, ValueError)):
        scatter(array, 1, 4)
    assert (array.tobytes(), sys.getrefcount(array)) == (before, references)


@pytest.mark.parametrize("dtype", ["i4", "i8", "f2", "c8", np.dtype(float).newbyteorder()])
def test_only_floats_in_the_machines_byte_order_are_real(dtype):
    with pytest.raises(TypeError, match="dtype"):
        copy_finite(np.zeros(4, dtype), np.zeros(4))


@pytest.mark.parametrize("array", [np.zeros(8, np.int32)[::2], None, [0, 0]])
def test_only_contiguous_arrays_are_taken(array):
    with pytest.raises((TypeError, ValueError)):
        scatter(array, 1, 4)


def test_every_spelling_of_a_dtype_is_taken():
    unaligned = np.frombuffer(b"\0" + np.arange(3.0).tobytes(), np.float64, offset=1)
    assert copy_finite(unaligned, target := np.zeros(3, np.float32))
    assert target.tolist() == [0, 1, 2]
    count_found(np.array([4, -1], np.longlong), 2, counts := np.zeros(1, np.int64))
    assert counts[0] == 1


def test_an_input_may_be_read_only_but_an_output_may_not():
    source, target = read_only(np.ones(3)), np.zeros(3)
    with pytest.raises(ValueError, match="read-only"):
        copy_finite(source, read_only(target))
    assert not target.any()
    assert copy_finite(source, source[:0])
    assert copy_finite(source, target)
    assert target.all()


def test_a_kernel_cannot_write_to_an_input():
    @TypedKernel
    def overwrite(values: Doubles) -> None:
        values[0] = 1.0

    with pytest.raises(TypeError, match=r"as Out\["):
        overwrite(np.zeros(1))


def with_read_only_arrays(fitted):
    """A copy like those that joblib maps into its workers."""
    buffers = []
    stream = pickle.dumps(fitted, 5, buffer_callback=buffers.append)
    return pickle.loads(stream, buffers=[bytes(buffer) for buffer in buffers])


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_searches_take_read_only_rows_and_state(rng, algorithm):
    X, y = read_only(rng.normal(size=(600, 3))), read_only(rng.normal(size=600))
    index = NeighborIndex(X, algorithm=algorithm)
    np.testing.assert_equal(with_read_only_arrays(index).query(X, 3), index.query(X.copy(), 3))
    model = KNNRegressor(metric="manhattan", algorithm=algorithm).fit(X, y)
    np.testing.assert_equal(with_read_only_arrays(model).predict(X), model.predict(X))


def test_estimators_take_read_only_rows_and_state(rng):
    X, y = read_only(rng.normal(size=(200, 3))), read_only(rng.normal(size=200))
    model = AutoKNNRegressor().fit(X, y)
    np.testing.assert_equal(with_read_only_arrays(model).predict(X), model.predict(X.copy()))
    gappy = read_only(np.where(X > 1.5, np.nan, X))
    imputer = KNNImputer().fit(gappy)
    filled = with_read_only_arrays(imputer).transform(gappy)
    np.testing.assert_equal(filled, imputer.transform(gappy.copy()))
