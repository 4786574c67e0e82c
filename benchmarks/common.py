"""The standard settings, timing, the check of each timed result, and the table."""

import compileall
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from time import perf_counter

import numpy as np
import xarray as xr

import nabviz
from tests.support import reference

#: Record length, rise and flat top.
STANDARD = {2500: (300, 100), 7000: (1250, 50)}
ROWS: list[tuple[str, str, str]] = []


@cache
def standard_settings(length: int) -> nabviz.Settings:
    """The benchmarks' settings. The trigger is what `suggest` picks for simulated beta decay."""
    rise, flat_top = STANDARD[length]
    given = nabviz.Settings(rise=rise, flat_top=flat_top, decay=1250, baseline_length=length // 10)
    return nabviz.suggest(nabviz.simulate("beta", 1000, length=length), given)


def median_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median time of `work`, in seconds, after one call to warm up."""
    seconds = []
    for _ in range(repeats + 1):
        began = perf_counter()
        work()
        seconds.append(perf_counter() - began)
    return statistics.median(seconds[1:])


@cache
def _compile_modules() -> None:
    """Write nabviz's bytecode as pip does. A checkout has none under PYTHONDONTWRITEBYTECODE."""
    compileall.compile_dir(Path(nabviz.__file__).parent, quiet=2)


def command_seconds(*arguments: object, python: str = sys.executable, **variables: str) -> float:
    """The time of a new Python process with these arguments and environment variables."""
    _compile_modules()
    command, began = [python, *map(str, arguments)], perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | variables)
    return perf_counter() - began


def check(result: xr.Dataset, waves: nabviz.Waveforms, settings: nabviz.Settings) -> None:
    """Rows from all over a timed result must be the float64 reference's."""
    assert result.complete
    assert result.sizes["waveform"] == len(waves)
    rows = np.linspace(0, len(waves) - 1, 12).astype(int)
    reference.check(result, waves[rows].samples, settings, rows, tolerance=0.05)


def timed_process(
    waves: Callable[[], nabviz.Waveforms], settings: nabviz.Settings, repeats: int = 5, **options
) -> float:
    """GB/s of samples from opening the input to holding the Dataset."""
    results = []

    def work() -> None:
        results[:] = [nabviz.process(waves(), settings, **options)]

    seconds = median_seconds(work, repeats)
    opened = waves()
    check(results[0], opened, settings)
    return len(opened) * opened.length * opened.dtype.itemsize / seconds / 1e9


def report(work: str, figure: str, against: str = "") -> None:
    ROWS.append((work, figure, against))
    print(f"  {work}: {figure} {against}", flush=True)


def table() -> str:
    rows = [("Work", "Figure", "Against"), ("---",) * 3, *ROWS]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
