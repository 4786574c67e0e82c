"""The report's example waveforms: typical ones, and one for each of the commonest flags."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from nabviz import formats
from nabviz.analysis.calibration.calibration import Calibration, unit_of
from nabviz.analysis.traces import in_kev, thinned
from nabviz.arrays import Integers, Mask
from nabviz.errors import InputError, NabvizError, NabvizWarning
from nabviz.filters.flags import Flag, flag_names
from nabviz.formats import Waveforms
from nabviz.pipeline import shape
from nabviz.settings import Settings, for_channel, without_measurements
from nabviz.ui.plots import traces
from nabviz.ui.plots.frames import data, time_scale
from nabviz.ui.report.facts import inputs_of
from nabviz.ui.report.figures import drawing
from nabviz.wording import energy_text, words

_TYPICAL = {"Typical, low energy": 0.25, "Typical, high energy": 0.9}
_MOST_FLAGS = 4
#: Records of up to twice this many samples are drawn in full, because a report has no kernel that
#: could send more detail after a zoom.
_COLUMNS = 4096


def examples(
    result: xr.Dataset, waves: Waveforms | None, calibration: Calibration | None
) -> dict[str, Any]:
    """Make the examples from `waves`, or from the result's input files if `waves` is None.

    `waves` must be the waveforms that the result was made from.
    """
    if not {"file", "row"} <= set(result.variables):
        return {"cards": [], "why_none": "the result does not say where its waveforms lie"}
    cards, why_none = [], "the result has no waveform that can be drawn"
    at_hand = np.ones(result.sizes["waveform"], bool)
    if waves is not None:
        wanted, held = _places(result, waves)
        at_hand = np.isin(wanted, held)
        if len(at_hand) and not at_hand.any():
            raise InputError("These waveforms are not the ones that the result was made from")
    for title, k in _chosen(result, at_hand):
        row = result.isel(waveform=k)
        try:
            found = _from_input(row) if waves is None else waves[held == wanted[k]]
            cards.append(_card(title, row, _shaped(found, row), calibration))
        except NabvizError as error:
            if waves is not None:
                raise
            why_none = str(error)
    return {"cards": cards, "why_none": why_none}


def _places(result: xr.Dataset, waves: Waveforms) -> tuple[Integers, Integers]:
    """Give each (file, row) a number, in the result and in `waves`.

    A moved file is matched by its name without the folder.
    """
    known = {Path(name).name: k for k, name in enumerate(waves.inputs)}
    known |= {name: k for k, name in enumerate(waves.inputs)}
    names = [name for name, _ in inputs_of(result)]
    files = [known.get(name, known.get(Path(name).name, -1)) for name in names]
    files = [0] if len(names) == len(waves.inputs) == 1 else files
    held = waves.columns(from_files=False)
    return (
        (np.array(files, np.int64)[result["file"].to_numpy()] << 40) + result["row"].to_numpy(),
        (held["file"].astype(np.int64) << 40) + held["row"],
    )


def _chosen(result: xr.Dataset, at_hand: Mask) -> Iterator[tuple[str, int]]:
    flags, energy = result["flags"].to_numpy(), result["energy"].to_numpy()
    usable = at_hand & (flags & int(Flag.BAD_SAMPLES) == 0)

    def at_quantile(mask: Mask, share: float) -> int:
        rows = np.flatnonzero(mask)
        rank = int(share * len(rows))
        return int(rows[np.argpartition(energy[rows], rank)[rank]])

    if (clean := usable & (flags == 0)).any():
        typical = {at_quantile(clean, share): title for title, share in _TYPICAL.items()}
        yield from ((title if len(typical) > 1 else "Typical", k) for k, title in typical.items())
    raised = {flag: usable & (flags & int(flag) != 0) for flag in Flag}
    shown = set()
    for flag in sorted(raised, key=lambda flag: -np.count_nonzero(raised[flag]))[:_MOST_FLAGS]:
        if raised[flag].any():
            alone = raised[flag] & (flags == flag)
            k = at_quantile(alone if alone.any() else raised[flag], 0.5)
            if k not in shown:
                shown.add(k)
                yield f"Flagged: {words(flag_names(flag)[0])}", k


def _from_input(row: xr.Dataset) -> Waveforms:
    """Read the waveforms at this row of its file. A file with a table per channel has several."""
    name, size = inputs_of(row)[int(row["file"])]
    path, period = Path(name), row.attrs.get("sample_period")
    if not path.is_absolute():
        raise InputError(f"the result was made from {name} in memory, and not from a file")
    try:
        if path.stat().st_size != size:
            raise InputError(f"{path.name} has changed since it was processed")
    except OSError:
        raise InputError(f"{path.name} is no longer at {path.parent}") from None
    table = row.attrs.get("table") or None
    waves = formats.open(path, table=table, sample_period=f"{period} ns" if period else None)
    return waves[waves.columns(from_files=False)["row"] == int(row["row"])]


def _shaped(found: Waveforms, row: xr.Dataset) -> xr.Dataset:
    """Return the traces of the waveform in `found` that reproduces the numbers of `row`."""
    if len(found) > 1 and "channel" in row and "channel" in found.headers:
        found = found[found.headers["channel"].to_numpy() == int(row["channel"])]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NabvizWarning)
        shaped = shape(found[:1], without_measurements(Settings.from_result(row)), device="cpu")
    # Devices differ in rounding, which can move the pick-off by a sample.
    noise = float(row["noise"])
    slack = {"baseline": 1e-3 * noise, "noise": 1e-3 * noise, "energy": noise}
    if not len(found) or not all(
        np.allclose(shaped[name], row[name], 1e-2 if name == "energy" else 1e-5, most, True)
        for name, most in slack.items()
    ):
        name = Path(inputs_of(row)[int(row["file"])][0]).name
        raise InputError(f"Row {int(row['row'])} of {name} is not the waveform that was processed")
    return shaped


def _card(
    title: str, row: xr.Dataset, shaped: xr.Dataset, calibration: Calibration | None
) -> dict[str, Any]:
    channel = int(row["channel"]) if "channel" in row else None
    settings = for_channel(Settings.from_result(row), channel)
    length, period = shaped.sizes["sample"], shaped.attrs.get("sample_period")
    step, _ = time_scale(period, length)
    shaped = in_kev(shaped, calibration)
    frame = traces.traces_frame(shaped, settings, (0, length * step))
    for name in "raw", "shaped", "trigger":
        trace = shaped[name].values[0].astype(np.float32)
        kept = thinned(trace, (0, length), _COLUMNS)
        frame[name] = data(x=(kept * step).astype(np.float32), y=trace[kept])

    energy = float(row["energy"])
    kev = float(calibration(np.array([energy]), channel)[0]) if calibration else np.nan
    place = f"Row {int(row['row']):,} of {Path(inputs_of(row)[int(row['file'])][0]).name}"
    facts = [
        f"{energy_text(kev)} keV" if np.isfinite(kev) else "",
        f"{energy_text(energy)} {unit_of(row)}" if np.isfinite(energy) else "no energy",
        "" if channel is None else f"channel {channel}",
        ", ".join(map(words, flag_names(int(row["flags"])))) or "no flags",
    ]
    figure = drawing(traces.time_frame(length, period) | frame, traces.traces_figure, 104)
    caption = " · ".join(filter(None, facts))
    return {"title": title, "caption": caption, "place": place, "figure": figure}
