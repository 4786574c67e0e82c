"""Sliders for a test signal, and what a sparse FFT makes of it."""

import math
from typing import Any

import ipywidgets

from nabviz.errors import SettingsError
from nabviz.fourier.sparse.trials import (
    PATTERNS,
    Curves,
    Trial,
    crossover,
    milliseconds,
    no_curves,
    recorded_crossover,
    trial,
)
from nabviz.gpu import choose_device
from nabviz.plots.sparse import crossover_frame, ms_text, sparse_figure, trial_frame
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.parts import Latest, Notice, label, marked, row, styled, toggles
from nabviz.wording import two_to

_KS = 1, 3, 10, 30, 100, 300, 1000, 3000, 10_000, 30_000
_NOISES = [
    ("no noise", math.inf),
    *((f"{db} dB".replace("-", "−"), db) for db in (60, 40, 20, 10, 0, -10, -20)),
]


def _power(n: int) -> str:
    return two_to(n.bit_length() - 1)


class SparseExplorer(ipywidgets.VBox):  # type: ignore[misc]
    """Runs a method on a simulated signal whenever a control moves. `trial` is the newest."""

    def __init__(self, device: str = "auto", n: int | None = None, k: int = 300) -> None:
        self._device, self._notice = choose_device(device), Notice()
        self._tasks, self._view = Latest(self._fail), BokehView(sparse_figure())
        self._crossovers: dict[int, Curves] = {}
        self.trial: Trial | None = None
        first, last = (25, 27) if self._device.is_gpu else (21, 23)
        lengths = [(_power(1 << q), 1 << q) for q in range(16, last + 1)]
        self.inputs = {
            "n": self._slider("n", lengths, n or 1 << first),
            "k": self._slider("k", [(f"{each:,}", each) for each in _KS], k),
            "decibels": self._slider("decibels", _NOISES, math.inf),
            "pattern": toggles(PATTERNS),
            "method": toggles(("sparse", "sfft")),
        }
        knobs = []
        titles = "Samples, n", "Tones, k", "SNR", "Bins", "Method"
        for title, (key, widget) in zip(titles, self.inputs.items(), strict=True):
            widget.observe(lambda _: self._refresh(), "value")
            styled(widget, f"sparse-{key}", f"sparse-{key}-slider")
            knobs.append(row(label(title), widget))
            knobs[-1].layout.margin = "0 10px 2px 0"
        self._finding = styled(ipywidgets.HTML(), "line", "sparse-finding")
        wrapping = {"flex_flow": "row wrap"}
        controls = [ipywidgets.HBox(some, layout=wrapping) for some in (knobs[:3], knobs[3:])]
        notice = styled(self._notice.widget, "sparse-notice")
        super().__init__([*controls, self._view, self._finding, notice])
        self.add_class("nabviz")
        card, curves = recorded_crossover()
        title = f"Recorded: {card.removeprefix('NVIDIA ')}, n = 2²⁷"
        self._view.show(crossover_frame("recorded", title, curves))
        rival = "cuFFT" if self._device.is_gpu else "SciPy's FFT"
        self._notice.rest_on(
            f"Simulated complex128 tones, timed here on {self._device}. Dense is {rival} and a "
            "top-k; in the recording, cuFFT and a top-k."
        )
        self._refresh()
        self.wait()  # The notebook's next cell would disturb the timing.

    def wait(self) -> None:
        self._tasks.wait()

    def __repr__(self) -> str:
        return f"<SparseExplorer on {self._device}>"

    def _slider(self, name: str, options: list[tuple[str, Any]], first: float) -> Any:
        if first not in dict(options).values():
            raise SettingsError(f"{name} must be one of {'; '.join(dict(options))}, not {first!r}")
        made = ipywidgets.SelectionSlider(options=options, value=first, continuous_update=False)
        made.layout.margin = "0 0 0 12px"
        return styled(made, width=195)

    def _positions(self) -> dict[str, Any]:
        return {key: widget.value for key, widget in self.inputs.items()}

    def _refresh(self) -> None:
        self._notice.say("Measuring …", "quiet")
        self._tasks.submit(self._show)

    def _show(self) -> None:
        positions = self._positions()
        self.trial = made = trial(**positions, device=self._device)
        self._view.show(trial_frame(made))
        self._finding.value = _finding(made)
        if made.n not in self._crossovers and positions == self._positions():
            self._view.show(crossover_frame("here", "Measuring …", no_curves()))
            self._crossovers[made.n] = crossover(made.n, self._device)
        if positions == self._positions():
            title = f"Here: {self._device.name}, n = {_power(made.n)}, no noise"
            self._view.show(crossover_frame("here", title, self._crossovers[made.n]))
            self._notice.say("")

    def _fail(self, error: BaseException) -> None:
        advice = " Lower k, or raise n." * isinstance(error, SettingsError)
        self._finding.value = marked(f"The plots are of the last trial that ran.{advice}", "quiet")
        self._notice.fail(error)


def _finding(made: Trial) -> str:
    result, k = made.result, len(made.truth)
    own, gain = milliseconds(result), milliseconds(made.dense) / milliseconds(result)
    pace = f"{max(gain, 1 / gain):.1f} times {'faster' if gain > 1 else 'slower'} than"
    found = marked(
        f"Found {k - made.is_missed.sum():,} of {k:,} in {ms_text(own)} ms, "
        f"{'about as fast as' if 0.9 < gain < 1.1 else pace} dense, from {result.samples_read:,} "
        f"reads ({result.samples_read / made.n:.2g} n)."
    )
    amplitudes = marked(f"Amplitudes are within {made.worst_error:.1g}. ")
    if result.is_sparse:
        verdict = marked(f"The tones explain all but {result.error:.0e} of the power.")
    else:
        share = f"{100 * result.error:.3g}%"
        verdict = marked(f"Not sparse: {share} of the power is unexplained", "warning")
    return f"{found}<br>{amplitudes}{verdict}"
