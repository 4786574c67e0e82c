"""Settings meet the data: every time in samples, and sure to fit in a record."""

import math
from collections.abc import Mapping
from typing import Any

from nabviz.errors import SettingsError
from nabviz.settings.fields import LENGTHS, Settings
from nabviz.units import to_samples


def in_samples(settings: Settings, length: int, sample_period: float | None) -> Settings:
    """`settings` with every time in samples, refused unless it fits a record of `length`."""

    def converted(fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: _samples(name, value, sample_period) for name, value in fields.items()}

    shared = converted(settings.replace(channels={})._plain())
    shared.setdefault("baseline_length", max(1, length // 10))
    _check_fit(shared, length)
    channels = {}
    for channel, overrides in settings.channels.items():
        try:
            channels[channel] = converted(overrides)
            _check_fit(shared | channels[channel], length)
        except SettingsError as error:
            raise SettingsError(f"Channel {channel}: {error}") from None
    return Settings(**shared, channels=channels)


def _samples(name: str, value: Any, sample_period: float | None) -> Any:
    if name == "decay":
        if (decay := to_samples(name, value, sample_period)) < 0.5:
            raise SettingsError(
                f'decay {value!r} is under half a sample; give a unit, as in "5 us"'
            )
        return decay
    if name not in LENGTHS:
        return value
    samples = math.floor(min(to_samples(name, value, sample_period), 2.0**53) + 0.5)
    if samples < LENGTHS[name]:
        raise SettingsError(f"{name} must be at least one sample, and {value!r} rounds to none")
    return samples


def _check_fit(fields: Mapping[str, Any], length: int) -> None:
    """Each filter and window must fit in the record. An unset length counts as its least."""
    for rule, counts in (
        ("2 × rise + flat_top", {"rise": 2, "flat_top": 1}),
        ("3 × trigger_rise + 2 × trigger_flat_top", {"trigger_rise": 3, "trigger_flat_top": 2}),
        ("baseline_length", {"baseline_length": 1}),
    ):
        sizes = {name: fields.get(name, LENGTHS[name]) for name in counts}
        excess = sum(counts[name] * sizes[name] for name in counts) - length
        if excess <= 0:
            continue
        largest = {name: sizes[name] - math.ceil(excess / counts[name]) for name in counts}
        name = next((n for n in counts if largest[n] >= LENGTHS[n]), None)
        advice = f"the largest {name} that fits is {largest[name]}" if name else "shorten both"
        given = " with ".join(f"{name} {size}" for name, size in sizes.items())
        raise SettingsError(f"{given} is too long: {rule} must fit in {length} samples; {advice}")
    if len(fields.get("kernel", ())) > length:
        raise SettingsError(f"kernel is too long: the most that fits is {length} values")
