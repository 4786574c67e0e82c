"""Files of records, many files, and a folder that is followed. Only `memory` needs no GPU."""

import os
import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

import nabviz
from benchmarks.ceilings import pinned_upload
from benchmarks.common import STANDARD, check, report, standard_settings, timed_process
from benchmarks.fresh import peak_bytes

#: Waveforms of 7000 samples in one of Nab's subruns, which is 3.8 GB.
SUBRUN = 270_000
LAYOUTS = {
    "records": {},
    "contiguous": {"hdf5": True},
    "tiled": {"hdf5": True, "tiled": True},
    "delta-Rice": {"hdf5": True, "compress": True},
}


def replayed(folder: Path, length: int, count: int, layout: str = "records") -> Path:
    """One file in a folder of its own, made quickly by repeating 128 MB of simulated waveforms."""
    folder = folder / f"{count}_{length}_{layout}"
    if not folder.exists():
        options = {"length": length, "per_file": count, **LAYOUTS[layout]}
        nabviz.simulate_daq(folder, rate=100 * count, seconds=0.01, **options).wait()
    (path,) = folder.iterdir()
    return path


def linked(path: Path, copies: int) -> Path:
    """A folder of hard links, so that a run larger than the memory is in the page cache."""
    folder = path.parent.with_name(f"{path.parent.name}_x{copies}")
    if not folder.exists():
        folder.mkdir()
        for k in range(copies):
            os.link(path, folder / f"Run1_{k}{path.suffix}")
    return folder


def records(folder: Path, gigabytes: float) -> None:
    with ThreadPoolExecutor() as pool:
        paths = list(pool.map(lambda n: replayed(folder, n, int(gigabytes * 5e8 / n)), STANDARD))
    for length, path in zip(STANDARD, paths, strict=True):
        speed = timed_process(
            lambda p=path: nabviz.open(p), standard_settings(length), device="cuda"
        )
        report(
            f"Raw .wave file of {gigabytes:g} GB to Dataset, {length} samples",
            f"{speed:.1f} GB/s, {speed * 500 / length:.2f} MHz",
            f"{speed / pinned_upload():.0%} of a pinned upload, {pinned_upload():.1f} GB/s",
        )
        shutil.rmtree(path.parent)


def finish(run: nabviz.Run) -> None:
    run.wait()
    assert not run.error, run.error
    assert not run.failures, run.failures


def to_disk(source: Path, settings: nabviz.Settings, repeats: int = 3, **options) -> float:
    """GB/s of samples from the call to the last result on disk. The median sheds a warm-up."""
    speeds, out = [], source.with_name("results")
    for _ in range(repeats):
        shutil.rmtree(out, ignore_errors=True)
        began = perf_counter()
        run = nabviz.start(source, settings, **{"device": "cuda", "output": out, **options})
        finish(run)
        speeds.append(run.progress.done * 14_000 / (perf_counter() - began) / 1e9)
    last = nabviz.load(max(out.glob("*.nc")))
    check(last, nabviz.open(last.attrs["inputs"]), settings)
    shutil.rmtree(out)
    return statistics.median(speeds)


