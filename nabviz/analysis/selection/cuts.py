"""Cuts on a result's columns and flags, and how many waveforms each removes."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration, check_fresh, scaled, unit_of
from nabviz.analysis.clocks import Clock, clock_of
from nabviz.analysis.inputs import check_calibration, check_result
from nabviz.analysis.selection.conditions import Where, passing
from nabviz.arrays import Integers, Mask
from nabviz.errors import InputError, SettingsError, one_of
from nabviz.filters.flags import ALL_FLAGS, Flag, flags_by_name
from nabviz.pipeline.results import rows_of
from nabviz.units import parse_number

Flags = int | str | Iterable[int | str] | None
Channels = int | str | Iterable[int] | None
Limits = tuple[float | str | None, float | str | None]

FLAGS = flags_by_name(ALL_FLAGS)
_NAMES = FLAGS | {"untrusted": Flag.UNTRUSTED, "pileup": Flag.PILE_UP, "cutoff": Flag.CUT_OFF}
_CHANNEL_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?")


class Counts(NamedTuple):
    """How many waveforms each cut removes, and how many are left."""

    total: int
    #: For each cut, in the order in which they act: how many of the remaining waveforms it removes.
    removed: dict[str, int]
    #: For each flag: how many waveforms have it, among those that pass the cuts on columns.
    flags: dict[str, int]
    selected: int


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The waveforms that pass some cuts, as `select` returns them.

    `len(selection)` is the number that pass. Printing a selection shows how many each cut removes.

    Examples
    --------
    >>> import nabviz
    >>> result = nabviz.process(nabviz.simulate("source", 100, length=2500))
    >>> selection = nabviz.analysis.select(result, energy=(2800, 3100))
    >>> len(selection) == int(selection.mask.sum()) == selection.result.sizes["waveform"]
    True
    """

    #: The result that was cut.
    source: xr.Dataset
    #: True for each waveform of `source` that passes.
    mask: Mask
    counts: Counts
    #: The mask without the energy cut. It gives the spectrum on which the tuner draws that cut.
    in_spectrum: Mask = field(kw_only=True)

    @cached_property
    def positions(self) -> Integers:
        """The indices at which `mask` is true."""
        return np.flatnonzero(self.mask)

    @cached_property
    def waveforms(self) -> Integers:
        """The selected values of the `waveform` coordinate, as an array.

        `waves[selection.waveforms]` gives the right waveforms even if the result was already cut.
        """
        return np.asarray(self.source.get_index("waveform")[self.mask])

    @cached_property
    def result(self) -> xr.Dataset:
        """A result with only the selected waveforms and their pulses."""
        if "pulse_waveform" in self.source:
            check_result(self.source, "pulse_waveform")
        return rows_of(self.source, self.mask)

    def __len__(self) -> int:
        return self.counts.selected

    def __repr__(self) -> str:
        removed = "".join(f"; {cut} removes {n:,}" for cut, n in self.counts.removed.items())
        kind = "simulated " if self.source.attrs.get("simulated") else ""
        return f"<Selection: {len(self):,} of {self.counts.total:,} {kind}waveforms{removed}>"


