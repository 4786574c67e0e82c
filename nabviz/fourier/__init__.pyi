from .sparse.lines import pickup_lines as pickup_lines
from .sparse.plan import SparsePlan as SparsePlan
from .sparse.plan import sparse_fft as sparse_fft
from .volume.plan import SlabPlan as SlabPlan
from .volume.plan import fft3d as fft3d
from .volume.plan import ifft3d as ifft3d
