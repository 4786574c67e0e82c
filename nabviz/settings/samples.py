"""Converting the times in settings to samples, and checking that the filters fit in a record."""

import math
from collections.abc import Mapping
from typing import Any

from nabviz.errors import SettingsError
from nabviz.settings.fields import DECLARED, LENGTHS, Settings, with_measurements
from nabviz.settings.kinds import OFF

#: The arguments and the answer of the latest call of `in_samples`, if there was one.
_latest: list[tuple[Settings, int, float | None, Settings]] = []


def in_samples(settings: Settings, length: int, sample_period: float | None) -> Settings:
    """Convert every time to samples. Refuse filters that do not fit in `length` samples.

    A shared correction that is `OFF` becomes None, which means the same in complete settings.
    """
    # A run asks again for each of its files. Settings never change, so the last answer still holds.
    for earlier, *sizes, answer in _latest:
        if earlier is settings and sizes == [length, sample_period]:
            return answer
    answer = _in_samples(settings, length, sample_period)
    _latest[:] = [(settings, length, sample_period, answer)]
    return answer


def _in_samples(settings: Settings, length: int, sample_period: float | None) -> Settings:
    def converted(fields: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: DECLARED[name].in_samples(v, sample_period) if name in DECLARED else v
            for name, v in fields.items()
        }

    def measurement_converted(key: str, measurement: Any) -> Any:
        try:
            return measurement.in_samples(length, sample_period)
        except SettingsError as error:
            raise SettingsError(f"Measurement {key}: {error}") from None

    shared = converted(settings.replace(channels={}, measurements={})._plain())
    shared = {name: value for name, value in shared.items() if value != OFF}
    shared.setdefault("baseline_length", max(1, length // 10))
    _check_fit(shared, length)
    channels = {}
    for channel, overrides in settings.channels.items():
        try:
            channels[channel] = converted(overrides)
            _check_fit(shared | channels[channel], length)
        except SettingsError as error:
            raise SettingsError(f"Channel {channel}: {error}") from None
    same = Settings(**shared, measurements=settings.measurements, channels=channels)
    return with_measurements(same, measurement_converted)


def _check_fit(fields: Mapping[str, Any], length: int) -> None:
    """Refuse a filter or window longer than the record. An unset length counts as its minimum."""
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
        named = [each for each in counts if each in fields] or list(counts)
        for unset in counts.keys() - named:
            advice += f", which leaves no room for {unset}"
        given = " with ".join(f"{each} {sizes[each]}" for each in named)
        raise SettingsError(f"{given} is too long: {rule} must fit in {length} samples; {advice}")
    if len(fields.get("kernel", ())) > length:
        raise SettingsError(f"kernel is too long: the most that fits is {length} values")
