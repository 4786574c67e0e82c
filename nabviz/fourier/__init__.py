"""The sparse FFT, and the 3-D FFT of a volume in slabs."""

import lazy_loader

# The public names are listed in __init__.pyi. Each name is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
