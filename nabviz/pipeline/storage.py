"""Results on disk: NetCDF-4, as one file or as a folder with a file for each input."""

import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

from nabviz.errors import InputError, NabvizWarning, OutputError, first_line
from nabviz.formats import Source, Waveforms
from nabviz.formats.paths import paths_of
from nabviz.formats.waveforms import shared_names
from nabviz.pipeline.results import FORMAT_VERSION
from nabviz.saving import PathLike, check_writable, user_path, whole_file
from nabviz.settings import Settings


class Output:
    """Where a run's result will go. Making one refuses what could not be written."""

    def __init__(self, target: PathLike, waves: Waveforms, overwrite: bool) -> None:
        path = user_path(target)
        self._overwrite, self._is_one_file = overwrite, path.suffix.lower() == ".nc"
        self.paths = [path]
        if not self._is_one_file:
            self.paths = [path / f"{Path(name).stem}.nc" for name in waves.inputs]
        for repeated in (p for p, count in Counter(self.paths).items() if count > 1):
            raise OutputError(f"Several inputs would be written to {repeated}; use one .nc file")
        inputs = {table.file.path.resolve() for table in waves.tables if table.file}
        for file in self.paths:
            check_writable(file, overwrite)
            if file.resolve() in inputs:
                raise OutputError(f"{file} is an input, and is never overwritten")
        self._waves = waves

    def write(self, result: xr.Dataset) -> None:
        for path, part in [(self.paths[0], result)] if self._is_one_file else self._split(result):
            with whole_file(path, self._overwrite) as draft:
                part.to_netcdf(draft, engine="h5netcdf")

    def _split(self, result: xr.Dataset) -> Iterator[tuple[Path, xr.Dataset]]:
        """A result for each input that was reached.

        Older results of the others stay. If the run stopped between two inputs, one empty and
        incomplete file keeps the folder from passing for complete.
        """
        left = {table.source for table, _, _ in self._waves.pieces(result.sizes["waveform"])}
        has_rows = {table.source for table in self._waves.tables if len(table)}
        marked = False
        files = result["file"].to_numpy()
        owners = result["pulse_waveform"].to_numpy()

        def by_file(numbers: np.ndarray) -> list[np.ndarray]:
            order = np.argsort(numbers, kind="stable")
            return np.split(order, numbers[order].searchsorted(np.arange(1, len(self.paths))))

        for k, (name, rows, pulses) in enumerate(
            zip(self._waves.inputs, by_file(files), by_file(files[owners]), strict=True)
        ):
            is_mark = name in left and not marked and not self.paths[k].exists()
            if not len(rows) and name in has_rows and not is_mark:
                continue
            marked |= name in left
            part = result.isel(waveform=rows, pulse=pulses)
            part["pulse_waveform"].values = rows.searchsorted(owners[pulses])
            part["file"].values = np.zeros(len(rows), files.dtype)
            part = part.assign_coords(waveform=np.arange(len(rows)))
            yield (
                self.paths[k],
                part.assign_attrs(
                    inputs=result.attrs["inputs"][k : k + 1],
                    input_sizes=result.attrs["input_sizes"][k : k + 1],
                    complete=int(name not in left),
                ),
            )


def load(source: Source) -> xr.Dataset:
    """Read a result: a file, or a folder, glob or list of them joined in order."""
    paths = paths_of(source, (".nc",))
    parts = [_read(path) for path in paths]
    if unfinished := [p.name for p, part in zip(paths, parts, strict=True) if not part.complete]:
        more = f" and {len(unfinished) - 3} more" if len(unfinished) > 3 else ""
        message = (
            f"Incomplete, from a run that stopped or failed: {', '.join(unfinished[:3])}{more}"
        )
        warnings.warn(message, NabvizWarning, stacklevel=2)
    return parts[0] if len(parts) == 1 else _join(parts, paths)


def _read(path: Path) -> xr.Dataset:
    try:
        with xr.open_dataset(path, engine="h5netcdf", phony_dims="access") as stored:
            version = stored.attrs.get("format_version")
            if version is None or not {"nabviz_version", "complete"} <= set(stored.attrs):
                raise ValueError("it is not a nabviz result")
            if version != FORMAT_VERSION:
                raise ValueError(f"its format_version {version} needs a newer nabviz")
            result = stored.load()
        # NetCDF gives back a list of one as a bare value, and numbers as NumPy's.
        for name, value in result.attrs.items():
            is_list = name in ("inputs", "input_sizes")
            result.attrs[name] = (np.atleast_1d if is_list else np.asarray)(value).tolist()
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(f"Cannot load {path}: {first_line(error)}") from error
    return result


def _join(parts: list[xr.Dataset], paths: list[Path]) -> xr.Dataset:
    """End to end, with waveforms and files numbered straight through."""
    for path, part in zip(paths, parts, strict=True):
        for name in {"waveform", "pulse_waveform", "file"} - set(part.variables):
            raise InputError(f"Cannot join {path} to the other results: it has no {name}")
    filled = [part for part in parts if part.sizes["waveform"]] or parts
    first, waveforms, files = filled[0], 0, 0
    for path, part in zip(paths, parts, strict=True):
        if Settings.from_result(part) != Settings.from_result(first):
            raise InputError(f"Cannot join {path} to the other results: its settings differ")
        if part.attrs.get("sample_period") != first.attrs.get("sample_period"):
            raise InputError(f"Cannot join {path} to the other results: its sample period differs")
        part["pulse_waveform"].values = part["pulse_waveform"].values + waveforms
        part["file"].values = part["file"].values + files
        numbers = part["waveform"].to_numpy() + waveforms
        part.coords["waveform"] = numbers
        waveforms = int(numbers.max(initial=waveforms - 1)) + 1
        files += len(part.attrs["inputs"])
    variables = {
        name: (first[name].dims, np.concatenate([p[name] for p in filled]), first[name].attrs)
        for name in shared_names([part.variables for part in filled])
    }
    return xr.Dataset(variables, attrs=first.attrs).assign_attrs(
        inputs=[name for part in parts for name in part.attrs["inputs"]],
        input_sizes=[size for part in parts for size in part.attrs["input_sizes"]],
        device=", ".join(dict.fromkeys(part.attrs["device"] for part in parts)),
        simulated=max(part.attrs["simulated"] for part in parts),
        complete=min(part.attrs["complete"] for part in parts),
    )
