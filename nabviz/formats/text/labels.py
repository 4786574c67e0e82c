"""Finding the columns of a text file that hold times or waveform numbers, and not samples."""

from collections.abc import Sequence

import numpy as np

from nabviz.arrays import Floats
from nabviz.formats.text.cells import SHORTEST
from nabviz.formats.text.headings import Heading
from nabviz.formats.text.times import is_rounded_time, restarts
from nabviz.wording import some_of


def set_aside(grid: Floats, heading: Heading) -> tuple[set[int], int | None]:
    """Return the columns that hold no samples, and the one among them that holds times, or None."""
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
    if rest and not aside and is_telling and counts_up(grid[:, first]):
        if heading.unit:
            return {first}, first
        aside, (first, *rest) = {first}, rest
    may_be_time = rest and first not in heading.labels
    if (rest and _rises(grid[:, first])) or (
        may_be_time and is_rounded_time(grid[:, first], len(rest) < SHORTEST)
    ):
        return aside | {first}, first
    if len(rest) > 1 and _rises(second := grid[:, rest[0]]) and len(restarts(second)) > 2:
        return aside | {rest[0]}, rest[0]  # As in "event,sample,adc" without those names.
    if not heading.names and len(rest) < SHORTEST:  # The times need not come first.
        for k in rest:
            if is_rounded_time(grid[:, k], is_narrow=False):
                return aside | {k}, k
    # An index that starts again beside one column, as in a stacked frame, parts the waveforms.
    clocks = [k for k in sorted(aside) if not counts_up(grid[:, k]) and _rises(grid[:, k])]
    return aside, clocks[-1] if clocks and not (rest or heading.unit) else None


def long_form(
    grid: Floats, heading: Heading, aside: set[int], time: int | None
) -> tuple[set[int], int] | None:
    """Do what `set_aside` does, for lines such as "event,sample,adc" from xarray or a database."""
    counters = [k for k in heading.indices if heading.names[k] and _rises(grid[:, k])]
    clock = next(iter(heading.times or counters), time)
    if clock is None or not heading.labels:
        return None
    within = grid[1:, clock] >= grid[:-1, clock]
    labels = {k for k in heading.labels if not np.diff(grid[:, k])[within].any()}
    if not within.any() or not labels or len(aside | labels | {clock}) == grid.shape[1]:
        return None
    return aside | labels | {clock}, clock


def numbers_records(column: Floats, edges: list[int]) -> bool:
    """Whether a column changes from one segment to another, and never within one."""
    changes = column[1 : edges[-1]] != column[: edges[-1] - 1]
    return bool(0 < changes[np.array(edges[1:-1]) - 1].sum() == changes.sum())


def check_unnumbered(column: Floats, place: int, length: int | None) -> None:
    """Raise ValueError if an unnamed column may number the waveforms, as in "event,adc".

    A noiseless staircase signal would look the same, so the user must decide with `length=`.
    """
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


def is_labelled(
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
    counts = counts_up(firsts) and (len(firsts) > 2 or firsts.tolist() in ([0, 1], [1, 2]))
    is_likely = rises and (alone_whole or jumps or counts)
    if length:
        return bool(size % length == 1 and (is_likely or firsts.tolist() == [0]))
    if is_likely:
        raise ValueError(
            f"its first {line} ({some_of([cells[0] for cells in written])}) may number the "
            f"waveforms; give length={size - 1} if so, or length={size} if it holds samples"
        )
    return False


def counts_up(column: Floats) -> bool:
    return bool(np.array_equal(column, column[0] + np.arange(len(column))))


def _is_index(column: Floats) -> bool:
    return counts_up(column) or _rises(column)


def _rises(column: Floats) -> bool:
    """Return whether a column rises at every step, except at the starts of equal segments."""
    falls = np.flatnonzero(~(column[1:] > column[:-1])) + 1
    size = falls[0] if len(falls) else len(column)
    return bool(size >= SHORTEST and np.array_equal(falls, np.arange(size, len(column), size)))
