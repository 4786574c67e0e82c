"""Lesson 6: one filter by direct convolution, by FFT, by running sums, and in nabviz's kernel."""

import numpy as np

from nabviz.course.experiments import Experiment
from nabviz.course.lessons import Exercise, Launch, Launches

ON_GPU = ("direct", "FFT", "running sums", "nabviz")
ON_CPU = ON_GPU[:3]

TWO_PULSES = Experiment(
    "convolution",
    "two_pulses",
    {"rise": (25, 50, 100, 200, 400), "separation": (50, 100, 200, 400, 800, 1600)},
)
FILTER_COST = Experiment("convolution", "filter_cost")
FUSED = Experiment("convolution", "fused")


@Exercise
def trapezoid_from_sums() -> Launches:
    for length, rise, flat_top in (12, 3, 2), (1000, 100, 30), (77, 50, 0), (1, 1, 1):
        noise = np.random.default_rng(length).normal(size=length)
        y = np.ones(length) if length == 12 else noise + 100 * (np.arange(length) >= length // 3)
        taps = np.repeat([1, 0, -1], [rise, flat_top, rise]) / rise
        sums, out = np.concatenate([[0], np.cumsum(y)]), np.full(length, -1, np.float32)
        right = {"out": np.convolve(y, taps)[:length].astype(np.float32)}
        sizes = {"length": length, "rise": rise, "flat_top": flat_top}
        mistakes = {
            "The sums must be divided by rise.": right["out"] * rise,
            "It is one sample late. The sum up to and including sample n is sums[n + 1].": (
                np.concatenate([[0], right["out"][:-1]])
            ),
        }
        yield Launch(-(-length // 64), 64, right, sums=sums, out=out, **sizes).explaining(mistakes)
