"""A result as CSV, for a spreadsheet or another program."""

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
    """Write a row for each waveform, or with `pulses` for each pulse followed by its waveform.

    Columns have the result's names and units. Beside them go the flags in words, the input's
    name, and with a `calibration` the energies in keV. NaN is an empty cell.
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
    """`export_csv` for a caller that shows the warnings itself."""
    target = check_output(path, overwrite, *SUFFIXES)
    with (
        whole_file(target, overwrite) as draft,
        draft.open("w", encoding="utf-8", errors="replace", newline="") as stream,
    ):
        for k, part in enumerate(_chunks(result, pulses)):
            table = pd.DataFrame(_columns(part, calibration)).rename(columns=_as_text)
            table.to_csv(stream, header=k == 0, index=False, lineterminator="\r\n")


def _chunks(result: xr.Dataset, pulses: bool) -> Iterator[xr.Dataset]:
    """Datasets of equally long columns: at least one, so that an empty table has its heading."""
    kinds = [("pulse",), ("waveform",)] if pulses else [("waveform",)]
    result = result[[name for dims in kinds for name in result if result[name].dims == dims]]
    numbers = result["waveform"].to_numpy()
    order = np.argsort(numbers, kind="stable") if pulses else numbers[:0]
    ordered = numbers[order]
    for start in range(0, result.sizes[kinds[0][0]] or 1, _CHUNK_ROWS):
        part = result.isel({kinds[0][0]: slice(start, start + _CHUNK_ROWS)})
        if pulses:
            # Selecting waveforms leaves all the pulses in a result. Only those of the rest count.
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
        if values.dtype.kind == "M":  # As text of one form, whatever the other rows hold.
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
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    if isinstance(value, str) and (
        value.startswith(("\t", "\r")) or value.lstrip().startswith(("=", "+", "-", "@"))
    ):
        return f"'{value}"
    return value
