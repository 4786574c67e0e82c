"""Keeping what a tab has worked out, so that a refresh redoes only what has changed."""

from collections.abc import Callable
from typing import Any, TypeVar

import xarray as xr

from nabviz.ui.widgets.tabs.base import Snapshot

T = TypeVar("T")


class Kept:
    def __init__(self) -> None:
        self._last: dict[str, tuple[object, object, Any]] = {}

    def get(self, name: str, data: object, options: object, make: Callable[[], T]) -> T:
        """The last thing made under `name`, while `data` is the same and `options` are equal."""
        last = self._last.get(name)
        if last is None or last[0] is not data or last[1] != options:
            last = self._last[name] = data, options, make()
        return last[2]

    def whole(self, bench: Snapshot) -> xr.Dataset:
        """The longest result of all channels yet, which a change of channel does not shorten."""
        newest = bench.whole()
        kept = self.get("whole", bench.waves, bench.settings, lambda: newest)
        if newest.sizes["waveform"] > kept.sizes["waveform"]:
            self._last["whole"] = bench.waves, bench.settings, (kept := newest)
        return kept
