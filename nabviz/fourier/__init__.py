"""The sparse FFT, and the 3-D FFT of a volume in slabs."""

from typing import TYPE_CHECKING

from nabviz.lazy import on_first_use

if TYPE_CHECKING:
    from nabviz.fourier.sparse import SparsePlan, pickup_lines, sparse_fft
    from nabviz.fourier.volume import SlabPlan, fft3d, ifft3d

__all__ = ["SlabPlan", "SparsePlan", "fft3d", "ifft3d", "pickup_lines", "sparse_fft"]

__getattr__ = on_first_use(
    __name__,
    {
        "sparse": ("SparsePlan", "pickup_lines", "sparse_fft"),
        "volume": ("SlabPlan", "fft3d", "ifft3d"),
    },
)
