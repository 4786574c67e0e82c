"""The base of every teaching widget: controls, figures, a conclusion and the data's origin."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import ipywidgets
from bokeh.layouts import column

from nabviz.ui.plots.frames import Frame
from nabviz.ui.widgets.bokeh_view import BokehView
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.parts import button, label, line, row, styled, toggles, watch
from nabviz.ui.widgets.worker import Worker

_STYLE = Path(__file__).with_name("explorer.css").read_text(encoding="utf-8")
#: The current value of each control, as an attribute that is named by the control's key.
At = SimpleNamespace


class Control(NamedTuple):
    """One control of an `Explorer`, with `first` as its initial value.

    It is a row of buttons if `first` is text, or if `positions` maps labels to values. Otherwise it
    is a slider.
    """

    key: str
    title: str
    first: Any
    #: The values to choose from. Omit them in a `Demo` if its experiment defines them.
    positions: Sequence[Any] | Mapping[str, Any] = ()
    #: Makes the text that a slider shows for a value.
    text: Callable[[Any], str] = "{:,}".format


class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """A teaching widget. A subclass sets `name` and `controls`, and has `figures` and `_show`."""

    name: str
    controls: Sequence[Control] = ()
    #: Whether the picture follows a slider while it is being dragged.
    follows_drags = True

    def __init__(
        self, measures: bool, above: Sequence[Any] = (), beside: Sequence[Any] = ()
    ) -> None:
        """`measures` adds a Measure again button. `above` and `beside` go around the figures."""
        self._notice = Notice()
        self._worker = Worker(self._fail)
        self.inputs = {each.key: self._input(each) for each in self.controls}
        figures = self.figures()
        self._views = [BokehView(column(figures, sizing_mode="stretch_width"))] if figures else []
        self._finding = line("finding", f"{self.name}-finding")
        knobs = [row(label(each.title), self.inputs[each.key]) for each in self.controls]
        again = [button("Measure again", self._measure_again)] if measures else []
        origin = row(styled(self._notice.widget, "grow", f"{self.name}-origin"), *again)
        picture = styled(ipywidgets.VBox([*above, *self._views, self._finding, origin]), "picture")
        super().__init__(
            [
                styled(ipywidgets.HTML(f"<style>{_STYLE}</style>"), "styles"),
                styled(ipywidgets.HBox(knobs), "knobs"),
                styled(ipywidgets.HBox([picture, *beside]), "beside"),
            ]
        )
        styled(self.add_class("nabviz"), "demo", f"{self.name}-demo")
        self._refresh()

    def figures(self) -> list[Any]:
        """Return the Bokeh figures, from top to bottom."""
        return []

    def _show(self, at: At) -> None:
        """Draw the figures for these values of the controls. This runs in a background thread."""
        raise NotImplementedError

    def wait(self) -> None:
        self._worker.wait()

    def __repr__(self) -> str:
        return f"<The course's {self.name}>"

    @property
    def _at(self) -> At:
        return At(**{key: widget.value for key, widget in self.inputs.items()})

    def _input(self, control: Control) -> Any:
        key, _, first, positions, text = control
        if isinstance(positions, Mapping):
            made = toggles(list(positions.items()), value=first)
        elif isinstance(first, str):
            made = toggles(list(positions), value=first)
        else:
            named = [(text(each), each) for each in positions]
            made = ipywidgets.SelectionSlider(
                options=named, value=first, continuous_update=self.follows_drags
            )
        watch(made, self._refresh)
        return styled(made, f"{self.name}-{key}", f"{self.name}-{key}-slider")

    def _refresh(self) -> None:
        self._worker.submit(partial(self._show, self._at))

    def _measure_again(self) -> None:
        self._refresh()

    def _draw(self, frame: Frame) -> None:
        for view in self._views:
            view.show(frame)

    def _rest(self, origin: str) -> None:
        """Clear any message, and show `origin`, which says where the data is from."""
        self._notice.set_default(origin)
        self._notice.say("")

    def _fail(self, error: BaseException) -> None:
        self._notice.fail(error)
