"""Tune filters on detector waveforms in Jupyter, then run whole files on a GPU.

>>> import nabviz
>>> waves = nabviz.sample("source")
>>> result = nabviz.process(waves, nabviz.Settings(rise="2 us"))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nabviz.errors import (
    DeviceError,
    InputError,
    NabvizError,
    NabvizWarning,
    OutputError,
    SettingsError,
)
from nabviz.version import __version__

if TYPE_CHECKING:
    from nabviz.filters.flags import Flag
    from nabviz.formats import Waveforms, open
    from nabviz.pipeline import Run, load, process, shape, start
    from nabviz.settings import Settings
    from nabviz.simulation import sample, simulate
    from nabviz.suggestions import suggest
    from nabviz.widgets import tune

__all__ = [
    "DeviceError",
    "Flag",
    "InputError",
    "NabvizError",
    "NabvizWarning",
    "OutputError",
    "Run",
    "Settings",
    "SettingsError",
    "Waveforms",
    "__version__",
    "load",
    "open",
    "process",
    "sample",
    "shape",
    "simulate",
    "start",
    "suggest",
    "tune",
]

# Imported on first use, so that `import nabviz` is instant and needs no optional package.
_HOMES = {
    "filters.flags": ("Flag",),
    "formats": ("Waveforms", "open"),
    "pipeline": ("Run", "load", "process", "shape", "start"),
    "settings": ("Settings",),
    "simulation": ("sample", "simulate"),
    "suggestions": ("suggest",),
    "widgets": ("tune",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"nabviz.{home}"), name)
    raise AttributeError(f"module 'nabviz' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
