"""How a batch of waveforms reaches a GPU. A reader may name an uploader of its own."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from nabviz.arrays import Mask
from nabviz.formats.stored import ByteRanges
from nabviz.formats.waveforms import Waveforms
from nabviz.gpu.staging import Staging


class Uploader:
    """Takes one batch at a time to the device, on the current stream. It belongs to one thread.

    This base class sends samples straight from the file or the array in which they lie.
    """

    #: Bytes of samples in a batch. A batch is large enough that Python's share of it, a
    #: millisecond or two under one lock, does not set the pace.
    batch_bytes = 96 << 20
    streams = 4

    def __init__(self, waves: Waveforms, size: int) -> None:
        """Allocate all that any of the batches in `waves.spans(size)` needs."""
        self._waves = waves

    def send(
        self, start: int, stop: int, staging: Staging, samples: Any
    ) -> tuple[float, Mask | None]:
        """Upload a batch. Returns the seconds on the bus, and the rows known to be damaged."""
        if (ranges := self._waves.byte_ranges(start, stop)) is not None:
            return self._send(ranges, staging, samples), None
        gathered = np.empty((stop - start, self._waves.length), self._waves.dtype)
        damaged = self._waves.read_into(gathered, start)
        return self._send(ByteRanges.of_array(gathered), staging, samples), damaged

    def launch(self, samples: Any, marks: Any, damaged: int) -> None:
        """Queue the kernels, if any, that turn the batch that was sent into `samples`.

        They write `damaged` to the int32 `marks` of the rows that cannot be trusted.
        """

    @staticmethod
    def _send(ranges: ByteRanges, staging: Staging, target: Any) -> float:
        file, offsets, sizes = ranges
        with file.opened() if file else nullcontext() as stream:
            return staging.send(stream.fileno() if stream else None, offsets, sizes, target)


class GatheringUploader(Uploader):
    """For samples that the CPU must first decode or put in order."""

    batch_bytes = 16 << 20


def uploader_for(waves: Waveforms) -> type[Uploader]:
    """The readers' own uploader, if they all have the same one and the rows are in order."""
    own = {table.reader.uploader() for table in waves.tables if len(table)}
    if len(own) == 1 and waves.is_in_order and (uploader := own.pop()):
        return uploader
    return Uploader if waves.byte_ranges(0, 1) else GatheringUploader
