"""A 32 × 32 resolution map, against a run and a fit for each cell."""

import os
from time import perf_counter

import numpy as np

import nabviz
from benchmarks.common import median_seconds, report
from nabviz.analysis import fit_peak, resolution_map

RISES, FLAT_TOPS = np.linspace(100, 1650, 32).round(), np.linspace(10, 320, 32).round()
LINE = (2850, 3100)


def timed_map(waves, settings, device: str):
    maps = []
    seconds = median_seconds(
        lambda: maps.append(resolution_map(waves, settings, LINE, RISES, FLAT_TOPS, device=device))
    )
    assert maps[-1].fwhm.notnull().all()
    return seconds, maps[-1]


def cell_by_cell(waves, settings, widths, device: str, step: int = 1) -> float:
    """Seconds for every `step`th cell, each of which must agree with the map's."""
    first = nabviz.process(waves, settings, device=device)
    picked = (
        (first.flags & 31 == 0) & (first.energy >= LINE[0]) & (first.energy <= LINE[1])
    ).values
    cells = widths.to_dataframe()[::step]
    began, fits = perf_counter(), []
    for (rise, flat_top), low, high in zip(cells.index, cells.low, cells.high, strict=True):
        fixed = settings.replace(rise=rise, flat_top=flat_top, pickoff="fixed")
        energy = nabviz.process(waves, fixed, device=device).energy.values
        fits.append(fit_peak(energy[picked], (low, high)))
    seconds = perf_counter() - began
    for name in "fwhm", "centre":
        off = abs(cells[name] - [getattr(fit, name) for fit in fits]) / cells.fwhm
        assert off.median() < 0.01, off.describe()
        assert off.max() < 0.1, off.describe()
    return seconds


def on_gpu() -> None:
    import cupy

    waves = nabviz.simulate("source", 100_000)
    settings, samples = nabviz.suggest(waves), cupy.asarray(waves.samples)
    seconds, widths = timed_map(samples, settings, "cuda")
    slow = cell_by_cell(samples, settings, widths, "cuda")
    report(
        f"A 32 × 32 map of 100,000 × 7000 on the device, {widths.events:,} in the line",
        f"{seconds:.3f} s",
        f"{slow / seconds:.0f} × a run and a fit for each cell ({slow:.1f} s)",
    )


def on_one_core() -> None:
    waves, cores = nabviz.simulate("source", 2000), os.sched_getaffinity(0)
    settings = nabviz.suggest(waves)
    os.sched_setaffinity(0, {min(cores)})
    try:
        seconds, widths = timed_map(waves, settings, "cpu")
    finally:
        os.sched_setaffinity(0, cores)
    cell_by_cell(waves, settings, widths, "cpu", step=37)
    report("A 32 × 32 map of 2,000 × 7000 on one core", f"{seconds:.2f} s")
