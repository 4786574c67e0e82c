"""Tune filters on detector waveforms in Jupyter, then run whole files on a GPU.

>>> import nabviz
>>> waves = nabviz.sample("source")
>>> result = nabviz.process(waves, nabviz.Settings(rise="2 us"))
"""

import lazy_loader

# The names are in __init__.pyi. Each is imported on first use, so this import is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
