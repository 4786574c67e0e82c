"""The width of one line over a grid of rises and flat tops."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz import formats
from nabviz.analysis.calibration.calibration import Calibration, scaled, unit_of
from nabviz.analysis.inputs import Window, check_calibration, filters_only, samples_of, window_of
from nabviz.analysis.peaks.line_shape import MIN_COUNTS
from nabviz.analysis.resolution.cell_spectra import CellSpectra
from nabviz.arrays import Integers, Mask
from nabviz.errors import AnalysisError, SettingsError
from nabviz.filters.flags import Flag
from nabviz.filters.sweep import Sweep
from nabviz.formats import Source, Waveforms
from nabviz.pipeline.batches import run_batches, workers_for
from nabviz.pipeline.job import Job, make_job
from nabviz.runs import process
from nabviz.settings import Settings, as_attributes
from nabviz.suggestions import suggest
from nabviz.units import Time

MAX_CELLS = 16_384
_RISES, _FLAT_TOPS = 32, 24
#: The most bytes that the energies of one batch may take, if all its events are selected.
_BATCH_BYTES = 128 << 20


def resolution_map(
    waves: Source,
    settings: Settings | None,
    peak: Window,
    rises: Iterable[Time] | None = None,
    flat_tops: Iterable[Time] | None = None,
    *,
    calibration: Calibration | None = None,
    device: str = "auto",
) -> xr.Dataset:
    """Measure the width of one line for every rise and flat top of a grid, in one pass.

    The events are selected once: they have one trusted pulse, whose energy at `settings` lies in
    `peak`. Every cell of the grid fits those same events, read with the "fixed" pick-off.

    Parameters
    ----------
    waves : Waveforms, or anything that `open` takes
        The waveforms.
    settings : Settings or None
        The settings at which the events are selected. Unset fields are measured from the data.
    peak : (float, float)
        The range that holds the line, in ADC, or in keV with a `calibration`.
    rises, flat_tops : list of int or str, optional
        The axes of the grid, in samples or as text such as "2 us". By default they extend to the
        longest filter that fits around the pulses.
    calibration : Calibration, optional
        If given, `peak` and the map are in keV, and channels of different gain can be mixed.
    device : str
        "auto", "cpu", "cuda", or a particular GPU such as "cuda:1".

    Returns
    -------
    xarray.Dataset
        `fwhm`, `fwhm_error`, `centre`, `counts` and `resolution` over (rise, flat_top), whose
        coordinates are in samples. A cell with no fit is NaN. Short filters lose gain, so compare
        cells by `resolution`, which is fwhm / centre.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("source", 500, length=2500)
    >>> widths = nabviz.analysis.resolution_map(waves, None, (2850, 3100), [100, 250], [25, 50])
    >>> widths.fwhm.shape, widths.fwhm.units
    ((2, 2), 'ADC')
    """
    waves, peak = formats.open(waves), window_of("peak", peak)
    return map_of(waves, settings, peak, rises, flat_tops, calibration, device)


def map_of(
    waves: Waveforms,
    settings: Settings | None,
    peak: Window,
    rises: Iterable[Time] | None,
    flat_tops: Iterable[Time] | None,
    calibration: Calibration | None,
    device: str,
) -> xr.Dataset:
    """Do the work of `resolution_map`. Here the ends of `peak` may be infinite."""
    job = make_job(waves, filters_only(settings), device=device, engine="auto")
    settings = job.plan.settings
    if settings.filter == "fir":
        raise SettingsError("A FIR kernel has no rise or flat top to map; choose another filter")
    if not len(waves):
        raise AnalysisError("There are no waveforms to map")
    axes = grid_for(waves, settings, rises, flat_tops)
    spectra = CellSpectra(len(axes["rise"]) * len(axes["flat_top"]))
    for energies, energy in _swept(waves, job, peak, axes, calibration):
        spectra.add(energies, energy)
    if spectra.events < MIN_COUNTS:
        raise AnalysisError(
            f"Too few events to map: {spectra.events} with one trusted pulse "
            f"between {peak[0]:.6g} and {peak[1]:.6g}, and at least {MIN_COUNTS} are needed"
        )
    columns = spectra.fitted()
    columns["resolution"] = columns["fwhm"] / columns["centre"]
    units = dict.fromkeys(columns, unit_of(waves, calibration)) | {"counts": "1", "resolution": "1"}
    shape = [len(axis) for axis in axes.values()]
    variables = {
        name: (tuple(axes), values.reshape(shape), {"units": units[name]})
        for name, values in columns.items()
    }
    attributes = {"events": spectra.events, "peak": list(peak), "device": str(job.device)}
    if waves.sample_period:
        attributes["sample_period"] = waves.sample_period
    coordinates = {name: (name, axis, {"units": "samples"}) for name, axis in axes.items()}
    shared = {k: v for k, v in as_attributes(settings).items() if k not in axes}
    return xr.Dataset(variables, coordinates, attributes | shared)


def cell_energies(
    waves: Waveforms,
    settings: Settings,
    axes: Mapping[str, Integers],
    calibration: Calibration | None,
    device: str,
) -> NDArray[np.float32]:
    """Return the energies over (event, cell) of a few waveforms that have one trusted pulse."""
    job = make_job(waves, filters_only(settings), device=device, engine="auto")
    batches = _swept(waves, job, (-np.inf, np.inf), axes, calibration)
    return np.concatenate([energies for energies, _ in batches])


def _swept(
    waves: Waveforms,
    job: Job,
    peak: Window,
    axes: Mapping[str, Integers],
    calibration: Calibration | None,
) -> Iterator[tuple[NDArray[np.float32], NDArray[Any]]]:
    """Yield each batch's energies over (event, cell), and the energies that selected the events."""
    cells = np.stack(np.meshgrid(*axes.values(), indexing="ij"), axis=-1).reshape(-1, 2)
    channels = channels_for(waves, calibration)

    def in_unit(adc: NDArray[Any], rows: Any) -> NDArray[Any]:
        return scaled(adc, calibration, None if channels is None else channels[rows])

    def pick(start: int, records: NDArray[Any]) -> Mask:
        energy = in_unit(records["energy"], slice(start, start + len(records)))
        trusted = records["flags"] & int(Flag.UNTRUSTED) == 0
        return np.asarray(trusted & (energy >= peak[0]) & (energy <= peak[1]))

    rows = _BATCH_BYTES // (4 * len(cells))
    job = dataclasses.replace(job, sweep=Sweep(cells.astype(np.int32), pick), most_rows=rows)
    with closing(run_batches(workers_for(job))) as batches:
        for batch in batches:
            assert batch.swept is not None
            picked, energies = batch.swept
            adc = batch.features.waveforms["energy"][picked]
            energy = in_unit(adc, batch.start + picked)
            # The curve's tangent is enough, as the cells' energies differ little from the selecting
            # one.
            if calibration:
                step = 1e-3 * np.abs(adc, dtype=float) + 1e-9
                slope = (in_unit(adc + step, batch.start + picked) - energy) / step
                energies *= slope.astype(np.float32)[:, None]
                energies += (energy - slope * adc).astype(np.float32)[:, None]
            yield energies, energy


