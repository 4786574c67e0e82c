"""The spectrum: of a preview that follows the sliders, or of a run as it grows."""

import threading
import time

import ipywidgets
import numpy as np

from nabviz.analysis.spectra import histogram, natural_limits
from nabviz.formats import Waveforms
from nabviz.pipeline.preview import Energies, Preview
from nabviz.plots.spectrum import spectrum_figure, spectrum_frame
from nabviz.plots.style import span
from nabviz.settings import Settings
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.parts import Latest, Notice, marked, styled

_BINS = 400
#: A preview on the CPU takes every core, so the browser gets this long to draw the traces first.
_HEAD_START_SECONDS = 0.06


class SpectrumPanel:
    """Previews are made in the background, so that the traces never wait for one."""

    def __init__(self, notice: Notice) -> None:
        self._tasks, self._drawing = Latest(notice.fail), threading.Lock()
        self._wanted: tuple[Waveforms, str] | None = None
        self._held: tuple[tuple[Waveforms, str], Preview] | None = None
        self._shown: tuple[Energies, str] = ((np.empty(0, "f4"), np.empty(0, "u1")), "")
        #: Counts requests, so that a preview which has been overtaken by a run is not drawn.
        self._turn = 0
        self._window, self._limits = (0.0, 1.0), (0.0, 0.0)
        self.caption = styled(ipywidgets.HTML(), "line", "caption", "spectrum")
        self.view = BokehView(spectrum_figure(), "energy", self._zoom)

    def open(self, waves: Waveforms, device: str) -> None:
        """Later previews are of these waveforms, on this device."""
        self._wanted, self._limits = (waves, device), (0.0, 0.0)
        self._turn += 1
        self.caption.value = marked("Loading waveforms for the spectrum …", "quiet")
        if held := self._held:
            held[1].interrupt()

    def preview(self, settings: Settings) -> None:
        if wanted := self._wanted:
            self._tasks.submit(lambda turn=self._turn: self._preview(wanted, settings, turn))  # type: ignore[misc]

    def show_run(self, energies: Energies, title: str) -> None:
        self._turn += 1
        self._show(energies, title)

    def wait(self) -> None:
        self._tasks.wait()

    def close(self) -> None:
        self._wanted = None
        self._turn += 1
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
        energies = preview.energies(settings)
        if turn == self._turn:
            whole = preview.count == preview.total
            share = "all" if whole else f"the first {preview.count:,} of"
            where = "on the CPU" if whole else "to stay fluid on the CPU"
            if preview.device.is_gpu:
                where = f"{preview.bytes / 1e9:,.2f} GB held on {preview.device}"
            self._show(energies, f"of {share} {preview.total:,}, {where}")

    def _show(self, energies: Energies, title: str) -> None:
        with self._drawing:
            self._shown = energies, title
            # The axis stays still under a slider, unless the spectrum has moved well off it.
            low, high = natural_limits(*energies)
            width = self._limits[1] - self._limits[0]
            zoomed = width and not np.allclose(self._window, self._limits)
            if len(energies[0]) and not zoomed and not 0.5 * width < high - low < 1.5 * width:
                self._window = self._limits = low, high
                self.view.show({"energy": span(low, high)}, again=True)
            self._draw()

    def _zoom(self, start: float, end: float) -> None:
        with self._drawing:
            self._window = start, end
            if self._shown[1]:
                self._draw()

    def _draw(self) -> None:
        energies, title = self._shown
        counted = histogram(*energies, self._window, _BINS)
        self.view.show(spectrum_frame(counted))
        left_out = f"· {counted.left_out:,} flagged and left out"
        self.caption.value = f"<b>Spectrum</b> {marked(f'{title} {left_out}', 'quiet')}"
