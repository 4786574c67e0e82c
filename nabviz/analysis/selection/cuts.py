"""Cuts on a result's channels, energies and flags, and how many waveforms each removes."""

import math
import re
from collections.abc import Iterable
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
    total: int
    #: By cut, in the order that they act: how many it removes of those that reach it.
    removed: dict[str, int]
    #: By flag: how many carry it, of those that pass the channel and energy cuts.
    flags: dict[str, int]
    selected: int


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The waveforms that pass some cuts. `select` makes one."""

    #: The result that was cut.
    source: xr.Dataset
    #: True for each waveform of `source` that passes.
    mask: Mask
    counts: Counts
    #: The same without the energy cut: the spectrum on which that cut is drawn.
    in_spectrum: Mask = field(kw_only=True)

    @cached_property
    def positions(self) -> Integers:
        """Where `mask` is true."""
        return np.flatnonzero(self.mask)

    @cached_property
    def waveforms(self) -> Integers:
        """Their numbers among the waveforms that were processed, whatever was cut before."""
        return np.asarray(self.source.get_index("waveform")[self.mask])

    @cached_property
    def result(self) -> xr.Dataset:
        """The selected waveforms' rows, and their pulses."""
        if "pulse_waveform" in self.source:
            check_result(self.source, "pulse_waveform")
        return rows_of(self.source, self.mask)

    def __len__(self) -> int:
        return self.counts.selected

    def __repr__(self) -> str:
        removed = "".join(f"; {cut} removes {n:,}" for cut, n in self.counts.removed.items())
        kind = "simulated " * bool(self.source.attrs.get("simulated"))
        return f"<Selection: {len(self):,} of {self.counts.total:,} {kind}waveforms{removed}>"


class Cutter:
    """A result, with the work that all cuts on it share done once."""

    def __init__(self, result: xr.Dataset, calibration: Calibration | None = None) -> None:
        check_result(result, "energy", "flags")
        check_calibration(calibration, result)
        self.result, self.calibration = result, calibration
        self.unit = unit_of(result, calibration)

    @cached_property
    def energies(self) -> NDArray[Any]:
        """Of every waveform, flagged or not, in `unit`."""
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
        """Each waveform's place in a list of the channels, and that list."""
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
    ) -> Selection:
        """See `select`."""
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
            # As float64, or NumPy would round the limits to the energies' float32.
            low, high = map(np.float64, energy_limits(energy))
            if (unknown := np.isnan(self.energies)).any():
                cut(f"no energy in {self.unit}", ~unknown, on_spectrum=False)
            cut("energy", (self.energies >= low) & (self.energies < high), on_spectrum=False)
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
    calibration: Calibration | None = None,
) -> Selection:
    """The waveforms of `result` that pass every cut.

    without: flags that remove a waveform, as `Flag` values or names: "pile-up, saturated".
    having: flags of which it must carry at least one. These are taken out of `without`.
    channels: a number, several, or text such as "3, 7-12".
    energy: (low, high), keeping low ≤ energy < high; None leaves that end open. In ADC, or in
        keV with a `calibration`.
    """
    cutter = Cutter(result, calibration)
    check_fresh(calibration, result)
    return cutter.select(without, having, channels, energy)


def flag_bits(flags: Flags) -> int:
    """One mask from `Flag` values, or from their names however they are typed."""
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
    """The first and last channel of each stretch. None, like blank text, means all."""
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
        if not (ends := _CHANNEL_RANGE.fullmatch(word)):
            raise SettingsError(f'Cannot read {word!r:.40} as channels; write them as "3, 7-12"')
        first, last = sorted([int(ends[1]), int(ends[2] or ends[1])])
        ranges.append((first, last))
    return ranges or None


def energy_limits(energy: Limits) -> tuple[float, float]:
    """Two numbers in order. An end that is None or blank is infinite."""
    if isinstance(energy, str) or not hasattr(energy, "__len__") or np.size(energy) != 2:  # type: ignore[arg-type]
        raise SettingsError(f"energy must be a pair (low, high), not {energy!r:.60}")
    low, high = (
        parse_number("An energy limit", end) if end is not None and str(end).strip() else far
        for end, far in zip(energy, (-math.inf, math.inf), strict=True)
    )
    if low >= high:
        raise SettingsError(f"The energy cut's low end, {low:g}, must be below its high, {high:g}")
    return low, high
