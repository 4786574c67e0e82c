"""Which build of the fused kernel suits a job, and how much memory each block needs."""

from typing import Any, NamedTuple

import numpy as np

from nabviz.filters import plan as records
from nabviz.filters.flags import Flag
from nabviz.filters.plan import Plan
from nabviz.gpu.sources import c_members, c_type

#: The constants that `plan.cuh` and the kernels share with the CPU code.
MACROS: dict[str, object] = {
    **{str(flag.name): int(flag) for flag in Flag},
    **{
        name: getattr(records, name)
        for name in (
            "MAX", "FIXED", "DAMAGED", "PICKOFF_LEVEL", "TIE", "TIME_TIE", "GHOST_SHARE",
            "WRONG_WAY_MARGIN", "MOST_PRECURSOR", "STEP_RISES", "GLITCH", "CLIP_RUN", "CLIP_JUMP",
        )
    },
    **{
        f"{name}_BYTES": getattr(records, name).itemsize
        for name in ("FILTER", "WAVEFORM", "PULSE", "LEVELS")
    },
    "FILTER_MEMBERS": c_members(records.FILTER),
    "WAVEFORM_MEMBERS": c_members(records.WAVEFORM),
    "LEVELS_MEMBERS": c_members(records.LEVELS),
    "PULSE_MEMBERS": c_members(records.PULSE),
}  # fmt: skip

#: The search for a pulse's end may read this many values past Y's, which it then ignores.
SLACK = 128
_STATIC_SHARED = 1024
_LONGEST_FIXED_POINT = 1 << 15


class Layout(NamedTuple):
    """One build of the fused kernel, and the memory that each of its blocks needs."""

    dtype: np.dtype[Any]
    threads: int
    #: The number of neighbouring pairs of samples that one thread owns.
    stretch: int
    #: The length, in samples, to which the record is padded.
    padded: int
    fixed_point: bool
    in_shared: bool
    block_bytes: int

    @property
    def macros(self) -> dict[str, object]:
        return MACROS | {
            "SAMPLE": c_type(self.dtype),
            "FIXED_POINT": int(self.fixed_point),
            "BLOCKS": max(1, 1024 // self.threads) if self.fixed_point else 1,
            "SLACK": SLACK,
            "THREADS": self.threads,
            "STRETCH": self.stretch,
            "IN_SHARED": int(self.in_shared),
        }


def layouts(length: int, dtype: np.dtype[Any], shared_limit: int) -> list[Layout]:
    """Return every build that any settings may need for such records, the fastest first."""
    threads = threads_for(length)
    pairs = length // 2 + 1  # Y has one value more than the record.
    stretch = -(-pairs // threads) | 1
    padded = -(-pairs // stretch) * stretch * 2

    def layout(fixed_point: bool) -> Layout:
        # In fixed point, Y takes the place of the samples.
        sizes = (
            ((padded + SLACK) * 4,)
            if fixed_point
            else ((padded + SLACK) * 8, padded * dtype.itemsize)
        )
        size = sum(-(-part // 16) * 16 for part in sizes)
        in_shared = size + _STATIC_SHARED <= shared_limit
        return Layout(dtype, threads, stretch, padded, fixed_point, in_shared, size)

    fixed, double = layout(fixed_point=True), layout(fixed_point=False)
    return [fixed, double] if suits_integers(length, dtype) and fixed.in_shared else [double]


def suits_integers(length: int, dtype: np.dtype[Any]) -> bool:
    """Whether the running sums of such records can be kept in integers."""
    return dtype.kind in "iu" and dtype.itemsize <= 2 and length <= _LONGEST_FIXED_POINT


def threads_for(length: int) -> int:
    """Return the block size, which is just large enough to keep the GPU busy.

    More threads would be slower, because every warp repeats some set-up.
    """
    return 64 if length <= 4096 else 128 if length <= 8192 else 256 if length <= 16384 else 512


def suits_fixed_point(plan: Plan) -> bool:
    """Whether 32-bit sums keep the trigger's rounding under a millionth of a record's range."""
    f = plan.filters
    ratio = f["most_summed"] / np.minimum(f["trigger_rise"], f["rise"])
    return bool((ratio * (1 + f["most_step"])).max() <= 1000)
