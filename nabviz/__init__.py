"""Tune filters on detector waveforms in Jupyter, then run whole files on a GPU.

>>> import nabviz
>>> waves = nabviz.sample("source")
>>> result = nabviz.process(waves, nabviz.Settings(rise="2 us"))
"""

import os
import sys

import lazy_loader

# conda's CuPy cannot be imported without this variable, which a registered Jupyter kernel or a
# batch job may lack. That would stop the CPU's work too, because xarray imports CuPy through Dask.
if "CONDA_PREFIX" not in os.environ and os.path.isdir(f"{sys.prefix}/conda-meta"):  # noqa: PTH112
    os.environ["CONDA_PREFIX"] = sys.prefix

# The names are in __init__.pyi. Each is imported on first use, so this import is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
