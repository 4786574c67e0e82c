"""`shape`, which gives the traces behind a result for a few waveforms."""

from typing import TYPE_CHECKING

import numpy as np

from nabviz import formats
from nabviz.errors import SettingsError
from nabviz.formats import Source
from nabviz.pipeline.batches import run_batches, workers_for
from nabviz.pipeline.job import make_job
from nabviz.pipeline.results import Collector
from nabviz.settings import Settings

if TYPE_CHECKING:
    import xarray as xr

MAX_SAMPLES = 1 << 28


def shape(
    waves: Source, settings: Settings | None = None, *, device: str = "auto", engine: str = "auto"
) -> "xr.Dataset":
    """Filter a few waveforms, and return their traces together with their result.

    Use it to see what the filters do. Every trace is kept in memory, so use `process` for many
    waveforms.

    Parameters
    ----------
    waves : Waveforms, path or array
        The waveforms, or anything else that `nabviz.open` takes. They may hold at most 2**28
        samples in all.
    settings : Settings, optional
        The filter settings. Those that are not set are suggested from the data.
    device : str, default "auto"
        "cpu", "cuda" or "cuda:N". "auto" uses a GPU if there is one that works.
    engine : str, default "auto"
        "sums" or "fft". "auto" uses "sums" unless the filter needs "fft".

    Returns
    -------
    xarray.Dataset
        What `process` returns, with the traces `raw`, `shaped` and `trigger` over the dimensions
        (waveform, sample). The traces are in the unit of the samples, usually ADC. If the sample
        period is known, the coordinate `time` gives each sample's time in µs.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("beta", 20, length=2500)
    >>> traces = nabviz.shape(waves[:3], nabviz.suggest(waves), device="cpu")
    >>> traces.shaped.shape
    (3, 2500)
    """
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
