"""From a file, or from host memory, to a Dataset on the GPU."""

import os
from pathlib import Path
from time import perf_counter

import nabviz
from benchmarks import ceilings
from benchmarks.common import STANDARD, check, report, standard_settings, timed_process
from benchmarks.fresh import in_new_process


def made(folder: Path, length: int, gigabytes: float, compress: bool = False) -> Path:
    path = folder / f"beta_{length}_{gigabytes:g}GB{'_rice' if compress else ''}.h5"
    if not path.exists():
        count = int(gigabytes * 1e9 / (2 * length))
        nabviz.simulate("beta", count, length=length, output=path, compress=compress)
    return path


def from_file(path: Path, settings: nabviz.Settings, **options) -> float:
    return timed_process(lambda: nabviz.open(path), settings, device="cuda", **options)


def rates(folder: Path, gigabytes: float) -> None:
    upload = ceilings.pinned_upload()
    report("A pinned upload", f"{upload:.1f} GB/s")
    for length in STANDARD:
        settings, path = standard_settings(length), made(folder, length, gigabytes)
        ceiling, speed = ceilings.file_ceiling(path), from_file(path, settings)
        report(
            f"Plain {gigabytes:g} GB file to Dataset, {length} samples",
            f"{speed:.1f} GB/s, {speed * 500 / length:.2f} MHz",
            f"{speed / ceiling:.0%} of the file ceiling, {ceiling:.1f} GB/s",
        )
        speed = from_file(made(folder, length, 2 * gigabytes, compress=True), settings)
        report(
            f"Delta-Rice file of {2 * gigabytes:g} GB of samples to Dataset, {length} samples",
            f"{speed:.1f} GB/s, {speed * 500 / length:.2f} MHz",
            f"{speed / upload:.2f} × a pinned upload",
        )
    paths = [made(folder, 2500, gigabytes / 8, compress=True)] * 50
    speed = timed_process(lambda: nabviz.open(paths), standard_settings(2500), device="cuda")
    report(
        f"Delta-Rice file of {gigabytes / 8:g} GB of samples, 50 times, to Dataset, 2500 samples",
        f"{speed:.1f} GB/s, {speed / 5:.2f} MHz",
        f"{speed / upload:.2f} × a pinned upload",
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
        path.unlink()


def cold_disk(folder: Path, gigabytes: float) -> None:
    settings = standard_settings(7000)
    for name, size, compress in ("Plain", gigabytes, False), ("Delta-Rice", 2 * gigabytes, True):
        path = made(folder, 7000, size, compress)
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        began = perf_counter()
        result = nabviz.process(path, settings, device="cuda")
        seconds = perf_counter() - began
        check(result, nabviz.open(path), settings)
        stored = f"{path.stat().st_size / seconds / 1e9:.1f} GB/s from the disk"
        report(
            f"{name} file, page cache dropped, 7000 samples", f"{size / seconds:.1f} GB/s", stored
        )
