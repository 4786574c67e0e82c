"""The running-sum engine on a GPU: the buffers and launches around `fused.cu`."""

from pathlib import Path
from typing import Any

import cupy
import numpy as np

from nabviz.filters.plan import LEVEL_COUNT, PULSE, WAVEFORM, Features, Plan
from nabviz.filters.sums.layout import MACROS, layouts, suits_fixed_point
from nabviz.gpu.kernels import kernel
from nabviz.gpu.memory import device_bytes, download, pinned
from nabviz.primitives.cuda import Scanner

_FUSED, _PACK = Path(__file__).with_name("fused.cu"), Path(__file__).with_name("pack.cu")
_PACK_THREADS = 128
#: This many pulses for each waveform are downloaded before the true number is known.
_EXPECTED_PULSES = 2


class Analyser:
    """Filters batches of up to `capacity` waveforms, one at a time, on the current stream."""

    def __init__(self, plan: Plan, dtype: np.dtype[Any], capacity: int, with_traces: bool) -> None:
        self._plan = plan
        limit = cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
        # Compile every build now, so that a later change of settings never waits for the compiler.
        builds = [
            (layout, kernel(_FUSED, "analyse", **layout.macros))
            for layout in layouts(plan.length, dtype, limit)
        ]
        self._layout, self._analyse = builds[0 if suits_fixed_point(plan) else -1]
        self._analyse.allow_shared()
        self._pack = kernel(_PACK, "pack", **MACROS)
        self._split = kernel(_PACK, "split", **MACROS)
        self._scanner = Scanner(np.int32, capacity)

        self._filters = cupy.asarray(plan.filters.view(np.uint8))
        self._waveforms = device_bytes(capacity, WAVEFORM)
        self._slots = device_bytes(capacity * plan.max_pulses, PULSE)
        self._pulses = device_bytes(capacity * plan.max_pulses, PULSE)
        self._counts = device_bytes(capacity, np.int32)
        self.levels: Any = None
        if plan.engine == "fft" or plan.has_measurements:
            self.levels = cupy.empty((capacity, LEVEL_COUNT))
        self._traces = cupy.empty((capacity, 2, plan.length), np.float32) if with_traces else None
        in_shared = self._layout.in_shared
        self._scratch = None if in_shared else device_bytes(capacity * self._layout.block_bytes)
        self._host_waveforms = pinned(capacity, WAVEFORM)
        self._host_pulses = pinned(capacity * _EXPECTED_PULSES, PULSE)

    def launch(self, samples: Any, count: int, settings_index: Any) -> None:
        """Queue the filter for `count` rows that are on the device.

        `settings_index` may be None if every row uses the first settings.
        """
        self.launch_filter(samples, count, settings_index)
        self._scanner.launch(self._counts, self._counts, count, inclusive=True)
        self._pack(
            -(-count // _PACK_THREADS), _PACK_THREADS,
            self._slots, self._counts, count, self._plan.max_pulses, self._pulses,
        )  # fmt: skip

    def launch_energies(self, samples: Any, settings_index: Any, energy: Any, flags: Any) -> None:
        """Queue the filter for as many rows as the device arrays `energy` and `flags` take."""
        count = len(energy)
        self.launch_filter(samples, count, settings_index)
        blocks = -(-count // _PACK_THREADS)
        self._split(blocks, _PACK_THREADS, self._waveforms, count, energy, flags)

    def launch_filter(self, samples: Any, count: int, settings_index: Any) -> None:
        """Queue only the filter, which leaves the pulses in each waveform's own slots."""
        plan, layout = self._plan, self._layout
        self._analyse(
            count, layout.threads,
            samples, plan.length, layout.padded, self._filters, settings_index, plan.max_pulses,
            self._waveforms, self._slots, self._counts, self.levels, self._traces,
            self._scratch, layout.block_bytes,
            shared=layout.block_bytes if layout.in_shared else 0,
        )  # fmt: skip

    def energies(self, count: int) -> Any:
        """Return a view of the latest batch's energies, on the device."""
        start = self._waveforms.data + WAVEFORM.fields["energy"][1]  # type: ignore[index]
        return cupy.ndarray((count,), np.float32, start, (WAVEFORM.itemsize,))

    def download(self, count: int) -> None:
        """Queue the copy of the features to the host."""
        download(self._host_waveforms[:count], self._waveforms)
        download(self._host_pulses[: count * _EXPECTED_PULSES], self._pulses)

    def collect(self, count: int) -> Features:
        """Return the features. The stream must have finished `download`."""
        waveforms = _copy(self._host_waveforms[:count])
        found = int(waveforms["pulse_count"].sum())
        if found <= count * _EXPECTED_PULSES:
            pulses = _copy(self._host_pulses[:found])
        else:
            pulses = self._pulses[: found * PULSE.itemsize].get().view(PULSE)
        traces = None if self._traces is None else self._traces[:count].get().swapaxes(0, 1)
        return Features(waveforms, pulses, traces)


def _copy(records: Any) -> Any:
    """Copy records as plain bytes, which is faster than NumPy and keeps the interpreter lock."""
    return np.frombuffer(bytearray(records.view(np.uint8).data), records.dtype)
