"""Create the workers of this process, each with a device and a share of that device's memory."""

import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nabviz.errors import DeviceError
from nabviz.fourier.volume.cpu import Worker
from nabviz.fourier.volume.layout import Layout, Shape, divide_memory, parse_memory
from nabviz.fourier.volume.ranks import Ranks, SingleProcess
from nabviz.gpu import Device, choose_devices, cpu_cores, gpu_count


def make_workers(
    shape: Shape,
    dtype: np.dtype[Any],
    device: str | Sequence[str],
    ranks: SingleProcess,
    memory: object,
    chunks: int | None,
) -> tuple[Layout, list[Worker]]:
    host = socket.gethostname()
    hosts = ranks.share(f"a plan for {shape} {dtype}, {chunks=}", host)
    if isinstance(ranks, Ranks):
        devices: Sequence[Device] = [_for_rank(device, hosts[: ranks.rank].count(host))]
    else:
        devices = choose_devices(device)
    kind, cards = Worker, [""] * len(devices)
    if devices[0].is_gpu:
        from nabviz.fourier.volume import cuda

        cuda.connect(each.index for each in devices)
        kind, cards = cuda.CudaWorker, [f"{host} {cuda.card_of(each.index)}" for each in devices]

    in_use = [card for each in ranks.share("the choice of devices", cards) for card in each]
    limit = sys.maxsize if memory is None else parse_memory(memory)
    if devices[0].is_gpu:
        from nabviz.gpu.memory import free_bytes

        for each, card in zip(devices, cards, strict=True):
            limit = min(limit, int(0.9 * free_bytes(each.index) / in_use.count(card)))
    # The ranks must cut their chunks alike, so the one with least memory decides.
    limit, layout = min(ranks.share("the memory budget", limit)), Layout(shape, len(in_use))
    budget = divide_memory(layout, dtype.itemsize, limit, chunks)
    threads = max(1, cpu_cores() // (len(devices) * hosts.count(host)))
    return layout, [
        kind(ranks.rank + k, each, dtype, budget, threads) for k, each in enumerate(devices)
    ]


def _for_rank(device: str | Sequence[str], place: int) -> Device:
    """Return the device of a machine's rank number `place`. Ranks take the devices in rotation."""
    near, word = 0, str(device).strip().lower()
    if word in ("auto", "cuda", "cuda:all"):
        device = word.removesuffix(":all")
        with suppress(DeviceError):
            near = place % max(gpu_count(), 1)
    devices = choose_devices(device, near)
    return devices[place % len(devices)]
