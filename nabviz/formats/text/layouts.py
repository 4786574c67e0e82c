"""Deciding whether the waveforms of a text file are its rows or its columns."""

import dataclasses
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from nabviz.arrays import Floats, Mask
from nabviz.formats.headers import Columns, daq_columns, rows_of
from nabviz.formats.readers import ArrayReader
from nabviz.formats.stored import Candidate
from nabviz.formats.table import MAX_TABLES, Table
from nabviz.formats.text import labels
from nabviz.formats.text.cells import SHORTEST, Sheet, is_number
from nabviz.formats.text.headings import Heading, are_signals, channels_in, read_heading
from nabviz.formats.text.times import (
    TimeBase,
    further_times,
    is_even,
    is_rounded_time,
    period_in,
    restarts,
    time_bases,
)


def tables_of(sheet: Sheet, start: str, candidate: Candidate) -> list[Table]:
    """Return the tables of a sheet. `start` is the first text of the file."""
    heading = read_heading(sheet.above, max(sheet.rows), start)
    if len(sheet.rows) > 1:
        return _ragged(sheet, heading, candidate.length)
    (grid,) = sheet.rows.values()
    if sheet.empty and _has_gaps(grid, sheet.empty, heading):
        grid = np.delete(grid, sheet.empty, axis=1)
        heading = read_heading(sheet.above, grid.shape[1], start, sheet.empty)
        corner = [[x for k, x in enumerate(row) if k not in sheet.empty] for row in sheet.corner]
        sheet = sheet._replace(corner=corner)
    length, layout = candidate.length, heading.layout
    if grid.shape[1] == 1 and sheet.is_whole and not (length or heading.length):
        raise ValueError(
            f"it is one column of {len(grid):,} numbers, with nothing to say where a record ends; "
            "give length="
        )
    aside, time = labels.set_aside(grid, heading)
    if not (aside or heading.names):
        height, width = grid.shape
        if height < SHORTEST <= width and labels.is_labelled(grid, sheet.corner, length, "column"):
            aside = {0}
        elif width < SHORTEST <= height:
            written = list(zip(*sheet.corner, strict=False))
            grid = grid[1:] if labels.is_labelled(grid.T, written, length, "row") else grid
    if long := labels.long_form(grid, heading, aside, time):
        aside, time = long
    times = set() if time is None else {*heading.times, time}
    if time is not None and len(grid) >= SHORTEST:
        times |= further_times(grid, time, is_named=bool(heading.times))
        aside |= times
    kept = [k for k in range(grid.shape[1]) if k not in aside]
    if not kept:
        raise ValueError("it has a column of times, but no samples")
    names = [heading.names[k] for k in kept] if len(heading.names) == grid.shape[1] else []
    is_asked = any((length, candidate.named, heading.times, layout, long, grid.shape[1] == 1))
    if not is_asked and not are_signals(names):
        raise ValueError(
            f"its columns ({', '.join(names[:4])[:80]}) are not named as waveforms or times; "
            f"if each is a waveform, give length={len(grid)}"
        )

    samples = _select(grid, kept)
    if time is None and 1 < len(kept) < SHORTEST and all(map(is_number, names)):
        for k in kept:
            labels.check_unnumbered(grid[:, k], k, length)
    if time is None:
        columns = partial(_by_column, samples, None, heading, names)
    else:
        bases = time_bases(grid, sorted(times), kept, heading)
        columns = partial(_by_time_base, grid, bases, heading)
    is_timed = time is not None and (len(kept) < SHORTEST or is_even(grid[:, time]))
    # An even column with no name or unit may instead hold a pulser's timestamp for each row.
    is_unnamed = not (heading.times or heading.unit or heading.period or layout or long)
    may_be_rows = is_timed and is_unnamed and len(kept) >= SHORTEST
    only_rows_fit = length == len(kept) and len(grid) % len(kept) != 0
    is_doubted = may_be_rows and (only_rows_fit or _only_rows_have_a_shape(samples))
    if (is_timed and not is_doubted) or len(kept) == 1:
        return columns(length or heading.length)
    if len(grid) == 1 and length and length < len(kept) and not aside:
        return _by_column(samples.T, None, heading, [], length)
    rows = _by_row("rows", grid, aside, heading)
    if length:
        is_square = length == len(grid) and layout == "columns"
        if length == len(kept) and not is_square:
            return [rows]
        if len(grid) % length == 0:
            return columns(length)
        raise ValueError(
            f"length={length} fits neither its rows of {len(kept)} nor its columns of {len(grid)}"
        )
    both = [rows, *(dataclasses.replace(t, name="columns") for t in columns(len(grid)))]
    if not is_doubted and (layout := layout or _likely_layout(samples)):
        return [dataclasses.replace(t, is_default=t.name == layout) for t in both]
    problem = (
        "nothing says whether a waveform is a row or a column; "
        f'give table="rows" or length={len(kept)} for rows, '
        f'table="columns" or length={len(grid)} for columns'
    )
    return [dataclasses.replace(rows, name="", is_default=True, problem=problem), *both]


