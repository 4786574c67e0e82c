"""Volumes for the 3-D FFT's tests, on either device."""

import numpy as np


def random_volume(shape, dtype, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else 9 * real).astype(dtype)


def on(device, array):
    if device == "cpu":
        return array.copy()
    import cupy

    return cupy.asarray(array)


def assert_close(found, truth, dtype):
    """Assert that every item is right to within a few dozen rounding errors of a typical item."""
    assert (found.shape, found.dtype) == (truth.shape, dtype)
    if truth.size:
        error = np.abs((found.get() if hasattr(found, "get") else found) - truth).max()
        assert error <= 60 * np.finfo(dtype).eps * np.sqrt(np.mean(np.abs(truth) ** 2)), error
