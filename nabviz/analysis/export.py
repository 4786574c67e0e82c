"""Export of a result as a table for another program: CSV, Parquet or ROOT.

Every format gets the same columns, a chunk of rows at a time. Parquet and ROOT can hold more than
CSV: a list of pulses in each waveform's row, and a description with the units and settings.
"""

import json
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration, check_fresh
from nabviz.analysis.calibration.pulse_scale import describe_mismatch, scaled_pulses
from nabviz.analysis.inputs import check_output, check_result, warn_of
from nabviz.arrays import Integers
from nabviz.columns import value_names
from nabviz.errors import OutputError, install_hint
from nabviz.filters.columns import FLAG_COLUMNS
from nabviz.filters.flags import flag_names
from nabviz.saving import PathLike, whole_file

_CSV_SUFFIXES = ".csv", ".txt"
#: The library that writes each of the other formats. Its extra has the name of the suffix.
_LIBRARIES = {".parquet": "pyarrow", ".root": "uproot"}
_CHUNK_ROWS = 20_000
#: The name under which a Parquet or ROOT file holds its description.
_DESCRIPTION = "nabviz"
#: The branch of a ROOT tree that gives the length of each waveform's lists of pulses.
_ROOT_COUNTER = "npulses"

_Columns = dict[str, xr.Variable]


def export_csv(
    result: xr.Dataset,
    path: PathLike,
    *,
    pulses: bool = False,
    calibration: Calibration | None = None,
    overwrite: bool = False,
) -> None:
    """Write a result as a CSV, Parquet or ROOT file, with a row for each waveform or each pulse.

    The columns have the same names and units as in the result. Further columns give the flags in
    words and the name of the input file. A column of named codes is written as the names. In CSV,
    NaN is an empty cell. Parquet and ROOT files also hold the units, the settings and the
    calibration, and each waveform's row lists its pulses.

    Parameters
    ----------
    result : xarray.Dataset
        A result from `process` or `load`.
    path : str or path
        The file to write. The end of its name chooses the format: .csv, .txt, .parquet or .root.
        The last two need the extras `parquet` and `root`.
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
    target = check_target(path, overwrite)
    if has_pulses(result, target, pulses):
        warn_of(describe_mismatch(result, calibration))
    write_table(result, target, pulses, calibration, overwrite)


def has_pulses(result: xr.Dataset, target: Path, pulses: bool) -> bool:
    """Whether the table holds the pulses, as its rows or as a list in each waveform's row."""
    return pulses or (target.suffix.lower() in _LIBRARIES and "pulse_waveform" in result)


def write_table(
    result: xr.Dataset, target: Path, pulses: bool, calibration: Calibration | None, overwrite: bool
) -> None:
    """Do the work of `export_csv`, with no warnings. `target` comes from `check_target`."""
    suffix = target.suffix.lower()
    if suffix in _CSV_SUFFIXES:
        return _write_csv(result, target, pulses, calibration, overwrite)
    if not pulses and has_pulses(result, target, pulses):
        chunks = _chunks_with_lists(result, calibration)
    else:
        chunks = (_Chunk(_columns(part, calibration), {}) for part in _parts(result, pulses))
    about = {
        "rows": "pulses" if pulses else "waveforms",
        "attributes": result.attrs,
        "calibration": None if calibration is None else calibration.as_toml(),
    }
    with whole_file(target, overwrite) as draft:
        return (_write_root if suffix == ".root" else _write_parquet)(draft, chunks, about)


def check_target(path: PathLike, overwrite: bool) -> Path:
    """Check, before any work, that the file can be written and that its library is installed."""
    target = check_output(path, overwrite, *_CSV_SUFFIXES, *_LIBRARIES)
    suffix = target.suffix.lower()
    if suffix in _LIBRARIES and find_spec(_LIBRARIES[suffix]) is None:
        raise OutputError(f"A {suffix} file needs {_LIBRARIES[suffix]}; {install_hint(suffix[1:])}")
    return target


# The rows and the columns.


class _Chunk(NamedTuple):
    """Some rows of a table."""

    columns: _Columns
    #: The columns of these rows' pulses, end to end, and the number of pulses in each row.
    lists: _Columns
    counts: Integers = np.zeros(0, np.int64)


def _along(result: xr.Dataset, *dimensions: str) -> xr.Dataset:
    """Keep the variables that have just one of these dimensions, in the dimensions' order."""
    return result[[name for each in dimensions for name in result if result[name].dims == (each,)]]


