"""Which way the waveforms lie in a sheet of numbers."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from nabviz.arrays import Floats, Mask
from nabviz.formats.arrays import period_of
from nabviz.formats.headers import Columns, daq_columns, rows_of
from nabviz.formats.readers import ArrayReader
from nabviz.formats.stored import Candidate
from nabviz.formats.table import MAX_TABLES, Table
from nabviz.formats.text.cells import SHORTEST, Sheet, is_number
from nabviz.formats.text.headings import Heading, are_signals, channels_in
from nabviz.wording import some_of


def tables_of(sheet: Sheet, heading: Heading, candidate: Candidate) -> list[Table]:
    if len(sheet.rows) > 1:
        return _ragged(sheet, heading, candidate.length)
    (grid,) = sheet.rows.values()
    length, layout = candidate.length, heading.layout
    if grid.shape[1] == 1 and sheet.is_whole and not (length or heading.length):
        raise ValueError(
            f"it is one column of {len(grid):,} numbers, with nothing to say where a record ends; "
            "give length="
        )
    aside, time = _set_aside(grid, heading)
    if not (aside or heading.names):
        height, width = grid.shape
        if height < SHORTEST <= width and _is_labelled(grid, sheet.corner, length, "column"):
            aside = {0}
        elif width < SHORTEST <= height:
            columns_as_written = list(zip(*sheet.corner, strict=False))
            grid = grid[1:] if _is_labelled(grid.T, columns_as_written, length, "row") else grid
    if long := _long_form(grid, heading, aside, time):
        aside, time = long
    if time is not None and len(grid) >= SHORTEST:  # Each channel may have the times again.
        start = grid[:SHORTEST]
        aside |= set(np.flatnonzero((start == start[:, [time]]).all(axis=0)).tolist())
    kept = [k for k in range(grid.shape[1]) if k not in aside]
    if not kept:
        raise ValueError("it has a column of times, but no samples")
    names = [heading.names[k] for k in kept] if len(heading.names) == grid.shape[1] else []
    is_timed = time is not None and (len(kept) < SHORTEST or _is_even(grid[:, time]))
    is_asked = any((length, candidate.named, heading.times, layout, long, grid.shape[1] == 1))
    if not is_asked and not are_signals(names):
        raise ValueError(
            f"its columns ({', '.join(names[:4])[:80]}) are not named as waveforms or times; "
            f"if each is a waveform, give length={len(grid)}"
        )

    samples = _select(grid, kept)
    if time is None and 1 < len(kept) < SHORTEST and all(map(is_number, names)):
        for k in kept:
            _check_unnumbered(grid[:, k], k, length)
    columns = partial(_by_column, samples, None if time is None else grid[:, time], heading, names)
    if is_timed or len(kept) == 1:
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
    if layout := layout or _likely_layout(samples):
        return [dataclasses.replace(t, is_default=t.name == layout) for t in both]
    problem = (
        "nothing says whether a waveform is a row or a column; "
        f'give table="rows" or length={len(kept)} for rows, '
        f'table="columns" or length={len(grid)} for columns'
    )
    return [dataclasses.replace(rows, name="", is_default=True, problem=problem), *both]


def _likely_layout(samples: Floats) -> str:
    """From the shape. A big sheet is taken for rows, if its content agrees; never for columns,
    since a pulser's records also differ little from one to the next."""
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


def _roughness(samples: Floats, known: Mask, axis: int) -> float:
    """Of the means over an axis: about 1 if they are unrelated, far less if they form a curve."""
    means = samples.sum(axis, where=known) / known.sum(axis).clip(1)
    return float(np.abs(np.diff(means)).mean() / means.std()) if np.ptp(means) else 1.0


def _set_aside(grid: Floats, heading: Heading) -> tuple[set[int], int | None]:
    """The columns that hold no samples, and the one among them that holds times."""
    height, width = grid.shape
    aside = {*heading.others, *heading.times}
    aside |= {
        k for k in heading.indices if (k, heading.names[k]) == (0, "") or _is_index(grid[:, k])
    }
    if heading.times:
        return aside, heading.times[0]
    if heading.others:
        return aside, None
    first, *rest = [k for k in range(width) if k not in aside] or [0]
    # Few samples count up by chance, and hardly ever from 0 or 1.
    is_telling = (
        grid[0, first] >= 0 if height >= SHORTEST else height > 2 and grid[0, first] in (0, 1)
    )
    if rest and not aside and is_telling and _counts(grid[:, first]):
        if heading.unit:
            return {first}, first
        aside, (first, *rest) = {first}, rest
    if rest and _rises(grid[:, first]):
        return aside | {first}, first
    if len(rest) > 1 and _rises(second := grid[:, rest[0]]) and len(_restarts(second)) > 2:
        return aside | {rest[0]}, rest[0]  # As in "event,sample,adc" without those names.
    # An index that starts again beside one column, as in a stacked frame, parts the waveforms.
    clocks = [k for k in sorted(aside) if not _counts(grid[:, k]) and _rises(grid[:, k])]
    return aside, clocks[-1] if clocks and not (rest or heading.unit) else None


