"""The tuner and the monitor. They wire widgets to the library, and compute nothing themselves."""

from nabviz.errors import require_lab

require_lab("The widgets need", "ipywidgets", "anywidget", "bokeh")

from nabviz.ui.widgets.monitoring import Monitor, monitor  # noqa: E402
from nabviz.ui.widgets.tuner import Tuner, tune  # noqa: E402

__all__ = ["Monitor", "Tuner", "monitor", "tune"]
