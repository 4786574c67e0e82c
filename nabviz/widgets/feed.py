"""Results for the tuner to show, made in the background so that the traces never wait for one."""

import time
from collections.abc import Callable

import xarray as xr

from nabviz.formats import Waveforms
from nabviz.pipeline.preview import Preview
from nabviz.settings import Settings
from nabviz.widgets.parts import Latest, Notice

#: A preview on the CPU takes every core, so the browser gets this long to draw the traces first.
_HEAD_START_SECONDS = 0.06


class Feed:
    def __init__(
        self, notice: Notice, on_result: Callable[[Waveforms, xr.Dataset, str], None]
    ) -> None:
        """`on_result` gets the waveforms, a result of the first of them, and words for how many."""
        self._tasks, self._on_result = Latest(notice.fail), on_result
        self._wanted: tuple[Waveforms, str] | None = None
        self._held: tuple[tuple[Waveforms, str], Preview] | None = None
        #: Counts requests, so that a preview which has been overtaken is not shown.
        self._turn = 0

    def open(self, waves: Waveforms, device: str) -> None:
        """Later previews are of these waveforms, on this device."""
        self._wanted = waves, device
        self.overtake()
        if held := self._held:
            held[1].interrupt()

    def preview(self, settings: Settings) -> None:
        if wanted := self._wanted:
            self._tasks.submit(lambda turn=self._turn: self._preview(wanted, settings, turn))  # type: ignore[misc]

    def overtake(self) -> None:
        """Drop the preview that is under way."""
        self._turn += 1

    def wait(self) -> None:
        self._tasks.wait()

    def close(self) -> None:
        self._wanted = None
        self.overtake()
        if held := self._held:
            held[1].interrupt()
        self._tasks.wait()
        self._release()

    def _release(self) -> None:
        if self._held:
            self._held[1].close()
            self._held = None

    def _preview(self, wanted: tuple[Waveforms, str], settings: Settings, turn: int) -> None:
        if not self._held or self._held[0] is not wanted:
            self._release()
            self._held = wanted, Preview(*wanted)
        preview = self._held[1]
        if not preview.device.is_gpu:
            time.sleep(_HEAD_START_SECONDS)
        result = preview.result(settings)
        if turn == self._turn:
            whole = preview.count == preview.total
            share = "all" if whole else f"the first {preview.count:,} of"
            where = "on the CPU" if whole else "to stay fluid on the CPU"
            if preview.device.is_gpu:
                where = f"{preview.bytes / 1e9:,.2f} GB held on {preview.device}"
            self._on_result(wanted[0], result, f"of {share} {preview.total:,}, {where}")
