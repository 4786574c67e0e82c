"""One experiment as a widget: its knobs, its picture, and its kernel's source beside that."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import ipywidgets
from bokeh.layouts import column
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.c_like import CudaLexer
from pygments.lexers.python import PythonLexer

from nabviz import lessons
from nabviz.gpu import choose_device
from nabviz.lessons.experiments import Experiment, Outcome
from nabviz.lessons.listings import listing
from nabviz.plots.style import Frame
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.parts import Latest, Notice, button, label, marked, row, styled, toggles

_STYLE = Path(__file__).with_name("course.css").read_text(encoding="utf-8")

#: An outcome's values, by name.
Values = dict[str, Any]
#: Each control's position, as an attribute named by its key.
At = SimpleNamespace
#: A frame, and its caption in plain text.
Drawn = tuple[Frame, str]


class Control(NamedTuple):
    key: str
    title: str
    first: Any
    #: Left out for a knob of the experiment. The others choose what to draw, and measure nothing.
    positions: Sequence[Any] = ()


class Demo(ipywidgets.VBox):  # type: ignore[misc]
    """A subclass has an experiment and controls, and overrides `figures`, `draw` and `source`."""

    experiment: ClassVar[Experiment]
    controls: ClassVar[Sequence[Control]] = ()

    def __init__(self, device: str, *above: Any) -> None:
        """`above` are widgets to put over the figures."""
        self.name, self._device, self._notice = self.experiment.name, device, Notice()
        self._is_live = choose_device(device).is_gpu
        self._tasks = Latest(self._notice.fail)
        self._outcomes: dict[tuple[Any, ...], Outcome] = {}
        self.inputs = {each.key: self._input(each) for each in self.controls}
        figures = self.figures()
        self._views = [BokehView(column(figures, sizing_mode="stretch_width"))] if figures else []
        self._caption = styled(ipywidgets.HTML(), "line", "finding", f"{self.name}-finding")
        self._code = styled(ipywidgets.HTML(), "listing", f"{self.name}-source")
        knobs = [row(label(each.title), self.inputs[each.key]) for each in self.controls]
        again = [button("Measure again", self._measure_again)] * self._is_live
        origin = row(styled(self._notice.widget, "grow", f"{self.name}-origin"), *again)
        picture = styled(ipywidgets.VBox([*above, *self._views, self._caption, origin]), "picture")
        super().__init__(
            [
                styled(ipywidgets.HTML(f"<style>{_STYLE}</style>"), "styles"),
                styled(ipywidgets.HBox(knobs), "knobs"),
                styled(ipywidgets.HBox([picture, self._code]), "beside"),
            ]
        )
        styled(self.add_class("nabviz"), "demo", f"{self.name}-demo")
        self._refresh()

    def figures(self) -> list[Any]:
        """Bokeh figures, from the top down."""
        return []

    def draw(self, values: Values, at: At) -> Drawn:
        """It is called in the background."""
        raise NotImplementedError

    def source(self, at: At) -> str:
        """The code to show beside the picture. With none, the picture is wide."""
        return ""

    def is_wide(self, at: At) -> bool:
        """Whether the picture or the source needs a laptop's whole width."""
        return False

    def kernels(self, file: str, *names: str) -> str:
        """The source of functions in one of this lesson's files."""
        return listing(Path(lessons.__file__).parent / self.experiment.lesson / file, *names)

    def wait(self) -> None:
        self._tasks.wait()

    def __repr__(self) -> str:
        return f"<Demo: {self.name}>"

    def _input(self, control: Control) -> Any:
        key, _, first, positions = control
        options = list(positions or self.experiment.knobs[key])
        if isinstance(first, str):
            made = toggles(options, value=first)
        else:
            named = [(f"{each:,}", each) for each in options]
            made = ipywidgets.SelectionSlider(options=named, value=first)
        made.observe(lambda _: self._refresh(), "value")
        return styled(made, f"{self.name}-{key}", f"{self.name}-{key}-slider")

    def _measure_again(self) -> None:
        self._outcomes.clear()
        self._refresh()

    def _refresh(self) -> None:
        at = At(**{key: widget.value for key, widget in self.inputs.items()})
        self._tasks.submit(lambda: self._show(at))

    def _show(self, at: At) -> None:
        self._list(self.source(at))
        self._code.layout.flex = "1 1 740px" if self.is_wide(at) else "1 1 484px"  # 70 characters.
        knobs = {knob: getattr(at, knob) for knob in self.experiment.knobs}
        if (outcome := self._outcomes.get(key := tuple(knobs.values()))) is None:
            self._notice.say("Measuring …" * self._is_live, "quiet")
            outcome = self._outcomes[key] = self.experiment.run(self._device, **knobs)
        frame, caption = self.draw(outcome.values, at)
        for view in self._views:
            view.show(frame)
        self._caption.value = marked(caption)
        self._notice.rest_on(outcome.origin + ". A live run needs a GPU" * (not self._is_live))
        self._notice.say("")

    def _list(self, source: str) -> None:
        lexer = PythonLexer() if source.startswith(("# ", "def ")) else CudaLexer()
        coloured = highlight(source, lexer, HtmlFormatter(nowrap=True))
        # The lexer takes this name for one of Microsoft's keywords.
        coloured = coloured.replace('<span class="kr">thread</span>', "thread")
        self._code.value = f'<pre class="nabviz-cuda">{coloured}</pre>'
        self._code.layout.display = None if source else "none"
