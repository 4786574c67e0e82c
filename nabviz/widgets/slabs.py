"""The 3-D FFT as a widget: its slabs, their exchange, and a timeline measured on the spot."""

import math

import ipywidgets
from bokeh.layouts import column
from rich import filesize

from nabviz.fourier.volume.trial import Bench, Trial
from nabviz.plots.slabs import slabs_figure, slabs_frame, timeline_figures, timeline_frame
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.parts import Latest, Notice, button, label, marked, row, styled, toggles


class SlabView(ipywidgets.VBox):  # type: ignore[misc]
    """Transforms a random volume on `device` whenever a control moves. `trial` is the outcome."""

    def __init__(self, device: str = "auto") -> None:
        self._bench, self._notice = Bench(device), Notice()
        self._tasks = Latest(self._notice.fail)
        self.trial: Trial | None = None
        self.inputs = {
            "Workers": toggles([1, 2, 3, 4], value=2),
            "Chunks, at least": toggles([1, 2, 4, 8, 16], value=8),
            "Volume": toggles([("Fits", False), ("4 × the memory", True)], value=False),
        }
        for control in self.inputs.values():
            control.observe(lambda _: self.measure(), "value")
        knobs = ipywidgets.HBox(
            [row(label(title), control) for title, control in self.inputs.items()],
            layout={"flex_flow": "row wrap", "grid_gap": "0 22px"},
        )
        figures = column(slabs_figure(), *timeline_figures(), sizing_mode="stretch_width")
        self._view, self._finding = BokehView(figures), styled(ipywidgets.HTML(), "line", "finding")
        origin = row(styled(self._notice.widget, "grow"), button("Measure again", self.measure))
        super().__init__([knobs, self._view, self._finding, origin])
        self.add_class("nabviz")
        self.measure()
        self.wait()  # The notebook's next cell would disturb the timing.

    def measure(self) -> None:
        positions = [control.value for control in self.inputs.values()]
        self._tasks.submit(lambda: self._show(*positions))

    def wait(self) -> None:
        self._tasks.wait()

    def __repr__(self) -> str:
        return "<SlabView>"

    def _show(self, slabs: int, chunks: int, in_turn: bool) -> None:
        self._notice.say("Measuring …", "quiet")
        self.trial = trial = self._bench.run(slabs, chunks, in_turn)
        self._view.show(slabs_frame(trial) | timeline_frame(trial))
        off, on = trial.seconds(overlap=False), trial.seconds(overlap=True)
        shape = trial.layout.shape
        volume = (
            f"{' × '.join(map(str, shape))} ({filesize.decimal(math.prod(shape) * trial.itemsize)})"
        )
        if trial.chunks == 1:
            outcome = f"{1e3 * on:.1f} ms. In one chunk there is nothing to overlap"
        else:
            outcome = (
                f"{1e3 * off:.1f} ms without overlap and {1e3 * on:.1f} ms with it: "
                f"{off / on:.2f} times the speed"
            )
        self._finding.value = marked(f"{volume} takes {outcome}.")
        if not self._bench.is_gpu:
            caution = " With no GPU, copies and FFTs compete for cores."
        else:
            caution = " Workers on one card share its bus." * (slabs > len(trial.devices))
        where = ", ".join(trial.devices)
        self._notice.rest_on(f"Measured just now on {where}, and equal to NumPy's.{caution}")
        self._notice.say("")