class Cutter:
    """Applies cuts to one result, and caches what those cuts share, such as the energies in keV."""

    def __init__(self, result: xr.Dataset, calibration: Calibration | None = None) -> None:
        check_result(result, "energy", "flags")
        check_calibration(calibration, result)
        self.result, self.calibration = result, calibration
        self.unit = unit_of(result, calibration)

    @cached_property
    def energies(self) -> NDArray[Any]:
        """The energy of every waveform, whether flagged or not, in `unit`."""
        return scaled(self.result["energy"].values, self.calibration, self.result.get("channel"))

    @cached_property
    def clock(self) -> Clock:
        return clock_of(self.result)

    @cached_property
    def _flags(self) -> NDArray[Any]:
        """The flags in the narrowest type that holds them all, which is the fastest to cut on."""
        return self.result["flags"].values.astype(np.min_scalar_type(int(ALL_FLAGS)))

    @cached_property
    def _channels(self) -> tuple[Integers, NDArray[Any]]:
        """Each waveform's index in the sorted list of channels, and that list."""
        if "channel" not in self.result:
            raise InputError("Cannot cut on channels: these waveforms have no channel header")
        places, known = pd.factorize(self.result["channel"].values, sort=True)
        return places, known

    def select(
        self,
        without: Flags = Flag.UNTRUSTED,
        having: Flags = 0,
        channels: Channels = None,
        energy: Limits | None = None,
        where: Where = None,
    ) -> Selection:
        """Apply the cuts, which are described in the function `select`."""
        wanted, ranges = flag_bits(having), channel_ranges(channels)
        unwanted = flag_bits(without) & ~wanted
        flags = self._flags
        total = len(flags)
        mask, in_spectrum = np.ones(total, bool), np.ones(total, bool)
        removed: dict[str, int] = {}

        def cut(name: str, passes: Mask, on_spectrum: bool = True) -> None:
            np.logical_and(mask, passes, out=mask)
            removed[name] = total - sum(removed.values()) - int(np.count_nonzero(mask))
            if on_spectrum:
                np.logical_and(in_spectrum, passes, out=in_spectrum)

        if ranges is not None:
            cut("channels", self.on_channels(ranges))
        if energy is not None:
            # The limits must be float64, or NumPy would round them to the energies' float32.
            low, high = map(np.float64, energy_limits(energy))
            unknown = np.isnan(self.energies)
            if unknown.any():
                cut(f"no energy in {self.unit}", ~unknown, on_spectrum=False)
            cut("energy", (self.energies >= low) & (self.energies < high), on_spectrum=False)
        if where is not None and not isinstance(where, Mapping):
            raise SettingsError('where must be a dict such as {"rise_time": (10, 25)}')
        for key, condition in (where or {}).items():
            name = f"where {key}" if key in ("channels", "energy", "having", "without") else key
            cut(name, passing(self.result, key, condition))
        reached = flags * mask
        carried = {name: int(np.count_nonzero(reached & int(bit))) for name, bit in FLAGS.items()}
        if wanted:
            cut("having", flags & wanted != 0)
        if unwanted:
            cut("without", flags & unwanted == 0)
        counts = Counts(total, removed, carried, total - sum(removed.values()))
        return Selection(self.result, mask, counts, in_spectrum=in_spectrum)

    def on_channels(self, ranges: list[tuple[int, int]]) -> Mask:
        places, known = self._channels
        chosen = np.zeros(len(known), bool)
        for first, last in ranges:
            chosen[known.searchsorted(first) : known.searchsorted(last, "right")] = True
        return chosen.take(places)


def select(
    result: xr.Dataset,
    *,
    without: Flags = Flag.UNTRUSTED,
    having: Flags = 0,
    channels: Channels = None,
    energy: Limits | None = None,
    where: Where = None,
    calibration: Calibration | None = None,
) -> Selection:
    """Select the waveforms of a result by their flags, channel, energy or any other column.

    Parameters
    ----------
    result : xarray.Dataset
        A result from `process` or `load`.
    without : Flag, str or list
        Remove waveforms that have any of these flags. Give `Flag` values, or names such as
        "pile-up, saturated". 0 removes none.
    having : Flag, str or list
        Keep only waveforms that have at least one of these flags. These flags are then ignored in
        `without`.
    channels : int, list or str, optional
        The channels to keep, as 3, [3, 7] or "3, 7-12". The default is all.
    energy : (float, float), optional
        Keep low ≤ energy < high, in ADC, or in keV with a `calibration`. An end that is None is
        open.
    where : dict, optional
        Cuts on any columns that have a value for each waveform, such as {"rise_time": (10, 25)}.
        A key may be a ratio, "short/long". A tuple (low, high) includes both ends, and None leaves
        an end open. One value, a list or a set keeps exactly those values. A column in samples
        also takes times such as "40 ns", `wall_time` takes dates, and a column of named codes
        takes the names. NaN never passes. Values are in the column's own unit, even with a
        `calibration`.
    calibration : Calibration, optional
        If given, `energy` is in keV.

    Returns
    -------
    Selection
        Its `mask` has a boolean for each waveform, `waveforms` has the numbers of those that pass,
        and `result` has their rows and pulses.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("source", 100, length=2500)
    >>> line = nabviz.analysis.select(nabviz.process(waves), energy=(2800, 3100))
    >>> bool(line.result.energy.min() >= 2800)
    True
    >>> len(waves[line.waveforms]) == len(line)
    True
    >>> early = nabviz.analysis.select(line.source, where={"t0": (None, "4 us")})
    >>> bool((early.result.t0 <= 1000).all())
    True
    """
    cutter = Cutter(result, calibration)
    check_fresh(calibration, result)
    return cutter.select(without, having, channels, energy, where)


