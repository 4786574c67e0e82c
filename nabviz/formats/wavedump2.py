"""The binary files of CAEN WaveDump 2. docs/layouts.md gives the layout.

The file has no magic number. It is recognised by headers that repeat their length and period, with
float32 samples between them.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.formats.bare import are_floats
from nabviz.formats.headers import Columns, daq_columns
from nabviz.formats.records import Layout, SizeField, resembles
from nabviz.formats.records.events import EventLayout, channels_of
from nabviz.formats.records.framing import frame
from nabviz.formats.records.tables import assemble
from nabviz.formats.stored import Candidate
from nabviz.formats.table import Table

_FIELDS = [("event", "<u4"), ("time_tag", "<u8"), ("samples", "<u4"), ("period", "<u8")]
_ONE_CHANNEL, _SEVERAL = np.dtype(_FIELDS), np.dtype([*_FIELDS, ("channels", "<i4")])
_SAMPLE = np.dtype("<f4")
_MAX_CHANNELS = 1024
_MAX_PERIOD_NS = 1 << 24


def tables(candidate: Candidate) -> list[Table]:
    """Return the tables of a WaveDump 2 file, or none for any other file."""
    file, start = candidate.file, candidate.start
    if len(start) < _SEVERAL.itemsize:
        return []
    first = np.frombuffer(start, _SEVERAL, 1)[0]
    # A file of one channel has its first sample here, and no float32 sample is a small integer.
    has_count = 0 < first["channels"] <= _MAX_CHANNELS
    header, channels = (_SEVERAL, int(first["channels"])) if has_count else (_ONE_CHANNEL, 1)
    if not (0 < first["period"] <= _MAX_PERIOD_NS and first["samples"]):
        return []

    def is_like_first(headers: NDArray[Any]) -> Mask:
        is_alike = headers["period"] == first["period"]
        return np.asarray(is_alike & (headers["channels"] == channels) if has_count else is_alike)

    # For framing, one "sample" stands for a sample of every channel.
    width = channels * _SAMPLE.itemsize
    framing = Layout(header, np.dtype(f"V{width}"), SizeField("samples", width))
    stored = start[header.itemsize :][: int(first["samples"]) * width]
    is_cut = header.itemsize + int(first["samples"]) * width > file.size
    has_just_begun = is_cut and len(stored) >= 64 and any(stored)
    is_likely = are_floats(stored) and (has_just_begun or resembles(file, framing, is_like_first))
    if not (candidate.named or is_likely):
        return []

    def is_damaged(length: int, headers: NDArray[Any], index: Integers) -> Mask:
        return np.asarray(~is_like_first(headers) | (headers["samples"] != length))

    found, left_out = frame(file, framing)
    parts = []
    for events in found:
        layout = EventLayout(
            dtype=_SAMPLE,
            length=events.length,
            samples=header.itemsize + np.arange(channels) * events.length * _SAMPLE.itemsize,
            header=header,
            pieces=np.zeros((channels, 1), np.int64),
            piece_sizes=(header.itemsize,),
            is_damaged=partial(is_damaged, events.length),
        )
        parts.append(channels_of(file, events, layout, _columns))
    return assemble(file, parts, left_out, format="wavedump2", sample_period=float(first["period"]))


def _columns(headers: NDArray[Any], index: Integers) -> Columns:
    own = {name: headers[name] for name in ("event", "time_tag")}
    return {"channel": index.astype(np.int32)} | daq_columns(own)
