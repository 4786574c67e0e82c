"""The Nab experiment's HDF5 files: `waveforms/<table>/{waveforms,headers}` and `Parameters`."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers
from nabviz.errors import InputError
from nabviz.formats import hdf5
from nabviz.formats.headers import UNKNOWN_PIXEL, Columns, daq_columns, nanoseconds
from nabviz.formats.stored import StoredFile
from nabviz.formats.table import Table
from nabviz.hdf5_lock import h5py_turn
from nabviz.units import parse_period
from nabviz.wording import some_of

#: The time between samples, in ns.
SAMPLE_PERIOD = 4.0
BITS = 14
PIXEL_MAP, START_TIME = "Parameters/BoardChannelToPixelMap", "Parameters/StartTime"
#: The attribute in which a simulated file gives another sample period than Nab's, in ns.
SIMULATED_PERIOD = "simulated_sample_period"
#: The tables' names, indexed by the header field `event type`.
TABLES = ("singles", "coincidences", "pulsers", "baselines", "cosmics")
HEADER = np.dtype(
    [
        ("result", "u1"), ("bc", "u1"), ("timestamp", "<u8"), ("req", "<u8"),
        ("event type", "u1"), ("hit type", "u1"), ("blank", "<u2"), ("eventid", "<u4"),
        ("checksum", "<u4"),
    ]
)  # fmt: skip
_CHANNELS = 1 << 16
#: The latest valid start time, in seconds since 1970. A datetime64 in ns ends soon after, in 2262.
_LATEST_START = 9e9


class Parameters(NamedTuple):
    """What the DAQ records about a subrun. Anything that the file lacks is None."""

    #: The (bc, pixel) pairs of the channels that are plugged in, sorted.
    pixel_map: Integers | None = None
    start: np.datetime64 | None = None
    simulated: bool = False
    caution: str = ""


def read_parameters(root: Any) -> Parameters:
    pixel_map = start = None
    caution = ""
    stored = hdf5.member(root, PIXEL_MAP)
    if isinstance(stored, h5py.Dataset) and stored.size:
        pixel_map = plugged_in(hdf5.read_column(stored, ()))
    stored = hdf5.member(root, START_TIME)
    if isinstance(stored, h5py.Dataset) and stored.size:
        is_number = stored.size == 1 and stored.dtype.kind in "iuf"
        seconds = hdf5.read_column(stored, ()).item() if is_number else 0
        if 0 < seconds < _LATEST_START:
            start = np.datetime64(int(seconds) * 10**9 + round(seconds % 1 * 1e9), "ns")
        else:
            caution = f"{START_TIME} is not a time in seconds since 1970, so there is no wall_time"
    return Parameters(pixel_map, start, "simulated" in root.attrs, caution)


def plugged_in(pixel_map: NDArray[Any]) -> Integers:
    """Return the distinct (bc, pixel) rows of a stored map, without padding or unplugged rows."""
    if pixel_map.dtype.names:
        pixel_map = np.column_stack([pixel_map[name] for name in pixel_map.dtype.names])
    rows = pixel_map[:, :2].astype(int) if pixel_map.ndim == 2 else np.zeros((0, 2), int)
    rows = rows[:, [0, -1]]
    return np.unique(rows[(rows[:, 1] > 0) & (rows[:, 0] >= 0) & (rows[:, 0] < _CHANNELS)], axis=0)


class Headers:
    """The header columns of one table of one file. Call it with a span of the table's rows."""

    def __init__(
        self,
        records: Callable[[slice], NDArray[Any]],
        count: int,
        parameters: Callable[[], Parameters] = Parameters,
        truth: Callable[[slice], NDArray[Any] | None] = lambda _: None,
    ) -> None:
        """`records` reads the file's own headers, and `truth` reads a simulation's true values."""
        self._records, self._count, self._truth = records, count, truth
        self._parameters = cache(parameters)
        # Python 3.11's `cached_property` would hold one lock for all files while it waits for h5py.
        self._found_pixels: tuple[NDArray[np.int32], list[str]] | None = None

    def __call__(self, span: slice) -> Columns:
        records, parameters = self._records(span), self._parameters()
        # The size field of a binary file says nothing about the waveform.
        own = {name: records[name].copy() for name in records.dtype.names or () if name != "size"}
        columns: Columns = {}
        if "bc" in own:
            columns["channel"] = own["bc"].astype(np.int32)
            if parameters.pixel_map is not None:
                columns["pixel"] = self._pixels[0].take(columns["channel"], mode="clip")
        elif {"board", "channel"} <= own.keys():
            columns["channel"] = 8 * own["board"] + own["channel"]
        if "timestamp" in own:
            columns["timestamp"] = nanoseconds(own["timestamp"], SAMPLE_PERIOD)
            if parameters.start is not None:
                columns["wall_time"] = parameters.start + columns["timestamp"].astype("m8[ns]")
        if (truth := self._truth(span)) is not None:
            columns |= {f"true_{name}": truth[name].copy() for name in truth.dtype.names or ()}
        return columns | daq_columns(own)

    def cautions(self) -> list[str]:
        with suppress(InputError):  # The error is raised later, when the headers are read.
            return [self._parameters().caution, *self._pixels[1]]
        return []

    @property
    def _pixels(self) -> tuple[NDArray[np.int32], list[str]]:
        self._found_pixels = self._found_pixels or self._find_pixels()
        return self._found_pixels

    def _find_pixels(self) -> tuple[NDArray[np.int32], list[str]]:
        """Return each channel's pixel, and warnings for the channels whose pixel is ambiguous."""
        lookup, cautions = np.full(_CHANNELS, UNKNOWN_PIXEL, np.int32), list[str]()
        if (pixel_map := self._parameters().pixel_map) is None:
            return lookup, cautions
        channels, pixels = pixel_map.T
        lookup[channels] = pixels
        if (twice := _repeated(channels)).size:
            lookup[twice] = UNKNOWN_PIXEL
            cautions.append(
                f"The pixel map gives several pixels for bc {twice.tolist()}; they get pixel −1"
            )
        if _repeated(pixels).size:
            records = self._records(slice(0, self._count))
            used = records["bc"] if "bc" in (records.dtype.names or ()) else np.empty(0)
            disputed = _repeated(pixels[np.isin(channels, used)])
            if disputed.size:
                lookup[channels[np.isin(pixels, disputed)]] = UNKNOWN_PIXEL
                claims = [f"pixel {p} to bc {channels[pixels == p].tolist()}" for p in disputed]
                cautions.append(
                    f"The pixel map gives {some_of(claims)}. Where more than one of a pixel's "
                    "channels has data in a file, their waveforms get pixel −1"
                )
        return lookup, cautions