def flag_bits(flags: Flags) -> int:
    """Combine `Flag` values, or their names in any spelling, into one bit mask."""
    if isinstance(flags, str):
        names = [name for name in re.split(r"[,;|+]", flags) if name.strip()]
        names = [re.sub(r"(?i)^\s*(nabviz\.)?flag\.", "", name) for name in names]
        return flag_bits([_NAMES[one_of("flag", name, _NAMES)] for name in names])
    if isinstance(flags, int | np.integer) and type(flags) is not bool and 0 <= flags <= ALL_FLAGS:
        return int(flags)
    if isinstance(flags, list | tuple | set | frozenset):
        return int(np.bitwise_or.reduce([0, *map(flag_bits, flags)]))
    if flags is None:
        return 0
    raise SettingsError(f'Flags are Flag values or names such as "pile_up", not {flags!r:.60}')


def channel_ranges(channels: Channels) -> list[tuple[int, int]] | None:
    """Return the first and last channel of each range. None and blank text mean all channels."""
    if isinstance(channels, range) and channels.step == 1:
        return [(channels.start, channels.stop - 1)]
    if isinstance(channels, str):
        return _typed_ranges(channels)
    if channels is None:
        return None
    listed: Any = list(channels) if isinstance(channels, set | frozenset) else channels
    numbers = np.ravel(np.asarray(listed, object)).tolist()
    if not all(isinstance(n, int | np.integer) and not isinstance(n, bool) for n in numbers):
        raise SettingsError('Channels are whole numbers, or text such as "3, 7-12"')
    return [(n, n) for n in set(numbers)]


def _typed_ranges(text: str) -> list[tuple[int, int]] | None:
    words = " ".join(text.lower().split()).strip("[]() ")
    if words in ("", "all"):
        return None
    ranges = []
    for word in filter(None, re.split(r"[,; ]", re.sub(r" ?([-–—−]|\.\.|to) ?", "-", words))):
        ends = _CHANNEL_RANGE.fullmatch(word)
        if not ends:
            raise SettingsError(f'Cannot read {word!r:.40} as channels; write them as "3, 7-12"')
        first, last = sorted([int(ends[1]), int(ends[2] or ends[1])])
        ranges.append((first, last))
    return ranges or None


def energy_limits(energy: Limits) -> tuple[float, float]:
    """Return the limits as two numbers in order. An end that is None or blank is infinite."""
    if isinstance(energy, str) or not hasattr(energy, "__len__") or np.size(energy) != 2:  # type: ignore[arg-type]
        raise SettingsError(f"energy must be a pair (low, high), not {energy!r:.60}")
    low, high = (
        parse_number("An energy limit", end) if end is not None and str(end).strip() else far
        for end, far in zip(energy, (-math.inf, math.inf), strict=True)
    )
    if low >= high:
        raise SettingsError(f"The energy cut's low end, {low:g}, must be below its high, {high:g}")
    return low, high
