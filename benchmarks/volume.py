"""The 3-D FFT against plain cuFFT, against its transfers alone, and with overlap on and off."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import cupy
import numpy as np
from cupy.cuda import cufft
from cupyx.scipy.fft import get_fft_plan

from benchmarks.common import median_seconds, report
from benchmarks.steps import free_the_card, run_steps
from nabviz.fourier import SlabPlan, fft3d
from nabviz.gpu import cpu_cores
from tests.support import mpi

CUBE, LARGE = (512, 512, 512), (1024, 512, 512)
#: Bytes a second. It is assumed, for the model, and not measured.
FAST_LINK = 450e9


def timed(work, repeats=5):
    """By the host's clock, until the card is idle."""
    return median_seconds(lambda: (work(), cupy.cuda.Device().synchronize()), repeats)


def noise(shape, dtype=np.complex64):
    real = np.finfo(dtype).dtype
    return (
        cupy.random.default_rng(0)
        .standard_normal((*shape[:2], 2 * shape[2]), dtype=real)
        .view(dtype)
    )


def check(found, truth):
    if isinstance(found, np.ndarray):  # `cupy.asarray` would first pin as much again.
        on_host, found = found, cupy.empty_like(truth)
        found.set(on_host)
    error = float(abs(found - truth).max() / abs(truth).max())
    assert error < 20 * np.finfo(truth.dtype).eps, error


def ms(seconds):
    return f"{seconds * 1e3:.{2 if seconds < 0.01 else 1}f} ms"


def one_device(dtype):
    """Plain cuFFT is a 3-D plan, made beforehand, that writes to an array that is already there."""
    volume, name = noise(CUBE, dtype), f"3-D FFT, 512³ {np.dtype(dtype)}, one device"
    truth, out, whole = cupy.empty_like(volume), cupy.empty_like(volume), get_fft_plan(volume)
    plain = timed(lambda: whole.fft(volume, truth, cufft.CUFFT_FORWARD), 21)
    plan = SlabPlan(CUBE, dtype, device="cuda")
    for how, work in (
        ("a plan", lambda: plan.forward(volume, out)),
        ("fft3d", lambda: fft3d(volume)),
    ):
        seconds = timed(work, 21)
        check(work(), truth)
        report(f"{name}, {how}", ms(seconds), f"{seconds / plain:.2f} × cuFFT's {ms(plain)}")
    plain, seconds = timed(lambda: cupy.fft.ifftn(truth)), timed(lambda: plan.inverse(truth, out))
    check(out, volume)
    report(f"{name}, inverse", ms(seconds), f"{seconds / plain:.2f} × CuPy's {ms(plain)}")


def transfers(back, source, target):
    """Seconds for the volume to go up, to come down, and to do both at once. No nabviz here."""
    there = cupy.empty(source.shape, source.dtype)
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]

    def up():
        there.set(source, streams[0])

    def down():
        back.get(streams[1], out=target, blocking=False)

    return timed(up, 3), timed(down, 3), timed(lambda: (up(), down()), 3)


def host_copy(source, target):
    """Seconds for all cores to copy the volume."""
    parts = [np.array_split(each, cpu_cores()) for each in (target, source)]
    with ThreadPoolExecutor(cpu_cores()) as pool:
        return median_seconds(lambda: list(pool.map(np.copyto, *parts)), 3)


def peak_bytes(work):
    """The most that the driver's free memory falls during `work`, whoever takes it."""
    free_the_card()
    free, done = [cupy.cuda.runtime.memGetInfo()[0]], threading.Event()

    def watch():
        while not done.wait(0.001):
            free.append(cupy.cuda.runtime.memGetInfo()[0])

    with ThreadPoolExecutor(1) as pool:
        pool.submit(watch)
        try:
            work()
        finally:
            done.set()
    return free[0] - min(free)


def report_gain(name, off, on):
    report(name, ms(on), f"{off / on:.2f} × as fast as {ms(off)} with no overlap")


def on_and_off(name, plan, source, target, truth):
    """Returns the seconds with overlap."""
    seconds = {}
    for plan.overlap in False, True:
        target[:, :, 0] = np.nan
        seconds[plan.overlap] = timed(lambda: plan.forward(source, target))
        check(target, truth)
    report_gain(name, seconds[False], seconds[True])
    return seconds[True]


