"""Lesson 4: all-pairs gravity, two integrators, and a launch that fails."""

from pathlib import Path

import numpy as np

from nabviz.course.experiments import Experiment
from nabviz.course.lessons import Exercise, Launch, Launches
from nabviz.course.nbody import cpu

FOLDER = Path(__file__).parent
INTEGRATORS = ("Euler", "leapfrog")
#: The block sizes that are launched unchecked. No card takes the last two.
ATTEMPTS = (128, 256, 512, 1024, 2048, 4096)

_BODIES = {"bodies": (4096, 32768, 131072)}
ORBITS = Experiment("nbody", "nbody_orbits", {"steps": (300, 1200, 4800)})
COUNTS = Experiment("nbody", "nbody_counts")
BLOCKS = Experiment("nbody", "nbody_blocks", _BODIES)
TILES = Experiment("nbody", "nbody_tiles", _BODIES)
UNCHECKED = Experiment("nbody", "nbody_unchecked")


@Exercise
def potentials() -> Launches:
    for n, threads in [(2, 2), (64, 32), (301, 128)]:
        body, phi = cpu.cloud(n)[0], np.zeros(n, np.float32)
        right = {"phi": cpu.potentials(body).astype(np.float32)}
        mistakes = {
            "The sign is wrong: each term is negative.": -right["phi"],
            "Each body's own mass is in its sum. Leave out the term with j == i.": (
                right["phi"] - body[:, 3] / np.sqrt(cpu.SOFT)
            ),
        }
        yield Launch(
            -(-n // threads), threads, right, body=body, phi=phi, n=n, soft=cpu.SOFT
        ).explaining(mistakes)
