"""How a batch of waveforms reaches a GPU. A reader may name an uploader of its own."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from nabviz.arrays import Mask
from nabviz.formats.stored import ByteRanges
from nabviz.formats.waveforms import Waveforms
from nabviz.gpu.staging import Staging


class Uploader:
    """Sends one batch at a time to the device, on the current stream. One thread owns it.

    This base class sends samples straight from the file or the array that holds them.
    """

    #: Bytes of samples in a batch. Python spends 1 to 2 ms on each batch while it holds the
    #: interpreter lock, so a batch must be large enough for that time not to limit the rate.
    batch_bytes = 96 << 20
    streams = 4

    def __init__(self, waves: Waveforms, size: int) -> None:
        """Allocate the buffers for the largest batch of `waves.spans(size)`."""
        self._waves = waves

    def send(
        self, start: int, stop: int, staging: Staging, samples: Any
    ) -> tuple[float, Mask | None]:
        """Upload a batch. Return the transfer time in seconds, and a mask of the damaged rows.

        The mask is None if the host knows of no damage.
        """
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
    """Choose the uploader for these waveforms.

    It is the readers' own if they all name the same one and the rows are in the file's order.
    """
    own = {table.reader.uploader() for table in waves.tables if len(table)}
    if len(own) == 1 and waves.is_in_order and (uploader := own.pop()):
        return uploader
    return Uploader if waves.byte_ranges(0, 1) else GatheringUploader
