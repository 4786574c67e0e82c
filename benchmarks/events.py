"""Times `analysis.events` on ten million hits of simulated decays."""

import time

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.common import median_seconds, report
from nabviz import analysis
from nabviz.filters.flags import FlagBits
from nabviz.simulation.decay import make_events

COUNT, PER_FILE = 10_000_000, 250_000


def made_up_result() -> xr.Dataset:
    """Make the result of perfect filters, for a run of 40 subruns. No samples are simulated."""
    headers, truth = make_events(PER_FILE, 3500, seed=0)
    file, rows = np.divmod(np.arange(COUNT), PER_FILE)
    stamps = 4 * headers["timestamp"].astype(np.int64)
    onsets = truth["onset"][rows]
    variables = {
        "timestamp": ("waveform", stamps[rows] + file * (stamps.max() + 200_000)),
        "channel": ("waveform", headers["bc"].astype(np.int32)[rows]),
        "pixel": ("waveform", headers["bc"].astype(np.int32)[rows]),
        "file": ("waveform", file.astype(np.int32)),
        "fit_time": ("waveform", onsets, {"units": "samples"}),
        "pulse_waveform": ("pulse", np.arange(COUNT)),
        "pulse_time": ("pulse", onsets),
        "pulse_energy": ("pulse", truth["height"][rows]),
        "pulse_flags": ("pulse", np.zeros(COUNT, FlagBits)),
    }
    attributes = {"sample_period": 4.0, "trigger_rise": 100}
    return xr.Dataset(variables, {"waveform": pd.RangeIndex(COUNT)}, attributes)


def check(result: xr.Dataset, events: xr.Dataset) -> None:
    """Check that nearly every gap of over 200 ns starts an event, and that no energy is lost."""
    times = np.sort(result["timestamp"].values + 4 * result["pulse_time"].values)
    gaps = np.count_nonzero(np.diff(times) > 200)
    assert abs(events.sizes["event"] - gaps) < 1e-3 * gaps
    total = result["pulse_energy"].values.sum(dtype=float)
    np.testing.assert_allclose(events["energy"].sum(), total, rtol=1e-3)


def measure(result: xr.Dataset, column: str) -> None:
    found, busy = [], []

    def work() -> None:
        began = time.process_time()
        found[:] = [analysis.events(result, time=column)]
        busy.append(time.process_time() - began)

    seconds = median_seconds(work, 3)
    check(result, found[0])
    report(
        f"Events from {COUNT:,} hits, timed by {column}",
        f"{seconds:.1f} s",
        f"5 s wanted; {np.median(busy[1:]):.1f} s of CPU time",
    )


def run() -> None:
    result = made_up_result()
    for column in "pulse_time", "fit_time":
        measure(result, column)
