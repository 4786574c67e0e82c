"""Lesson 6: one filter by direct convolution, by FFT, by running sums, and in nabviz's kernel."""

import numpy as np

from nabviz.lessons.exercises import Exercise, Launch
from nabviz.lessons.experiments import Experiment

ON_GPU = ("direct", "FFT", "running sums", "nabviz")
ON_CPU = ON_GPU[:3]

TWO_PULSES = Experiment(
    "convolution",
    "two_pulses",
    {"rise": (25, 50, 100, 200, 400), "separation": (50, 100, 200, 400, 800, 1600)},
)
FILTER_COST = Experiment("convolution", "filter_cost")
FUSED = Experiment("convolution", "fused")
EXPERIMENTS = [TWO_PULSES, FILTER_COST, FUSED]


def _trapezoid_launches() -> list[Launch]:
    launches = []
    for length, rise, flat_top in (12, 3, 2), (1000, 100, 30), (77, 50, 0), (1, 1, 1):
        noise = np.random.default_rng(length).normal(size=length)
        y = np.ones(length) if length == 12 else noise + 100 * (np.arange(length) >= length // 3)
        taps = np.repeat([1, 0, -1], [rise, flat_top, rise]) / rise
        arguments = {
            "sums": np.concatenate([[0], np.cumsum(y)]),
            "out": np.full(length, -1, np.float32),
            "length": np.int32(length),
            "rise": np.int32(rise),
            "flat_top": np.int32(flat_top),
        }
        expected = {"out": np.convolve(y, taps)[:length].astype(np.float32)}
        launches.append(Launch(-(-length // 64), 64, arguments, expected))
    return launches


EXERCISES = [Exercise("convolution", "trapezoid_from_sums", _trapezoid_launches)]