def _has_gaps(grid: Floats, empty: list[int], heading: Heading) -> bool:
    """Whether the empty columns lie between waveforms. In a row, they would be lost samples."""
    height, width = grid.shape
    if heading.times or heading.layout:
        return heading.layout != "rows"
    return width - len(empty) < SHORTEST <= height or is_rounded_time(grid[:, 0], is_narrow=False)


def _likely_layout(samples: Floats) -> str:
    """Return "rows" or "columns" from the shape of the samples, or "" if that is unclear.

    A sheet that is both wide and tall is taken for rows if its content agrees. It is never taken
    for columns, because a pulser's records also differ little from one to the next.
    """
    height, width = samples.shape
    if height < SHORTEST:
        return "rows" if width >= height else ""
    if width < SHORTEST:
        return "columns"
    known = np.isfinite(samples)
    part = samples[:200, :5000] if width > height else samples[:5000, :200]
    with np.errstate(all="ignore"):
        if _roughness(samples, known, axis=1) < _roughness(samples, known, axis=0) / 2:
            return ""  # The mean column has the shape of a pulse, and the mean row does not.
        steps = (np.abs(np.diff(part, axis=axis)) for axis in (1, 0))
        along, down = (np.nan_to_num(each, posinf=0).mean() for each in steps)
    return "rows" if along <= down * (1.2 if width > height else 0.8) else ""


def _only_rows_have_a_shape(samples: Floats) -> bool:
    """Whether the mean row is a curve, such as a pulse, while the mean column is only noise."""
    known = np.isfinite(samples)
    with np.errstate(all="ignore"):
        row, column = (_roughness(samples, known, axis) for axis in (0, 1))
    return column > 0.5 and row < column / 2


def _roughness(samples: Floats, known: Mask, axis: int) -> float:
    """Measure how the means over an axis vary: about 1 if unrelated, far less if on a curve."""
    means = samples.sum(axis, where=known) / known.sum(axis).clip(1)
    return float(np.abs(np.diff(means)).mean() / means.std()) if np.ptp(means) else 1.0


def _select(grid: Floats, columns: list[int]) -> Floats:
    """Return some columns, without a copy if they are neighbours."""
    together = columns[-1] - columns[0] + 1 == len(columns)
    return grid[:, columns[0] : columns[-1] + 1] if together else grid[:, columns]


def _table(name: str, samples: Floats, headers: Columns, **facts: Any) -> Table:
    reader, columns = ArrayReader(samples, "text"), partial(rows_of, headers)
    return Table(name=name, format="text", reader=reader, headers=columns, **facts)


def _by_row(name: str, grid: Floats, aside: set[int], heading: Heading) -> Table:
    names = dict(enumerate(heading.names))
    own = {names.get(k) or "index": grid[:, k] for k in sorted(aside)}
    headers = daq_columns(own)
    if "channel" in own and np.isin(own["channel"], np.arange(1 << 16)).all():
        headers["channel"] = own["channel"].astype(np.int32)
    kept = [k for k in range(grid.shape[1]) if k not in aside]
    return _table(name, _select(grid, kept), headers)


