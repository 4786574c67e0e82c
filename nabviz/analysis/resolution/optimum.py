"""The settings under which a line is narrowest, checked on events that had no say in them."""

import dataclasses
import html
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz import formats
from nabviz.analysis.calibration.calibration import Calibration, named_channels, trusted_energies
from nabviz.analysis.inputs import Window, check_calibration, window_of
from nabviz.analysis.peaks.fits import PeakFit, fit_peak
from nabviz.analysis.resolution.maps import best_cell, grid_for, map_of
from nabviz.analysis.spectra import followed
from nabviz.arrays import Integers
from nabviz.errors import AnalysisError, InputError, NabvizWarning
from nabviz.formats import Source, Waveforms
from nabviz.runs import process
from nabviz.settings import Settings, for_channel, with_own, with_shared
from nabviz.suggestions import measured_decay
from nabviz.units import Time
from nabviz.wording import with_error

MIN_EVENTS = 40
#: For one channel, and the samples held for all of them together.
MOST_EVENTS, _MOST_SAMPLES = 20_000, 1 << 30
#: A channel with fewer would pick its cell by chance, and takes that of a busier one.
_FEW_EVENTS = 400


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Optimum:
    """What `optimise` found. By channel, all but `settings` are those of the busiest."""

    settings: Settings
    #: The line on the events that were held back: under `settings`, and under those given.
    fit: PeakFit
    before: PeakFit | None
    #: Of the events that were tuned on.
    map: xr.Dataset
    channels: Mapping[int, "Optimum"] = dataclasses.field(default_factory=dict)
    #: Why a channel keeps the settings that it had.
    failed: Mapping[int, str] = dataclasses.field(default_factory=dict)

    def describe(self, channel: int | None = None) -> str:
        s = for_channel(self.settings, channel)
        pedestal = "" if s.pedestal is None else f", pedestal {s.pedestal:g}"
        was = f", from {_width(self.before)}" if self.before else ""
        return (
            f"FWHM {_width(self.fit)} {self.map['fwhm'].units}{was}, "
            f"on {self.fit.counts:,.0f} events held back · "
            f"rise {s.rise}, flat top {s.flat_top}, decay {s.decay:g}{pedestal}"
        )

    def __repr__(self) -> str:
        lines = [f"Channel {k}: {part.describe(k)}" for k, part in self.channels.items()]
        lines += [f"Channel {k}: not tuned. {why}" for k, why in self.failed.items()]
        return "\n".join(lines) or self.describe()

    def _repr_html_(self) -> str:
        return html.escape(repr(self)).replace("\n", "<br>")


def _width(fit: PeakFit) -> str:
    return with_error(fit.fwhm, fit.fwhm_error)


def optimise(
    waves: Source,
    settings: Settings | None,
    peak: Window,
    rises: Iterable[Time] | None = None,
    flat_tops: Iterable[Time] | None = None,
    *,
    per_channel: bool = False,
    calibration: Calibration | None = None,
    device: str = "auto",
) -> Optimum:
    """Tune rise, flat top, decay and pedestal on the line in `peak`, as for `resolution_map`.

    Every other event of the line is held back, and the width is reported on those. Decay and
    pedestal are measured on the rest, and the best cell of their map gives rise and flat top.
    With `per_channel`, each channel that has enough events gets its own overrides.
    """
    waves, peak = formats.open(waves), window_of("peak", peak)
    best = search(waves, settings, peak, rises, flat_tops, per_channel, calibration, device)
    if best.failed:
        message = f"Could not tune {named_channels(list(best.failed))}; .failed says why"
        warnings.warn(message, NabvizWarning, stacklevel=2)
    return best


