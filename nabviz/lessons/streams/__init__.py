"""Lesson 2: batches through nabviz's own pipeline, with the time of every stage kept."""

import numpy as np

from nabviz.lessons.exercises import Exercise, Launch
from nabviz.lessons.experiments import Experiment

STREAMS = (1, 2, 3, 4)
STAGES = ("read", "upload", "compute", "download", "collect")
ENGINES = {"FFT": "fft", "fused": "sums"}

TIMELINE = Experiment(
    "streams",
    "timeline",
    {
        "batch": (12, 24, 48, 96, 192),
        "memory": ("pinned", "pageable", "staged"),
        "engine": tuple(ENGINES),
    },
)
READERS = Experiment("streams", "readers")
EXPERIMENTS = [TIMELINE, READERS]


def _batch_launches() -> list[Launch]:
    launches = []
    for total, first, count in (8, 0, 8), (24, 8, 8), (1000, 300, 300), (1000, 900, 100):
        raw = np.random.default_rng(total).integers(-8192, 8192, total, np.int16)
        arguments = {
            "raw": raw,
            "out": np.full(total, -1, np.float32),
            "first": np.int32(first),
            "count": np.int32(count),
            "baseline": np.float32(100.5),
        }
        out = np.full(total, -1, np.float32)
        out[first : first + count] = raw[first : first + count] - 100.5
        threads = 8 if count == 8 else 128
        launches.append(Launch(-(-count // threads), threads, arguments, {"out": out}))
    return launches


EXERCISES = [Exercise("streams", "one_batch", _batch_launches)]
