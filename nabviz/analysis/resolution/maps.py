"""The width of one line over a grid of rises and flat tops."""

import dataclasses
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

from nabviz import formats
from nabviz.analysis.calibration.calibration import Calibration, scaled, unit_of
from nabviz.analysis.inputs import Window, check_calibration, samples_of, window_of
from nabviz.analysis.peaks.line_shape import MIN_COUNTS
from nabviz.analysis.resolution.cell_spectra import CellSpectra
from nabviz.arrays import Integers, Mask
from nabviz.errors import AnalysisError, SettingsError
from nabviz.filters.flags import Flag
from nabviz.filters.sweep import Sweep
from nabviz.formats import Source, Waveforms
from nabviz.pipeline.batches import run_batches, workers_for
from nabviz.pipeline.job import make_job
from nabviz.runs import process
from nabviz.settings import Settings, as_attributes
from nabviz.suggestions import suggest
from nabviz.units import Time

MAX_CELLS = 16_384
_RISES, _FLAT_TOPS = 32, 24
#: The energies of one batch, were all of it picked.
_BATCH_BYTES = 128 << 20
#: A cell whose line keeps less than this share of the events has pushed the rest into tails.
_LEAST_SHARE = 0.85
#: With fewer events, chance decides between neighbouring cells, so they are averaged.
_FEW_EVENTS = 500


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
    """`fwhm`, `centre` and `counts` of one line over (rise, flat_top), in one pass.

    The events are picked once: those with one trusted pulse whose energy at `settings` lies in
    `peak`. Every cell fits those same events as the "fixed" pick-off reads them. Short filters
    lose gain, so compare cells by `resolution`, which is fwhm / centre. A cell with no fit is NaN.

    rises, flat_tops: samples, or text such as "2 us". By default, what fits around the pulses.
    calibration: makes `peak` and the outcome keV, and lets channels of unlike gain be mixed.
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
    """`resolution_map`, whose `peak` may here be infinite."""
    job = make_job(waves, settings, device=device, engine="auto")
    settings = job.plan.settings
    if settings.filter == "fir":
        raise SettingsError("A FIR kernel has no rise or flat top to map; choose another filter")
    if not len(waves):
        raise AnalysisError("There are no waveforms to map")
    axes = grid_for(waves, settings, rises, flat_tops)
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
    spectra = CellSpectra(len(cells))
    with closing(run_batches(workers_for(job))) as batches:
        for batch in batches:
            assert batch.swept is not None
            picked, energies = batch.swept
            adc = batch.features.waveforms["energy"][picked]
            energy = in_unit(adc, batch.start + picked)
            if calibration:  # Its tangent serves: cells differ little from the energy picked by.
                step = 1e-3 * np.abs(adc, dtype=float) + 1e-9
                slope = (in_unit(adc + step, batch.start + picked) - energy) / step
                energies *= slope.astype(np.float32)[:, None]
                energies += (energy - slope * adc).astype(np.float32)[:, None]
            spectra.add(energies, energy)
    if spectra.events < MIN_COUNTS:
        raise AnalysisError(
            f"Too few events to map: {spectra.events} with one trusted pulse "
            f"between {peak[0]:.6g} and {peak[1]:.6g}, and it takes {MIN_COUNTS}"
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


def channels_for(waves: Waveforms, calibration: Calibration | None) -> NDArray[Any] | None:
    """Each waveform's channel, if the calibration needs it."""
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
    """The two axes in samples. One that is not given runs up to what fits around the pulses."""
    given = {"rise": rises, "flat_top": flat_tops}
    axes = {  # A time that is too long for the record is not refused: its cells are NaN.
        name: np.array(samples_of(name, times, MAX_CELLS, 1 << 28, waves.sample_period), np.int64)
        for name, times in given.items()
        if times is not None
    }
    if len(axes) < 2:
        first = waves[: max(1, min(300, 2_000_000 // waves.length))].in_memory()
        times = process(first, settings, device="cpu")["pulse_time"].to_numpy()
        early, late = np.quantile(times, (0.25, 0.75)) if len(times) else (waves.length / 2,) * 2
        room = max(0.95 * min(early, waves.length - late), 4)
        least = max(float(suggest(first, settings.replace(rise=1, flat_top=None)).flat_top or 0), 2)
        tops = np.geomspace(max(min(least, room / 4) / 4, 1), min(16 * least, room / 2), _FLAT_TOPS)
        longest = max(room - tops[-1] / 2, 2)
        natural = {"rise": np.geomspace(max(longest / 64, 1), longest, _RISES), "flat_top": tops}
        axes = {name: np.unique(np.rint(x)).astype(np.int64) for name, x in natural.items()} | axes
    if (count := len(axes["rise"]) * len(axes["flat_top"])) > MAX_CELLS:
        raise SettingsError(f"The grid has {count:,} cells, and the limit is {MAX_CELLS:,}")
    return {name: axes[name] for name in given}


def best_cell(widths: xr.Dataset) -> dict[str, int]:
    """The rise and flat top of a map's narrowest line, among the cells that keep its events."""
    score, counts = widths["resolution"].to_numpy(), widths["counts"].to_numpy()
    sound = score > 0
    if not sound.any():
        raise AnalysisError("No cell of the map has a peak that could be fitted")
    sound &= counts >= _LEAST_SHARE * np.median(counts[sound])
    if widths.attrs["events"] < _FEW_EVENTS:
        score = uniform_filter(np.where(sound, score, np.median(score[sound])), 3, mode="nearest")
    place = np.unravel_index(np.where(sound, score, np.inf).argmin(), score.shape)
    return {
        str(name): int(widths[name][k]) for name, k in zip(widths["fwhm"].dims, place, strict=True)
    }
