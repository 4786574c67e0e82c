"""Drives a tuner from Python, finding widgets by their classes or their labels."""

import html
import re

import numpy as np


def everything(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from everything(child)


class Driver:
    def __init__(self, tuner):
        self.tuner = tuner

    def __getitem__(self, name):
        widgets = list(everything(self.tuner))
        return next(
            w
            for w in widgets
            if f"nabviz-{name}" in w._dom_classes or getattr(w, "description", "") == name
        )

    def settle(self):
        """Wait for the work in the background. A tab's work may start a preview, and so on."""
        for _ in range(2):
            self.tuner._runner.wait()
            self.tuner._preview_controller.wait()
            self.tuner._tabs.wait()

    def tab(self, title):
        self.settle()
        self["tabs"].selected_index = self["tabs"].titles.index(title)
        self.settle()

    def view(self, model):
        """Return the plot that has a Bokeh model with this name."""
        views = (w for w in everything(self.tuner) if hasattr(w, "document"))
        return next(w for w in views if f"'name': {model!r}" in str(w.document))

    def gesture(self, kind, model, *pair):
        """Send what the browser sends for a "zoom", a "tap" or a "selectiongeometry"."""
        self.settle()
        self.view(model)._receive(None, {"kind": kind, "name": model, "pair": pair}, [])
        self.settle()

    def text(self, name):
        self.settle()
        return html.unescape(re.sub("<[^>]*>", "", self[name].value))

    def shown(self, model):
        self.settle()
        return self.view(model).frame[model]["values"]

    def plotted(self, source, column):
        values = self.shown(source)["data"][column]
        return np.frombuffer(values) if isinstance(values, bytes) else values

    def work_on(self, path, moves, runs, tabs):
        """Do what a user does with a simulated source: open it, tune, run, and visit some tabs."""
        self["path"].value = str(path)
        assert path.name in self.text("notice"), self.text("notice")
        sliders = [self[f"{name}-slider"] for name in ("rise", "flat_top", "decay", "threshold")]
        for k in range(moves):
            sliders[k % 4].value += -1 if k // 4 % 2 else 1
        for _ in range(runs):
            self["run"].click()
            assert self.text("readout").startswith("Done"), self.text("notice")
        self.tab("Fit")
        self.gesture("selectiongeometry", "fit_plot", 2860, 3090)
        for title in (*tabs, "Traces"):
            self.tab(title)
        assert path.name in self.text("notice"), self.text("notice")