def _parts(result: xr.Dataset, pulses: bool) -> Iterator[xr.Dataset]:
    """Split the rows into Datasets. There is at least one, so an empty table gets its heading."""
    rows = "pulse" if pulses else "waveform"
    result = _along(result, "pulse", "waveform") if pulses else _along(result, "waveform")
    numbers = result["waveform"].to_numpy()
    order = np.argsort(numbers, kind="stable") if pulses else numbers[:0]
    ordered = numbers[order]
    for start in range(0, result.sizes[rows] or 1, _CHUNK_ROWS):
        part = result.isel({rows: slice(start, start + _CHUNK_ROWS)})
        if pulses:
            # A selection of waveforms still holds all pulses. Drop those of the other waveforms.
            owners = part["pulse_waveform"].to_numpy()
            first = ordered.searchsorted(owners)
            kept = ordered.searchsorted(owners, "right") > first
            part = part.isel(pulse=kept, waveform=order[first[kept]]).drop_vars("pulse_waveform")
        yield part


def _chunks_with_lists(result: xr.Dataset, calibration: Calibration | None) -> Iterator[_Chunk]:
    """Yield chunks with a row for each waveform, and with the pulses of those waveforms."""
    pulses = _along(result, "pulse").drop_vars("pulse_waveform")
    order = np.argsort(result["pulse_waveform"].to_numpy(), kind="stable")
    owners = result["pulse_waveform"].to_numpy()[order]
    for part in _parts(result, pulses=False):
        first = owners.searchsorted(part["waveform"].to_numpy())
        counts = owners.searchsorted(part["waveform"].to_numpy(), "right") - first
        row = np.repeat(np.arange(len(counts)), counts)
        own = order[(first - (np.cumsum(counts) - counts))[row] + np.arange(len(row))]
        channel = part["channel"].to_numpy()[row] if "channel" in part else None
        lists = _with_derived(pulses.isel(pulse=own), calibration, channel)
        yield _Chunk(_columns(part, calibration), lists, counts)


def _columns(part: xr.Dataset, calibration: Calibration | None) -> _Columns:
    channel = part["channel"].to_numpy() if "channel" in part else None
    columns = {"waveform": part["waveform"].variable.to_base_variable()}
    columns |= _with_derived(part, calibration, channel)
    if part.attrs.get("simulated"):
        ones = np.ones(part.sizes["waveform"], np.uint8)
        columns.setdefault("simulated", xr.Variable("waveform", ones))
    return columns


def _with_derived(part: xr.Dataset, calibration: Calibration | None, channel: Any) -> _Columns:
    """Return the variables, each followed by its values in keV or in words if it has any."""
    columns: _Columns = {}

    def add(name: str, values: NDArray[Any], **attributes: str) -> None:
        if name not in part:  # A column of the user's own may have that name.
            columns[name] = xr.Variable("row", values, attributes, fastpath=True)

    for name in map(str, part):
        columns[name] = part.variables[name]
        values = columns[name].to_numpy()
        if names := value_names(columns[name].attrs):
            places, codes = pd.factorize(values)  # NaN gets the place -1, which is the empty text.
            words = np.array([*(names.get(code, f"{code:g}") for code in codes), ""], object)
            about = {k: v for k, v in columns[name].attrs.items() if not k.startswith("flag_")}
            columns[name] = xr.Variable("row", words[places], about, fastpath=True)
        elif name == "energy" and calibration is not None:
            add("energy_kev", calibration(values, channel), units="keV")
        elif name == "pulse_energy" and calibration is not None:
            add("pulse_energy_kev", scaled_pulses(values, calibration, channel, part), units="keV")
        elif name in FLAG_COLUMNS:
            places, patterns = pd.factorize(values)
            words = np.array([" ".join(flag_names(each)) for each in patterns], object)
            add(name.replace("flags", "flag_names"), words[places])
        elif name == "file" and "inputs" in part.attrs:
            add("input", np.atleast_1d(part.attrs["inputs"]).astype(object)[values])
    return columns


def _is_text(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "OUST"


def _texts(values: NDArray[Any]) -> list[Any]:
    return [x.decode(errors="replace") if isinstance(x, bytes) else x for x in values.tolist()]


def _description(first: _Chunk, about: dict[str, Any]) -> str:
    """Return JSON text with `about` and the attributes of each column, such as its unit."""
    columns = {name: each.attrs for name, each in (first.columns | first.lists).items()}
    return json.dumps(
        about | {"columns": columns},
        default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value),
    )


# CSV.