def search(
    waves: Waveforms,
    settings: Settings | None,
    peak: Window,
    rises: Iterable[Time] | None,
    flat_tops: Iterable[Time] | None,
    per_channel: bool,
    calibration: Calibration | None,
    device: str,
    on_channel: Callable[[int, int], None] = lambda done, total: None,
) -> Optimum:
    """`optimise` without its warning. `on_channel` hears how far it is, and may raise to end it."""
    if per_channel and "channel" not in waves.headers:
        raise InputError("These waveforms have no channels to tune apart")
    check_calibration(calibration, waves.headers)
    result = process(waves, settings, device=device)
    given = Settings.from_result(result)
    energy = trusted_energies(result, calibration)
    rows = np.flatnonzero(
        (energy >= peak[0]) & (energy <= peak[1]) & (result["pulse_count"].values == 1)
    )
    _check_enough(len(rows), peak)
    owners = result["channel"].values[rows] if per_channel else np.zeros(len(rows), int)
    numbers = np.unique(owners).tolist()
    most = min(MOST_EVENTS, max(_MOST_SAMPLES // (waves.length * len(numbers)), MIN_EVENTS))
    kept = np.sort(np.concatenate([np.flatnonzero(owners == k)[:most] for k in numbers]))
    events, owners = waves[rows[kept]].in_memory(), owners[kept]  # One trip through the file.
    grid = grid_for(events, given, rises, flat_tops)
    if not per_channel:
        present = _channels_of(events)
        # One channel's decay and pedestal would be wrong for the others in its files.
        is_one_of_several = len(present) == 1 < len(_channels_of(Waveforms(waves.tables)))
        owner = present[0] if is_one_of_several else None
        return _Search(events, peak, grid, calibration, device, None, owner).best(given)

    parts, failed = {}, {}
    counts = {k: int((owners == k).sum()) for k in numbers}
    busiest_first = sorted(numbers, key=counts.__getitem__, reverse=True)
    borrowed = grid
    for done, k in enumerate(busiest_first):
        on_channel(done, len(numbers))
        cells = grid if counts[k] >= _FEW_EVENTS else borrowed
        try:
            one = _Search(events[owners == k], peak, cells, calibration, device, k, k)
            parts[k] = one.best(given, may_stay=cells is grid)
        except AnalysisError as error:
            failed[k] = str(error)
        else:
            if borrowed is grid and counts[k] >= _FEW_EVENTS:
                own = for_channel(parts[k].settings, k)
                borrowed = {name: np.array([getattr(own, name)]) for name in grid}
    if not parts:
        k = busiest_first[0]
        raise AnalysisError(f"No channel could be tuned. Channel {k}: {failed[k]}")
    overrides = {k: part.settings.channels.get(k, {}) for k, part in parts.items()}
    return dataclasses.replace(
        next(iter(parts.values())),
        settings=given.replace(channels={**given.channels, **overrides}),
        channels=dict(sorted(parts.items())),
        failed=dict(sorted(failed.items())),
    )


@dataclasses.dataclass
class _Search:
    """For one set of events, all of them in the line."""

    events: Waveforms
    peak: Window
    grid: Mapping[str, Integers]
    calibration: Calibration | None
    device: str
    #: The channels whose overrides get the rise and flat top, and the decay and pedestal. With
    #: None, they go to the shared fields.
    filter_owner: int | None
    level_owner: int | None

    def best(self, given: Settings, may_stay: bool = True) -> Optimum:
        """With `may_stay`, the given rise and flat top compete with the grid's."""
        _check_enough(len(self.events), self.peak)
        tuning, everything = self.events[::2].in_memory(), (-math.inf, math.inf)
        rises, flat_tops = self.grid.values()
        found = []
        for start in _starts(tuning, given, self.level_owner):
            widths = map_of(
                tuning, start, everything, rises, flat_tops, self.calibration, self.device
            )
            if widths["fwhm"].notnull().any():
                found.append((_with(start, best_cell(widths), self.filter_owner, tuning), widths))
                found += [(start, widths)] * may_stay
        if not found:
            raise AnalysisError("No cell of the map has a peak that could be fitted")
        # A pedestal can gather events as well as narrow their line, and its height shows both.
        heights = [self._height(tuning, given, settings) for settings, _ in found]
        settings, widths = found[int(np.argmax(heights))]
        held_back = self.events[1::2]
        try:
            before = self._fit(held_back, given, given)
        except AnalysisError:
            before = None
        return Optimum(
            settings=settings, fit=self._fit(held_back, given, settings), before=before, map=widths
        )

    def _fit(self, events: Waveforms, given: Settings, settings: Settings) -> PeakFit:
        before, after = (
            trusted_energies(process(events, each, device=self.device), self.calibration)
            for each in (given, settings)
        )
        return fit_peak(after, followed(self.peak, before, after) or self.peak)

    def _height(self, events: Waveforms, given: Settings, settings: Settings) -> float:
        try:
            fit = self._fit(events, given, settings)
        except AnalysisError:
            return 0
        return fit.counts * fit.centre / fit.fwhm


def _starts(events: Waveforms, given: Settings, channel: int | None) -> list[Settings]:
    """`given` with the decay that these events show: without a pedestal, and with theirs.

    Neither is tuned on the width. A pedestal too low or a decay too short would raise the line's
    centre and pass for a gain in resolution.
    """
    present = _channels_of(events)
    pedestals = [given.pedestal if channel is not None or len(present) > 1 else None]
    if len(present) < 2:  # Channels do not share a level.
        levels = process(events, given, device="cpu")["baseline"].to_numpy()
        pedestals.append(float(f"{_mode(levels):.6g}"))
    own = for_channel(given, present[0] if len(present) == 1 else None)
    starts = []
    for pedestal in pedestals:
        decay = measured_decay(events, own.replace(pedestal=pedestal))
        changes = {"pedestal": pedestal, "decay": own.decay if decay == math.inf else decay}
        starts.append(_with(given, changes, channel, events))
    return starts


def _with(
    settings: Settings, changes: Mapping[str, Any], channel: int | None, events: Waveforms
) -> Settings:
    """`settings` such that `changes` hold for `events`."""
    if channel is not None:
        return with_own(settings, changes, channel)
    present = _channels_of(events)
    # Several channels keep their own decays and pedestals, which no shared value could better.
    return with_shared(settings, changes, present if len(present) == 1 or "rise" in changes else ())


def _channels_of(events: Waveforms) -> list[int]:
    return np.unique(events.headers.get("channel", ())).tolist()  # type: ignore[no-any-return]


def _mode(levels: NDArray[Any]) -> float:
    """The middle of the densest half. Records that ride on an earlier pulse lie off to one side."""
    ordered, half = np.sort(levels), len(levels) // 2
    start = int((ordered[half:] - ordered[: len(ordered) - half]).argmin())
    return float(np.median(ordered[start : start + half + 1]))


def _check_enough(count: int, peak: Window) -> None:
    if count < MIN_EVENTS:
        raise AnalysisError(
            f"Too few events to tune on: {count} between {peak[0]:.6g} and {peak[1]:.6g}, "
            f"and it takes {MIN_EVENTS}"
        )
