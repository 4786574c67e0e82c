"""The analysis of results and waveforms: fits, the best filter, calibration, cuts and noise.

The public names are listed in `__init__.pyi`. Each topic is a package: `peaks`, `resolution`,
`calibration`, `selection`, `noise`, `detector` and `event_building`. The topics share the modules
`inputs`, `spectra` and `clocks`.
"""

import lazy_loader

# The names are in __init__.pyi. Each is imported on first use, so this import is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
