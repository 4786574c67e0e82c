"""A whole run in Nab's two layouts, from the command's start to results on disk. Also the disk."""

import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter

import h5py
import numpy as np

import nabviz
from benchmarks import ceilings
from benchmarks.common import check, command_seconds, report, standard_settings
from benchmarks.whole_runs import SUBRUN, linked, replayed

LAYOUTS = "tiled", "delta-Rice"
#: The subruns in the run. Without a GPU there are two.
SUBRUNS = 20
GIGABYTES = SUBRUN * 14e-6


def subruns(folder: Path) -> dict[str, Path]:
    with ThreadPoolExecutor() as pool:
        paths = pool.map(lambda layout: replayed(folder, 7000, SUBRUN, layout), LAYOUTS)
        return dict(zip(LAYOUTS, paths, strict=True))


def run_seconds(source: Path, settings: nabviz.Settings, device: str) -> float:
    """The median time of `nabviz run` on a folder, from before Python starts until it has ended."""
    saved, out, seconds = source.with_name("settings.toml"), source.with_name("results"), []
    settings.save(saved, overwrite=True)
    flags = ["--settings", saved, "--device", device, "-o", out]
    for _ in range(3):
        shutil.rmtree(out, ignore_errors=True)
        seconds.append(command_seconds("-m", "nabviz", "run", source, *flags))
    assert len(list(out.glob("*.nc"))) == len(list(source.iterdir()))
    last = nabviz.load(max(out.glob("*.nc")))
    check(last, nabviz.open(last.attrs["inputs"]), settings)
    return statistics.median(seconds)


def nabpy_seconds(path: Path, settings: nabviz.Settings, python: str) -> float:
    """One timing of nabPy's trapezoid. Its energies must be near those of nabviz."""
    output = path.parent.with_name("nabpy.h5")
    lengths = settings.rise, settings.flat_top, round(settings.decay), settings.baseline_length
    script = Path(__file__).with_name("with_nabpy.py")
    seconds = command_seconds("-P", script, path, output, *lengths, python=python)
    with h5py.File(output) as root:
        theirs = root["result"]["energy"]
    assert len(theirs) == len(nabviz.open(path))
    ours = nabviz.process(nabviz.open(path)[-2000:], settings).energy.values
    assert np.median(abs(theirs[-2000:] - ours)) < 1
    return seconds


def run(folder: Path, device: str, nabpy: str) -> None:
    settings, paths = standard_settings(7000), subruns(folder)
    count = 2 if device == "cpu" else SUBRUNS
    for layout, path in paths.items():
        seconds = run_seconds(linked(path, count), settings, device)
        report(
            f"nabviz run, {count} {layout} subruns, {count * GIGABYTES:.0f} GB, {device}",
            f"{seconds:.1f} s",
            f"{count * GIGABYTES / seconds:.1f} GB/s, {count * SUBRUN / seconds / 1e6:.2f} MHz",
        )
    own = {each: run_seconds(paths["tiled"].parent, settings, each) for each in {device, "cpu"}}
    for each, seconds in sorted(own.items()):
        report(f"nabviz run, one tiled subrun, {each}", f"{seconds:.1f} s")
    probe = "import importlib.util as u; raise SystemExit(not u.find_spec('nabPy'))"
    if subprocess.call([nabpy or sys.executable, "-c", probe]):
        report("nabPy, one tiled subrun", "not installed", "see --nabpy")
        return
    seconds = nabpy_seconds(paths["tiled"], settings, nabpy or sys.executable)
    ratios = (f"{seconds / each:.1f} × nabviz's time on {name}" for name, each in own.items())
    report("nabPy, one tiled subrun, cpu", f"{seconds:.1f} s", ", ".join(sorted(ratios)))


def disk(folder: Path, device: str) -> None:
    """One subrun that is not in the page cache, beside plain reads of the same file."""
    settings = standard_settings(7000)
    for layout, path in subruns(folder).items():
        nabviz.process(path, settings, device=device)  # To compile, and to pin the buffers.
        ceiling = ceilings.disk(path)
        ceilings.drop_from_cache(path)
        began = perf_counter()
        result = nabviz.process(path, settings, device=device)
        seconds = perf_counter() - began
        check(result, nabviz.open(path), settings)
        share = path.stat().st_size / seconds / 1e9 / ceiling
        report(
            f"One {layout} subrun to Dataset, page cache dropped, {device}",
            f"{GIGABYTES / seconds:.1f} GB/s",
            f"its stored bytes at {share:.0%} of plain reads from the disk, {ceiling:.2f} GB/s",
        )
