"""A spectrum summed over more results than fit in memory."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration, check_fresh, unit_of
from nabviz.analysis.inputs import Window, check_result, window_of
from nabviz.analysis.selection.cuts import Channels, Cutter, channel_ranges
from nabviz.analysis.spectra import Histogram, bin_counts, centres, histogram, natural_limits
from nabviz.errors import InputError
from nabviz.filters.flags import FlagBits
from nabviz.formats import Source
from nabviz.runs.loading import Results
from nabviz.units import ADC

NAMES = ("energy", "flags", "channel")
#: Limits are chosen from about this many energies, spread over all the files.
_SAMPLE = 200_000


def summed_spectrum(
    source: Source,
    bins: int = 1000,
    *,
    limits: Window | None = None,
    channels: Channels = None,
    calibration: Calibration | None = None,
) -> xr.DataArray:
    """Make one energy spectrum from many result files, reading one file at a time.

    Waveforms with an untrusted flag are left out. An incomplete run gives a warning.

    Parameters
    ----------
    source : str, path or list
        A folder, a glob or a list of result files.
    bins : int
        The number of bins.
    limits : (float, float), optional
        The range of the spectrum in ADC, or in keV with a `calibration`. By default the range holds
        all but the rarest energies, and the files are read twice to find it.
    channels : int, list or str, optional
        The channels to include, as in `select`: 3, [3, 7] or "3, 7-12". The default is all.
    calibration : Calibration, optional
        If given, the spectrum is in keV.

    Returns
    -------
    xarray.DataArray
        The counts over `energy`. The attribute `total` is the number of waveforms in the chosen
        channels. Of these, `left_out` were flagged or not calibrated, and `outside` were beyond the
        limits.

    Examples
    --------
    >>> import nabviz
    >>> result = nabviz.process(nabviz.simulate("source", 100, length=2500), output="run.nc")
    >>> spectrum = nabviz.analysis.summed_spectrum("*.nc", 400, limits=(0, 4000))
    >>> spectrum.sizes["energy"], spectrum.attrs["total"]
    (400, 100)
    """
    if isinstance(source, xr.Dataset):
        raise InputError("summed_spectrum reads result files; give their folder, not a Dataset")
    results = Results(source, NAMES)
    spectrum = sum_over(results, bins, limits, channels, calibration)
    if calibration is not None:
        check_fresh(calibration, next(iter(Results(results.paths[:1], NAMES))))
    return spectrum.assign_attrs(complete=int(results.check_complete()))


def sum_over(
    results: Results,
    bins: int,
    limits: Window | None,
    channels: Channels,
    calibration: Calibration | None,
    should_continue: Callable[[], bool] = lambda: True,
) -> xr.DataArray:
    """Do the work of `summed_spectrum` with no warnings, while `should_continue()` is true."""
    (bins,), wanted = bin_counts(bins, 1), channel_ranges(channels)
    unit = ADC

    def parts(of: Results) -> Iterator[tuple[NDArray[Any], NDArray[FlagBits], int]]:
        nonlocal unit
        for part in of:
            unit = unit_of(part, calibration)
            yield *_columns(part, wanted, calibration), part.attrs.get("simulated", 0)
            if not should_continue():
                return

    if limits is None:
        share, some = _SAMPLE // len(results.paths) + 1, []
        for energy, flags, _ in parts(Results(results.paths, NAMES)):
            step = len(energy) // share + 1
            some.append((energy[::step].copy(), flags[::step].copy()))
        limits = natural_limits(*map(np.concatenate, zip(*some, strict=True)))
    limits = window_of("limits", limits)
    counts, total, left_out, simulated = np.zeros(bins, np.int64), 0, 0, 0
    for energy, flags, is_simulated in parts(results):
        counted = histogram(energy, flags, limits, bins)
        counts += counted.counts
        total, left_out = total + counted.total, left_out + counted.left_out
        simulated |= is_simulated
    axis = centres("energy", limits, bins, unit)
    tally = {"total": total, "left_out": left_out, "outside": total - left_out - int(counts.sum())}
    about = {"files": len(results.paths), "simulated": simulated}
    return xr.DataArray(counts, {"energy": axis}, "energy", "counts", tally | about)


def _columns(
    part: xr.Dataset, wanted: list[tuple[int, int]] | None, calibration: Calibration | None
) -> tuple[NDArray[Any], NDArray[FlagBits]]:
    check_result(part, "energy", "flags")
    if not part.sizes["waveform"]:  # An empty table has no headers.
        return np.empty(0, np.float32), np.empty(0, FlagBits)
    cutter = Cutter(part, calibration)
    ours = slice(None) if wanted is None else cutter.on_channels(wanted)
    return cutter.energies[ours], part["flags"].to_numpy()[ours]


def rebinned(spectrum: xr.DataArray, window: Window, bins: int) -> Histogram:
    """Merge whole bins of a `summed_spectrum`, to give about `bins` bins over `window`."""
    low, high = spectrum["energy"].attrs["limits"]
    edges = np.linspace(low, high, len(spectrum) + 1)
    first = int(np.clip(edges.searchsorted(window[0], "right") - 1, 0, len(spectrum) - 1))
    last = int(np.clip(edges.searchsorted(window[1]), first + 1, len(spectrum)))
    step = max(1, (last - first) // bins)
    last -= (last - first) % step
    counts = spectrum.to_numpy()[first:last].reshape(-1, step).sum(axis=1)
    total, left_out = spectrum.attrs["total"], spectrum.attrs["left_out"]
    return Histogram(edges[first : last + 1 : step], counts, total, left_out)
