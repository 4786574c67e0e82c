"""The sparse FFT against cuFFT plus a top-k, from the call to the answer, by the host's clock.

The caches are emptied before every call: the few samples read would otherwise stay in them.
"""

import json
import statistics
from time import perf_counter

import cupy
import numpy as np
from cupyx.scipy.fftpack import get_fft_plan

from benchmarks.common import report
from benchmarks.steps import run_steps
from nabviz.fourier import SparsePlan
from nabviz.fourier.sparse.cuda import strongest, wait
from nabviz.fourier.sparse.trials import PATTERNS, RECORDING, Curves, no_curves, planted, signal_of
from nabviz.gpu import choose_device
from nabviz.gpu.memory import pinned, upload
from tests.support.published import PUBLISHED

N = 1 << 27
KS = (10, 100, 1000, 4000, 16_000, 43_000, 128_000, 500_000)


def run() -> None:
    run_steps(
        complex128=lambda: on_the_device("complex128"),
        complex64=lambda: on_the_device("complex64"),
        from_the_host=from_the_host,
        published_points=published_points,
        hard_cases=hard_cases,
        over_n=over_n,
    )


def record() -> None:
    """Make anew the curves that the notebook shows to those who have no GPU."""
    card = choose_device("cuda").model
    RECORDING.write_text(json.dumps({"card": card, "curves": on_the_device("complex128")}) + "\n")


def cold_ms(work, repeats=15, spoil=None) -> float:
    """The median after a warm-up. `spoil` is a host array to read first, besides the device's."""
    junk, seconds = cupy.empty(256 << 20, np.uint8), []
    for _ in range(repeats + 1):
        junk.data.memset_async(1, junk.nbytes)
        if spoil is not None:
            spoil.max()
        wait()
        began = perf_counter()
        work()
        wait()
        seconds.append(perf_counter() - began)
    return 1e3 * statistics.median(seconds[1:])


class Baseline:
    """cuFFT with its plan and output made beforehand, and a top-k that reads the spectrum once."""

    def __init__(self, x, k):
        self.x, self.k, self.out = x, k, cupy.empty_like(x)
        self.plan = get_fft_plan(x, axes=-1)

    def fft(self):
        self.plan.fft(self.x, self.out, cupy.cuda.cufft.CUFFT_FORWARD)

    def __call__(self):
        self.fft()
        bins = strongest(self.out, self.k)
        return bins, self.out[bins]

    def from_host(self, x):
        upload(self.x, x)
        return [each.get() for each in self()]


def score(found, bins, amplitudes):
    """How many tones are missed, and every tone's error."""
    got, values = map(cupy.asnumpy, found)
    errors = -amplitudes.astype(complex)
    hit = np.isin(bins, got)
    errors[hit] += values[np.isin(got, bins)]
    return int((~hit).sum()), abs(errors)


def timed(plan, x, bins, amplitudes, **options) -> float:
    last = []
    ms = cold_ms(lambda: last.append(plan(x)), **options)
    missed, errors = score(last[-1], bins, amplitudes)
    assert missed == 0
    assert errors.max() < 1e-3
    return ms


def stages(found) -> str:
    return ", ".join(f"{name} {1e3 * seconds:.2f}" for name, seconds in found.seconds.items())


def on_the_device(dtype: str) -> Curves:
    curves = no_curves()
    for k in KS:
        truth = planted(N, k)
        x = signal_of(cupy, N, *truth).astype(dtype)
        baseline, began = Baseline(x, k), perf_counter()
        plan = SparsePlan(N, k, "sparse", device="cuda")
        planning = 1e3 * (perf_counter() - began)
        ms = timed(plan, x, *truth, repeats=31 if k <= 4000 else 5)
        assert (np.sort(baseline()[0].get()) == truth[0]).all()
        rival, alone = cold_ms(baseline, 9), cold_ms(baseline.fft, 5)
        report(
            f"Sparse FFT of 2²⁷ {dtype} on the device, k = {k:,}",
            f"{ms:.3f} ms (one more call: {stages(plan(x))}; plan {planning:.0f})",
            f"{rival / ms:.2f} × cuFFT and top-k, {rival:.2f} ms; cuFFT alone {alone:.2f} ms",
        )
        times = {"sparse": ms, "dense": rival}
        if dtype == "complex128" and k <= 43_000:
            times["sfft"] = timed(SparsePlan(N, k, "sfft", device="cuda"), x, *truth, repeats=3)
            report(f"GPU-SFFT of the same, k = {k:,}", f"{times['sfft']:.2f} ms")
        for method, each in times.items():
            curves[method][0].append(k)
            curves[method][1].append(round(each, 3))
    return curves