def in_turn():
    """Each of the two passes takes the volume up and down. Returns the duplex rate, one way."""
    volume = noise(LARGE)
    truth, budget = cupy.fft.fftn(volume), volume.nbytes // 4
    plan = SlabPlan(LARGE, device="cuda", memory=budget)
    source, began = volume.get(out=plan.empty()), perf_counter()
    target = plan.empty()
    report("Pinning host memory", f"{1e9 * (perf_counter() - began) / target.nbytes:.2f} ms a MB")
    up, down, both = transfers(volume, source, target)
    rates = ", ".join(f"{volume.nbytes / each / 1e9:.1f}" for each in (up, down, both))
    report("Pinned copies up, down, and each way at once", f"{rates} GB/s")
    name = f"3-D FFT, {volume.nbytes >> 20:,} MiB through {budget >> 20} MiB"
    peak = peak_bytes(lambda: plan.forward(source, target))
    assert plan.in_turn
    assert peak <= budget, peak
    report(f"{name}, most device memory", f"{peak / 2**20:.0f} MiB", f"{peak / budget:.0%} of it")
    seconds = on_and_off(f"{name}, pinned", plan, source, target, truth)
    report(
        f"{name}, pinned, share of the transfers' rate",
        f"{2 * both / seconds:.0%}",
        f"{ms(2 * both)} for the copies; {2 * max(up, down) / seconds:.0%} of the slower way's "
        f"rate alone, {ms(2 * max(up, down))}",
    )

    ordinary, result = source.copy(), np.empty_like(source)
    seconds = on_and_off(f"{name}, pageable", plan, ordinary, result, truth)
    staging = 2 * (host_copy(ordinary, target) + host_copy(target, result))
    report(
        f"{name}, pageable, share of the transfers' rate",
        f"{max(staging, 2 * both) / seconds:.0%}",
        f"{ms(staging)} for the host's four copies; {2 * both / seconds:.0%} of the pinned rate",
    )
    return volume.nbytes / both


def two_slots():
    volume, plan = noise(CUBE), SlabPlan(CUBE, device=["cuda", "cuda"])
    truth, out = cupy.fft.fftn(volume), cupy.empty_like(volume)
    name = "3-D FFT, 512³ complex64, two slots on one card"
    on_and_off(name, plan, volume, out, truth)


def two_ranks():
    """Returns the bytes that a rank sends in a second of the exchange, or None without MPI."""
    name = "3-D FFT, 512³ complex64, two MPI ranks on one card"
    if not mpi.is_installed():
        report(name, "not run", "it needs Open MPI and the mpi extra")
        return None
    job = mpi.run(2, "-m", "benchmarks.volume", timeout=60)
    assert job.returncode == 0, job.stderr
    off, on, rate = json.loads(job.stdout.splitlines()[-1])
    report_gain(name, off, on)
    report(f"{name}, the exchange", f"{rate / 1e9:.1f} GB/s each way")
    return rate


def one_rank():
    from mpi4py.MPI import COMM_WORLD

    plan, volume = SlabPlan(CUBE, device="cuda:0", comm=COMM_WORLD), noise(CUBE)
    rows, columns = (plan.slabs(axis)[COMM_WORLD.rank] for axis in (0, 1))
    truth, seconds = cupy.fft.fftn(volume)[:, columns], []
    out = cupy.empty(truth.shape, truth.dtype)
    for plan.overlap in False, True:
        seconds.append(timed(lambda: plan.forward(volume[rows], out)))
        check(out, truth)
    swapping = sum(span.end - span.start for span in plan.timeline if span.stage == "exchange")
    if COMM_WORLD.rank == 0:
        json.dump([*seconds, volume.nbytes / 4 / swapping], sys.stdout)


def compute_rates():
    """Bytes of volume a second for plain cuFFT along axes 1 and 2, and along axis 0."""
    volume = noise(CUBE)
    planes, out = get_fft_plan(volume, axes=(1, 2)), cupy.empty_like(volume)
    flat = cufft.PlanNd(
        CUBE[:1], CUBE[:1], volume[0].size, 1, CUBE[:1], volume[0].size, 1,
        cufft.CUFFT_C2C, volume[0].size, "C", 0, None,
    )  # fmt: skip
    forward = cufft.CUFFT_FORWARD
    return [volume.nbytes / timed(lambda p=p: p.fft(volume, out, forward)) for p in (planes, flat)]


def model(size, cards, planes, pencils, link, chunks=32):
    """Seconds for `size` bytes that stay on the cards. The rates are one card's, in bytes/s."""
    first, sending = size / cards / planes, size * (cards - 1) / cards**2 / link
    return max(first, sending) + min(first, sending) / chunks + size / cards / pencils


def predictions(bus, through_mpi):
    """From cuFFT's rates and those of the links, in bytes a second. A link not measured is None."""
    planes, pencils = compute_rates()
    report("cuFFT's 2-D and 1-D passes, 512³", f"{planes / 1e9:,.0f}, {pencils / 1e9:,.0f} GB/s")
    name, size, counts = "Model, not measured: 2048³ on 1, 2, 4, 8 cards", 8 * 2048**3, (1, 2, 4, 8)
    links = {"an assumed link": FAST_LINK, "the bus": bus, "MPI through the host": through_mpi}
    for where, link in links.items():
        if link:
            times = [f"{1e3 * model(size, cards, planes, pencils, link):.0f}" for cards in counts]
            report(name, f"{', '.join(times)} ms", f"over {where} at {link / 1e9:.1f} GB/s")
    if bus:
        times = [f"{1e3 * 2 * size / cards / bus:.0f}" for cards in counts]
        report(name, f"{', '.join(times)} ms", f"in turn at {bus / 1e9:.1f} GB/s")


def run():
    links = {"bus": None, "through_mpi": None}
    run_steps(
        complex64=lambda: one_device(np.complex64),
        complex128=lambda: one_device(np.complex128),
        in_turn=lambda: links.update(bus=in_turn()),
        two_slots=two_slots,
        two_ranks=lambda: links.update(through_mpi=two_ranks()),
        predictions=lambda: predictions(**links),
    )


if __name__ == "__main__":
    one_rank()
