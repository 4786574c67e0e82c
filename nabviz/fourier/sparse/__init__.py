"""The few strong tones of a long signal, from a small part of its samples."""

from nabviz.fourier.sparse.lines import pickup_lines
from nabviz.fourier.sparse.plan import SparsePlan, sparse_fft

__all__ = ["SparsePlan", "pickup_lines", "sparse_fft"]
