"""Lesson 1's measurements."""

from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from nabviz.course.grids import ADDERS, ADDITION, BLOCK_SIZES, CORES, RUNS
from nabviz.errors import DeviceError
from nabviz.gpu.kernels import kernel
from nabviz.gpu.memory import free_bytes
from nabviz.gpu.timing import device_seconds

HERE = Path(__file__).parent


def card(blocks: int, threads: int = 1024, steps: int = 50_000) -> dict[str, Any]:
    """Return the GPU's properties, the blocks that each multiprocessor ran, and their time."""
    device = cupy.cuda.Device()
    has, about = device.attributes, cupy.cuda.runtime.getDeviceProperties(device.id)
    x = _random(blocks * threads)
    y, where = cupy.empty(len(x), "f4"), cupy.empty(blocks, "i4")
    work = kernel(HERE / "card.cu", "work")
    arguments = cupy.asarray(x), y, steps, where
    one_block = device_seconds(lambda: work(1, threads, *arguments))
    seconds = device_seconds(lambda: work(blocks, threads, *arguments))
    _require("work", np.allclose(y.get(), _iterated(x, 1, steps), rtol=0, atol=0.01))
    count, ran_on = has["MultiProcessorCount"], where.get()
    if ran_on.max() >= count:  # CUDA allows gaps in the numbering.
        ran_on = np.unique(ran_on, return_inverse=True)[1]
    capability = f"{about['major']}.{about['minor']}"
    return {
        "multiprocessors": count,
        "capability": capability,
        "cores_each": CORES.get(capability, 0),
        "threads_each": has["MaxThreadsPerMultiProcessor"],
        "shared_bytes_each": has["MaxSharedMemoryPerMultiprocessor"],
        "cache_bytes": has["L2CacheSize"],
        "memory_bytes": about["totalGlobalMem"],
        "threads": threads,
        "blocks_run": np.bincount(ran_on, minlength=count),
        "seconds": seconds,
        "one_block_seconds": one_block,
    }


def addition(blocks: int, threads: int, variant: str, n: int = 100) -> dict[str, Any]:
    """Return the block and the thread that wrote each element, or −1 where none did.

    The arrays extend past `n` as far as any grid reaches, so an overrun is visible and harmless.
    """
    largest = max(ADDITION.knobs["blocks"]) * max(ADDITION.knobs["threads"])
    room = max(n, blocks * threads, largest)
    a, b = _random(2 * room).reshape(2, room)
    c = cupy.full(room, np.nan, "f4")
    block, thread = cupy.full(room, -1, "i4"), cupy.full(room, -1, "i4")
    add = kernel(HERE / "addition.cu", ADDERS[variant])
    add(blocks, threads, cupy.asarray(a), cupy.asarray(b), c, n, block, thread)
    signed = np.where(block.get() >= 0, a + b, np.nan)
    _require(ADDERS[variant], np.array_equal(c.get(), signed, equal_nan=True))
    return {"n": n, "block": block.get(), "thread": thread.get()}


def grid_size(n: int = 2**26, most_blocks: int = 2**16) -> dict[str, Any]:
    """Measure the bytes per second that the grid-stride addition moves, by (threads, blocks)."""
    threads, blocks = BLOCK_SIZES, 2 ** np.arange(2, most_blocks.bit_length())
    rates = np.full((len(threads), len(blocks)), np.nan)
    if 24 * n < free_bytes(None):
        x, y = _random(2 * n).reshape(2, n)
        a, b, right, c = cupy.asarray(x), cupy.asarray(y), cupy.asarray(x + y), cupy.empty(n, "f4")
        add = kernel(HERE / "addition.cu", "add")
        for row, column in np.ndindex(rates.shape):
            c.fill(np.nan)
            launch = partial(add, int(blocks[column]), threads[row], a, b, c, n)
            rates[row, column] = 12 * n / device_seconds(launch, 1 if blocks[column] < 32 else 5)
            _require("add", (c == right).all())
    has = cupy.cuda.Device().attributes
    return {
        "n": n,
        "threads": threads,
        "blocks": blocks,
        "bytes_per_second": rates,
        "resident_threads": has["MultiProcessorCount"] * has["MaxThreadsPerMultiProcessor"],
    }


def warps(steps: int = 10_000, blocks_each: int = 32) -> dict[str, Any]:
    """For each of RUNS, measure the time, and each thread's branch and active mask in block 0."""
    threads = 256
    blocks = blocks_each * cupy.cuda.Device().attributes["MultiProcessorCount"]
    x = _random(blocks * threads)
    on_card, y = cupy.asarray(x), cupy.empty(len(x), "f4")
    side, together = cupy.empty(len(x), "i4"), cupy.empty(len(x), "u4")
    branch = partial(kernel(HERE / "warps.cu", "branch"), blocks, threads, on_card, y)
    found: dict[str, Any] = {"runs": RUNS, "seconds": [], "side": [], "together": []}
    for run in RUNS:
        found["seconds"].append(device_seconds(partial(branch, run, steps, side, together)))
        signs = 1 - 2 * (np.arange(len(x)) % threads // run % 2)
        right = np.where(signs > 0, _iterated(x, 1, steps), _iterated(x, -1, steps))
        _require("branch", np.allclose(y.get(), right, rtol=0, atol=0.01))
        found["side"].append(side[:threads].get())
        found["together"].append(together[:threads].get())
    return found


def dimensions(shape: str, size: tuple[int, ...] = ()) -> dict[str, Any]:
    """Return the block and thread that wrote each element, by (z, y, x). `size` is (x, y, z)."""
    threads = tuple(int(each) for each in shape.split("×"))
    size = size or ((28, 18) if len(threads) == 2 else (10, 6, 6))
    grid = tuple(-(-whole // part) for whole, part in zip(size, threads, strict=True))
    block, thread = (cupy.full((*size, 1)[2::-1], -1, "i4") for _ in range(2))
    name = "sign_image" if len(threads) == 2 else "sign_volume"
    kernel(HERE / "dimensions.cu", name)(grid, threads, block, thread, *size)
    within = np.indices(size) % np.reshape(threads, (-1, *[1] * len(size)))
    right = np.ravel_multi_index(tuple(within), threads, order="F").T
    _require(name, (thread.get() == right).all())
    return {"grid": grid, "threads": threads, "block": block.get(), "thread": thread.get()}


def _random(count: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).random(count, np.float32)


def _iterated(x: NDArray[np.float32], sign: int, steps: int) -> Any:
    """Return the result of applying x → ±0.9999 x + 0.001 `steps` times, from its closed form."""
    factor = sign * float(np.float32(0.9999))
    limit = 0.001 / (1 - factor)
    return limit + (x.astype(float) - limit) * factor**steps


def _require(name: str, is_right: Any) -> None:
    if not is_right:
        raise DeviceError(f"The kernel {name} gave a wrong answer")
