"""The 3-D FFT as a widget: its slabs, their exchange, and a timeline measured on the spot."""

import math
from typing import Any

from rich import filesize

from nabviz.fourier.volume.plots import slabs_figure, slabs_frame, timeline_figures, timeline_frame
from nabviz.fourier.volume.trials import Trial, TrialRunner
from nabviz.ui.widgets.explorer import At, Control, Explorer
from nabviz.ui.widgets.parts import marked
from nabviz.wording import duration


class Slabs(Explorer):
    """Transforms a random volume whenever a control moves. `trial` is the outcome."""

    name = "slabs"
    controls = (
        Control("workers", "Workers", 2, {str(k): k for k in (1, 2, 3, 4)}),
        Control("chunks", "Chunks, at least", 8, {str(k): k for k in (1, 2, 4, 8, 16)}),
        Control("in_turn", "Volume", False, {"Fits": False, "4 × the memory": True}),
    )

    def __init__(self, device: str) -> None:
        self._runner = TrialRunner(device)
        super().__init__(measures=True)
        self.wait()  # The notebook's next cell would disturb the timing.

    def figures(self) -> list[Any]:
        return [slabs_figure(), *timeline_figures()]

    def _show(self, at: At) -> None:
        self._notice.say("Measuring …", "quiet")
        self.trial = trial = self._runner.run(at.workers, at.chunks, at.in_turn)
        self._draw(slabs_frame(trial) | timeline_frame(trial))
        self._finding.value = marked(_finding(trial, at.chunks))
        caution = ""
        if not self._runner.is_gpu:
            caution = " With no GPU, copies and FFTs compete for cores."
        elif at.workers > len(trial.devices):
            caution = " Workers on one card share its bus."
        self._rest(
            f"Measured just now on {', '.join(trial.devices)}, and equal to NumPy's.{caution}"
        )


def _finding(trial: Trial, fewest_chunks: int) -> str:
    off, on, shape = trial.seconds(overlap=False), trial.seconds(overlap=True), trial.layout.shape
    size = filesize.decimal(math.prod(shape) * trial.itemsize)
    takes = f"{' × '.join(map(str, shape))} ({size}) takes"
    if trial.is_undivided:
        return (
            f"{takes} {duration(on)}. One worker already holds the whole volume, so it has nothing "
            "to copy. It does one 3-D FFT, and the Chunks control has no effect. The two "
            "timelines show the same work twice."
        )
    if trial.chunks == 1:
        return f"{takes} {duration(on)}. In one chunk there is nothing to overlap."
    more = f" To fit in the memory, each slab is cut into {trial.chunks} chunks."
    return (
        f"{takes} {duration(off)} without overlap and {duration(on)} with it: "
        f"{off / on:.2f} times the speed.{more if trial.chunks > fewest_chunks else ''}"
    )


DEMOS = (Slabs,)
