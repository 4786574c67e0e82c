"""The report's tables of settings, inputs and flags."""

from datetime import datetime
from pathlib import PurePath
from typing import Any

import numpy as np
import xarray as xr
from rich import filesize

from nabviz.filters.flags import Flag, flag_names
from nabviz.measurements.stored import definition
from nabviz.settings import DECLARED, TIMES, Settings
from nabviz.version import __version__
from nabviz.wording import some_of, words

#: The limit on the rows of a table that would otherwise grow with the run.
MOST_ROWS = 300
_MOST_INPUTS = 12


def inputs_of(result: xr.Dataset) -> list[tuple[str, int]]:
    """Return each input's name and size in bytes. NetCDF loads a one-item list as a scalar."""
    names, sizes = (np.atleast_1d(result.attrs.get(key, [])) for key in ("inputs", "input_sizes"))
    return list(zip(names.tolist(), sizes.tolist(), strict=False))


def default_title(result: xr.Dataset) -> str:
    paths = [PurePath(name) for name, _ in inputs_of(result)] or [PurePath("waveforms")]
    title = paths[0].name if paths[0].is_absolute() else paths[0].name.capitalize()
    return some_of([title, *map(str, paths[1:])], 1)


def provenance(result: xr.Dataset) -> dict[str, Any]:
    attrs, inputs, count = result.attrs, inputs_of(result), result.sizes["waveform"]
    files = [(name, filesize.decimal(size)) for name, size in inputs[:_MOST_INPUTS]]
    if rest := inputs[_MOST_INPUTS:]:
        files.append((f"and {len(rest):,} more", filesize.decimal(sum(size for _, size in rest))))
    period, date = attrs.get("sample_period"), datetime.now().astimezone()
    rows = {
        "Data": "Simulated, not measured" if attrs.get("simulated") else "Not marked as simulated",
        "Table": attrs.get("table"),
        "Waveforms": f"{count:,}, with {int(result['pulse_count'].sum()):,} pulses",
        "Complete": "Yes" if attrs.get("complete") else "No",
        "Sample period": f"{period:g} ns" if period else "Unknown",
        "Device": attrs.get("device"),
        "Engine": attrs.get("engine"),
        "Processed by": f"nabviz {attrs.get('nabviz_version', 'of unknown version')}",
        "Report by": f"nabviz {__version__}, {date:%Y-%m-%d %H:%M %Z}",
    }
    return {
        "files": files,
        "rows": {name: value for name, value in rows.items() if value},
        "date": f"{date.day} {date:%B %Y}",
    }


def cautions(result: xr.Dataset) -> list[str]:
    """Return the warnings that a reader needs before trusting the counts."""
    numbers, said = result["waveform"].to_numpy(), []
    if result.attrs.get("simulated"):
        said.append("Simulated data, not a measurement.")
    if comment := result.attrs.get("comment"):
        said.append(str(comment))
    elif len(numbers) and numbers.max() >= len(numbers):
        said.append("This is a selection from a larger result.")
    if not result.attrs.get("complete"):
        said.append("Incomplete: not all of the input was processed.")
    return said


def flag_table(result: xr.Dataset) -> list[tuple[str, ...]]:
    """Each flag that was raised: its name, count, share and effect. A waveform can have several."""
    patterns = np.bincount(result["flags"].to_numpy().astype(np.intp))
    return [
        (
            words(flag_names(flag)[0]).capitalize(),
            f"{count:,}",
            f"{count / patterns.sum():.2%}",
            "removed" if flag & Flag.UNTRUSTED else "kept",
        )
        for flag in Flag
        if (count := patterns[np.arange(len(patterns)) & flag != 0].sum())
    ]


def settings_tables(settings: Settings, period: float | None, unit: str) -> dict[str, Any]:
    """Each setting as (name, value, the same in µs), and the channels that have their own."""

    def cells(name: str, value: Any) -> tuple[str, str]:
        if name == "measurements":
            return "; ".join(f"{key}: {definition(each)}" for key, each in value.items()), ""
        has_time = period and name in TIMES and value != np.inf
        in_us = f"{value * period / 1e3:.6g} µs" if has_time else ""
        return DECLARED[name].shown(value, unit), in_us

    shared = {name: getattr(settings, name) for name in DECLARED}
    shared = {name: value for name, value in shared.items() if value is not None}
    names = [name for name in shared if any(name in row for row in settings.channels.values())]
    names += sorted({name for row in settings.channels.values() for name in row} - set(names))
    return {
        "shared": [(words(name).capitalize(), *cells(name, v)) for name, v in shared.items()],
        "measurements": {key: definition(each) for key, each in settings.measurements.items()},
        "heads": ["Channel", *(words(name).capitalize() for name in names)],
        "channels": [
            [
                channel,
                *(", ".join(filter(None, cells(n, row[n]))) if n in row else "" for n in names),
            ]
            for channel, row in list(settings.channels.items())[:MOST_ROWS]
        ],
        "channel_count": len(settings.channels),
    }
