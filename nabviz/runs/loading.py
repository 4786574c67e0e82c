"""Reading results, and joining several end to end."""

import os
import warnings
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nabviz.errors import InputError, NabvizWarning, first_line
from nabviz.formats import Source
from nabviz.formats.headers import joined_names, unknown
from nabviz.formats.paths import paths_of
from nabviz.pipeline.results import FORMAT_VERSION, with_same_measurements
from nabviz.runs import netcdf
from nabviz.runs.manifest import Manifest
from nabviz.saving import user_path
from nabviz.settings import Settings
from nabviz.wording import some_of

if TYPE_CHECKING:
    import xarray as xr


def load(source: Source) -> "xr.Dataset":
    """Read a stored result, or join several results into one.

    It warns if a result is missing, cut short or out of date, and then sets the attribute
    `complete` to 0. Results that were made with different settings are refused.

    Parameters
    ----------
    source : str, path or list of them
        A `.nc` file, or a folder, glob or list of such files, which are joined in order. Name an
        output folder itself, and not a glob of its files, so that missing results are noticed.

    Returns
    -------
    xarray.Dataset
        The result, as `nabviz.process` returns it.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("beta", 50, length=2500)
    >>> result = nabviz.process(waves, output="beta.nc")
    >>> nabviz.load("beta.nc").energy.equals(result.energy)
    True
    """
    results = Results(source)
    whole = join(list(results), results.paths)
    return whole if results.check_complete() else whole.assign_attrs(complete=0)


class Results:
    """Reads the result files of one run, one at a time, and checks that they belong together.

    If `names` is given, only those variables are read.
    """

    def __init__(self, source: Source, names: Collection[str] | None = None) -> None:
        self.paths, self._names = paths_of(source, (".nc",)), names
        items = [source] if isinstance(source, str | os.PathLike) else source
        manifests = {folder: _manifest_of(folder) for folder in map(user_path, items)}
        self._manifests = {folder: each for folder, each in manifests.items() if each}
        self._faults: dict[str, list[str]] = {"cut short": [], "out of date": []}
        #: `_origins` has the first result of each origin (see `_origin_of`). `_copies` maps each
        #: later result of the same origin to that first result.
        self._origins: dict[tuple[object, ...], Path] = {}
        self._copies: dict[Path, Path] = {}

    def __iter__(self) -> "Iterator[xr.Dataset]":
        settings, periods = None, set[float | None]()
        recipes = {folder: manifest.recipe for folder, manifest in self._manifests.items()}
        for path in self.paths:
            part = read(path, self._names)
            recipe = part.attrs.get("recipe")
            if recipe and recipe != recipes.get(path.parent, recipe):
                raise InputError(
                    f"Cannot join {path} to the other results: its settings differ from those of "
                    "the folder's last run, which did not reach it. Move it away, or run its input "
                    "with that run's settings and pass overwrite=True"
                )
            if recipe != "":  # Such a result is empty, and its settings were never used.
                settings = settings or Settings.from_result(part)
                _check_settings(part, path, settings)
            # An empty LH5 file has no sample period, because each of its rows states its own.
            if part.sizes.get("waveform"):
                periods.add(part.attrs.get("sample_period"))
            if len(periods) > 1:
                raise InputError(
                    f"Cannot join {path} to the other results: its sample period differs"
                )
            manifest = self._manifests.get(path.parent)
            state = manifest.inputs.get(path.name, {}).get("state", "") if manifest else ""
            if not part.attrs["complete"]:
                self._faults["cut short"].append(path.name)
            elif not part.attrs.get("input_stamp", "").startswith(state):
                self._faults["out of date"].append(path.name)
            if origin := _origin_of(part):
                original = self._origins.setdefault((path.parent, *origin), path)
                if original != path:
                    self._copies[path] = original
            yield part

    def check_complete(self) -> bool:
        """Return whether the run is complete, and warn if it is not. Call this after iterating.

        This also warns of results that hold the same waveforms.
        """
        pairs = [f"{copy.name} repeats {first.name}" for copy, first in self._copies.items()]
        if pairs:
            message = (
                f"Some results were made from copies of one input, so their waveforms count twice: "
                f"{some_of(pairs)}. If that is not meant, delete the repeats"
            )
            warnings.warn(message, NabvizWarning, stacklevel=3)
        there = set(self.paths)
        expected = (f / name for f, each in self._manifests.items() for name in each.inputs)
        found = {**self._faults, "missing": [path.name for path in expected if path not in there]}
        faults = [f"{some_of(names)} {fault}" for fault, names in found.items() if names]
        if faults:
            message = f"Incomplete, from a run that stopped or failed: {'; '.join(faults)}"
            warnings.warn(message, NabvizWarning, stacklevel=3)
        return not faults