def _repeated(values: Integers) -> Integers:
    found, counts = np.unique(values, return_counts=True)
    return np.asarray(found[counts > 1])


def has_tables(root: Any) -> bool:
    group = root.get("waveforms")
    return isinstance(group, h5py.Group) and bool(set(group) & {*TABLES, "pulser"})


def tables(file: StoredFile, root: Any) -> list[Table]:
    """Return the tables of a Nab HDF5 file, or none for any other file."""
    if not has_tables(root):
        return []
    found, simulated = [], "simulated" in root.attrs
    period = parse_period(f"{root.attrs.get(SIMULATED_PERIOD, SAMPLE_PERIOD)} ns")
    for name, node in root["waveforms"].items():
        samples, stored = node, None
        if isinstance(node, h5py.Group):
            samples = hdf5.member(node, "waveforms", "waveform")
            stored = hdf5.member(node, "headers", "header")
        if not isinstance(samples, h5py.Dataset) or (samples.size and samples.ndim != 2):
            continue
        reader, problem = hdf5.reader_for(file, samples, beside=[stored])
        described: dict[str, Any] = {}
        if isinstance(stored, h5py.Dataset) and reader.count:
            if not hdf5.is_column_of(file, stored, reader.count):
                problem = f"it has {reader.count} waveforms but {stored.size or 0} headers"
            truth = hdf5.member(node, "truth") if simulated else None
            headers = Headers(
                partial(_read_column, file, stored.name),
                reader.count,
                partial(_parameters_in, file),
                partial(_read_column, file, None if truth is None else truth.name),
            )
            described = {
                "headers": partial(_with_one_opening, file, headers),
                "header_cautions": headers.cautions,
            }
        found.append(
            Table(
                name=name,
                format="nab",
                file=file,
                reader=reader,
                problem=problem,
                sample_period=period,
                signed_bits=BITS,
                is_default=name == "singles",
                simulated=simulated,
                **described,
            )
        )
    return found


def _with_one_opening(file: StoredFile, headers: Headers, span: slice) -> Columns:
    with h5py_turn(), hdf5.opened(file):
        return headers(span)


def _read_column(file: StoredFile, path: str | None, span: slice) -> Any:
    if path is None:
        return None
    with hdf5.opened(file) as root:
        return hdf5.read_column(root[path], span)


def _parameters_in(file: StoredFile) -> Parameters:
    with hdf5.opened(file) as root:
        return read_parameters(root)
