"""A preview that repeats only the measurements that changed, and leaves out any that fail."""

from collections.abc import Callable, Collection

import xarray as xr

from nabviz.errors import AnalysisError, SettingsError
from nabviz.measurements.base import Measurement, measurements_of
from nabviz.settings import Settings, as_attributes, with_measurements, without_measurements

Filter = Callable[[Settings], xr.Dataset]


class MeasuredPreview:
    """Remembers the latest result of some waveforms. Every `filtered` must filter the same ones."""

    def __init__(self) -> None:
        #: The latest settings, their result, and the error of each measurement that failed.
        self._last: tuple[Settings, xr.Dataset, dict[str, str]] | None = None

    def result(self, settings: Settings, filtered: Filter) -> tuple[xr.Dataset, dict[str, str]]:
        """Return the result, and the error of each measurement that it lacks."""
        try:
            found = self._updated(settings, filtered) or (filtered(settings), {})
        except (AnalysisError, SettingsError):
            if not _by_key(settings):
                raise
            found = self._without_failures(settings, filtered)
        if found[0].complete:
            self._last = settings, *found
        return found

    def _updated(
        self, settings: Settings, filtered: Filter
    ) -> tuple[xr.Dataset, dict[str, str]] | None:
        """Return the latest result with new values, if only some built-ins' fields have changed."""
        if self._last is None:
            return None
        earlier, result, failed = self._last
        if without_measurements(earlier) != without_measurements(settings):
            return None
        old, new = _by_key(earlier), _by_key(settings)
        changed = [key for key in new if new[key] != old.get(key)]
        if not changed or old.keys() != new.keys() or failed.keys() & changed:
            return None
        if not all(
            _outputs(new[key]) and _outputs(new[key]) == _outputs(old[key]) for key in changed
        ):
            return None
        part = filtered(_only(settings, changed))
        if part.sizes["waveform"] != result.sizes["waveform"]:
            return None
        attributes = as_attributes(_only(settings, new.keys() - failed.keys()))
        variables = {name: part.variables.get(name, result.variables[name]) for name in result}
        return xr.Dataset(variables, part.coords, part.attrs | attributes), failed

    def _without_failures(
        self, settings: Settings, filtered: Filter
    ) -> tuple[xr.Dataset, dict[str, str]]:
        """Add the measurements one by one, as two of them may fail only together."""
        result, failed = filtered(without_measurements(settings)), {}
        working: list[str] = []
        for key in _by_key(settings):
            try:
                result = filtered(_only(settings, [*working, key]))
            except (AnalysisError, SettingsError) as error:
                failed[key] = str(error)
            else:
                working.append(key)
        return result, failed


def _by_key(settings: Settings) -> dict[str, dict[int | None, Measurement]]:
    found: dict[str, dict[int | None, Measurement]] = {}
    for channel, measurements in measurements_of(settings).items():
        for key, each in measurements.items():
            found.setdefault(key, {})[channel] = each
    return found


def _outputs(variants: dict[int | None, Measurement]) -> set[str]:
    """Return the names of the outputs. There are none if they are unknown, as a function's are."""
    declared = [each.outputs() for each in variants.values()]
    return {output.name for each in declared for output in each} if all(declared) else set()


def _only(settings: Settings, keys: Collection[str]) -> Settings:
    return with_measurements(settings, lambda key, each: each if key in keys else None)
