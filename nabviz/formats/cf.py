"""The CF conventions: a value is stored × scale_factor + add_offset, unless it is a fill."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.formats import hdf5
from nabviz.formats.readers import Reader


class Coding:
    """That of one `variable`, which has the `attrs` of NetCDF."""

    def __init__(self, variable: Any, stored: np.dtype[Any]) -> None:
        get = variable.attrs.get
        self._scale = float(np.asarray(get("scale_factor", 1)).item())
        self._offset = float(np.asarray(get("add_offset", 0)).item())
        fills = [fill for key in ("_FillValue", "missing_value") for fill in np.ravel(get(key, []))]
        if any(not isinstance(fill, np.number) for fill in fills):
            raise ValueError("its _FillValue or missing_value is not a number")
        with np.errstate(all="ignore"):  # A NaN needs no finding: it is flagged as it is.
            self._fills = [
                fill.astype(stored) if stored.kind == "f" else fill
                for fill in fills
                if not np.isnan(fill)
            ]
        is_marked = hdf5.text_attribute(variable, "_Unsigned").lower() == "true"
        is_unsigned = stored.kind == "i" and is_marked
        self._meant = np.dtype(f"u{stored.itemsize}") if is_unsigned else stored
        self._is_scaled = (self._scale, self._offset) != (1, 0)
        self.dtype = np.dtype(float) if self._is_scaled else self._meant
        self.is_plain = not (self._fills or self._is_scaled or is_unsigned)

    def decode(self, stored: NDArray[Any]) -> tuple[NDArray[Any], Mask]:
        """The values, and which of them are missing."""
        values = stored.view(self._meant)
        with np.errstate(all="ignore"):
            missing = np.isin(stored, self._fills) | np.isin(values, self._fills)
            if self._is_scaled:
                values = values.astype(float) * self._scale + self._offset
        return values, missing


class DecodingReader(Reader):
    """A record with a missing sample counts as damaged."""

    def __init__(self, stored: Reader, coding: Coding) -> None:
        super().__init__(stored.count, stored.length, coding.dtype, stored.block_rows)
        self._stored, self._coding, self.storage = stored, coding, stored.storage

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        stored = np.zeros(out.shape, self._stored.dtype)
        self._stored.read_span(start, stored, damaged)
        out[:], missing = self._coding.decode(stored)
        damaged |= missing.any(axis=1)