def _ragged(sheet: Sheet, heading: Heading, length: int | None) -> list[Table]:
    """Return a table for each length of row."""
    aside = {*heading.others, *heading.indices}
    is_tall = max(sheet.rows) < SHORTEST <= sum(map(len, sheet.rows.values()))
    is_columns = is_tall or heading.times or heading.layout == "columns"
    if is_columns or min(sheet.rows) <= max([len(aside) + 1, *aside]):
        usual, odd = sorted(sheet.rows, key=lambda width: -len(sheet.rows[width]))[:2]
        raise ValueError(
            f"line {sheet.first_lines[odd]} has {odd} cells, where most lines have {usual}"
        )
    firsts = np.sort(np.concatenate([grid[:, 0] for grid in sheet.rows.values()]))
    if len(firsts) > 2 and firsts[0] in (0, 1) and labels.counts_up(firsts):
        aside.add(0)
    found = [_by_row(f"rows@{w - len(aside)}", g, aside, heading) for w, g in sheet.rows.items()]
    return [dataclasses.replace(t, is_default=t.reader.length == length) for t in found]


def _by_time_base(
    grid: Floats, bases: list[TimeBase], heading: Heading, length: int | None
) -> list[Table]:
    """Return separate tables for channels whose lengths or periods differ."""
    found = []
    for rows, time, unit, columns in bases:
        names = [heading.names[k] for k in columns] if len(heading.names) == grid.shape[1] else []
        samples, own = _select(grid[rows], columns), heading._replace(unit=unit)
        found += _by_column(samples, grid[rows, time], own, names, length)
    if len(bases) == 1:
        return found
    if len(found) > MAX_TABLES:
        raise ValueError(f"its columns have more than {MAX_TABLES} lengths or periods")
    names = [_name(table.reader.length, table.sample_period) for table in found]
    names = [f"{x}-{k + 1}" if names.count(x) > 1 else x for k, x in enumerate(names)]
    return [dataclasses.replace(table, name=x) for table, x in zip(found, names, strict=True)]


def _name(length: int, period: float | None) -> str:
    return f"columns@{length}" + (f"x{period:g}ns" if period else "")


def _by_column(
    samples: Floats, times: Floats | None, heading: Heading, names: list[str], length: int | None
) -> list[Table]:
    """Cut each column into waveforms where the times start again, or else at `length`."""
    height, width = samples.shape
    edges = [0, height] if times is None else restarts(times)
    if len(edges) > 2 and height < 4 * len(edges):
        raise ValueError("its column of times does not rise")
    if len(edges) == 2 and length:
        if length > height:
            raise ValueError(f"its {height:,} samples are fewer than one record of length={length}")
        edges = [*range(0, height, length), height]
    sizes, caution = np.diff(edges), ""
    if len(sizes) > 1 and sizes[-1] < sizes[0] and (sizes[:-1] == sizes[0]).all():
        caution = f"the last record has only {sizes[-1]} of {sizes[0]} samples, and is left out"
        edges.pop()
    if len(edges) > 2 and sizes[0] >= SHORTEST and width < SHORTEST:
        kept = [k for k in range(width) if not labels.numbers_records(samples[:, k], edges)]
        if 0 < len(kept) < width:
            samples, width = samples[:, kept], len(kept)
            names = names and [names[k] for k in kept]

    starts: dict[tuple[int, float | None], list[int]] = {}
    for low, high in pairwise(edges):
        period = heading.period
        if not period and times is not None and heading.unit:
            period = period_in(times[low:high], heading.unit)
            if period is None and not caution:
                caution = "its times are not evenly spaced, so the sample period is unknown"
        # Rounding in the times must not separate segments of one period.
        alike = (p for _, p in starts if p and period and abs(p - period) < p / (high - low) / 5)
        starts.setdefault((high - low, next(alike, period)), []).append(low)
        if len(starts) > MAX_TABLES:
            raise ValueError(f"its segments have more than {MAX_TABLES} lengths or periods")

    found = []
    for (size, period), lows in starts.items():
        if len(starts) == 1:
            segments = samples[: edges[-1]].reshape(-1, size, width)
        else:
            segments = np.stack([samples[low : low + size] for low in lows])
        channels = np.tile(np.array(channels_in(names), np.int32), len(lows))
        name = _name(size, period) if len(starts) > 1 else "columns"
        records = segments.transpose(0, 2, 1).reshape(-1, size)
        headers: Columns = {"channel": channels} if len(channels) else {}
        found.append(_table(name, records, headers, sample_period=period, caution=caution))
    return found
