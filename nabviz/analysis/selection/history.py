"""How the rate and the spectrum change through a run."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration, check_fresh
from nabviz.analysis.clocks import Clock, clock_of
from nabviz.analysis.inputs import warn_of, window_of
from nabviz.analysis.selection.cuts import Cutter, Selection
from nabviz.analysis.spectra import bin_counts, centres, padded
from nabviz.arrays import Integers
from nabviz.errors import AnalysisError


def rate_history(
    result: xr.Dataset | Selection, bins: int = 100, *, restarts: bool | None = None
) -> xr.Dataset:
    """Measure the rate of waveforms against time.

    A clock reset or a wrong timestamp inside a file is repaired, with a warning.

    Parameters
    ----------
    result : xarray.Dataset or Selection
        A result with timestamps, in which every waveform counts, whether flagged or not. For a
        selection from `select`, only the selected waveforms count.
    bins : int
        The number of time bins.
    restarts : bool, optional
        Whether each file's clock starts again. By default this is found from the timestamps, with a
        warning if it does.

    Returns
    -------
    xarray.Dataset
        `rate` and `rate_error` in Hz, `counts`, and `live_time` in seconds, over `time` in seconds.
        The rate is counts / live_time. Its error is √counts / live_time, with one count for an
        empty bin. The time between files is not live, and a bin with no live time is NaN.

    Examples
    --------
    >>> import nabviz
    >>> result = nabviz.process(nabviz.simulate("source", 100, length=2500))
    >>> history = nabviz.analysis.rate_history(result, bins=5)
    >>> int(history.counts.sum()), history.rate.units
    (100, 'Hz')
    """
    selection = result if isinstance(result, Selection) else Cutter(result).select(without=0)
    return rate_against(_clock(selection, restarts), selection, bins)


def energy_history(
    result: xr.Dataset | Selection,
    bins: tuple[int, int] = (100, 200),
    *,
    energy: tuple[float, float] | None = None,
    calibration: Calibration | None = None,
    restarts: bool | None = None,
) -> xr.DataArray:
    """Make a histogram of energy against time, which shows any drift of the gain.

    Parameters
    ----------
    result : xarray.Dataset or Selection
        A result, whose untrusted waveforms are left out, or a selection from `select`.
    bins : (int, int)
        The number of bins along time, and along energy.
    energy : (float, float), optional
        The energy range in ADC, or in keV with a `calibration`. By default it holds all but the
        rarest 0.1% at each end.
    calibration : Calibration, optional
        If given, the energies are in keV.
    restarts : bool, optional
        Whether each file's clock starts again, as in `rate_history`.

    Returns
    -------
    xarray.DataArray
        Counts over (energy, time), with time in seconds. If there are no timestamps, the counts are
        over (energy, waveform).

    Examples
    --------
    >>> import nabviz
    >>> result = nabviz.process(nabviz.simulate("source", 100, length=2500))
    >>> drift = nabviz.analysis.energy_history(result, (5, 40), energy=(0, 4000))
    >>> drift.dims, drift.shape
    (('energy', 'time'), (40, 5))
    """
    cutter = Cutter(result.source if isinstance(result, Selection) else result, calibration)
    check_fresh(calibration, cutter.result)
    selection = result if isinstance(result, Selection) else cutter.select()
    try:
        clock = _clock(selection, restarts)
    except AnalysisError:
        clock = None
    return energy_against(clock, cutter, selection, bins, energy)


def rate_against(clock: Clock, selection: Selection, bins: int) -> xr.Dataset:
    """Do the work of `rate_history`, with the `clock` of the result before any cut.

    A cut therefore cannot shorten the live time.
    """
    (count,) = bin_counts(bins, 1)
    counts = np.bincount(_bin(clock.seconds[selection.mask], clock.limits, count), minlength=count)
    live = clock.live_seconds(np.linspace(*clock.limits, count + 1))
    per_second = 1 / np.where(live > 0, live, np.nan)
    total, seconds = len(selection), float(live.sum())
    mean = {"mean_rate": total / seconds, "mean_rate_error": max(total, 1) ** 0.5 / seconds}
    return xr.Dataset(
        {
            "rate": ("time", counts * per_second, {"units": "Hz"}),
            "rate_error": ("time", np.sqrt(np.maximum(counts, 1)) * per_second, {"units": "Hz"}),
            "counts": ("time", counts),
            "live_time": ("time", live, {"units": "s"}),
        },
        {"time": centres("time", clock.limits, count, "s")},
        _attributes(clock, selection) | mean,
    )


def energy_against(
    clock: Clock | None,
    cutter: Cutter,
    selection: Selection,
    bins: tuple[int, int],
    energy: tuple[float, float] | None = None,
) -> xr.DataArray:
    """Do the work of `energy_history`. With no `clock`, the axis is the waveform's number."""
    columns, rows = bin_counts(bins, 2)
    known = selection.mask & np.isfinite(cutter.energies)
    energies = cutter.energies[known].astype(float)
    if not len(energies):
        raise AnalysisError(f"None of the selected waveforms has an energy in {cutter.unit}")
    if energy is None:
        some = energies[:: len(energies) // 100_000 + 1]
        ends = np.quantile(some, 0.001, method="lower"), np.quantile(some, 0.999, method="higher")
        low, high = padded(*map(float, ends))
    else:
        low, high = window_of("energy", energy)
    if clock is None:
        numbers = selection.source.get_index("waveform")
        first, span = int(numbers.min()), int(numbers.max() - numbers.min()) + 1
        # Each column must span a whole number of waveforms, or the image would be striped.
        width = -(-span // columns)
        columns = -(-span // width)
        along, limits = np.asarray(numbers[known]), (first - 0.5, first + columns * width - 0.5)
        across = centres("waveform", limits, columns, "1")
    else:
        along, limits = clock.seconds[known], clock.limits
        across = centres("time", limits, columns, "s")
    inside = (energies >= low) & (energies < high)
    cells = _bin(energies[inside], (low, high), rows) * columns
    cells += _bin(along[inside], limits, columns)
    return xr.DataArray(
        np.bincount(cells, minlength=rows * columns).reshape(rows, columns),
        {"energy": centres("energy", (low, high), rows, cutter.unit), across.dims[0]: across},
        ("energy", across.dims[0]),
        "counts",
        _attributes(clock, selection) | {"left_out": len(selection) - len(cells)},
    )


def _clock(selection: Selection, restarts: bool | None) -> Clock:
    clock = clock_of(selection.source, restarts)
    warn_of(clock.caution, stacklevel=3)
    if clock.restarts_between_files and restarts is None:
        message = (
            "The clock restarts from file to file, so the files are laid end to end; "
            "pass restarts=False if they were recorded at the same time"
        )
        warn_of(message, stacklevel=3)
    return clock


def _bin(values: NDArray[Any], limits: tuple[float, float], bins: int) -> Integers:
    """Return the bin of each value. The values must lie within the limits."""
    places = (values - limits[0]) * (bins / (limits[1] - limits[0]))
    return np.asarray(places.astype(np.intp).clip(0, bins - 1))


def _attributes(clock: Clock | None, selection: Selection) -> dict[str, int]:
    timing = {"start_timestamp": clock.start, "restarts": int(clock.restarts)} if clock else {}
    return timing | {"simulated": selection.source.attrs.get("simulated", 0)}