def channels_for(waves: Waveforms, calibration: Calibration | None) -> NDArray[Any] | None:
    """Return each waveform's channel if the calibration needs it, or else None."""
    if calibration is None:
        return None
    check_calibration(calibration, waves.headers)
    return waves.headers["channel"].to_numpy() if calibration.channels else None


def grid_for(
    waves: Waveforms,
    settings: Settings,
    rises: Iterable[Time] | None,
    flat_tops: Iterable[Time] | None,
) -> dict[str, Integers]:
    """Return the grid's axes in samples. A default axis extends to what fits around the pulses."""
    given = {"rise": rises, "flat_top": flat_tops}
    axes = {  # A time that is too long for the record is not refused: its cells are NaN.
        name: np.array(samples_of(name, times, MAX_CELLS, 1 << 28, waves.sample_period), np.int64)
        for name, times in given.items()
        if times is not None
    }
    if len(axes) < 2:
        first = waves[: max(1, min(300, 2_000_000 // waves.length))].in_memory()
        times = process(first, filters_only(settings), device="cpu")["pulse_time"].to_numpy()
        early, late = np.quantile(times, (0.25, 0.75)) if len(times) else (waves.length / 2,) * 2
        room = max(0.95 * min(early, waves.length - late), 4)
        least = max(float(suggest(first, settings.replace(rise=1, flat_top=None)).flat_top or 0), 2)
        tops = np.geomspace(max(min(least, room / 4) / 4, 1), min(16 * least, room / 2), _FLAT_TOPS)
        longest = max(room - tops[-1] / 2, 2)
        natural = {"rise": np.geomspace(max(longest / 64, 1), longest, _RISES), "flat_top": tops}
        axes = {name: np.unique(np.rint(x)).astype(np.int64) for name, x in natural.items()} | axes
    count = len(axes["rise"]) * len(axes["flat_top"])
    if count > MAX_CELLS:
        raise SettingsError(f"The grid has {count:,} cells, and the limit is {MAX_CELLS:,}")
    return {name: axes[name] for name in given}
