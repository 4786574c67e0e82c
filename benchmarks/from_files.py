"""From a file in the page cache to a Dataset on the GPU."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nabviz
from benchmarks.ceilings import pinned_upload
from benchmarks.common import STANDARD, report, standard_settings, timed_process
from benchmarks.fresh import in_new_process
from benchmarks.whole_runs import replayed


def made(folder: Path, length: int, gigabytes: float, layout: str = "contiguous") -> Path:
    return replayed(folder, length, int(gigabytes * 1e9 / (2 * length)), layout)


def from_file(path: Path | list[Path], settings: nabviz.Settings, **options) -> float:
    return timed_process(lambda: nabviz.open(path), settings, device="cuda", **options)


def rates(folder: Path, gigabytes: float) -> None:
    upload = pinned_upload()
    report("A pinned upload", f"{upload:.1f} GB/s")
    sizes = {"contiguous": gigabytes, "delta-Rice": 2 * gigabytes}
    inputs = [(length, size, layout) for length in STANDARD for layout, size in sizes.items()]
    inputs.append((2500, gigabytes / 8, "delta-Rice"))
    with ThreadPoolExecutor() as pool:
        paths = list(pool.map(lambda each: made(folder, *each), inputs))
    for (length, size, layout), path in zip(inputs, paths, strict=True):
        copies = 50 if path == paths[-1] else 1
        speed = from_file([path] * copies, standard_settings(length))
        report(
            f"{copies} × {size:g} GB of samples, {layout}, to Dataset, {length} samples",
            f"{speed:.1f} GB/s, {speed * 500 / length:.2f} MHz",
            f"{speed / upload:.0%} of a pinned upload",
        )


def streams(folder: Path, gigabytes: float) -> None:
    settings, path = standard_settings(2500), made(folder, 2500, gigabytes)
    for engine in "sums", "fft":
        speeds = [from_file(path, settings, engine=engine, streams=n, repeats=3) for n in (1, 2, 3)]
        figure = ", ".join(f"{speed * 1e3:,.0f}" for speed in speeds)
        report(f"Plain file on 1, 2, 3 streams, {engine} engine, 2500 samples", f"{figure} MB/s")


def scaling(folder: Path, gigabytes: float) -> None:
    settings = standard_settings(7000)
    for size in gigabytes / 4, gigabytes / 2, gigabytes * 2.5:
        path = made(folder, 7000, size)
        speed, fresh = from_file(path, settings, repeats=3), in_new_process(path, "cuda", settings)
        report(
            f"Plain {size:g} GB file, 7000 samples",
            f"{speed:.1f} GB/s",
            f"peak host memory {fresh.peak_bytes / 1e6:,.0f} MB, "
            f"of which the result is {fresh.result_bytes / 1e6:.0f} MB",
        )
        shutil.rmtree(path.parent)