def _is_labelled(
    records: Floats, written: Sequence[Sequence[str]], length: int | None, line: str
) -> bool:
    """Whether each of a few `records` begins with its number, as pandas writes them.

    Nothing proves that, so where it looks likely `length` must decide. `written` has the records'
    first cells, and `line` says whether their numbers would be the first "row" or "column".
    """
    firsts, size = records[:, 0], records.shape[1]
    if not written or not all(cells and cells[0].isdecimal() for cells in written):
        return False
    with np.errstate(all="ignore"):
        rises = (np.diff(firsts) > 0).all()
        steps = np.abs(np.diff(records[:, :SHORTEST]))
        jumps = steps[:, 0].min() > 8 * (np.median(steps[:, 1:]) + 1)
    alone_whole = not any(cell.lstrip("-").isdecimal() for cells in written for cell in cells[1:])
    # Two samples may well count up by chance.
    counts = _counts(firsts) and (len(firsts) > 2 or firsts.tolist() in ([0, 1], [1, 2]))
    is_likely = rises and (alone_whole or jumps or counts)
    if length:
        return bool(size % length == 1 and (is_likely or firsts.tolist() == [0]))
    if is_likely:
        raise ValueError(
            f"its first {line} ({some_of([cells[0] for cells in written])}) may number the "
            f"waveforms; give length={size - 1} if so, or length={size} if it holds samples"
        )
    return False


def _check_unnumbered(column: Floats, place: int, length: int | None) -> None:
    """As in "event,adc" without those names. A noiseless staircase would look the same."""
    starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
    sizes, values = np.diff(starts, append=len(column)), column[starts]
    rises = (values[1:] > values[:-1]).all() and (values == np.rint(values)).all()
    if not (len(starts) > 1 and rises and np.median(sizes) >= SHORTEST):
        return
    if length is None or not (length == len(column) or (sizes == length).all()):
        alike = (sizes == sizes[0]).all()
        advice = f"give length={sizes[0]}" if alike else "add a column of sample numbers"
        raise ValueError(
            f"column {place + 1} ({some_of([f'{value:.0f}' for value in values])}) may number the "
            f"waveforms; {advice} if so, or give length={len(column)} if it holds samples"
        )


def _long_form(
    grid: Floats, heading: Heading, aside: set[int], time: int | None
) -> tuple[set[int], int] | None:
    """As `_set_aside`, for lines such as "event,sample,adc", which xarray and databases write."""
    counters = [k for k in heading.indices if heading.names[k] and _rises(grid[:, k])]
    if (clock := next(iter(heading.times or counters), time)) is None or not heading.labels:
        return None
    within = grid[1:, clock] >= grid[:-1, clock]
    labels = {k for k in heading.labels if not np.diff(grid[:, k])[within].any()}
    if not within.any() or not labels or len(aside | labels | {clock}) == grid.shape[1]:
        return None
    return aside | labels | {clock}, clock


def _counts(column: Floats) -> bool:
    return bool(np.array_equal(column, column[0] + np.arange(len(column))))


def _is_index(column: Floats) -> bool:
    return _counts(column) or _rises(column)


def _restarts(times: Floats) -> list[int]:
    """Where segments start and end."""
    return [0, *(np.flatnonzero(times[1:] < times[:-1]) + 1).tolist(), len(times)]


def _rises(column: Floats) -> bool:
    """At every step, but for the starts of equal segments."""
    falls = np.flatnonzero(~(column[1:] > column[:-1])) + 1
    size = falls[0] if len(falls) else len(column)
    return bool(size >= SHORTEST and np.array_equal(falls, np.arange(size, len(column), size)))


def _is_even(times: Floats) -> bool:
    return period_of(times[: _restarts(times)[1]], "ns") is not None


def _select(grid: Floats, columns: list[int]) -> Floats:
    """Without a copy, if the columns are neighbours."""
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
    """A table for each length of row."""
    aside = {*heading.others, *heading.indices}
    is_tall = max(sheet.rows) < SHORTEST <= sum(map(len, sheet.rows.values()))
    is_columns = is_tall or heading.times or heading.layout == "columns"
    if is_columns or min(sheet.rows) <= max([len(aside) + 1, *aside]):
        usual, odd = sorted(sheet.rows, key=lambda width: -len(sheet.rows[width]))[:2]
        raise ValueError(
            f"line {sheet.first_lines[odd]} has {odd} cells, where most lines have {usual}"
        )
    firsts = np.sort(np.concatenate([grid[:, 0] for grid in sheet.rows.values()]))
    if len(firsts) > 2 and firsts[0] in (0, 1) and _counts(firsts):
        aside.add(0)
    found = [_by_row(f"rows@{w - len(aside)}", g, aside, heading) for w, g in sheet.rows.items()]
    return [dataclasses.replace(t, is_default=t.reader.length == length) for t in found]


def _numbers_records(column: Floats, edges: list[int]) -> bool:
    """Whether a column changes from one segment to another, and never within one."""
    changes = column[1 : edges[-1]] != column[: edges[-1] - 1]
    return bool(0 < changes[np.array(edges[1:-1]) - 1].sum() == changes.sum())


def _by_column(
    samples: Floats, times: Floats | None, heading: Heading, names: list[str], length: int | None
) -> list[Table]:
    """Each column in segments, which end where the times start again, or else at `length`."""
    height, width = samples.shape
    edges = [0, height] if times is None else _restarts(times)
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
        kept = [k for k in range(width) if not _numbers_records(samples[:, k], edges)]
        if 0 < len(kept) < width:
            samples, width = samples[:, kept], len(kept)
            names = names and [names[k] for k in kept]

    starts: dict[tuple[int, float | None], list[int]] = {}
    for low, high in pairwise(edges):
        period = heading.period
        if not period and times is not None and heading.unit:
            period = period_of(times[low:high], heading.unit)
            if period is None and not caution:
                caution = "its times are not evenly spaced, so the sample period is unknown"
        # Rounding in the times must not part segments of one period.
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
        name = f"columns@{size}" + (f"x{period:g}ns" if period else "")
        name = name if len(starts) > 1 else "columns"
        records = segments.transpose(0, 2, 1).reshape(-1, size)
        headers: Columns = {"channel": channels} if len(channels) else {}
        found.append(_table(name, records, headers, sample_period=period, caution=caution))
    return found
