"""What the lessons' tests share."""

import html
import re

import numpy as np

from nabviz import course
from tests.driver import everything


class Shown:
    """A lesson's widget, driven from Python. On the CPU it plays its recording."""

    def __init__(self, name, device, **positions):
        self.demo = course.show(name, device=device)
        self.set(**positions)

    def set(self, **positions):
        for key, value in positions.items():
            self.demo.inputs[key].value = value
        self.demo.wait()
        assert re.match("Recorded on|Measured just now", self.text("origin")), self.text("origin")
        return self

    def text(self, part="finding"):
        """Of the "finding", the "origin" or the "source"."""
        name = f"nabviz-{self.demo.name}-{part}"
        widget = next(w for w in everything(self.demo) if name in w._dom_classes)
        return html.unescape(re.sub("<[^>]*>", "", widget.value))

    def plotted(self, source, column):
        view = next(w for w in everything(self.demo) if source in getattr(w, "frame", ()))
        values = view.frame[source]["values"]["data"][column]
        return np.frombuffer(values) if isinstance(values, bytes) else values
