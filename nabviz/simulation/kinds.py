"""The kinds of simulated run. Each has its events, its way to make samples, and its detector."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.simulation import decay, electronics, events, scintillator
from nabviz.simulation.writing import NAB, Detector

KINDS = ("beta", "decay", "source", "noise", "scintillator")


class Simulation(NamedTuple):
    """The records of one run. Their samples are made when they are asked for."""

    headers: NDArray[Any]
    truth: NDArray[Any]
    #: Makes the samples of a span of rows.
    samples: Callable[[slice], NDArray[np.int16]]
    detector: Detector = NAB


def simulation_of(kind: str, count: int, length: int, seed: int) -> Simulation:
    if kind == "scintillator":
        headers, truth = scintillator.make_events(count, length, seed)
        return Simulation(
            headers,
            truth,
            lambda rows: scintillator.digitize(truth[rows], seed, rows.start, length),
            Detector(scintillator.SAMPLE_PERIOD, pixel_map=None),
        )
    if kind == "decay":
        (headers, truth), add_pulses = decay.make_events(count, length, seed), decay.add_pulses
    else:
        (headers, truth), add_pulses = events.make_events(kind, count, length, seed), None

    def samples(rows: slice) -> NDArray[np.int16]:
        offsets = events.OFFSETS[headers["bc"][rows]]
        return electronics.digitize(truth[rows], offsets, seed, rows.start, length, add_pulses)

    return Simulation(headers, truth, samples)
