"""How the stretch of `flattened_data` that belongs to a row becomes its samples."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.formats import hdf5
from nabviz.formats.lh5 import codecs
from nabviz.formats.readers import Mask
from nabviz.formats.table import MAX_LENGTH

Offsets = NDArray[np.int64]
_SIGN = 1 << 15


class Coding(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    #: Fills row k of its last argument from `data[starts[k]:ends[k]]`. Returns the damaged rows.
    decode: Callable[[NDArray[Any], Offsets, Offsets, NDArray[Any]], Mask]
    #: The most stored values that a sample can take, and the most samples that a value can give.
    sparsest: int = 1
    densest: int = 1
    #: The most samples in a row.
    longest: int = MAX_LENGTH


def unencoded(dtype: np.dtype[Any]) -> Coding:
    return Coding("ragged", dtype, _copy)


def coding_of(values: Any) -> Coding:
    """That of an encoded `values` group."""
    name = hdf5.text_attribute(values, "codec")
    if name == "uleb128_zigzag_diff":
        return Coding(name, np.dtype(np.int32), codecs.decode_varints, codecs.LONGEST_VARINT)
    if name != "radware_sigcompress":
        raise ValueError(f"its codec {name!r} is not uleb128_zigzag_diff or radware_sigcompress")
    shift = np.ravel(values.attrs.get("codec_shift", 0)).astype(float)
    if shift.size != 1 or not abs(shift[0]) <= 1 << 30 or shift[0] % 1:
        raise ValueError(f"its codec_shift is not valid: {shift}")
    # The code holds int16, so the shift tells the digitizer's range.
    dtype = np.dtype({0: "i2", -_SIGN: "u2"}.get(int(shift[0]), "i4"))
    decode = partial(_unshifted, int(shift[0]))
    return Coding(name, dtype, decode, sparsest=12, densest=1 << 13, longest=0xFFFF)


def _copy(data: NDArray[Any], starts: Offsets, ends: Offsets, out: NDArray[Any]) -> Mask:
    out[:] = np.lib.stride_tricks.sliding_window_view(data, out.shape[1])[starts]
    return np.zeros(len(out), bool)


def _unshifted(
    shift: int, data: NDArray[Any], starts: Offsets, ends: Offsets, out: NDArray[Any]
) -> Mask:
    coded = np.zeros(out.shape, np.uint16)
    damaged = codecs.decode_blocks(data, starts, ends, coded)
    np.subtract(coded.view(np.int16), shift, out=out, dtype=np.int32, casting="unsafe")
    return damaged
