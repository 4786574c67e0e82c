"""One HTML file that shows a result to someone who has no Python.

`page` fills the template with what the other modules make: a part of the page each.
"""

from importlib.util import find_spec

from nabviz.errors import NabvizError, install_hint

if find_spec("bokeh") is None:
    raise NabvizError(f"A report needs bokeh; {install_hint('lab')}")

from nabviz.reports.page import SUFFIXES, check_peaks, report

__all__ = ["SUFFIXES", "check_peaks", "report"]
