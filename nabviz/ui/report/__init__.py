"""A report: one HTML file that shows a result to someone who has no Python.

Each of the other modules makes one part of the page, and `page` puts the parts into the template.
"""

from nabviz.errors import require_lab

require_lab("A report needs", "bokeh")

from nabviz.ui.report.page import SUFFIXES, check_peaks, report  # noqa: E402

__all__ = ["SUFFIXES", "check_peaks", "report"]
