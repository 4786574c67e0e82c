"""The state of the tuner: the open file, its settings and their origin, and the calibration.

Each action is a method that returns a new state. If it raises an error, the old state stays in use.
The panels only draw the state, and this module uses no widgets.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import xarray as xr

from nabviz.analysis.calibration.calibration import Calibration, calibration_in
from nabviz.analysis.inputs import Window, check_calibration
from nabviz.arrays import Mask
from nabviz.errors import InputError, SettingsError
from nabviz.formats import Waveforms
from nabviz.measurements.base import Measurement, measurements_of
from nabviz.measurements.function import Function
from nabviz.measurements.stored import check_name
from nabviz.pipeline.job import plan_for
from nabviz.runs.stamps import state_of
from nabviz.settings import CORRECTIONS, TIMES, Settings, with_measurements, with_own
from nabviz.settings.kinds import Duration
from nabviz.suggestions import remeasured
from nabviz.units import ADC

_DEFAULTS = Settings()
_NAMES = tuple(each.name for each in fields(Settings))
#: When one of these changes, the corrections that were measured no longer suit the settings.
_UNDER_CORRECTIONS = ("polarity", "trigger_rise", "trigger_flat_top", "baseline_length")


class Identity(NamedTuple):
    """The facts that decide whether two `Waveforms` are the same data."""

    #: The name to show to the user, such as "Run1_0.h5, singles".
    name: str
    inputs: tuple[str, ...]
    table: str
    length: int
    sample_period: float | None
    #: Values that change if a file is written again, or is read with another sample type.
    version: tuple[Any, ...]

    @classmethod
    def of(cls, waves: Waveforms) -> Self:
        states = [state_of(table.file.path) for table in waves.tables if table.file]
        facts = waves.length, waves.sample_period, (len(waves), waves.dtype, *states)
        return cls(waves.origin, tuple(waves.inputs), waves.table, *facts)


@dataclass(frozen=True, eq=False)
class OpenFile:
    """All the waveforms that are open, and those of the chosen channel."""

    waves: Waveforms
    identity: Identity
    channel: int | None
    mask: Mask | None
    chosen: Waveforms


class Tuning(NamedTuple):
    """The settings of one file."""

    identity: Identity
    #: Every field has a value, and times are in samples.
    settings: Settings
    #: The fields that the user chose, with their units. The rest were measured on the file.
    chosen: Mapping[str, Any]
    #: The chosen fields that were carried over from another file, and the name of that file.
    carried: frozenset[str] = frozenset()
    carried_from: str = ""
    #: The measurements that were left out as their functions are not loaded, with those names.
    unloaded: Mapping[str, str] = {}


class Calibrated(NamedTuple):
    calibration: Calibration
    #: The file that was open when the calibration was made or loaded.
    made_on: Identity | None
    in_kev: bool = True


@dataclass(frozen=True, eq=False)
class TunerState:
    file: OpenFile | None = None
    tuning: Tuning | None = None
    #: True if the file that the user named last did not open, so that `file` is an earlier one.
    has_failed: bool = False
    #: Settings that were given in Python, and have not been applied to a file yet.
    waiting: Settings | None = None
    #: The settings of each file on which the user has changed one, with the latest file last.
    tuned: Mapping[tuple[tuple[str, ...], str], Tuning] = field(default_factory=dict)
    #: `calibrated` is the calibration in use, which may come from an excerpt. `own_calibration` is
    #: the one that the user made or loaded, which carries over to other files.
    calibrated: Calibrated | None = None
    own_calibration: Calibrated | None = None
    #: Whether a line is fitted with a low-side tail.
    tail: bool = False
    #: The box of the Shape tab that was made the cut, as `select` takes it.
    where: Mapping[str, Window] = field(default_factory=dict)

    @property
    def settings(self) -> Settings | None:
        return self.tuning.settings if self.tuning else self.waiting

    @property
    def as_typed(self) -> Settings:
        """The same as `settings`, except that times keep the unit in which they were typed."""
        if self.tuning is None:
            return self.waiting or _DEFAULTS
        return self.tuning.settings.replace(**self.tuning.chosen)

    @property
    def calibration(self) -> Calibration | None:
        return self.calibrated.calibration if self.calibrated else None

    @property
    def scale(self) -> Calibration | None:
        """The calibration if the switch is on keV, or else None."""
        return self.calibration if self.calibrated and self.calibrated.in_kev else None

    @property
    def sample_unit(self) -> str:
        return self.file.waves.unit if self.file else ADC

    def usable_file(self) -> OpenFile:
        """Return the open file. Raise an error if the file that was named last did not open."""
        if self.file is None:
            raise InputError("Open a file first")
        if self.has_failed:
            raise InputError(
                "The file that you named is not open, and the plots are still of "
                f"{self.file.identity.name}; open a file first"
            )
        return self.file

    def opened(self, waves: Waveforms) -> tuple[Self, str]:
        """Open other waveforms. Return the new state, and a message if the settings did not fit."""
        if not len(waves):
            raise InputError(f"There are no waveforms in this table: {waves.describe()}")
        identity, has_channels = Identity.of(waves), "channel" in waves.headers
        state = replace(self, file=OpenFile(waves, identity, None, None, waves), has_failed=False)
        calibrated = self._calibration_for(waves, identity, has_channels)
        state = replace(state, calibrated=calibrated, where={})
        try:
            if self.waiting:
                return replace(state, tuning=None).adopted(self.waiting), ""
            return replace(state, tuning=self._tuning_for(waves, identity, has_channels)), ""
        except SettingsError as error:
            measured = Tuning(identity, _fitted(waves, _DEFAULTS), {})
            return replace(state, tuning=measured), f"{error}. Using suggested settings for now"

    def _tuning_for(self, waves: Waveforms, identity: Identity, has_channels: bool) -> Tuning:
        """Choose the settings for a file that is being opened.

        The first choice is the file's earlier settings, and the second is an excerpt's own.
        Otherwise the user's choices for a file with the same length and sample period carry over.
        """
        start, unloaded = self._runnable(waves.settings or _DEFAULTS)
        if earlier := self.tuned.get((identity.inputs, identity.table)):
            if earlier.identity == identity:
                return earlier
            settings = _fitted(waves, start.replace(**earlier.chosen))
            return earlier._replace(identity=identity, settings=settings)
        alike = (
            each
            for each in reversed(list(self.tuned.values()))
            if (each.identity.length, each.identity.sample_period)
            == (identity.length, identity.sample_period)
        )
        other = next(alike, None)
        if waves.settings or other is None:
            return Tuning(identity, _fitted(waves, start), {}, unloaded=unloaded)
        chosen = {k: v for k, v in other.chosen.items() if has_channels or k != "channels"}
        settings = _fitted(waves, Settings(**chosen))
        return Tuning(identity, settings, chosen, frozenset(chosen), other.identity.name)

    def _calibration_for(
        self, waves: Waveforms, identity: Identity, has_channels: bool
    ) -> Calibrated | None:
        own = self.own_calibration
        if not (own and own.made_on == identity) and (saved := calibration_in(waves)):
            return Calibrated(saved, identity)
        if own is None or (own.calibration.channels and not has_channels):
            return None
        periods = {identity.sample_period, own.made_on and own.made_on.sample_period} - {None}
        is_other_unit = own.calibration.unit not in (ADC, waves.unit)
        # Another sample period or unit means another digitizer, so keV is switched off.
        return own._replace(in_kev=False) if len(periods) > 1 or is_other_unit else own

    def failed(self) -> Self:
        return replace(self, has_failed=True)

    def in_channel(self, channel: int | None) -> Self:
        if self.file is None or channel == self.file.channel:
            return self
        waves = self.file.waves
        mask = None if channel is None else waves.headers["channel"].to_numpy() == channel
        chosen = waves if mask is None else waves[mask]
        return replace(self, file=replace(self.file, channel=channel, mask=mask, chosen=chosen))

    def changed(self, **changes: Any) -> Self:
        """Apply the fields that the user chose. A field that is None is measured again."""
        typed = self.as_typed.replace(**changes)
        if self.file is None:
            return replace(self, waiting=typed)
        typed, unloaded = self._runnable(typed)
        identity, settings = self.file.identity, _fitted(self.file.waves, self._completed(typed))
        before = self.tuning or Tuning(identity, settings, {})
        chosen = {
            name: getattr(typed, name)
            for name in {**before.chosen, **changes}
            if getattr(typed, name) != getattr(_DEFAULTS, name)
        }
        if any(getattr(settings, n) != getattr(before.settings, n) for n in _UNDER_CORRECTIONS):
            kept = {"pedestal", *chosen, *changes, *(["wake_length"] if "wake" in chosen else [])}
            stale = [n for n in CORRECTIONS if n not in kept and getattr(settings, n) is not None]
            settings = remeasured(self.file.waves, settings, stale) if stale else settings
        if changes.keys() != {*_NAMES}:  # Only whole new settings end that warning.
            unloaded |= {
                k: name for k, name in before.unloaded.items() if k not in typed.measurements
            }
        carried = before.carried - changes.keys()
        tuning = before._replace(
            settings=settings, chosen=chosen, carried=carried, unloaded=unloaded
        )
        key = identity.inputs, identity.table
        tuned = {k: each for k, each in self.tuned.items() if k != key} | {key: tuning}
        return replace(self, tuning=tuning, waiting=None, tuned=tuned)

    def _completed(self, typed: Settings) -> Settings:
        """Give each unchanged measurement what was measured for it, such as a template's noise."""
        if self.tuning is None:
            return typed
        complete = measurements_of(self.tuning.settings)
        known = {
            id(each): complete[channel][key]
            for channel, row in measurements_of(self.as_typed).items()
            for key, each in row.items()
        }
        return with_measurements(typed, lambda key, each: known.get(id(each), each))

    def _runnable(self, settings: Settings) -> tuple[Settings, dict[str, str]]:
        """Leave out the functions that a file names, unless the tuner has the same ones loaded.

        Return the settings, and the name of each function that is left out by its measurement's.
        """
        loaded = {
            each: each
            for row in (measurements_of(self.tuning.settings) if self.tuning else {}).values()
            for each in row.values()
            if isinstance(each, Function)
        }
        unloaded = {}

        def runnable(key: str, each: Measurement) -> Measurement | None:
            if not isinstance(each, Function) or each.function:
                return each
            if each not in loaded:
                unloaded[key] = each.name
            return loaded.get(each)

        return with_measurements(settings, runnable), unloaded

    def with_measurement(self, key: str, measurement: Measurement) -> Self:
        """Add or replace a measurement. If the chosen channel has its own, that one is replaced."""
        typed, channel = self.as_typed, self.file.channel if self.file else None
        own = measurements_of(typed).get(channel, {})
        if channel is not None and key in own:
            changes = {"measurements": {**own, key: measurement}}
            return self.changed(channels=with_own(typed, changes, channel).channels)
        return self.changed(measurements={**typed.measurements, key: measurement})

    def renamed(self, key: str, name: str | None) -> Self:
        """Rename a measurement in every channel. If `name` is None, remove it."""
        typed = self.as_typed
        if name is None:
            typed = with_measurements(typed, lambda k, each: None if k == key else each)
        else:
            check_name(name, map(str, self.file.waves.headers) if self.file else ())
            for channel, row in measurements_of(typed).items():
                if name in row:
                    raise SettingsError(f"Another measurement is called {name}; choose a new name")
                new = {"measurements": {name if k == key else k: each for k, each in row.items()}}
                typed = typed.replace(**new) if channel is None else with_own(typed, new, channel)
        changes = {n: getattr(typed, n) for n in ("measurements", "channels")}
        changes = {n: value for n, value in changes.items() if value != getattr(self.as_typed, n)}
        return self.changed(**changes)

    def with_cut(self, where: Mapping[str, Window]) -> Self:
        return replace(self, where=where)

    def adopted(self, settings: Settings) -> Self:
        """Take all of `settings` as the user's choice. They come from Python or from a file."""
        if not isinstance(settings, Settings):
            kind = type(settings).__name__
            raise SettingsError(f"settings must be a nabviz.Settings, not a {kind}")
        changes = {name: getattr(settings, name) for name in _NAMES}
        for name in self.tuning.chosen if self.tuning else ():
            # An unchanged value keeps the unit in which it was typed.
            if changes[name] == getattr(self.settings, name):
                changes[name] = getattr(self.as_typed, name)
        return self.changed(**changes)

    def revised(self, settings: Settings) -> Self:
        """Take as the user's choice only the fields of `settings` that differ from the present."""
        values = {name: getattr(settings, name) for name in _NAMES}
        return self.changed(**{k: v for k, v in values.items() if v != getattr(self.settings, k)})

    def with_calibration(self, calibration: Calibration | None, made_on: Identity | None) -> Self:
        """Use a calibration and switch to keV. None removes the calibration."""
        headers = self.file.waves.headers if self.file else xr.Dataset({"channel": 0})
        check_calibration(calibration, headers)
        calibrated = Calibrated(calibration, made_on) if calibration else None
        return replace(self, calibrated=calibrated, own_calibration=calibrated)

    def with_kev(self, in_kev: bool) -> Self:
        if self.calibrated is None:
            return self
        calibrated, own = self.calibrated._replace(in_kev=in_kev), self.own_calibration
        is_own = own is not None and own.calibration is calibrated.calibration
        return replace(self, calibrated=calibrated, own_calibration=calibrated if is_own else own)

    def with_tail(self, tail: bool) -> Self:
        return replace(self, tail=tail)

    def to_save(self) -> Settings:
        """Return the settings to save. If one time has a unit, all times are given a unit.

        A mixture of µs and samples would be inconsistent on a digitizer with another period.
        """
        typed, period = self.as_typed, self.file.waves.sample_period if self.file else None
        rows = [vars(typed), *typed.channels.values()]
        times = [row.get(name) for row in rows for name in TIMES]
        for measurements in measurements_of(typed).values():
            times += [time for each in measurements.values() for time in _times_of(each).values()]
        if not (period and any(isinstance(time, str) for time in times)):
            return typed

        def with_units(key: str, each: Measurement) -> Measurement:
            bare = {n: time for n, time in _times_of(each).items() if isinstance(time, int | float)}
            return replace(each, **{n: f"{time * period:.15g} ns" for n, time in bare.items()})

        def in_us(row: Mapping[str, Any]) -> dict[str, Any]:
            bare = (name for name in TIMES if isinstance(row.get(name), int | float))
            return {**row, **{name: f"{row[name] * period / 1e3:.15g} us" for name in bare}}

        channels = {channel: in_us(row) for channel, row in typed.channels.items()}
        typed = Settings(**in_us(vars(typed))).replace(channels=channels)
        return with_measurements(typed, with_units)


def _times_of(measurement: Measurement) -> dict[str, Any]:
    kinds = measurement.parameters()
    return {name: getattr(measurement, name) for name in kinds if isinstance(kinds[name], Duration)}


def _fitted(waves: Waveforms, settings: Settings) -> Settings:
    return plan_for(waves, settings, "auto").settings
