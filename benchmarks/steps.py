"""Steps of a benchmark, each of which starts on an empty card and may fail by itself."""

import gc
import traceback
from collections.abc import Callable
from time import perf_counter

from nabviz.gpu import choose_device


def free_the_card() -> None:
    """Hand back what CuPy keeps for reuse: cuFFT's plans, device memory and pinned memory."""
    gc.collect()
    if choose_device("auto").is_gpu:
        import cupy

        from nabviz.gpu.memory import release_cached

        cupy.fft.config.get_plan_cache().clear()
        release_cached(None)


def run_steps(**steps: Callable[[], object]) -> None:
    """A step that fails is shown at once, and raised when the others have run."""
    failed = []
    for name, step in steps.items():
        began = perf_counter()
        for work in step, free_the_card:
            try:
                work()
            except Exception:
                traceback.print_exc()
                failed.append(name)
        print(f"  ({name} took {perf_counter() - began:.0f} s)", flush=True)
    if failed:
        raise RuntimeError(f"These steps failed: {', '.join(dict.fromkeys(failed))}")
