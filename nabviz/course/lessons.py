"""The CUDA course's kernels, the experiments that run them, and recordings of those experiments.

Each lesson is a package. It defines its `Experiment`s and `Exercise`s without importing CuPy, and
its `cuda` module does the measuring. Its `plots` and `widgets` modules show them.
"""

from importlib import import_module
from typing import Any

LESSONS = ("grids", "streams", "matrices", "nbody", "scans", "convolution")


def gathered(kind: type[Any]) -> dict[str, Any]:
    """By name, every lesson's experiments or exercises."""
    lessons = (vars(import_module(f"{__package__}.{lesson}")).values() for lesson in LESSONS)
    return {each.name: each for members in lessons for each in members if isinstance(each, kind)}
