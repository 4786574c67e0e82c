"""What is worked out from lesson 3's measurements."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def crossover(sizes: NDArray[Any], on_cpu: NDArray[Any], on_gpu: NDArray[Any]) -> int | None:
    """The measured size from which the GPU is faster at every larger one, if there is one."""
    measured = np.isfinite(on_gpu)
    wins = np.logical_and.accumulate((on_gpu < on_cpu)[measured][::-1])[::-1]
    return int(sizes[measured][wins][0]) if wins.any() else None


def roof(per_byte: ArrayLike, bandwidth: float, peak: float) -> NDArray[np.float64]:
    """The most operations a second, at so many operations for each byte to or from memory."""
    return np.asarray(np.minimum(np.asarray(per_byte, float) * bandwidth, peak))