def from_the_host() -> None:
    pageable, locked = np.empty(N, complex), pinned(N, complex)
    spoil = np.ones(32 << 20, np.int64)
    for dtype, ks in ("complex128", (100, 1000, 16_000, 128_000)), ("complex64", (1000,)):
        for k in ks:
            truth = planted(N, k)
            baseline = Baseline(signal_of(cupy, N, *truth).astype(dtype), k)
            x, x_locked = (baseline.x.get(out=each.view(dtype)[:N]) for each in (pageable, locked))
            plan = SparsePlan(N, k, "sparse", device="cuda")
            ms = timed(plan, x, *truth, repeats=15 if k == 1000 else 3, spoil=spoil)
            rival, best = (cold_ms(lambda: baseline.from_host(each), 3) for each in (x, x_locked))  # noqa: B023
            report(
                f"Sparse FFT of 2²⁷ {dtype} from host memory, k = {k:,}",
                f"{ms:.2f} ms (one more call: {stages(plan(x))})",
                f"{rival / ms:.1f} × upload, cuFFT and top-k, {rival:.0f} ms; "
                f"{best / ms:.1f} × that from pinned memory, {best:.1f} ms",
            )


def hard_cases(signals: int = 10) -> None:
    cases = [(pattern, 1000, 0.1, np.inf) for pattern in PATTERNS] + [("random", 100, 1, 0)]
    for pattern, k, weakest, decibels in cases:
        plan, rows = SparsePlan(N, k, "sparse", device="cuda", tolerance=1), []
        for seed in range(signals):
            truth = planted(N, k, pattern, seed, weakest)
            x = signal_of(cupy, N, *truth, decibels)
            ms, found = cold_ms(lambda: plan(x), 1), plan(x)  # noqa: B023
            missed, errors = score(found, *truth)
            rows.append((missed, errors.max(), found.error, ms))
        missed, worst, error, ms = np.array(rows).T
        report(
            f"Sparse FFT of {signals} signals, {k} {pattern} tones"
            + (" at 0 dB" if decibels == 0 else ""),
            f"{missed.sum():.0f} missed, worst amplitude off by {worst.max():.1e}",
            f"error {np.median(error):.2g}; {np.median(ms):.2f} ms, at most {ms.max():.2f}",
        )


def published_points() -> None:
    for n, k, parameters in PUBLISHED:
        truth = planted(n, k)[0], np.ones(k)
        x, began = signal_of(cupy, n, *truth), perf_counter()
        plan = SparsePlan(n, k, "sfft", device="cuda", tolerance=1, **parameters)
        planning = 1e3 * (perf_counter() - began)
        ms, rival = cold_ms(lambda: plan(x), 3), cold_ms(Baseline(x, k), 3)  # noqa: B023
        found = plan(x)
        missed, errors = score(found, *truth)
        report(
            f"GPU-SFFT at n = 2^{n.bit_length() - 1}, k = {k:,}",
            f"{missed} missed, mean squared error {(errors**2).mean():.1e}, {ms:.2f} ms "
            f"({stages(found)}; plan {planning:.0f})",
            f"{rival / ms:.2f} × cuFFT and top-k, {rival:.2f} ms",
        )


def over_n(k: int = 1000) -> None:
    """Where "auto" should change its mind."""
    for q in 18, 20, 22, 23, 24, 25, 26:
        n = 1 << q
        truth = planted(n, k)
        x = signal_of(cupy, n, *truth)
        plans = [SparsePlan(n, k, method, device="cuda") for method in ("sparse", "dense")]
        for place, given in [("on the device", x), ("from host memory", x.get())][: 1 + (q < 23)]:
            ms, dense = (timed(plan, given, *truth, repeats=7) for plan in plans)
            work = f"Sparse FFT of 2^{q} complex128 {place}, k = {k:,}"
            report(work, f"{ms:.3f} ms", f'{dense / ms:.2f} × method="dense", {dense:.3f} ms')
