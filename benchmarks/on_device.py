"""Kernels alone, on samples that are already on the GPU."""

import cupy
import numpy as np
from scipy.fft import next_fast_len

import nabviz
from benchmarks import cumsum
from benchmarks.common import (
    STANDARD,
    check,
    median_seconds,
    report,
    standard_settings,
    timed_process,
)
from nabviz.filters.fft.cuda import Convolver
from nabviz.filters.fft.kernels import spectra
from nabviz.filters.sums.cuda import Analyser
from nabviz.pipeline.job import Batch, Stages, make_job
from nabviz.pipeline.results import Collector

SAMPLES = 250_000 * 7000
BATCH = 50_000


def on_the_card(length: int):
    distinct = cupy.asarray(nabviz.simulate("beta", BATCH // 2, length=length).samples)
    return cupy.tile(distinct, (SAMPLES // length // len(distinct), 1))


def rate(samples, work) -> float:
    def finished() -> None:
        work()
        cupy.cuda.Device().synchronize()

    return samples.nbytes / median_seconds(finished, 7) / 1e9


def cufft_baseline(samples, settings) -> float:
    """Float32 cuFFT convolution and a maximum in plain CuPy, at the best of three batch sizes."""
    length = samples.shape[1]
    size = next_fast_len(length + 2 * settings.rise + settings.flat_top - 1, real=True)
    kernel = cupy.asarray(
        spectra(make_job(samples, settings, device="cuda", engine="fft").plan, size)
    )

    def work(batch: int) -> None:
        for start in range(0, len(samples), batch):
            spectrum = cupy.fft.rfft(samples[start : start + batch].astype(np.float32), size)
            spectrum *= kernel
            cupy.fft.irfft(spectrum, size)[:, :length].max(axis=1)

    return max(rate(samples, lambda b=batch: work(b)) for batch in (1000, 5000, 25_000))


def cumsum_baseline(samples, settings) -> float:
    """The `cumsum` trapezoid in CuPy, at the best of three batch sizes."""
    some = samples[-5000:]
    cumsum.check(cumsum.energies(cupy, some, settings, 1000).get(), some, settings, "cuda")
    return max(
        rate(samples, lambda b=batch: cumsum.energies(cupy, samples, settings, b))
        for batch in (1000, 5000, 25_000)
    )


def kernels(samples, settings) -> float:
    """Every kernel of one engine, with the features left on the device as the baseline's are."""
    job = make_job(samples[-BATCH:], settings, device="cuda", engine="auto")
    engine = (Convolver if job.plan.engine == "fft" else Analyser)(
        job.plan, samples.dtype, BATCH, False
    )
    batches = [samples[start : start + BATCH] for start in range(0, len(samples), BATCH)]
    speed = rate(samples, lambda: [engine.launch(batch, BATCH, None) for batch in batches])
    engine.download(BATCH)
    cupy.cuda.Device().synchronize()
    collector = Collector(job)
    collector.add(Batch(0, engine.collect(BATCH), Stages()))
    check(collector.dataset(lambda _: {}), job.waves, settings)
    return speed


def run() -> None:
    for length in STANDARD:
        samples, settings = on_the_card(length), standard_settings(length)
        baseline = cufft_baseline(samples, settings)
        report(f"The cuFFT baseline, {length} samples", f"{baseline:.1f} GB/s")
        summed = cumsum_baseline(samples, settings)
        report(f"The cumsum baseline in CuPy, {length} samples", f"{summed:.1f} GB/s")
        for name, chosen in ("Trapezoid", settings), ("Cusp", settings.replace(filter="cusp")):
            speed = kernels(samples, chosen)
            report(
                f"{name}, pulses and flags on the device, {length} samples",
                f"{speed:.0f} GB/s, {speed * 500 / length:.1f} MHz",
                f"{speed / baseline:.1f} × the cuFFT baseline, {speed / summed:.1f} × cumsum",
            )
        speed = timed_process(lambda s=samples: nabviz.open(s), settings, device="cuda")
        report(f"CuPy array to Dataset, {length} samples", f"{speed:.0f} GB/s")
    del samples
    cupy.fft.config.get_plan_cache().clear()
    cupy.get_default_memory_pool().free_all_blocks()
