"""Timed transforms of a random volume, with and without overlap, for the notebook to draw."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nabviz.errors import NabvizError
from nabviz.fourier.volume.layout import Layout
from nabviz.fourier.volume.plan import SlabPlan, Span
from nabviz.gpu import choose_device, choose_devices

_REPEATS = 5


@dataclass(frozen=True)
class Trial:
    layout: Layout
    itemsize: int
    chunks: int
    in_turn: bool
    devices: list[str]
    #: The timeline of the median run, with overlap (True) and without it (False).
    timelines: dict[bool, list[Span]]

    @property
    def is_undivided(self) -> bool:
        """Whether one worker already held the whole volume, and so did not cut it into chunks."""
        return self.timelines[True][0].stage == "3-D FFT"

    def seconds(self, overlap: bool) -> float:
        return _length(self.timelines[overlap])

    def bytes_sent(self, sender: int, receiver: int) -> int:
        rows, columns = self.layout.slabs(0)[sender], self.layout.slabs(1)[receiver]
        return len(rows) * len(columns) * self.layout.shape[2] * self.itemsize


class TrialRunner:
    """Runs trials on one random host volume, and checks each against NumPy's spectrum."""

    def __init__(self, device: str) -> None:
        self.is_gpu = choose_device(device).is_gpu
        is_any_card = self.is_gpu and ":" not in device
        self._devices = choose_devices("cuda:all" if is_any_card else device)
        self._arrays: list[Any] = []

    def run(self, slabs: int, chunks: int, in_turn: bool) -> Trial:
        """Run one trial. With `in_turn`, the workers' total memory is a quarter of the volume."""
        devices = [self._devices[k % len(self._devices)] for k in range(slabs)]
        names = [each.name for each in devices]
        volume, out, truth = self._arrays = self._arrays or self._make(names[0])
        memory = volume.nbytes // 4 // slabs if in_turn else None
        plan = SlabPlan(volume.shape, device=names, chunks=chunks, memory=memory)
        out[...] = np.nan
        plan.forward(volume, out)  # The first call allocates buffers and plans, so it is not timed.
        runs: dict[bool, list[list[Span]]] = {False: [], True: []}
        for overlap in [False, True] * _REPEATS:
            plan.overlap = overlap
            plan.forward(volume, out)
            runs[overlap].append(plan.timeline)
        error = float(np.abs(out - truth).max() / np.abs(truth).max())
        if not error < 1e-5:
            raise NabvizError(f"The spectrum differs from NumPy's by {error:.1e}; please report it")
        return Trial(
            Layout(plan.shape, slabs),
            volume.itemsize,
            1 + max(span.chunk for span in plan.timeline if span.stage != "1-D FFT"),
            plan.in_turn,
            list(dict.fromkeys(map(str, devices))),
            {overlap: sorted(each, key=_length)[_REPEATS // 2] for overlap, each in runs.items()},
        )

    def _make(self, device: str) -> list[Any]:
        plan = SlabPlan((350, 300, 256) if self.is_gpu else (175, 150, 128), device=device)
        volume = plan.empty()
        np.random.default_rng(0).standard_normal(dtype=np.float32, out=volume.view(np.float32))
        return [volume, plan.empty(), np.fft.fftn(volume)]


def _length(timeline: list[Span]) -> float:
    return max(span.end for span in timeline)
