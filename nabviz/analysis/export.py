"""Export of a result as CSV, for a spreadsheet or another program."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration, check_fresh
from nabviz.analysis.calibration.pulse_scale import describe_mismatch, scaled_pulses
from nabviz.analysis.inputs import check_output, check_result, warn_of
from nabviz.filters.columns import FLAG_COLUMNS
from nabviz.filters.flags import flag_names
from nabviz.saving import PathLike, whole_file

SUFFIXES = ".csv", ".txt"
_CHUNK_ROWS = 20_000


def export_csv(
    result: xr.Dataset,
    path: PathLike,
    *,
    pulses: bool = False,
    calibration: Calibration | None = None,
    overwrite: bool = False,
) -> None:
    """Write a result as a CSV file, with one row for each waveform or for each pulse.

    The columns have the same names and units as in the result. Further columns give the flags in
    words and the name of the input file. NaN is written as an empty cell.

    Parameters
    ----------
    result : xarray.Dataset
        A result from `process` or `load`.
    path : str or path
        The file to write. Its name must end in .csv or .txt.
    pulses : bool
        If True, write one row for each pulse. The pulse's columns are followed by those of its
        waveform.
    calibration : Calibration, optional
        If given, further columns hold the energies in keV.
    overwrite : bool
        If True, replace a file that already exists at `path`.

    Examples
    --------
    >>> import pandas as pd
    >>> import nabviz
    >>> result = nabviz.process(nabviz.simulate("source", 100, length=2500))
    >>> nabviz.export_csv(result, "source.csv")
    >>> len(pd.read_csv("source.csv"))
    100
    """
    check_result(result, "waveform", "pulse_waveform" if pulses else "energy")
    check_fresh(calibration, result)
    if pulses:
        warn_of(describe_mismatch(result, calibration))
    write_csv(result, path, pulses, calibration, overwrite)


def write_csv(
    result: xr.Dataset,
    path: PathLike,
    pulses: bool,
    calibration: Calibration | None,
    overwrite: bool,
) -> None:
    """Do the work of `export_csv`, for a caller that shows the warnings itself."""
    target = check_output(path, overwrite, *SUFFIXES)
    with (
        whole_file(target, overwrite) as draft,
        draft.open("w", encoding="utf-8", errors="replace", newline="") as stream,
    ):
        for k, part in enumerate(_chunks(result, pulses)):
            table = pd.DataFrame(_columns(part, calibration)).rename(columns=_as_text)
            table.to_csv(stream, header=k == 0, index=False, lineterminator="\r\n")


def _chunks(result: xr.Dataset, pulses: bool) -> Iterator[xr.Dataset]:
    """Split the rows into Datasets. There is at least one, so an empty table gets its heading."""
    kinds = [("pulse",), ("waveform",)] if pulses else [("waveform",)]
    result = result[[name for dims in kinds for name in result if result[name].dims == dims]]
    numbers = result["waveform"].to_numpy()
    order = np.argsort(numbers, kind="stable") if pulses else numbers[:0]
    ordered = numbers[order]
    for start in range(0, result.sizes[kinds[0][0]] or 1, _CHUNK_ROWS):
        part = result.isel({kinds[0][0]: slice(start, start + _CHUNK_ROWS)})
        if pulses:
            # A selection of waveforms still holds all pulses. Drop those of the other waveforms.
            owners = part["pulse_waveform"].to_numpy()
            first = ordered.searchsorted(owners)
            kept = ordered.searchsorted(owners, "right") > first
            part = part.isel(pulse=kept, waveform=order[first[kept]]).drop_vars("pulse_waveform")
        yield part


def _columns(part: xr.Dataset, calibration: Calibration | None) -> dict[str, Any]:
    columns: dict[str, Any] = {"waveform": part["waveform"].to_numpy()}
    channel = part["channel"].to_numpy() if "channel" in part else None
    for name in map(str, part):
        values = part[name].to_numpy()
        columns[name] = _texts(values) if values.dtype.kind in "OUST" else values
        if values.dtype.kind == "M":  # Every row gets the same format, whatever the others hold.
            columns[name] = np.where(
                np.isnat(values), "", np.datetime_as_string(values, "ns", "UTC")
            )
        elif name == "energy" and calibration is not None:
            columns["energy_kev"] = calibration(values, channel)
        elif name == "pulse_energy" and calibration is not None:
            columns["pulse_energy_kev"] = scaled_pulses(values, calibration, channel, part)
        elif name in FLAG_COLUMNS:
            columns[name.replace("flags", "flag_names")] = _flag_words(values)
        elif name == "file" and "inputs" in part.attrs:
            columns["input"] = _texts(np.atleast_1d(part.attrs["inputs"]))[values]
    if part.attrs.get("simulated"):
        columns["simulated"] = np.ones(part.sizes["waveform"], np.uint8)
    return columns


def _flag_words(flags: NDArray[Any]) -> NDArray[Any]:
    places, patterns = pd.factorize(flags)
    words = np.array([" ".join(flag_names(each)) for each in patterns], object)
    return np.asarray(words[places])


def _texts(values: NDArray[Any]) -> NDArray[Any]:
    return np.array([_as_text(value) for value in values.tolist()], object)


def _as_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    if isinstance(value, str) and (
        value.startswith(("\t", "\r")) or value.lstrip().startswith(("=", "+", "-", "@"))
    ):
        return f"'{value}"
    return value
