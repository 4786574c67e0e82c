"""The search for the settings that make lines narrowest, checked on independent events."""

import dataclasses
import html
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz import formats
from nabviz.analysis.calibration.calibration import Calibration, named_channels, trusted_energies
from nabviz.analysis.inputs import Window, check_calibration, filters_only
from nabviz.analysis.peaks.fits import PeakFit, fit_peak
from nabviz.analysis.peaks.search import peak_windows
from nabviz.analysis.resolution.cell_choice import OtherLine, covers_the_rise, has_fit, shared_cell
from nabviz.analysis.resolution.maps import cell_energies, grid_for, map_of
from nabviz.analysis.resolution.wanted_lines import (
    MIN_LINE_EVENTS,
    MOST_SEARCHED,
    WantedLines,
    calibration_for,
    inside,
    parse_peak,
    windows_of,
)
from nabviz.analysis.spectra import followed
from nabviz.arrays import Integers, Mask
from nabviz.errors import AnalysisError, InputError, NabvizWarning
from nabviz.formats import Source, Waveforms
from nabviz.runs import process
from nabviz.settings import (
    OFF,
    Settings,
    for_channel,
    with_measurements_from,
    with_own,
    with_shared,
    without_measurements,
)
from nabviz.suggestions import measured_decay
from nabviz.units import Time
from nabviz.wording import with_error

MIN_EVENTS = 40
#: The most events that are used for one channel, and the most samples held for all channels.
MOST_EVENTS, _MOST_SAMPLES = 20_000, 1 << 30
#: A channel with fewer events would choose its cell by chance, so it takes a busier channel's cell.
_FEW_EVENTS = 400
#: The most events that are used for a line that was not asked for, and the most tall pulses.
_MOST_OTHER_EVENTS, _MOST_TALL = 2000, 400
#: Tall pulses are at least this many times as high as the lowest line that was asked for.
_WELL_ABOVE = 1.5


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Optimum:
    """The best settings that `optimise` found, and the line's width with them.

    With `per_channel=True`, the attributes `fit`, `before` and `map` are those of the channel with
    the most events. With several lines, they are those of the line with the most events.

    Attributes
    ----------
    settings : Settings
        The best settings, complete and in samples.
    fit : PeakFit
        The line with the best settings, fitted on the events that were held back.
    before : PeakFit or None
        The same fit with the settings that were given, or None if that fit failed.
    map : xarray.Dataset
        The resolution map of the events that were used for tuning.
    lines : dict
        For the range of each line that was asked for, its `fit` and `before` as a pair. A fit that
        failed is None.
    channels : dict
        With `per_channel=True`, the Optimum of each channel that was tuned.
    failed : dict
        With `per_channel=True`, the reason why each other channel keeps its settings.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("source", 1000, length=2500)
    >>> best = nabviz.analysis.optimise(waves, None, (2850, 3100), [100, 250], [25, 50])
    >>> best.map.fwhm.dims
    ('rise', 'flat_top')
    """

    settings: Settings
    fit: PeakFit
    before: PeakFit | None
    map: xr.Dataset
    lines: Mapping[Window, tuple[PeakFit | None, PeakFit | None]] = dataclasses.field(
        default_factory=dict
    )
    channels: Mapping[int, "Optimum"] = dataclasses.field(default_factory=dict)
    failed: Mapping[int, str] = dataclasses.field(default_factory=dict)

    def describe(self, channel: int | None = None) -> str:
        """Return the width and the settings as one line of text, with `channel`'s own values."""
        s = for_channel(self.settings, channel)
        pedestal = "" if s.pedestal in (None, OFF) else f", pedestal {s.pedestal:g}"
        was = f", from {_width(self.before)}" if self.before else ""
        return (
            f"FWHM {_width(self.fit)} {self.map['fwhm'].units}{was}, "
            f"on {self.fit.counts:,.0f} events held back · "
            f"rise {s.rise}, flat top {s.flat_top}, decay {s.decay:g}{pedestal}"
        )

    def __repr__(self) -> str:
        lines = [f"Channel {k}: {part.describe(k)}" for k, part in self.channels.items()]
        lines += [f"Channel {k}: not tuned. {why}" for k, why in self.failed.items()]
        return "\n".join(lines or [self.describe(), *self.describe_lines()])

    def describe_lines(self) -> list[str]:
        """Return a line of text for each line's width, if several lines were asked for."""
        unit, texts = self.map["fwhm"].units, []
        for (low, high), (fit, before) in self.lines.items() if len(self.lines) > 1 else ():
            was = f", from {_width(before)}" if before else ""
            texts.append(
                f"Line at {fit.centre:.5g} {unit}: FWHM {_width(fit)} {unit}{was}"
                if fit
                else f"Line from {low:.5g} to {high:.5g} {unit}: the events held back give no fit"
            )
        return texts

    def _repr_html_(self) -> str:
        return html.escape(repr(self)).replace("\n", "<br>")


