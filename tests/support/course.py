"""What the lessons' tests share."""

import html
import re

import numpy as np
import pytest

from nabviz import course
from nabviz.course.checker.guards import TOLERANCE
from nabviz.course.lessons import Exercise, gathered
from tests.support.driver import everything


def recorded(experiment, **positions):
    outcome = experiment.run("cpu", **positions)
    assert outcome.card == "NVIDIA H200"  # As the notebooks say.
    return outcome.values


def about(value, rel=0.1):
    return pytest.approx(value, rel=rel)


def run_answers(lesson):
    """In this process and with no guard zones, so that the sanitizer sees them."""
    import cupy

    from nabviz.gpu.kernels import kernel

    for exercise in (each for each in gathered(Exercise).values() if each.lesson == lesson):
        for launch in exercise.launches():
            given = {k: cupy.asarray(v) if v.ndim else v for k, v in launch.arguments.items()}
            kernel(exercise.answers, exercise.name)(launch.blocks, launch.threads, *given.values())
            for name, want in launch.expected.items():
                assert np.abs(given[name].get() - want).max() <= TOLERANCE * np.abs(want).max()


class Shown:
    """A lesson's widget, driven from Python. On the CPU it plays its recording."""

    def __init__(self, name, device, **positions):
        self.demo = course.show(name, device=device)
        self.set(**positions)

    def set(self, **positions):
        for key, value in positions.items():
            self.demo.inputs[key].value = value
        self.demo.wait()
        origin = self.text("origin")
        assert re.match("Recorded on|Measured just now|Simulated", origin), origin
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