def _write_csv(
    result: xr.Dataset, target: Path, pulses: bool, calibration: Calibration | None, overwrite: bool
) -> None:
    with (
        whole_file(target, overwrite) as draft,
        draft.open("w", encoding="utf-8", errors="replace", newline="") as stream,
    ):
        for k, part in enumerate(_parts(result, pulses)):
            columns = _columns(part, calibration).items()
            table = pd.DataFrame({_no_formula(name): _cells(each.values) for name, each in columns})
            table.to_csv(stream, header=k == 0, index=False, lineterminator="\r\n")


def _cells(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind == "M":  # Every row gets the same format, whatever the others hold.
        return np.where(np.isnat(values), "", np.datetime_as_string(values, "ns", "UTC"))
    if _is_text(values):
        places, texts = pd.factorize(values.astype(object), use_na_sentinel=False)
        return np.asarray(np.array([_no_formula(text) for text in _texts(texts)], object)[places])
    return values


def _no_formula(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    if isinstance(value, str) and (
        value.startswith(("\t", "\r")) or value.lstrip().startswith(("=", "+", "-", "@"))
    ):
        return f"'{value}"
    return value


# Parquet and ROOT.


def _strings(values: NDArray[Any]) -> tuple[Integers, list[str]]:
    """Return each row's place among the distinct texts of a column, and those texts."""
    places, texts = pd.factorize(values.astype(object), use_na_sentinel=False)
    return places, ["" if pd.isna(text) else str(text) for text in _texts(texts)]


def _write_parquet(path: Path, chunks: Iterator[_Chunk], about: dict[str, Any]) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    def array(values: NDArray[Any]) -> Any:
        if _is_text(values):
            places, texts = _strings(values)
            return pa.array(texts, pa.string()).take(places)
        if values.dtype.kind == "M":
            return pa.array(values.astype("M8[ns]"), pa.timestamp("ns", "UTC"))
        return pa.array(values)

    def arrays(chunk: _Chunk) -> list[Any]:
        offsets = np.append(0, np.cumsum(chunk.counts)).astype(np.int32)
        return [array(each.values) for each in chunk.columns.values()] + [
            pa.ListArray.from_arrays(offsets, array(each.values)) for each in chunk.lists.values()
        ]

    first = next(chunks)
    fields = [
        pa.field(name, values.type, metadata={k: str(v) for k, v in each.attrs.items()})
        for (name, each), values in zip(
            (first.columns | first.lists).items(), arrays(first), strict=True
        )
    ]
    # pandas reads the second key into `DataFrame.attrs`.
    keys = _DESCRIPTION, "PANDAS_ATTRS"
    schema = pa.schema(fields, dict.fromkeys(keys, _description(first, about)))
    with path.open("wb") as stream, parquet.ParquetWriter(stream, schema) as writer:
        for chunk in chain([first], chunks):
            writer.write_table(pa.Table.from_arrays(arrays(chunk), schema=schema))


def _write_root(path: Path, chunks: Iterator[_Chunk], about: dict[str, Any]) -> None:
    import awkward as ak  # uproot depends on it.
    import uproot

    def array(values: NDArray[Any]) -> Any:
        if _is_text(values):
            places, texts = _strings(values)
            return ak.to_packed(ak.Array([*texts, ""])[places])  # The "" types an empty column.
        if values.dtype.kind == "M":
            return values.astype("M8[ns]").view(np.int64)
        return values.astype(np.float32) if values.dtype == np.float16 else values

    def branches(chunk: _Chunk) -> dict[str, Any]:
        found = {name: array(each.values) for name, each in chunk.columns.items()}
        # A branch cannot hold lists of text.
        lists = {name: x.values for name, x in chunk.lists.items() if not _is_text(x.values)}
        if lists:
            pulses = ak.zip({name: array(values) for name, values in lists.items()})
            found["pulse"] = ak.unflatten(pulses, chunk.counts)
        return found

    first = next(chunks)
    if first.lists and _ROOT_COUNTER in first.columns:
        raise OutputError(f"A ROOT file needs the name {_ROOT_COUNTER}; rename that column")
    types = {
        name: values.dtype if isinstance(values, np.ndarray) else values.type.content
        for name, values in branches(first).items()
    }
    # uproot would read a path as a URL, in which a colon has a meaning.
    with path.open("w+b") as stream, uproot.recreate(stream) as root:
        root[_DESCRIPTION] = _description(first, about)
        tree = root.mktree(
            about["rows"],
            types,
            counter_name=lambda _: _ROOT_COUNTER,
            field_name=lambda _, inner: inner,
        )
        for chunk in chain([first], chunks):
            if chunk.columns["waveform"].size:
                tree.extend(branches(chunk))