def _width(fit: PeakFit) -> str:
    return with_error(fit.fwhm, fit.fwhm_error)


def optimise(
    waves: Source,
    settings: Settings | None,
    peak: Window | Iterable[Window] | Iterable[float | str] | str | float,
    rises: Iterable[Time] | None = None,
    flat_tops: Iterable[Time] | None = None,
    *,
    per_channel: bool = False,
    calibration: Calibration | None = None,
    device: str = "auto",
) -> Optimum:
    """Find the rise, flat top, decay and pedestal that make one line or several narrowest.

    Every second event of a line is held back, and the width is reported on those events. The other
    events give the decay and the pedestal, and the lines' resolution maps give the rise and the
    flat top. A filter is not chosen if it widens the spectrum's other strong lines, or if its flat
    top is too short for the tall pulses. The strongest line needs at least 40 events, and each
    further line needs 24.

    Parameters
    ----------
    waves : Waveforms, or anything that `open` takes
        The waveforms.
    settings : Settings or None
        The settings to start from. Unset fields are measured from the data. A pedestal that is
        "off" stays off, and the measurements come back unchanged.
    peak : (float, float), list or str
        The range that holds a line at `settings`, in ADC, or in keV with a `calibration`. For
        several lines, give a list of such ranges, or give sources and energies in keV as for
        `calibrate`, such as "Th-228" or "238.6, 2614.5". The fits are then in keV. Two numbers in
        a tuple or a list are always one range.
    rises, flat_tops : list of int or str, optional
        The values to try, in samples or as text such as "2 us". By default they extend to the
        longest filter that fits around the pulses.
    per_channel : bool
        If True, each channel that has enough events gets its own values in `settings.channels`.
        There is a warning about the other channels.
    calibration : Calibration, optional
        If given, `peak` and the fits are in keV, and channels of different gain can be mixed.
    device : str
        "auto", "cpu", "cuda", or a particular GPU such as "cuda:1".

    Returns
    -------
    Optimum
        Its `settings` are the best settings. `fit` and `before` are the line's fits with the best
        and the given settings, and `map` is the resolution map. `lines` has every line's fits.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("source", 1000, length=2500)
    >>> best = nabviz.analysis.optimise(waves, None, (2850, 3100), [100, 250], [25, 50])
    >>> result = nabviz.process(waves, best.settings)
    >>> both = [(1080, 1170), (2850, 3100)]
    >>> len(nabviz.analysis.optimise(waves, None, both, [100, 250], [25, 50]).lines)
    2
    """
    waves, wanted = formats.open(waves), parse_peak(peak, calibration)
    if per_channel and "channel" not in waves.headers:
        raise InputError("These waveforms have no channels to tune separately")
    check_calibration(calibration, waves.headers)
    result = process(waves, filters_only(settings), device=device)
    if settings and settings.pedestal == OFF:  # A result cannot tell "off" from "not needed".
        result = result.assign_attrs(pedestal=OFF)
    best = search(waves, result, wanted, rises, flat_tops, per_channel, calibration, device)
    if best.failed:
        message = f"Could not tune {named_channels(list(best.failed))}; .failed says why"
        warnings.warn(message, NabvizWarning, stacklevel=2)
    return _with_measurements_of(settings, best) if settings else best


def _with_measurements_of(given: Settings, best: Optimum) -> Optimum:
    """Put the measurements of `given` into the settings that `search` has found."""
    settings = with_measurements_from(best.settings, given)
    channels = {k: _with_measurements_of(given, part) for k, part in best.channels.items()}
    return dataclasses.replace(best, settings=settings, channels=channels)


