"""One experiment as a widget: its knobs, its picture, and its kernel's source beside that."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import ipywidgets
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.c_like import CudaLexer
from pygments.lexers.python import PythonLexer

from nabviz.gpu import choose_device
from nabviz.lessons.experiments import Experiment, Outcome
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.parts import Latest, Notice, button, label, marked, row, styled, toggles

_STYLE = Path(__file__).with_name("course.css").read_text(encoding="utf-8")


def code_html(source: str) -> str:
    lexer = PythonLexer() if source.startswith(("# ", "def ")) else CudaLexer()
    coloured = highlight(source, lexer, HtmlFormatter(nowrap=True))
    # The lexer takes this name for one of Microsoft's keywords.
    coloured = coloured.replace('<span class="kr">thread</span>', "thread")
    return f'<pre class="nabviz-cuda">{coloured}</pre>'


class Demo(ipywidgets.VBox):  # type: ignore[misc]
    """A subclass names its experiment, and overrides `build`, `draw` and `source`."""

    #: What `course.show` takes, and the start of its controls' CSS classes.
    name: ClassVar[str]
    experiment: ClassVar[Experiment]
    #: By control: its title and first position. Those that are not the experiment's knobs give
    #: their positions third, and choose what to draw without measuring again.
    controls: ClassVar[Mapping[str, tuple[Any, ...]]] = {}

    def __init__(self, device: str) -> None:
        self._device, self._notice = device, Notice()
        self._tasks = Latest(self._notice.fail)
        self._outcomes: dict[tuple[Any, ...], Outcome] = {}
        self.inputs = {key: self._control(key, *rest) for key, (_, *rest) in self.controls.items()}
        self._caption = styled(ipywidgets.HTML(), "line", "finding", f"{self.name}-finding")
        self._code = styled(ipywidgets.HTML(), "listing", f"{self.name}-source")
        knobs = [row(label(self.controls[key][0]), widget) for key, widget in self.inputs.items()]
        self._is_live = choose_device(device).is_gpu
        again = [button("Measure again", self._measure_again)] * self._is_live
        origin = row(styled(self._notice.widget, "grow", f"{self.name}-origin"), *again)
        picture = styled(ipywidgets.VBox([*self.build(), self._caption, origin]), "picture")
        super().__init__(
            [
                styled(ipywidgets.HTML(f"<style>{_STYLE}</style>"), "styles"),
                styled(ipywidgets.HBox(knobs), "knobs"),
                styled(ipywidgets.HBox([picture, self._code]), "beside"),
            ]
        )
        self.add_class("nabviz")
        styled(self, "demo", f"{self.name}-demo")
        self.refresh()

    def build(self) -> Sequence[BokehView | Any]:
        """The widgets of the picture, from the top down."""
        raise NotImplementedError

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        """Show one outcome's values, and say in plain text what they show. In the background."""
        raise NotImplementedError

    def source(self, **positions: Any) -> str:
        """The code to show beside it, from `lessons.listings`. With none, the picture is wide."""
        return ""

    def refresh(self) -> None:
        positions = {key: widget.value for key, widget in self.inputs.items()}
        self._tasks.submit(lambda: self._show(positions))

    def wait(self) -> None:
        self._tasks.wait()

    def __repr__(self) -> str:
        return f"<Demo: {self.name}>"

    def _control(self, key: str, first: Any, positions: Sequence[Any] | None = None) -> Any:
        options = list(self.experiment.knobs[key] if positions is None else positions)
        if isinstance(first, bool):
            made = toggles([("Yes" if each else "No", each) for each in options], value=first)
        elif isinstance(first, str):
            wide = sum(map(len, options)) > 50
            made = (ipywidgets.Dropdown if wide else toggles)(options=options, value=first)
        else:
            named = [(f"{each:,}", each) for each in options]
            made = ipywidgets.SelectionSlider(options=named, value=first)
        made.observe(lambda _: self.refresh(), "value")
        return styled(made, f"{self.name}-{key}", f"{self.name}-{key}-slider")

    def _measure_again(self) -> None:
        self._outcomes.clear()
        self.refresh()

    def _show(self, positions: dict[str, Any]) -> None:
        source = self.source(**positions)
        self._code.value, self._code.layout.display = code_html(source), None if source else "none"
        # Long lines ask for more room, and so go under the picture if the window is narrow.
        longest = max(map(len, source.splitlines()), default=0)
        self._code.layout.flex = f"1 1 {max(490, 20 + 6.7 * longest):.0f}px"
        knobs = {knob: positions[knob] for knob in self.experiment.knobs}
        if (outcome := self._outcomes.get(key := tuple(knobs.values()))) is None:
            self._notice.say("Measuring …" * self._is_live, "quiet")
            outcome = self._outcomes[key] = self.experiment.run(self._device, **knobs)
        self._caption.value = marked(self.draw(outcome.values, **positions))
        self._notice.rest_on(outcome.origin + ". Running it live needs a GPU" * (not self._is_live))
        self._notice.say("")
