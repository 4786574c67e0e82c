"""The sparse FFT, and the 3-D FFT of a volume in slabs."""

from typing import TYPE_CHECKING

from nabviz.lazy import on_first_use

if TYPE_CHECKING:
    from nabviz.fourier.sparse.lines import pickup_lines
    from nabviz.fourier.sparse.plan import SparsePlan, sparse_fft
    from nabviz.fourier.volume.once import fft3d, ifft3d
    from nabviz.fourier.volume.plan import SlabPlan

__all__ = ["SlabPlan", "SparsePlan", "fft3d", "ifft3d", "pickup_lines", "sparse_fft"]

__getattr__ = on_first_use(
    __name__,
    {
        "sparse.lines": ("pickup_lines",),
        "sparse.plan": ("SparsePlan", "sparse_fft"),
        "volume.once": ("fft3d", "ifft3d"),
        "volume.plan": ("SlabPlan",),
    },
)
