"""From energies to physics: fits, the best filter, calibration, cuts, noise and coincidences."""

import lazy_loader

# The names are in __init__.pyi. Each is imported on first use, so this import is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