def search(
    waves: Waveforms,
    result: xr.Dataset,
    wanted: WantedLines,
    rises: Iterable[Time] | None,
    flat_tops: Iterable[Time] | None,
    per_channel: bool,
    calibration: Calibration | None,
    device: str,
    on_channel: Callable[[int, int], None] = lambda done, total: None,
) -> Optimum:
    """Do the work of `optimise` with no warning. `result` is that of the first of the `waves`.

    `on_channel(done, total)` is called before each channel. It may raise to end the search. The
    settings that are found have no measurements.
    """
    given = without_measurements(Settings.from_result(result))
    windows, failed = wanted.windows, dict[int, str]()
    if wanted.known and calibration is None:
        calibration = calibration_for(wanted.known, result)
        failed.update(calibration.failed)
    energy = np.where(
        result["pulse_count"].to_numpy() == 1, trusted_energies(result, calibration), np.nan
    )
    if calibration and wanted.known:
        windows = windows_of(wanted.known, energy, calibration)
    windows = sorted(windows, key=lambda window: -inside(energy, window).sum())
    for place, window in enumerate(windows):
        least = MIN_LINE_EVENTS if place else MIN_EVENTS
        _check_enough(inside(energy, window).sum(), window, least)
    channels = result["channel"].to_numpy() if per_channel else np.zeros(len(energy), int)
    in_lines = np.any([inside(energy, window) for window in windows], axis=0)
    numbers, counts = np.unique(channels[in_lines], return_counts=True)
    share = _MOST_SAMPLES // (waves.length * len(numbers) * (len(windows) + 1))
    most = min(MOST_EVENTS, max(share, MIN_EVENTS))
    rows = {
        k: _rows_of(np.where(channels == k, energy, np.nan), windows, most)
        for k in numbers.tolist()
    }
    # Read the file once.
    kept = np.unique(np.concatenate([each.all() for each in rows.values()]))
    events = waves[kept].in_memory()

    def read(chosen: Integers) -> Waveforms:
        return events[kept.searchsorted(chosen)]

    wanted_events = read(kept[in_lines[kept]])
    grid = grid_for(wanted_events, given, rises, flat_tops)
    if not per_channel:
        present = _channels_of(wanted_events)
        # One channel's decay and pedestal would be wrong for the others in its files.
        is_one_of_several = len(present) == 1 < len(_channels_of(Waveforms(waves.tables)))
        only_channel = present[0] if is_one_of_several else None
        return _Search(rows[0], read, given, grid, calibration, device, None, only_channel).best()

    parts, borrowed = {}, grid
    busiest_first = np.argsort(-counts, kind="stable")
    for done, place in enumerate(busiest_first):
        on_channel(done, len(numbers))
        k, is_busy = int(numbers[place]), counts[place] >= _FEW_EVENTS
        cells = grid if is_busy else borrowed
        try:
            one = _Search(rows[k], read, given, cells, calibration, device, k, k)
            parts[k] = one.best(may_keep_given=cells is grid)
        except AnalysisError as error:
            failed[k] = str(error)
        else:
            if borrowed is grid and is_busy:
                own = for_channel(parts[k].settings, k)
                borrowed = {name: np.array([getattr(own, name)]) for name in grid}
    if not parts:
        k = int(numbers[busiest_first[0]])
        raise AnalysisError(f"No channel could be tuned. Channel {k}: {failed[k]}")
    overrides = {k: part.settings.channels.get(k, {}) for k, part in parts.items()}
    return dataclasses.replace(
        next(iter(parts.values())),
        settings=given.replace(channels={**given.channels, **overrides}),
        channels=dict(sorted(parts.items())),
        failed=dict(sorted(failed.items())),
    )


class _Rows(NamedTuple):
    """The rows of the events that one search uses."""

    #: The lines that were asked for, with the one that has the most events first.
    wanted: dict[Window, Integers]
    #: The lines and the pulses that must not suffer.
    others: dict[Window, Integers]
    tall: Integers

    def all(self) -> Integers:
        return np.concatenate([*self.wanted.values(), *self.others.values(), self.tall])


