"""Filling in the unset settings, and warning of those that could not be measured well."""

import warnings
from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nabviz import formats
from nabviz.errors import InputError, NabvizWarning, SettingsError
from nabviz.filters.plan import make_plan
from nabviz.formats import Source, Waveforms
from nabviz.settings import MEASURED, Settings, in_samples, with_measurements
from nabviz.suggestions.sample import Sample, first_records
from nabviz.suggestions.survey import Survey

if TYPE_CHECKING:
    from nabviz.measurements.batch import Batch

_MIN_LENGTH = 3


class Suggestion(NamedTuple):
    settings: Settings
    #: Whether the user was warned that the first records have no pulses.
    has_no_pulses: bool = False


def suggest(waves: Source, settings: Settings | None = None) -> Settings:
    """Measure good starting settings on the first waveforms.

    Parameters
    ----------
    waves : Waveforms, path or array
        The waveforms, or anything that `open` takes. At most the first 1000 are read.
    settings : Settings, optional
        The settings that are already chosen. They are kept, and the others are fitted to them.

    Returns
    -------
    Settings
        `settings`, with the unset fields filled in. The measured times are in samples. A
        correction, such as the pedestal or the wake, stays None if the data do not need it. A
        warning says which values are unsure.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("source", 50, length=2000)
    >>> settings = nabviz.suggest(waves, nabviz.Settings(rise="1 us"))
    >>> settings.rise, settings.polarity
    ('1 us', 'positive')
    """
    return _suggest(formats.open(waves), settings).settings


def complete(waves: Waveforms, settings: Settings | None) -> Settings:
    """Return `settings` as a run uses them: filled in, in samples, and checked to fit."""
    return completed(waves, settings).settings


def completed(
    waves: Waveforms, settings: Settings | None, has_more_files: bool = False
) -> Suggestion:
    """Do what `complete` does. `has_more_files` says that the settings must serve other files."""
    found = _suggest(waves, settings, has_more_files)
    settings = in_samples(found.settings, record_length(waves), waves.sample_period)

    @cache
    def first() -> "Batch":
        from nabviz.measurements.batch import filtered_batch

        sample = first_records(waves, has_more_files=True)
        records = sample.records if len(sample.records) else np.empty((0, waves.length))
        plan = make_plan(settings, waves.length, waves.full_scale, "auto")
        return filtered_batch(plan, waves.sample_period, records, sample.channels)

    if not len(waves):
        return found._replace(settings=settings)
    return found._replace(settings=with_measurements(settings, lambda _, it: it.completed(first)))


def measured_decay(waves: Waveforms, settings: Settings) -> float:
    """Measure the decay time in samples, or inf if none shows. `settings` must be complete."""
    survey = Survey(first_records(waves), settings.replace(decay=None), waves.length)
    survey.measure_decay(with_pedestal=False)
    return float(survey.fields["decay"])


def remeasured(waves: Waveforms, settings: Settings, names: Collection[str]) -> Settings:
    """Measure some corrections again, to suit the other settings. `settings` must be complete."""
    settings = settings.replace(**dict.fromkeys(names))
    sample = first_records(waves)
    if not len(sample.records):
        return settings
    survey = Survey(sample, settings, waves.length)
    survey.measure_decay(with_pedestal=False)
    survey.measure_filters()
    survey.measure_corrections(waves.full_scale)
    return settings.replace(**{name: survey.fields.get(name) for name in names})


def record_length(waves: Waveforms) -> int:
    """Return the samples in a record. An empty table may have no length, so any filter fits."""
    return waves.length or formats.MAX_LENGTH


def _suggest(
    waves: Waveforms, settings: Settings | None, has_more_files: bool = False
) -> Suggestion:
    if not isinstance(settings, Settings | None):
        raise SettingsError(f"settings must be a nabviz.Settings, not a {type(settings).__name__}")
    settings = settings or Settings()
    length = record_length(waves)
    if length < _MIN_LENGTH:
        raise InputError(
            f"Records of {length} samples are too short to filter; is the data sideways?"
        )
    given = in_samples(settings, length, waves.sample_period)
    if None not in (getattr(settings, name) for name in MEASURED):
        return Suggestion(settings)
    sample = first_records(waves, has_more_files)
    if not len(sample.records):
        sample = Sample(np.zeros((1, min(length, 1000))), 0.0)
    survey = Survey(sample, given, length)
    if settings.baseline_length is None:
        survey.shorten_baseline()
    # A user who has fixed the energy filter must keep the energies that it gives.
    is_filter_given = None not in (settings.rise, settings.flat_top, settings.decay)
    survey.measure_decay(with_pedestal=settings.pedestal is None and not is_filter_given)
    survey.measure_filters()
    survey.measure_corrections(waves.full_scale)

    doubts, has_no_pulses = survey.doubts, not survey.has_pulses and settings.decay is None
    if has_no_pulses:
        doubts = [
            f"No {settings.polarity or 'clear'} pulses in the first {len(sample.records)} records, "
            "so the decay time is unknown and pole-zero correction is off; give decay= to set it"
        ]
    for doubt in doubts if len(waves) else ():
        warnings.warn(doubt, NabvizWarning, stacklevel=3)
    fields = {k: v for k, v in survey.fields.items() if getattr(settings, k) is None}
    if settings.wake is not None or settings.wake_length is not None:
        fields = {name: value for name, value in fields.items() if not name.startswith("wake")}
    channels = dict(settings.channels)
    for channel, pedestal in survey.pedestals.items():
        channels[channel] = {"pedestal": pedestal, **channels.get(channel, {})}
    return Suggestion(settings.replace(**fields, channels=channels), has_no_pulses)
