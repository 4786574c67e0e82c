"""Writing a result that is in memory: as one file, or as a folder with one for each input."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from nabviz.errors import OutputError
from nabviz.formats import Waveforms
from nabviz.runs import netcdf
from nabviz.saving import PathLike, check_writable, user_path, whole_file

#: An output with one of these suffixes was probably meant to be a file of that format.
_OTHER_FORMATS = (
    ".root", ".h5", ".hdf5", ".hdf", ".lh5", ".csv", ".tsv", ".txt", ".parquet", ".npy", ".npz",
)  # fmt: skip


def is_one_file(target: PathLike) -> bool:
    return user_path(target).suffix.lower() == ".nc"


def misleading_name(target: PathLike) -> str:
    """A caution if `target` will be a folder, but is named like a file of another format."""
    path = user_path(target)
    if path.suffix.lower() not in _OTHER_FORMATS:
        return ""
    return (
        f"The output {path} is a folder of .nc results, and not a {path.suffix} file; name it "
        f"{path.stem}.nc for one file, or run `nabviz export` on the results for a CSV table"
    )


def kept_caution(output: PathLike) -> str:
    return (
        f"This run did not finish, so the complete result that was already in {output} is kept, "
        "and is not overwritten"
    )


def result_name(input: PathLike) -> str:
    return f"{Path(input).stem}.nc"


def check_targets(targets: Sequence[Path], inputs: Iterable[Path]) -> None:
    for repeated in (p for p, count in Counter(targets).items() if count > 1):
        raise OutputError(f"Several inputs would be written to {repeated}; use one .nc file")
    taken = {path.resolve() for path in inputs}
    for file in (each for each in targets if each.resolve() in taken):
        raise OutputError(f"{file} is an input, and is never overwritten")


class Output:
    """Where a run's result will go. Making one refuses what could not be written."""

    def __init__(self, target: PathLike, waves: Waveforms, overwrite: bool) -> None:
        path = user_path(target).absolute()
        self._overwrite, self._is_one_file = overwrite, is_one_file(path)
        self.path, self.paths = path, [path]
        if not self._is_one_file:
            self.paths = [path / result_name(name) for name in waves.inputs]
        check_targets(self.paths, (table.file.path for table in waves.tables if table.file))
        for file in self.paths:
            check_writable(file, overwrite)
        self._waves = waves

    def write(self, result: xr.Dataset) -> bool:
        """Returns False, and writes nothing, if a part would replace a complete result."""
        if not result.attrs["complete"] and any(map(netcdf.is_complete, self.paths)):
            return False
        for path, part in [(self.paths[0], result)] if self._is_one_file else self._split(result):
            with whole_file(path, self._overwrite) as draft:
                netcdf.write(part, draft)
        return True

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
