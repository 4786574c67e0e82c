"""The CUDA course's kernels, the experiments that run them, and recordings of those experiments.

Each lesson is a package. It lists its `EXPERIMENTS` and `EXERCISES` without importing CuPy, and its
`cuda` module does the measuring. The widgets that show them are in `widgets.course`.
"""

from importlib import import_module
from typing import Any

LESSONS = ("grids", "streams", "matrices", "nbody", "scans", "convolution")


def gathered(package: str, listing: str) -> dict[str, Any]:
    """By name, the members of `listing` in the six lessons' modules under `package`."""
    modules = (import_module(f"{package}.{lesson}") for lesson in LESSONS)
    return {each.name: each for module in modules for each in getattr(module, listing)}
