"""The sparse FFT's widget: sliders that shape a test signal, and plots of what is found in it."""

import math
from typing import Any

from nabviz.errors import SettingsError
from nabviz.fourier.sparse.plots import crossover_frame, ms_text, sparse_figures, trial_frame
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
from nabviz.ui.widgets.explorer import At, Control, Explorer
from nabviz.ui.widgets.parts import marked
from nabviz.wording import counted, two_to

_KS = 1, 3, 10, 30, 100, 300, 1000, 3000, 10_000, 30_000
_DECIBELS = math.inf, 60, 40, 20, 10, 0, -10, -20
#: For a GPU (True) and the CPU (False): log₂ of the initial and of the largest signal length.
POWERS = {True: (25, 27), False: (21, 23)}


def _noise(decibels: float) -> str:
    return "no\u00a0noise" if math.isinf(decibels) else f"{decibels}\u00a0dB".replace("-", "−")


class Sparse(Explorer):
    """Runs a method on a simulated signal whenever a control moves."""

    name, follows_drags = "sparse", False

    def __init__(self, device: str) -> None:
        self._device = choose_device(device)
        self._crossovers: dict[int, Curves] = {}
        first, last = POWERS[self._device.is_gpu]
        self.controls = (
            Control("power", "Samples, n", first, range(16, last + 1), two_to),
            Control("k", "Tones, k", 1000, _KS),
            Control("decibels", "SNR", math.inf, _DECIBELS, _noise),
            Control("pattern", "Bins", PATTERNS[0], PATTERNS),
            Control("method", "Method", "sparse", ("sparse", "sfft")),
        )
        super().__init__(measures=True)
        card, curves = recorded_crossover()
        title = f"Recorded: {card.removeprefix('NVIDIA ')}, n = 2²⁷"
        self._draw(crossover_frame("recorded", title, curves))
        self.wait()  # The notebook's next cell would disturb the timing.

    def figures(self) -> list[Any]:
        return sparse_figures()

    def _show(self, at: At) -> None:
        self._notice.say("Measuring …", "quiet")
        n = 1 << at.power
        try:
            made = trial(n, at.k, at.decibels, at.pattern, at.method, self._device)
        except SettingsError as error:  # Its advice names arguments that have no control here.
            raise SettingsError(
                f'The method "{at.method}" cannot find as many as {at.k:,} tones in '
                f"{two_to(at.power)} samples. Lower k, or raise n."
            ) from error
        self._draw(trial_frame(made))
        self._finding.value = _finding(made)
        # Read this once, because the button may clear it meanwhile.
        curves = self._crossovers.get(n)
        if curves is None and at == self._at:
            self._draw(crossover_frame("here", "Measuring …", no_curves()))
            curves = self._crossovers[n] = crossover(n, self._device)
        if curves is not None and at == self._at:
            title = f"Here: {self._device.name}, n = {two_to(at.power)}, no noise"
            self._draw(crossover_frame("here", title, curves))
            rival = "cuFFT" if self._device.is_gpu else "SciPy's FFT"
            self._rest(
                f"Simulated complex128 tones, timed here on {self._device}. Dense is {rival} "
                "(in the recording, cuFFT) and a search for the k strongest bins."
            )

    def _measure_again(self) -> None:
        self._crossovers.clear()
        self._refresh()

    def _fail(self, error: BaseException) -> None:
        self._finding.value = marked("The plots are of the last trial that ran.", "quiet")
        super()._fail(error)


def _finding(made: Trial) -> str:
    result, k = made.result, len(made.truth)
    own, gain = milliseconds(result), milliseconds(made.dense) / milliseconds(result)
    pace = f"{max(gain, 1 / gain):.1f} times {'faster' if gain > 1 else 'slower'} than"
    found = marked(
        f"Found {k - made.is_missed.sum():,} of {k:,} in {ms_text(own)} ms, "
        f"{'about as fast as' if 0.9 < gain < 1.1 else pace} dense, from {result.samples_read:,} "
        f"reads ({result.samples_read / made.n:.2g} n)."
    )
    false_count = len(made.found) - (k - made.is_missed.sum())
    also = f"It also gave {counted(false_count, 'false tone')}. " if false_count else ""
    amplitudes = marked(f"Their amplitudes are within {made.worst_error:.1g}. {also}")
    if result.is_sparse:
        verdict = marked(f"The tones explain all but {result.error:.0e} of the power.")
    else:
        share = f"{100 * result.error:.3g}%"
        verdict = marked(f"Not sparse: {share} of the power is unexplained", "warning")
    return f"{found}<br>{amplitudes}{verdict}"


DEMOS = (Sparse,)
