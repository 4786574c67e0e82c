"""Lesson 2: streams. Batches go through nabviz's own pipeline, and every stage is timed."""

import numpy as np

from nabviz.course.experiments import Experiment
from nabviz.course.lessons import Exercise, Launch, Launches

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


@Exercise
def one_batch() -> Launches:
    for total, first, count in (8, 0, 8), (24, 8, 8), (1000, 300, 300), (1000, 900, 100):
        raw = np.random.default_rng(total).integers(-8192, 8192, total, np.int16)
        out, right = np.full((2, total), -1, np.float32)
        right[first : first + count] = raw[first : first + count] - 100.5
        threads = 8 if count == 8 else 128
        given = {"raw": raw, "out": out, "first": first, "count": count, "baseline": 100.5}
        from_start = out.copy()
        from_start[first : first + count] = raw[:count] - 100.5
        mistakes = {"It reads from the start of raw. The batch starts at raw[first].": from_start}
        yield Launch(-(-count // threads), threads, {"out": right}, **given).explaining(mistakes)
