"""The 3-D FFT of a volume in slabs: over devices, over MPI ranks, or through one card in turn.

`layout` says who holds what, `exchange` moves it, and `cpu` and `cuda` transform it. `flow` runs
those stages side by side, and `plan` joins them.
"""

from nabviz.fourier.volume.once import fft3d, ifft3d
from nabviz.fourier.volume.plan import SlabPlan

__all__ = ["SlabPlan", "fft3d", "ifft3d"]
