"""`shape`: the traces behind a result, for a few waveforms."""

import numpy as np
import xarray as xr

from nabviz import formats
from nabviz.errors import SettingsError
from nabviz.formats import Source
from nabviz.pipeline.batches import run_batches, workers_for
from nabviz.pipeline.job import make_job
from nabviz.pipeline.results import Collector
from nabviz.settings import Settings

MAX_SAMPLES = 1 << 28


def shape(
    waves: Source, settings: Settings | None = None, *, device: str = "auto", engine: str = "auto"
) -> xr.Dataset:
    """What `process` gives, with `raw`, `shaped` and `trigger` traces over (waveform, sample)."""
    waves = formats.open(waves)
    if len(waves) * waves.length > MAX_SAMPLES:
        raise SettingsError(
            f"shape keeps every trace in memory, and takes at most {MAX_SAMPLES // waves.length:,} "
            "of these waveforms; select fewer, as in waves[:100], or use process"
        )
    job = make_job(waves, settings, device=device, engine=engine, with_traces=True)
    collector = Collector(job)
    traces = np.empty((2, len(waves), waves.length), np.float32)
    for batch in run_batches(workers_for(job)) if len(waves) else ():
        collector.add(batch)
        traces[:, batch.start : collector.done] = batch.features.traces

    dimensions, adc = ("waveform", "sample"), {"units": waves.unit}
    samples = np.arange(waves.length)
    coordinates = {"sample": ("sample", samples, {"units": "samples"})}
    if waves.sample_period:
        coordinates["time"] = ("sample", samples * waves.sample_period / 1e3, {"units": "us"})
    result = collector.dataset(lambda _: waves.columns())
    return result.assign(
        raw=(dimensions, waves.samples, adc),
        shaped=(dimensions, traces[0], adc),
        trigger=(dimensions, traces[1], adc),
    ).assign_coords(coordinates)
