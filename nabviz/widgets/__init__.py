"""The tuner and the monitor. They wire widgets to the library, and compute nothing themselves."""

from importlib.util import find_spec

from nabviz.errors import NabvizError, install_hint

for _package in "ipywidgets", "anywidget", "bokeh":
    if find_spec(_package) is None:
        raise NabvizError(f"The tuner needs {_package}; {install_hint('lab')}")

from nabviz.widgets.monitoring import Monitor, monitor  # noqa: E402
from nabviz.widgets.tuner import Tuner, tune  # noqa: E402

__all__ = ["Monitor", "Tuner", "monitor", "tune"]
