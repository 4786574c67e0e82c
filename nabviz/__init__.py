"""Tune filters on detector waveforms in Jupyter, then run whole files on a GPU.

>>> import nabviz
>>> waves = nabviz.sample("source")
>>> result = nabviz.process(waves, nabviz.Settings(rise="2 us"))
"""

from typing import TYPE_CHECKING

from nabviz.errors import (
    AnalysisError,
    DeviceError,
    InputError,
    NabvizError,
    NabvizWarning,
    OutputError,
    SettingsError,
)
from nabviz.lazy import on_first_use
from nabviz.version import __version__

if TYPE_CHECKING:
    from nabviz import analysis, fourier, primitives
    from nabviz.analysis.spreadsheets import export_csv
    from nabviz.filters.flags import Flag
    from nabviz.formats import Waveforms, open, save_waveforms
    from nabviz.pipeline import Run, load, process, shape, start
    from nabviz.reports import report
    from nabviz.settings import Settings
    from nabviz.simulation import sample, simulate, simulate_daq
    from nabviz.suggestions import suggest
    from nabviz.widgets import course, monitor, tune

__all__ = [
    "AnalysisError",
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
    "analysis",
    "course",
    "export_csv",
    "fourier",
    "load",
    "monitor",
    "open",
    "primitives",
    "process",
    "report",
    "sample",
    "save_waveforms",
    "shape",
    "simulate",
    "simulate_daq",
    "start",
    "suggest",
    "tune",
]

__getattr__ = on_first_use(
    __name__,
    {
        "analysis": (),
        "analysis.spreadsheets": ("export_csv",),
        "filters.flags": ("Flag",),
        "formats": ("Waveforms", "open", "save_waveforms"),
        "fourier": (),
        "pipeline": ("Run", "load", "process", "shape", "start"),
        "primitives": (),
        "reports": ("report",),
        "settings": ("Settings",),
        "simulation": ("sample", "simulate", "simulate_daq"),
        "suggestions": ("suggest",),
        "widgets": ("monitor", "tune"),
        "widgets.course": (),
    },
)


def __dir__() -> list[str]:
    return __all__
