"""The CPU loops, beside SciPy, NumPy and, where it is installed, dspeed."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.signal import fftconvolve

import nabviz
from benchmarks import cumsum
from benchmarks.common import median_seconds, report, standard_settings, timed_process
from nabviz.gpu import cpu_cores

LENGTH = 2500


def scipy_baseline(samples: np.ndarray) -> float:
    """Waveforms/s of batched float32 convolution and a maximum, at the best of 3 batch sizes."""
    # Freeing one large block teaches malloc to keep smaller ones, which makes SciPy much faster.
    np.ones(30 << 20, np.uint8)
    kernel = np.concatenate([np.ones(300), np.zeros(100), -np.ones(300)]).astype(np.float32)[None]

    def work(batch: int) -> None:
        for start in range(0, len(samples), batch):
            x = samples[start : start + batch].astype(np.float32)
            fftconvolve(x, kernel, axes=1)[:, :LENGTH].max(axis=1)

    return len(samples) / min(median_seconds(lambda b=b: work(b), 3) for b in (32, 128, 256))


def cumsum_baseline(samples: np.ndarray, settings: nabviz.Settings) -> float:
    """Waveforms/s of the `cumsum` trapezoid in NumPy, at the best of 3 batch sizes."""
    cumsum.check(cumsum.energies(np, samples, settings, 16), samples, settings, "cpu")
    return len(samples) / min(
        median_seconds(lambda b=batch: cumsum.energies(np, samples, settings, b), 3)
        for batch in (8, 32, 200)
    )


def dspeed_rate(samples: np.ndarray, settings: nabviz.Settings) -> float:
    """Waveforms/s for baseline, pole-zero, trapezoid and maximum, into buffers made once."""
    from dspeed import processors

    batch, energy = 16, np.empty(len(samples), np.float32)
    x, y, shaped = np.empty((3, batch, LENGTH), np.float32)

    def work() -> None:
        for start in range(0, len(samples), batch):
            x[:] = samples[start : start + batch]
            x[:] -= x[:, : LENGTH // 10].mean(axis=1, keepdims=True)
            processors.pole_zero(x, settings.decay, y)
            processors.trap_norm(y, settings.rise, settings.flat_top, shaped)
            shaped.max(axis=1, out=energy[start : start + batch])

    seconds = median_seconds(work, 3)
    cumsum.check(energy, samples, settings, "cpu")
    return len(samples) / seconds


def run(folder: Path) -> None:
    settings, waves = standard_settings(LENGTH), nabviz.simulate("beta", 200_000, length=LENGTH)
    few = waves[:8000].samples
    baseline = scipy_baseline(few)
    report("The SciPy baseline, one core, 2500 samples", f"{baseline:,.0f} waveforms/s")
    summed = cumsum_baseline(few, settings)
    report("The cumsum baseline in NumPy, one core, 2500 samples", f"{summed:,.0f} waveforms/s")
    if find_spec("dspeed"):
        report("dspeed, one core, 2500 samples", f"{dspeed_rate(few, settings):,.0f} waveforms/s")
    one = None
    for cores in sorted({1, min(8, cpu_cores()), cpu_cores()}):
        part = waves[: 50_000 * cores]
        speed = timed_process(lambda w=part: w, settings, 3, device="cpu", streams=cores) * 2e5
        against = f"{speed / baseline:.1f} × SciPy, {speed / summed:.1f} × cumsum"
        against = f"{speed / one:.1f} × one core" if one else against
        report(
            f"Array to Dataset on {cores} core(s), 2500 samples",
            f"{speed:,.0f} waveforms/s",
            against,
        )
        one = one or speed

    plain = nabviz.simulate("beta", 10_000).samples
    packed = nabviz.simulate(
        "beta", 10_000, output=folder / "decode.h5", compress=True, overwrite=True
    )
    out = np.empty_like(plain)
    seconds = median_seconds(lambda: packed.read_into(out))
    np.testing.assert_array_equal(out, plain)
    report(
        "Delta-Rice read, checked and decoded on one core", f"{out.nbytes / seconds / 1e6:.0f} MB/s"
    )
