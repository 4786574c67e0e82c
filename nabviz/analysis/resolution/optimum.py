"""The search for the settings that make a line narrowest, checked on independent events."""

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
#: The most events that are used for one channel, and the most samples held for all channels.
MOST_EVENTS, _MOST_SAMPLES = 20_000, 1 << 30
#: A channel with fewer events would choose its cell by chance, so it takes a busier channel's cell.
_FEW_EVENTS = 400


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Optimum:
    """The best settings that `optimise` found, and the line's width with them.

    With `per_channel=True`, the attributes `fit`, `before` and `map` are those of the channel with
    the most events.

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
    channels: Mapping[int, "Optimum"] = dataclasses.field(default_factory=dict)
    failed: Mapping[int, str] = dataclasses.field(default_factory=dict)

    def describe(self, channel: int | None = None) -> str:
        """Return the width and the settings as one line of text, with `channel`'s own values."""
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
    """Find the rise, flat top, decay and pedestal that make one line narrowest.

    Every second event of the line is held back, and the width is reported on those events. The
    other events give the decay and the pedestal, and the best cell of their `resolution_map` gives
    the rise and the flat top. The line needs at least 40 events.

    Parameters
    ----------
    waves : Waveforms, or anything that `open` takes
        The waveforms.
    settings : Settings or None
        The settings to start from. Unset fields are measured from the data.
    peak : (float, float)
        The range that holds the line at `settings`, in ADC, or in keV with a `calibration`.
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
        and the given settings, and `map` is the resolution map.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("source", 1000, length=2500)
    >>> best = nabviz.analysis.optimise(waves, None, (2850, 3100), [100, 250], [25, 50])
    >>> result = nabviz.process(waves, best.settings)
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
    """Do the work of `optimise` with no warning.

    `on_channel(done, total)` is called before each channel. It may raise to end the search.
    """
    if per_channel and "channel" not in waves.headers:
        raise InputError("These waveforms have no channels to tune separately")
    check_calibration(calibration, waves.headers)
    result = process(waves, settings, device=device)
    given = Settings.from_result(result)
    energy = trusted_energies(result, calibration)
    rows = np.flatnonzero(
        (energy >= peak[0]) & (energy <= peak[1]) & (result["pulse_count"].values == 1)
    )
    _check_enough(len(rows), peak)
    event_channels = result["channel"].values[rows] if per_channel else np.zeros(len(rows), int)
    numbers = np.unique(event_channels).tolist()
    most = min(MOST_EVENTS, max(_MOST_SAMPLES // (waves.length * len(numbers)), MIN_EVENTS))
    kept = np.sort(np.concatenate([np.flatnonzero(event_channels == k)[:most] for k in numbers]))
    # Read the file once.
    events, event_channels = waves[rows[kept]].in_memory(), event_channels[kept]
    grid = grid_for(events, given, rises, flat_tops)
    if not per_channel:
        present = _channels_of(events)
        # One channel's decay and pedestal would be wrong for the others in its files.
        is_one_of_several = len(present) == 1 < len(_channels_of(Waveforms(waves.tables)))
        only_channel = present[0] if is_one_of_several else None
        return _Search(events, peak, grid, calibration, device, None, only_channel).best(given)

    parts, failed = {}, {}
    counts = {k: int((event_channels == k).sum()) for k in numbers}
    busiest_first = sorted(numbers, key=counts.__getitem__, reverse=True)
    borrowed = grid
    for done, k in enumerate(busiest_first):
        on_channel(done, len(numbers))
        cells = grid if counts[k] >= _FEW_EVENTS else borrowed
        try:
            one = _Search(events[event_channels == k], peak, cells, calibration, device, k, k)
            parts[k] = one.best(given, may_keep_given=cells is grid)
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
    """The search on one set of events, all of which are in the line."""

    events: Waveforms
    peak: Window
    grid: Mapping[str, Integers]
    calibration: Calibration | None
    device: str
    #: The channel whose overrides get the rise and flat top, and the channel whose overrides get
    #: the decay and pedestal. With None, the values go to the fields that all channels share.
    filter_channel: int | None
    decay_channel: int | None

    def best(self, given: Settings, may_keep_given: bool = True) -> Optimum:
        """Find the optimum. With `may_keep_given`, the given rise and flat top may also win."""
        _check_enough(len(self.events), self.peak)
        tuning, everything = self.events[::2].in_memory(), (-math.inf, math.inf)
        rises, flat_tops = self.grid.values()
        found = []
        for start in _starting_settings(tuning, given, self.decay_channel):
            widths = map_of(
                tuning, start, everything, rises, flat_tops, self.calibration, self.device
            )
            if widths["fwhm"].notnull().any():
                found.append(
                    (_with_changes(start, best_cell(widths), self.filter_channel, tuning), widths)
                )
                if may_keep_given:
                    found.append((start, widths))
        if not found:
            raise AnalysisError("No cell of the map has a peak that could be fitted")
        # A pedestal can bring more events into the line as well as narrow it. The line's height
        # measures both.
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


def _starting_settings(events: Waveforms, given: Settings, channel: int | None) -> list[Settings]:
    """Return `given` with the measured decay: without a new pedestal, and with the measured one.

    The decay and the pedestal are not tuned on the line's width. Too low a pedestal or too short a
    decay would raise the line's centre, which would look like a better resolution.
    """
    present = _channels_of(events)
    pedestals = [given.pedestal if channel is not None or len(present) > 1 else None]
    if len(present) < 2:  # Different channels have different baselines.
        levels = process(events, given, device="cpu")["baseline"].to_numpy()
        pedestals.append(float(f"{_mode(levels):.6g}"))
    own = for_channel(given, present[0] if len(present) == 1 else None)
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


def _check_enough(count: int, peak: Window) -> None:
    if count < MIN_EVENTS:
        raise AnalysisError(
            f"Too few events to tune on: {count} between {peak[0]:.6g} and {peak[1]:.6g}, "
            f"and at least {MIN_EVENTS} are needed"
        )
