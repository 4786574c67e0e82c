"""The trapezoid as a skilled user writes it with `cumsum`, in NumPy or in CuPy."""

import numpy as np

import nabviz


def energies(xp, samples, settings: nabviz.Settings, batch: int):
    """Baseline, pole-zero, trapezoid and maximum, in float32, in buffers that are made once.

    `xp` is NumPy or CuPy. CuPy joins each chain of elementwise steps into one kernel.
    """
    rise, gap, length = settings.rise, settings.rise + settings.flat_top, samples.shape[1]
    c = np.float32(-np.expm1(-1 / settings.decay))
    steps = _NumpySteps if xp is np else _cupy_steps(xp)
    energy, x, total = xp.empty(len(samples), "f4"), *xp.empty((2, batch, length), "f4")
    padded = xp.zeros((batch, rise + gap + length), "f4")
    taps = [padded[:, rise + gap - delay :][:, :length] for delay in (0, rise, gap, rise + gap)]
    assert not len(samples) % batch
    for start in range(0, len(samples), batch):
        raw = samples[start : start + batch]
        xp.subtract(raw, raw[:, : settings.baseline_length].mean(1, "f4", keepdims=True), out=x)
        xp.cumsum(x, axis=1, out=total)
        steps.pole_zero(x, total, c)
        xp.cumsum(x, axis=1, out=taps[0])
        steps.trapezoid(*taps, x)
        x.max(axis=1, out=energy[start : start + batch])
    return energy / rise


class _NumpySteps:
    @staticmethod
    def pole_zero(x, total, c) -> None:
        total -= x
        total *= c
        x += total

    @staticmethod
    def trapezoid(first, second, third, fourth, out) -> None:
        np.subtract(first, second, out=out)
        out -= third
        out += fourth


def _cupy_steps(cupy):
    correct = cupy.ElementwiseKernel("T total, T c", "T x", "x += c * (total - x)")

    class Steps:
        pole_zero = staticmethod(lambda x, total, c: correct(total, c, x))
        trapezoid = cupy.ElementwiseKernel("T a, T b, T c, T d", "T out", "out = a - b - c + d")

    return Steps


def check(energy: np.ndarray, samples, settings: nabviz.Settings, device: str) -> None:
    """A baseline must give the energies that nabviz gives with the same pick-off."""
    ours = nabviz.process(samples, settings.replace(pickoff="max"), device=device).energy
    np.testing.assert_allclose(energy, ours, atol=0.5, rtol=1e-4)
