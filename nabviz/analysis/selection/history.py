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
    """Waveforms a second against time: `rate`, `rate_error`, `counts` and `live_time`.

    rate = counts / live_time, and its error is √counts / live_time, with one count for an empty
    bin. Time between files is not live, and a bin that is all such time is NaN.

    result: every waveform of a result, flagged or not, or those of a `Selection`.
    restarts: whether each file's clock starts afresh; None finds that out, and warns if so.
        A reset or a wrong timestamp inside a file is repaired, with a warning.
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
    """Counts over (energy, time), or over (energy, waveform) where there are no timestamps.

    result: the waveforms of a result whose energies can be trusted, or those of a `Selection`.
    bins: along time, and along energy.
    energy: the range, in ADC or in keV with a `calibration`; all but the rarest if None.
    restarts: as in `rate_history`.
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
    """`clock` is that of the selection's source, so that a cut cannot shorten the live time."""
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
        # A whole number of waveforms to a column, or the columns would be striped.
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
    """For values within the limits."""
    places = (values - limits[0]) * (bins / (limits[1] - limits[0]))
    return np.asarray(places.astype(np.intp).clip(0, bins - 1))


def _attributes(clock: Clock | None, selection: Selection) -> dict[str, int]:
    timing = {"start_timestamp": clock.start, "restarts": int(clock.restarts)} if clock else {}
    return timing | {"simulated": selection.source.attrs.get("simulated", 0)}