def many(folder: Path) -> None:
    settings, counts = standard_settings(7000), (4 * SUBRUN, SUBRUN, SUBRUN // 10)
    with ThreadPoolExecutor() as pool:
        large, *smaller = pool.map(
            lambda count: replayed(folder, 7000, count, "contiguous"), counts
        )
    one = to_disk(large.parent, settings, 5)
    report("One file of 15 GB to a result on disk", f"{one:.1f} GB/s")
    both = to_disk(large.parent, settings, device=["cuda:0", "cuda:0"])
    report("The same with two workers on the one card", f"{both:.1f} GB/s", f"{both / one:.0%}")
    for path in smaller:
        speed = to_disk(linked(path, 50), settings)
        size = f"{path.stat().st_size / 1e9:.2g} GB"
        report(f"50 files of {size} to results on disk", f"{speed:.1f} GB/s", f"{speed / one:.0%}")
    shutil.rmtree(large.parent)


def memory(folder: Path) -> None:
    """In a new process. The live spectrum's two million waveforms are full by the 100th file."""
    source = linked(replayed(folder, 2500, 20_000), 500)
    command = [sys.executable, "-m", "benchmarks.whole_runs", str(source), str(folder / "flat")]
    lines = subprocess.check_output(command, text=True).splitlines()
    files, host, device = np.array([line.split() for line in lines], float).T
    report(
        f"Memory after {', '.join(f'{n:.0f}' for n in files)} files of 100 MB",
        f"peak on the host {', '.join(f'{size / 1e6:,.0f}' for size in host)} MB",
        f"on the device {', '.join(f'{size / 1e6:,.0f}' for size in device)} MB"
        if device.any()
        else "",
    )
    shutil.rmtree(folder / "flat")


def followed(folder: Path, rate: float, seconds: float, writers: int) -> tuple[float, float]:
    """The rate that writers in other processes held, and the longest that a waveform waited.

    The wait is taken from outside: from the files' sizes and the run's count, 100 times a second.
    """
    settings, daq, out = standard_settings(2500), folder / "daq", folder / "live"
    nabviz.process(replayed(folder, 2500, 20_000), settings, device="cuda")  # To compile.
    (daq / "0").mkdir(parents=True)
    run = nabviz.start(daq, settings, device="cuda", output=out, follow=True)
    flags = ["--rate", rate / writers, "--seconds", seconds, "--length", 2500]
    command = [sys.executable, "-m", "nabviz", "simulate", *map(str, flags), "-o"]
    children = [
        subprocess.Popen([*command, daq / str(k)], stdout=subprocess.DEVNULL)
        for k in range(writers)
    ]
    history = []
    while True:
        is_over, size = all(child.poll() is not None for child in children), 0
        for path in daq.glob("*/*.wave"):  # As if each were a crate, writing to the one folder.
            size += path.stat().st_size
            link = daq / f"{path.stem}RIO{path.parent.name}.wave"
            if not link.exists():
                os.link(path, link)
        history.append((perf_counter(), size // 5028, run.progress.done))
        if run.wait(0) or (is_over and history[-1][1] == history[-1][2]):
            break
        sleep(0.01)
    run.stop()
    finish(run)
    assert not any(child.returncode for child in children)
    last = nabviz.load(max(out.glob("*.nc")))
    check(last, nabviz.open(last.attrs["inputs"]), settings)
    shutil.rmtree(daq)
    shutil.rmtree(out)
    return rate_and_lag(history)


def rate_and_lag(history: list[tuple[float, int, int]]) -> tuple[float, float]:
    """From rows of a time, the waveforms written by then, and those filtered by then."""
    times, written, done = np.array(history).T
    first, end = times[written.searchsorted([1, written[-1]])]
    return written[-1] / (end - first), (times[done.searchsorted(written)] - times).max()


def follow(folder: Path) -> None:
    """Each step writes about 22 GB, so the faster ones are shorter."""
    for rate, seconds, writers in (150e3, 30, 1), (750e3, 6, 4), (1.5e6, 3, 8):
        held, lag = followed(folder, rate, seconds, writers)
        report(
            f"Following {writers} × nabviz simulate, {rate / 1e3:,.0f} kHz for {seconds} s",
            f"{held / 1e3:,.0f} kHz written",
            f"longest lag {lag:.2f} s",
        )


if __name__ == "__main__":
    going = nabviz.start(sys.argv[1], standard_settings(2500), output=sys.argv[2])
    for mark in 125, 250, 375, 500:
        while going.progress.files_done < mark and not going.wait(0.02):
            pass
        cupy = sys.modules.get("cupy")
        pooled = cupy.get_default_memory_pool().total_bytes() if cupy else 0
        print(going.progress.files_done, peak_bytes(), pooled)
    finish(going)
