"""Choosing a value for each unset setting, from the measured pulses and noise."""

import math
import warnings
from typing import Any

import numpy as np

from nabviz import formats
from nabviz.arrays import Floats
from nabviz.errors import InputError, NabvizWarning, SettingsError
from nabviz.formats import Source, Waveforms
from nabviz.settings import MEASURED, Settings, in_samples
from nabviz.suggestions.noise import DOUBLE_TRAPEZOID, TRAPEZOID, NoiseMeter
from nabviz.suggestions.pulse_shape import decay_time, find_steps, ladder, rise_time, roughness_of

_MOST_RECORDS, _MOST_SAMPLES = 1000, 4_000_000
_MIN_LENGTH = 3
_THRESHOLD_SIGMAS = 5
#: A trigger is long enough once the small pulses stand this many σ over its noise.
_SMALL_PULSE_SIGMAS = 16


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
        `settings`, with the unset fields filled in. The measured times are in samples.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("source", 50, length=2000)
    >>> settings = nabviz.suggest(waves, nabviz.Settings(rise="1 us"))
    >>> settings.rise, settings.polarity
    ('1 us', 'positive')
    """
    return _suggest(formats.open(waves), settings)


def complete(waves: Waveforms, settings: Settings | None) -> Settings:
    """Return `settings` as a run uses them: filled in, in samples, and checked to fit."""
    return in_samples(_suggest(waves, settings), record_length(waves), waves.sample_period)


def measured_decay(waves: Waveforms, settings: Settings) -> float:
    """Measure the decay time in samples, or inf if none shows. `settings` must be complete."""
    given = settings.replace(decay=None)
    return float(_measure(_first_records(waves), given, waves.length, False, waves.dtype)["decay"])


def record_length(waves: Waveforms) -> int:
    """Return the samples in a record. An empty table may have no length, so any filter fits."""
    return waves.length or formats.MAX_LENGTH


def _suggest(waves: Waveforms, settings: Settings | None) -> Settings:
    if not isinstance(settings, Settings | None):
        raise SettingsError(f"settings must be a nabviz.Settings, not a {type(settings).__name__}")
    settings = settings or Settings()
    length = record_length(waves)
    if length < _MIN_LENGTH:
        raise InputError(
            f"Records of {length} samples are too short to filter; is the data sideways?"
        )
    given = in_samples(settings, length, waves.sample_period)
    unset = [name for name in MEASURED if getattr(settings, name) is None]
    if not unset:
        return settings
    records = _first_records(waves)
    if not len(records):
        records = np.zeros((1, min(length, 1000)))
    fields = _measure(records, given, length, settings.baseline_length is None, waves.dtype)
    if fields.pop("no_pulses") and len(waves) and "decay" in unset:
        warnings.warn(
            f"No {settings.polarity or 'clear'} pulses in the first {len(records)} records, so the "
            "decay time is unknown and pole-zero correction is off; give decay= to set it",
            NabvizWarning,
            stacklevel=3,
        )
    return settings.replace(**{k: v for k, v in fields.items() if getattr(settings, k) is None})


def _first_records(waves: Waveforms) -> Floats:
    """Read the first undamaged records of the first file that has any."""
    step = max(1, min(_MOST_RECORDS, _MOST_SAMPLES // max(waves.length, 1)))
    for start in range(0, len(waves), step):
        table, _, _ = next(waves.pieces(start, start + 1))
        pieces = waves.pieces(start, start + step)
        count = sum(len(rows) for other, rows, _ in pieces if other.source == table.source)
        samples = np.empty((count, waves.length), waves.dtype)
        damaged = waves.read_into(samples, start)
        records = samples[~damaged & np.isfinite(samples).all(axis=1)].astype(float)
        if len(records):
            alive = np.ptp(records, axis=1) > 0  # A dead channel says nothing about the others.
            return records[alive] if alive.any() else records
    return np.empty((0, 0))


def _measure(
    records: Floats, given: Any, length: int, may_shorten_baseline: bool, dtype: np.dtype[Any]
) -> dict[str, Any]:
    """Measure every setting, in samples. `given` is a Settings in samples that fits `length`."""
    size = records.shape[1]  # This is `length`, unless a row of zeros stands in for no records.
    known_sign = {"positive": 1, "negative": -1}.get(given.polarity)
    steps = find_steps(records - records[:, :1], known_sign)
    found = steps.height > 0
    x = steps.sign * records
    width = rise_time(x, steps) if found.any() else max(1, size // 400)

    # Where the pulses are, and how much of each record comes before them.
    early, typical, late = (
        np.quantile(steps.position[found], (0.1, 0.5, 0.9)) if found.any() else (size, size, 0)
    )
    clear = width + steps.scale if found.any() else 0
    quiet = np.minimum(steps.first, int(typical)) - clear
    room = max(int(np.median(quiet)), size // 16)
    fields: dict[str, Any] = {"no_pulses": not found.any()}
    baseline_length = min(given.baseline_length, size)
    if may_shorten_baseline and 4 <= typical - 2 * clear < baseline_length:
        fields["baseline_length"] = baseline_length = int(typical - 2 * clear)

    zero = x[:, :baseline_length].mean(axis=1, keepdims=True)
    x -= zero if given.pedestal is None else steps.sign * given.pedestal
    decay = given.decay or _rounded(decay_time(x, steps, width, baseline_length), 4)
    y = x - math.expm1(-1 / decay) * (np.cumsum(x, axis=1) - x)
    # Settings must hold in the noisier channels too, where a low threshold would flag everything.
    roughness = roughness_of(records)
    noisier = roughness >= np.quantile(roughness, 0.95) / 1.5
    meter = NoiseMeter(y[noisier], quiet[noisier])
    # The lowest threshold, which stays above the rounding errors of data that has no noise.
    floor = 1e-3 * float(np.median(np.ptp(x, axis=1))) or 1.0

    flat_top, rise = given.flat_top, given.rise
    if flat_top is None:
        flat_top = min(math.ceil(1.5 * width) + 2, size // 3, length - 2 * (rise or 1))
    if rise is None:
        # The filter's noise must be measurable before the pulse, and its top must end after it.
        longest = min(early - flat_top, (size - late - flat_top) / 1.25, (room - flat_top) / 2)
        longest = min(max(longest, width), size / 4, (size - flat_top) / 2)
        rises = ladder(max(1, int(longest) // 32), max(1, int(longest)), 1.12)
        noise = [meter.sigma(TRAPEZOID, r, flat_top) if len(rises) > 1 else 0 for r in rises]
        rise = max(r for r, s in zip(rises, noise, strict=True) if s <= min(noise) + 1e-4 * floor)

    trigger_top, trigger_rise = given.trigger_flat_top, given.trigger_rise
    if trigger_top is None:
        trigger_top = min(width // 2 + 1, size // 8, (length - 3 * (trigger_rise or 1)) // 2)
    if trigger_rise is None:
        fits = max(1, (size - 2 * trigger_top) // 3)
        longest = min(max((room - 2 * trigger_top) // 5, 2), max(size // 24, 2 * width), fits)
        rises = ladder(min(max(width, size // 400, 2), longest), longest, 1.12)
        trigger_rise = _shortest_trigger(meter, rises, trigger_top)
    sigma = 0.0
    if 3 * trigger_rise + 2 * trigger_top <= size:
        sigma = meter.sigma(DOUBLE_TRAPEZOID, trigger_rise, trigger_top)
    threshold = max(_THRESHOLD_SIGMAS * sigma, floor, 0.0 if dtype.kind == "f" else 1.5)
    return fields | {
        "polarity": "positive" if steps.sign > 0 else "negative",
        "decay": decay,
        "rise": rise,
        "flat_top": flat_top,
        "trigger_rise": trigger_rise,
        "trigger_flat_top": trigger_top,
        "threshold": _rounded(threshold, 3),
    }


def _shortest_trigger(meter: NoiseMeter, rises: list[int], flat_top: int) -> int:
    """Choose the shortest rise that finds the small pulses. It best separates close pulses."""
    if len(rises) == 1:
        return rises[0]
    noise = [meter.sigma(DOUBLE_TRAPEZOID, rise, flat_top) for rise in rises]
    heights = meter.trigger_heights(rises[int(np.argmin(noise))], flat_top)
    heights = heights[heights > _THRESHOLD_SIGMAS * min(noise)]
    small = float(np.quantile(heights, 0.05)) if len(heights) else 0.0
    enough = max(1.2 * min(noise), small / _SMALL_PULSE_SIGMAS)
    return next(rise for rise, sigma in zip(rises, noise, strict=True) if sigma <= enough)


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