def _origin_of(part: "xr.Dataset") -> tuple[object, ...]:
    """Return what the results of an input and of its copy have in common, or () if unknown."""
    stamp = part.attrs.get("input_stamp")
    if not part.sizes.get("waveform") or not stamp:
        return ()
    size, *_, checksum = stamp.partition(" ")[0].split("-")  # A copy has another modification time.
    columns = (part[name].to_numpy() for name in ("flags", "channel") if name in part)
    sources = [word for word in stamp.split() if word.startswith("sources=")]
    return size, checksum, *sources, *(zlib.crc32(values.tobytes()) for values in columns)


def _manifest_of(path: Path) -> Manifest | None:
    return Manifest.of(path) if os.path.isdir(path) else None  # noqa: PTH112 - as in `paths_of`


def _check_settings(part: "xr.Dataset", path: Path, settings: Settings) -> None:
    own = Settings.from_result(part)
    if own != settings:
        from nabviz.measurements.stored import difference

        how = difference(settings, own)
        why = f"its settings differ ({how})" if how else "its settings differ"
        raise InputError(f"Cannot join {path} to the other results: {why}")


def read(path: Path, names: Collection[str] | None = None) -> "xr.Dataset":
    """Read one result file, or only its variables in `names`."""
    try:
        result = netcdf.read(path, names)
        version = result.attrs.get("format_version")
        if version is None or not {"nabviz_version", "complete"} <= set(result.attrs):
            raise ValueError("it is not a nabviz result")
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"its format_version {version} needs a newer nabviz")
        # NetCDF returns a list of one item as a bare value, and numbers as NumPy scalars.
        for name, value in result.attrs.items():
            is_list = name in ("inputs", "input_sizes")
            result.attrs[name] = (np.atleast_1d if is_list else np.asarray)(value).tolist()
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(f"Cannot load {path}: {first_line(error)}") from error
    return result


def join(parts: "Sequence[xr.Dataset]", names: Iterable[object]) -> "xr.Dataset":
    """Join results end to end, and renumber their waveforms and files.

    `names` says what to call each part in an error message.
    """
    if len(parts) == 1:
        return parts[0]
    import xarray as xr

    moved, waveforms, files = [], 0, 0
    for name, part in zip(names, with_same_measurements(parts), strict=True):
        for absent in {"waveform", "pulse_waveform", "file"} - set(part.variables):
            raise InputError(f"Cannot join {name} to the other results: it has no {absent}")
        columns = {key: variable.values for key, variable in part.variables.items()}
        for key, step in ("waveform", waveforms), ("pulse_waveform", waveforms), ("file", files):
            columns[key] = columns[key] + step
        waveforms = int(columns["waveform"].max(initial=waveforms - 1)) + 1
        files += len(part.attrs["inputs"])
        moved.append((part, columns))
    filled = [each for each in moved if each[0].sizes["waveform"]] or moved
    first, variables = filled[0][0], {}
    for key in joined_names([[*map(str, columns)] for _, columns in filled]):
        model = next(part.variables[key] for part, columns in filled if key in columns)
        pieces = [c[key] if key in c else unknown(key, len(c["waveform"])) for _, c in filled]
        variables[key] = model.dims, np.concatenate(pieces), model.attrs
    devices = (name for part in parts for name in part.attrs["device"].split(", "))
    shared = {key: value for key, value in first.attrs.items() if key != "input_stamp"}
    return xr.Dataset(variables, attrs=shared).assign_attrs(
        inputs=[name for part in parts for name in part.attrs["inputs"]],
        input_sizes=[size for part in parts for size in part.attrs["input_sizes"]],
        device=", ".join(dict.fromkeys(devices)),
        simulated=max(part.attrs["simulated"] for part in parts),
        complete=min(part.attrs["complete"] for part in parts),
    )
