"""How thick the chunks are, and how a device's memory is shared out among them."""

import math
import re
from dataclasses import dataclass
from numbers import Real

from rich import filesize

from nabviz.errors import SettingsError
from nabviz.fourier.volume.layout import Layout

_UNITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
#: Chunks in flight: one in each of upload, transform and download, and one to spare.
_DEPTH = 4
#: Python spends about as long on a chunk as the bus does on a few megabytes, so small ones waste
#: time. But nothing overlaps the first chunk's upload or the last one's download.
_CHUNK_BYTES, _LARGEST_CHUNK, _FEWEST, _MOST = 64 << 20, 256 << 20, 4, 32


def parse_memory(value: object) -> int:
    """Bytes, from a number or from text such as "2 GB" or "512 MiB"."""
    size = float(value) if isinstance(value, Real) and not isinstance(value, bool) else 0
    if text := re.fullmatch(r"\s*(\d+\.?\d*)\s*((?:[kmgt]i?)?)b\s*", str(value).lower()):
        size = float(text[1]) * _UNITS[text[2]]
    if not 1 <= size < math.inf:
        raise SettingsError(f'memory must be bytes, or a size such as "2 GB", not {value!r}')
    return int(size)


@dataclass(frozen=True)
class Budget:
    #: By axis, the chunks in a slab. All workers have as many, so that ranks keep in step.
    chunks: tuple[int, int]
    #: The chunks in flight, and the items that a buffer needs to hold any of them.
    depth: int
    slot: int
    #: Whether a slab stays on its device between the two passes, or goes back to the host.
    resident: bool
    #: The bytes that are left for cuFFT's work area.
    spare: int


def share_out(layout: Layout, itemsize: int, memory: int, chunks: int | None) -> Budget:
    """Chunks take at most half of `memory`."""
    planes = [layout.plane(axis) * itemsize for axis in (0, 1)]
    for_chunks = memory // 2
    if for_chunks < max(planes):
        raise SettingsError(
            f"{filesize.decimal(memory)} of memory is too little for a volume of {layout.shape}; "
            f"it takes {2 * max(planes):,} bytes to pass it through one plane at a time"
        )
    depth = min(_DEPTH, for_chunks // max(planes))
    slab = max(layout.thickest(axis) * planes[axis] for axis in (0, 1))
    wanted = chunks or max(min(max(slab // _CHUNK_BYTES, _FEWEST), _MOST), slab // _LARGEST_CHUNK)
    counts, slot = [], 0
    for axis in 0, 1:
        thickest, fitting = layout.thickest(axis), for_chunks // depth // planes[axis]
        counts.append(min(thickest, max(wanted, math.ceil(thickest / fitting))))
        slot = max(slot, math.ceil(thickest / counts[axis]) * planes[axis])
    depth = min(depth, max(counts))
    # A sixteenth is for what cuFFT and the driver allocate for themselves.
    left = memory - memory // 16 - depth * slot
    resident = left - slab >= 2 * slot
    return Budget((counts[0], counts[1]), depth, slot // itemsize, resident, left - slab * resident)
