"""The simplest run: one job, with its result in memory."""

import xarray as xr

from nabviz.pipeline.filtering import Filtering
from nabviz.pipeline.job import Job
from nabviz.runs.handle import Background
from nabviz.runs.netcdf import is_complete
from nabviz.runs.output import Output, kept_caution
from nabviz.runs.progress import Meter, Progress


class OneJob(Background):
    def __init__(self, job: Job, output: Output | None) -> None:
        super().__init__()
        self.settings, self._job, self._output = job.plan.settings, job, output
        self.title = job.waves.describe()
        self._filtering, self._meter = Filtering(job, self.stopping), Meter(job.labels)
        self._dataset: xr.Dataset | None = None
        self._known_at_opening = job.waves.cautions

    def work(self) -> None:
        labels, size = self._job.labels, self._job.row_bytes
        self._filtering.run(lambda n, k: self._meter.add(labels[k], n, size), self._meter.begin)
        self.errors += self._filtering.errors

    def finish(self) -> None:
        self._meter.end()
        self._dataset = self._filtering.dataset()
        # With nothing finished there is nothing to keep, and an older result is worth more.
        if self._output and (self._filtering.collector.done or self._dataset.attrs["complete"]):
            self.kept_earlier = not self._output.write(self._dataset)
        elif self._output:
            self.kept_earlier = any(map(is_complete, self._output.paths))

    def progress(self) -> Progress:
        return self._meter.read(self._filtering.collector.done, len(self._job.waves))

    def so_far(self) -> xr.Dataset:
        return self._filtering.dataset() if self._dataset is None else self._dataset

    def recent(self) -> xr.Dataset:
        energy, flags = self._filtering.collector.energies()
        return xr.Dataset({"energy": ("waveform", energy), "flags": ("waveform", flags)})

    def cautions(self) -> list[str]:
        found = [text for text in self._job.waves.cautions if text not in self._known_at_opening]
        if self._output and self.kept_earlier:
            found.insert(0, kept_caution(self._output.path))
        return found + self._filtering.cautions()
