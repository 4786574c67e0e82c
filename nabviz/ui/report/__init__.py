"""One HTML file that shows a result to someone who has no Python.

`page` fills the template with what the other modules make: a part of the page each.
"""

from nabviz.errors import require_lab

require_lab("A report needs", "bokeh")

from nabviz.ui.report.page import SUFFIXES, check_peaks, report  # noqa: E402

__all__ = ["SUFFIXES", "check_peaks", "report"]