def _rows_of(energy: NDArray[Any], windows: list[Window], most: int) -> _Rows:
    """Select at most `most` events of each line. `energy` is NaN for events that cannot be used."""
    wanted = {window: np.flatnonzero(inside(energy, window))[:most] for window in windows}
    above = np.flatnonzero(energy > _WELL_ABOVE * min(windows)[1])
    above = np.setdiff1d(above, np.concatenate([rows[1::2] for rows in wanted.values()]))
    tall = _tallest(energy, above)[: min(most, _MOST_TALL)]
    energy = np.where(np.any([inside(energy, w) for w in windows], axis=0), np.nan, energy)
    peaks = [
        (low, high)
        for low, high in peak_windows(energy[np.isfinite(energy)][:MOST_SEARCHED])
        if inside(energy, (low, high)).sum() >= MIN_LINE_EVENTS
        and not any(low < window[1] and window[0] < high for window in windows)
    ]
    # The strongest line is measured best, and the highest suffers most from a short flat top.
    others = {
        window: np.flatnonzero(inside(energy, window))[: min(most // 2, _MOST_OTHER_EVENTS)]
        for window in peaks[:1] + sorted(peaks)[-1:]
    }
    return _Rows(dict(sorted(wanted.items(), key=lambda line: -len(line[1]))), others, tall)


def _tallest(energy: NDArray[Any], rows: Integers) -> Integers:
    """Return those of `rows` that are at least half as high as the highest few.

    A narrower range would prefer the pulses that rise fast, because slow ones may read low.
    """
    highest = np.sort(energy[rows])[-MIN_LINE_EVENTS:]
    return rows[energy[rows] >= min(highest[0], np.median(highest) / 2)] if len(rows) else rows


@dataclasses.dataclass
class _Search:
    """The search for one channel, or for all channels together."""

    rows: _Rows
    read: Callable[[Integers], Waveforms]
    given: Settings
    grid: Mapping[str, Integers]
    calibration: Calibration | None
    device: str
    #: The channel whose overrides get the rise and flat top, and the channel whose overrides get
    #: the decay and pedestal. With None, the values go to the fields that all channels share.
    filter_channel: int | None
    decay_channel: int | None

    def best(self, may_keep_given: bool = True) -> Optimum:
        """Find the optimum. With `may_keep_given`, the given rise and flat top may also win."""
        main, main_rows = next(iter(self.rows.wanted.items()))
        _check_enough(len(main_rows), main, MIN_EVENTS)
        halves = {w: r[::2] for w, r in self.rows.wanted.items() if len(r) >= MIN_LINE_EVENTS}
        tuning = {window: self.read(rows).in_memory() for window, rows in halves.items()}
        together = self.read(np.unique(np.concatenate(list(halves.values())))).in_memory()
        others = {w: self.read(rows).in_memory() for w, rows in self.rows.others.items()}

        def with_cell(start: Settings, cell: Mapping[str, int] | None) -> Settings:
            return _with_changes(start, cell, self.filter_channel, together) if cell else start

        found = []
        for start in _starting_settings(together, self.given, self.decay_channel):
            maps = {window: self._map(events, start) for window, events in tuning.items()}
            maps = {window: widths for window, widths in maps.items() if has_fit(widths)}
            if main in maps:
                found.append((start, maps))
        if not found:
            raise AnalysisError("No cell of the map has a peak that could be fitted")
        start, maps = found[0]
        if len(found) > 1:  # A pedestal acts on every line, so the other lines have a say.
            tried = [with_cell(each, shared_cell(list(own.values()))) for each, own in found]
            heights = [self._height(tuning | others, settings) for settings in tried]
            start, maps = found[heights.index(max(heights))]

        if may_keep_given:
            long_enough = self._long_enough(start, tuning[min(maps)], maps[min(maps)])
            cell = shared_cell(list(maps.values()), self._other_lines(start, others), long_enough)
            tried = [with_cell(start, cell), start]
            settings = max(tried, key=lambda each: self._height(tuning, each))
        else:
            settings = with_cell(start, shared_cell(list(maps.values())))

        held_back = {window: self.read(rows[1::2]) for window, rows in self.rows.wanted.items()}
        fit = self._fit(main, held_back[main], settings)
        lines = {
            window: (
                fit if window == main else self._fit_or_none(window, events, settings),
                self._fit_or_none(window, events, self.given),
            )
            for window, events in sorted(held_back.items())
        }
        return Optimum(
            settings=settings, fit=fit, before=lines[main][1], map=maps[main], lines=lines
        )

    def _map(
        self, events: Waveforms, settings: Settings, grid: Mapping[str, Any] | None = None
    ) -> xr.Dataset:
        rises, flat_tops = (grid or self.grid).values()
        everything = -math.inf, math.inf
        return map_of(events, settings, everything, rises, flat_tops, self.calibration, self.device)

    def _other_lines(self, start: Settings, others: Mapping[Window, Waveforms]) -> list[OtherLine]:
        own = for_channel(start, self.filter_channel)
        given_cell = {name: [getattr(own, name)] for name in self.grid}
        lines = []
        for events in others.values():
            with suppress(AnalysisError):  # With a new pedestal, too few events may be trusted.
                if has_fit(widths := self._map(events, start)):
                    before = self._map(events, start, given_cell)["resolution"].item()
                    lines.append(OtherLine(widths, before))
        return lines

    def _long_enough(self, start: Settings, line: Waveforms, widths: xr.Dataset) -> Mask | bool:
        if len(self.rows.tall) < MIN_LINE_EVENTS:
            return True
        tall, small = (
            cell_energies(events, start, self.grid, self.calibration, self.device)
            for events in (self.read(self.rows.tall), line[:_MOST_TALL])
        )
        return covers_the_rise(tall, small, widths) if len(tall) and len(small) else True

    def _fit(self, window: Window, events: Waveforms, settings: Settings) -> PeakFit:
        before, after = (
            trusted_energies(process(events, each, device=self.device), self.calibration)
            for each in (self.given, settings)
        )
        return fit_peak(after, followed(window, before, after) or window)

    def _fit_or_none(self, window: Window, events: Waveforms, settings: Settings) -> PeakFit | None:
        try:
            return self._fit(window, events, settings) if len(events) else None
        except AnalysisError:
            return None

    def _height(self, lines: Mapping[Window, Waveforms], settings: Settings) -> tuple[int, float]:
        """Return how many lines can be fitted, and the sum of the logarithms of their heights.

        A setting can bring more events into a line as well as narrow it. The height measures both.
        """
        fits = [self._fit_or_none(window, events, settings) for window, events in lines.items()]
        heights = [fit.counts * abs(fit.centre) / fit.fwhm for fit in fits if fit]
        return len(heights), float(np.log(heights).sum())


def _starting_settings(events: Waveforms, given: Settings, channel: int | None) -> list[Settings]:
    """Return `given` with the measured decay: without a new pedestal, and with the measured one.

    The decay and the pedestal are not tuned on the line's width. Too low a pedestal or too short a
    decay would raise the line's centre, which would look like a better resolution. A pedestal that
    the user has turned off stays off.
    """
    present = _channels_of(events)
    only = present[0] if len(present) == 1 else None
    own = for_channel(given, only)
    if given.channels.get(only, {}).get("pedestal", given.pedestal) == OFF:  # type: ignore[arg-type]
        decay = measured_decay(events, own.replace(pedestal=None))
        decay_only = {"decay": own.decay if decay == math.inf else decay}
        return [_with_changes(given, decay_only, channel, events)]
    pedestals = [given.pedestal if channel is not None or len(present) > 1 else None]
    if len(present) < 2:  # Different channels have different baselines.
        levels = process(events, given, device="cpu")["baseline"].to_numpy()
        pedestals.append(float(f"{_mode(levels):.6g}"))
    starts = []
    for pedestal in pedestals:
        decay = measured_decay(events, own.replace(pedestal=pedestal))
        changes = {"pedestal": pedestal, "decay": own.decay if decay == math.inf else decay}
        starts.append(_with_changes(given, changes, channel, events))
    return starts


def _with_changes(
    settings: Settings, changes: Mapping[str, Any], channel: int | None, events: Waveforms
) -> Settings:
    """Return a copy of `settings` in which `changes` apply to the channels of `events`."""
    if channel is not None:
        return with_own(settings, changes, channel)
    present = _channels_of(events)
    # Several channels keep their own decays and pedestals, as no shared value could be better.
    return with_shared(settings, changes, present if len(present) == 1 or "rise" in changes else ())


def _channels_of(events: Waveforms) -> list[int]:
    return np.unique(events.headers.get("channel", ())).tolist()  # type: ignore[no-any-return]


def _mode(levels: NDArray[Any]) -> float:
    """Return the median of the densest half, which ignores records on an earlier pulse's tail."""
    ordered, half = np.sort(levels), len(levels) // 2
    start = int((ordered[half:] - ordered[: len(ordered) - half]).argmin())
    return float(np.median(ordered[start : start + half + 1]))


def _check_enough(count: int, peak: Window, least: int) -> None:
    if count < least:
        raise AnalysisError(
            f"Too few events to tune on: {count} between {peak[0]:.6g} and {peak[1]:.6g}, "
            f"and at least {least} are needed"
        )
