"""The simplest run: all waveforms are one job, and the result is built in memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nabviz.formats import Waveforms
from nabviz.pipeline.filtering import Filtering
from nabviz.pipeline.job import Job
from nabviz.pipeline.results import AnyResult, Result, as_dataset
from nabviz.runs import netcdf
from nabviz.runs.handle import RunThread
from nabviz.runs.output import check_targets, is_one_file, kept_caution, result_name
from nabviz.runs.progress import Meter, Progress
from nabviz.saving import PathLike, check_writable, user_path, whole_file

if TYPE_CHECKING:
    import xarray as xr


class OneJob(RunThread):
    """Runs one job, and at the end writes its result to `output`, if that is given."""

    def __init__(self, job: Job, output: PathLike | None, overwrite: bool) -> None:
        self._output = None if output is None else _Output(output, job.waves, overwrite)
        super().__init__()
        self.settings, self._job = job.plan.settings, job
        self.title = job.waves.describe()
        self._filtering, self._meter = Filtering(job, self.stopping), Meter(job.labels)
        self._result: AnyResult | None = None
        self._cautions_at_opening = job.waves.cautions

    def work(self) -> None:
        labels, row_bytes = self._job.labels, self._job.row_bytes

        def count_batch(waveforms: int, device: int) -> None:
            self._meter.add(labels[device], waveforms, row_bytes)

        self._filtering.run(count_batch, self._meter.begin)
        self.errors += self._filtering.errors

    def finish(self) -> None:
        self._meter.end()
        self._result = result = self._filtering.result()
        # If no waveform was finished, an older result is worth more than an empty one.
        if self._output and (self._filtering.collector.done or result.attrs["complete"]):
            self.kept_earlier = not self._output.write(result)
        elif self._output:
            self.kept_earlier = any(map(netcdf.is_complete, self._output.paths))

    def progress(self) -> Progress:
        return self._meter.read(self._filtering.collector.done, len(self._job.waves))

    def partial_result(self) -> "xr.Dataset":
        if self._result is None:
            return as_dataset(self._filtering.result())
        self._result = dataset = as_dataset(self._result)
        return dataset

    def recent(self) -> "xr.Dataset":
        import xarray as xr

        energy, flags = self._filtering.collector.energies()
        return xr.Dataset({"energy": ("waveform", energy), "flags": ("waveform", flags)})

    def cautions(self) -> list[str]:
        found = [text for text in self._job.waves.cautions if text not in self._cautions_at_opening]
        if self._output and self.kept_earlier:
            found.insert(0, kept_caution(self._output.path))
        return found + self._filtering.cautions()


class _Output:
    """Writes a result that is in memory: as one file, or as a folder with a file for each input.

    The constructor refuses a target that cannot be written, so the user hears of it before the run.
    """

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

    def write(self, result: Result) -> bool:
        """Write the result, unless it is incomplete and would replace a complete result.

        Returns whether the result was written.
        """
        if not result.attrs["complete"] and any(map(netcdf.is_complete, self.paths)):
            return False
        whole: list[tuple[Path, AnyResult]] = [(self.paths[0], result)]
        for path, part in whole if self._is_one_file else self._split(as_dataset(result)):
            with whole_file(path, self._overwrite) as draft:
                netcdf.write(part, draft)
        return True

    def _split(self, result: "xr.Dataset") -> "Iterator[tuple[Path, xr.Dataset]]":
        """Yield the path and the result of each input that the run reached.

        Older results of the other inputs stay. If the run stopped between two inputs, one empty and
        incomplete result is added, so that `load` does not take the folder for complete.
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
