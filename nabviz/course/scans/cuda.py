"""The experiments that look inside one scan or sort. Those that sweep the length are in `races`."""

from functools import partial
from itertools import pairwise
from typing import Any

import cupy
import numpy as np

from nabviz.course.clocks import hold
from nabviz.course.scans import METHODS, NAIVE, WAYS
from nabviz.course.scans.races import (
    compact_times,
    confirm,
    differences,
    random_ints,
    scan_times,
    sort_times,
)
from nabviz.course.scans.stages import HERE, launch, prepared, split, steps
from nabviz.errors import DeviceError
from nabviz.gpu.kernels import Kernel, kernel
from nabviz.gpu.memory import free_bytes, to_device
from nabviz.gpu.timing import device_seconds
from nabviz.primitives import scan

__all__ = ["compact_times", "scan_times", "sort_times"]

_DIGITS = np.array([3, 1, 4, 1, 5, 2, 6, 5, 3, 5, 7, 2, 7, 0, 3, 2], np.int32)
_TWO = np.float32(2)


def scan_steps(method: str, length: int) -> dict[str, Any]:
    """After each launch: the array, and by element its two sources and its writer, or -1."""
    a = _DIGITS[:length]
    start = prepared(method, cupy.asarray(a)).get()
    fresh = np.zeros((start.size, 4), np.int32)  # The fields of traced.cu.
    fresh[:, 0], fresh[:, 1] = start, 1 + np.arange(start.size)
    work = cupy.asarray(fresh)
    plan, states = list(steps(method, work)), []
    for step in plan:
        work.set(fresh)
        launch(kernel(HERE / "traced.cu", step.kernel), step.threads, *step.arguments)
        work = step.writes
        states.append(work.get())
        fresh[:, 0] = states[-1][:, 0]
    confirm(method, fresh[:length, 0], scan(a, inclusive=False))
    traced = np.array(states)
    writers = traced[..., 3] - 1
    return {
        "input": a,
        "start": start,
        "titles": [step.title for step in plan],
        "threads": [step.threads for step in plan],
        "states": traced[..., 0],
        "sources": np.where(writers[..., None] >= 0, traced[..., 1:3] - 1, -1),
        "writers": writers,
    }


def split_steps() -> dict[str, Any]:
    """After each pass over 3-bit keys: the keys, and where each was before that pass."""
    given = _DIGITS[:12]
    keys, places = cupy.asarray(given), cupy.asarray(np.arange(given.size, dtype=np.int32))
    states, sources = [], []
    for bit in range(3):
        keys, came_from = split(keys, places, bit)
        states.append(keys.get())
        sources.append(came_from.get())
    confirm("The split", states[-1], np.sort(given))
    return {"input": given, "states": states, "sources": sources}


def scan_launches(power: int) -> dict[str, Any]:
    """By method, the seconds of each launch in a scan of 2^power int32, queued back to back."""
    if free_bytes(None) < 20 << power:
        return {method: [np.nan] for method in METHODS}
    host = random_ints(1 << power)
    a, expected = to_device(host), to_device(scan(host, inclusive=False))
    return {
        method: np.median([_each_launch(method, a, expected) for _ in range(5)], axis=0)
        for method in METHODS
    }


def _each_launch(method: str, a: Any, expected: Any) -> list[float]:
    plan = list(steps(method, prepared(method, a)))
    kernels = [kernel(HERE / "sweeps.cu", step.kernel, ELEMENT="unsigned") for step in plan]
    events = [cupy.cuda.Event() for _ in range(len(plan) + 1)]
    hold(10_000_000)
    events[0].record()
    for step, function, event in zip(plan, kernels, events[1:], strict=True):
        launch(function, step.threads, *step.arguments)
        event.record()
    events[-1].synchronize()
    confirm(method, plan[-1].writes, expected)
    return [cupy.cuda.get_elapsed_time(*pair) / 1e3 for pair in pairwise(events)]


def scan_powers(power: int = 24) -> dict[str, Any]:
    """By way: 2^d for d up to 30, and the time and wrong sums of a naive scan of 2^power int32."""
    host = random_ints(1 << power)
    a, expected = to_device(host), to_device(scan(host, inclusive=False))
    exact = 2.0 ** np.arange(31)
    found: dict[str, Any] = {"cut": [], "error": [], "seconds": [], "wrong_sums": []}
    for way in range(len(WAYS)):
        raw, cut = cupy.empty(exact.size, "f8"), cupy.empty(exact.size, "i4")
        kernel(HERE / "powers.cu", "list_powers", WAY=way)(1, exact.size, raw, cut, _TWO)
        work = partial(_naive_with, kernel(HERE / "powers.cu", "power_step", WAY=way), a)
        found["cut"].append(cut.get())
        found["error"].append((raw.get() - exact) / exact)
        found["seconds"].append(device_seconds(work))
        found["wrong_sums"].append(differences(work(), expected))
        if found["wrong_sums"][-1] and (found["cut"][-1] == exact).all():
            raise DeviceError(f"The scan with {WAYS[way]} differs from NumPy's")
    return found | {"length": a.size}


def _naive_with(function: Kernel, a: Any) -> Any:
    work = prepared(NAIVE, a)
    for step in steps(NAIVE, work):
        launch(function, step.threads, *step.arguments, _TWO)
        work = step.writes
    return work
