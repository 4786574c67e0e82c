"""Uses one tuner as in a long day, without a browser, and measures whether its resources grow."""

import ctypes
import gc
import os
import threading
from itertools import cycle, islice
from pathlib import Path

import ipywidgets

import nabviz
from benchmarks.common import report
from nabviz.gpu import choose_device
from tests.support.driver import Driver

_FILES, _MOVES, _RUNS, _SAMPLES = 20, 1000, 50, 4


class _Mallinfo(ctypes.Structure):
    """glibc's `mallinfo2`. `mapped` and `used` count the bytes that have not been freed."""

    _fields_ = [
        ("_before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("_between", ctypes.c_size_t * 2),
        ("used", ctypes.c_size_t),
        ("_after", ctypes.c_size_t * 2),
    ]


def run(folder: Path, device: str) -> None:
    paths = [folder / "long_day" / f"Run1_{k}.h5" for k in range(4)]
    for k, path in enumerate(paths):
        options = {"length": 2500, "seed": k, "compress": k % 2 == 1, "overwrite": True}
        nabviz.simulate("source", 2000, output=path, **options)
    before = _held(device)
    ui = Driver(nabviz.tune(paths[0], device=device))
    tabs = ui["tabs"].titles[1:]
    for path in reversed(paths):  # The warm-up builds every tab and compiles every kernel.
        ui.work_on(path, moves=10, runs=2, tabs=tabs)
    samples, visits = [_held(device)], cycle(tabs)
    for k, path in enumerate(islice(cycle([*paths[1:], paths[0]]), _FILES), 1):
        runs = _RUNS * k // _FILES - _RUNS * (k - 1) // _FILES
        ui.work_on(path, moves=_MOVES // _FILES, runs=runs, tabs=list(islice(visits, 2)))
        if k % (_FILES // _SAMPLES) == 0:
            samples.append(_held(device))
    ui.tuner.close()
    del ui
    after = _held(device)
    day = (
        f"{_MOVES:,} slider moves, {_RUNS} runs and {_FILES} files on {choose_device(device).name}"
    )
    report("A long day, after a warm-up", day)
    for name in before:
        figures = ", ".join(f"{sample[name]:,.0f}" for sample in samples)
        ends = f"{before[name]:,.0f} before the tuner, {after[name]:,.0f} once it is closed"
        report(f"{name}, at each quarter of that", figures, ends)


def _held(device: str) -> dict[str, float]:
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    held = {
        "Resident memory (MB)": pages * os.sysconf("SC_PAGE_SIZE") / 1e6,
        "Python threads": threading.active_count(),
        "Open files": len(list(Path("/proc/self/fd").iterdir())),
        "Widgets": len(ipywidgets.widgets.widget._instances),
    }
    # Resident memory also counts what each thread's heap keeps for reuse. A leak shows here.
    if mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None):
        mallinfo.restype = _Mallinfo
        heap = mallinfo()
        held["Allocated memory (MB)"] = (heap.mapped + heap.used) / 1e6
    if (chosen := choose_device(device)).is_gpu:
        import cupy

        with cupy.cuda.Device(chosen.index):
            free, total = cupy.cuda.runtime.memGetInfo()
            held["Device memory that is not free (MB)"] = (total - free) / 1e6
            held["CuPy's device pool (MB)"] = cupy.get_default_memory_pool().total_bytes() / 1e6
        held["Idle blocks in CuPy's pinned pool"] = (
            cupy.get_default_pinned_memory_pool().n_free_blocks()
        )
    return held
