"""Times the Inspect tab from a changed cut to the new spectrum, with ten million waveforms."""

import itertools
import time

import numpy as np
import pandas as pd
import xarray as xr

import nabviz
from benchmarks.common import median_seconds, report
from nabviz.analysis import Calibration
from nabviz.filters.flags import FlagBits
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.state import Identity, OpenFile
from nabviz.ui.widgets.tabs.base import Actions, Snapshot
from nabviz.ui.widgets.tabs.inspect import InspectTab
from tests.support.driver import Driver
from tests.support.makers import known_calibration

COUNT, CHANNELS, LINES = 10_000_000, 254, np.array([363.8, 975.7])
GAINS = np.random.default_rng(1).normal(0.33, 0.005, CHANNELS)
#: Two cuts that differ in everything: the channels, the energies, and whether pile-up is left out.
CUTS = ((range(20, 200), (300, 1100), True), (range(5, 130), (350, 3100), False))


def made_up_result() -> tuple[xr.Dataset, Calibration]:
    """Make two lines on a continuum. Channels and flags are in random order, which is slowest."""
    rng = np.random.default_rng(0)
    channel = rng.integers(CHANNELS, size=COUNT, dtype=np.int32)
    kev = rng.normal(rng.choice(LINES, COUNT), 3)
    kev *= np.where(rng.random(COUNT) < 0.3, rng.random(COUNT), 1)
    columns = {
        "energy": (kev / GAINS[channel]).astype(np.float32),
        "flags": ((rng.random(COUNT) < 0.2) << rng.integers(8, size=COUNT)).astype(FlagBits),
        "channel": channel,
    }
    variables = {name: ("waveform", values) for name, values in columns.items()}
    result = xr.Dataset(variables, {"waveform": pd.RangeIndex(COUNT)})
    return result, known_calibration(dict(enumerate(GAINS)))


def check(ui: Driver, snapshot: Snapshot, cut: tuple) -> None:
    """Check that the tab shows the same counts as plain NumPy finds."""
    channels, (low, high), no_pile_up = cut
    energy, flags, channel = (
        snapshot.result[name].values for name in ("energy", "flags", "channel")
    )
    if snapshot.in_kev:
        energy = GAINS[channel] * energy
    on, clean = np.isin(channel, channels), flags & (31 if no_pile_up else 27) == 0
    inside = on & (energy >= low) & (energy < high)
    assert f"<b>{(inside & clean).sum():,}</b>" in ui["inspect-caption"].value
    assert ui["inspect-pile_up"].description == f"pile up ({(inside & (flags & 4 > 0)).sum():,})"
    frame = ui["inspect-plot"].frame["inspect"]["values"]["data"]
    left, right, counts = (np.frombuffer(frame[name]) for name in ("left", "right", "counts"))
    ordered = np.sort(energy[on & clean]).astype(float)
    expected = ordered.searchsorted(right) - ordered.searchsorted(left)
    np.testing.assert_allclose(counts, expected, atol=1)  # Rounding, at a bin's very edge.
    assert counts.sum() > 0.99 * len(ordered)


def run() -> None:
    result, calibration = made_up_result()
    waves = nabviz.open(np.zeros((COUNT, 16), np.int16))  # Never written, so it takes no memory.
    file = OpenFile(waves, Identity.of(waves), None, None, waves)
    for in_kev in False, True:
        snapshot = Snapshot(
            file=file, device="cpu", result=result,
            settings=nabviz.Settings(), measured=nabviz.Settings(), failed={},
            all_channels=lambda _: result, calibration=calibration,
            in_kev=in_kev,
        )  # fmt: skip
        _time(snapshot)


def _time(snapshot: Snapshot) -> None:
    # The tab has no snapshot, so it starts no thread, and only `tab.cut` below does the work.
    tab = InspectTab("inspect", Actions(*[print] * len(Actions._fields)), Notice())
    ui, turns, done, busy = Driver(tab.widget), itertools.cycle(CUTS), [], []
    tab.cut(snapshot)

    def work() -> None:
        began = time.process_time()
        done.append(next(turns))
        channels, (low, high), ui["inspect-pile_up"].value = done[-1]
        ui["inspect-channels"].value = f"{channels[0]}-{channels[-1]}"
        ui["inspect-low"].value, ui["inspect-high"].value = str(low), str(high)
        tab.cut(snapshot)
        busy.append(time.process_time() - began)

    seconds = median_seconds(work, 9)
    check(ui, snapshot, done[-1])
    report(
        f"Flag, channel and energy cuts to counts and spectrum, {COUNT:,} waveforms, "
        f"{snapshot.unit}",
        f"{seconds * 1e3:.0f} ms",
        f"300 ms wanted; {np.median(busy[1:]) * 1e3:.0f} ms of CPU time",
    )
