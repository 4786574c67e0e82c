"""Settings as one channel sees them, and changes to its overrides."""

from collections.abc import Iterable, Mapping
from typing import Any

from nabviz.settings.fields import Settings


def for_channel(settings: Settings, channel: int | None) -> Settings:
    """What is in force for one channel, as shared fields."""
    return settings.replace(**settings.channels.get(channel, {}))  # type: ignore[arg-type]


def with_own(settings: Settings, changes: Mapping[str, Any], channel: int) -> Settings:
    """With `changes` among one channel's overrides. None takes an override away."""
    own = {**settings.channels.get(channel, {}), **changes}
    return settings.replace(channels={**settings.channels, channel: own})


def with_shared(
    settings: Settings, changes: Mapping[str, Any], channels: Iterable[int]
) -> Settings:
    """With `changes` in the shared fields, and no override of them left in `channels`."""
    rows = dict(settings.channels)
    for channel in rows.keys() & channels:
        rows[channel] = {name: v for name, v in rows[channel].items() if name not in changes}
    return settings.replace(**changes, channels={k: row for k, row in rows.items() if row})
