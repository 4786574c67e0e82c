"""A lesson's experiment as a widget, with its kernel's source beside the picture."""

from typing import Any, ClassVar

import ipywidgets
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.c_like import CudaLexer
from pygments.lexers.python import PythonLexer

from nabviz.course.experiments import Experiment, Outcome
from nabviz.course.listings import listing
from nabviz.gpu import choose_device
from nabviz.ui.plots.frames import Frame
from nabviz.ui.widgets.explorer import At, Control, Explorer
from nabviz.ui.widgets.parts import marked, show_only_if, styled

#: The values that an experiment returned, by name.
Values = dict[str, Any]
#: The data for a widget's figures, and their caption in plain text.
Drawn = tuple[Frame, str]


class Demo(Explorer):
    """The base class of the lessons' widgets.

    A subclass sets `experiment` and `controls`, and overrides `figures`, `draw` and `source`. The
    argument `at` of those methods has the position of each control as an attribute.
    """

    experiment: ClassVar[Experiment]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if hasattr(cls, "experiment"):
            cls.name = cls.experiment.name

    def __init__(self, device: str, *above: Any) -> None:
        """`above` are widgets to put over the figures."""
        self._device, self._is_live = device, choose_device(device).is_gpu
        self._outcomes: dict[tuple[Any, ...], Outcome] = {}
        self._code = styled(ipywidgets.HTML(), "listing", f"{self.name}-source")
        super().__init__(self._is_live, above, [self._code])

    def draw(self, values: Values, at: At) -> Drawn:
        """Return the figures' data and their caption. This runs in a background thread."""
        raise NotImplementedError

    @classmethod
    def source(cls, at: At) -> str:
        """Return the code to show beside the picture. If it is empty, the picture is wider."""
        return ""

    def is_wide(self, at: At) -> bool:
        """Return whether the picture or the source needs the whole width of a laptop's screen."""
        return False

    @classmethod
    def kernels(cls, file: str, *regions: str) -> str:
        """Return the named regions of a file in this lesson's folder, or else the whole file."""
        return listing(f"course/{cls.experiment.lesson}/{file}", *regions)

    def _input(self, control: Control) -> Any:
        positions = control.positions or self.experiment.knobs[control.key]
        return super()._input(control._replace(positions=positions))

    def _measure_again(self) -> None:
        self._outcomes.clear()
        self._refresh()

    def _knobs(self, at: At) -> dict[str, Any]:
        """Return the positions of the experiment's knobs at which to measure."""
        return {knob: getattr(at, knob) for knob in self.experiment.knobs}

    def _show(self, at: At) -> None:
        self._show_source(self.source(at))
        self._code.layout.flex = "1 1 740px" if self.is_wide(at) else "1 1 484px"  # 70 characters.
        knobs = self._knobs(at)
        key = tuple(knobs.values())
        outcome = self._outcomes.get(key)
        if outcome is None:
            self._notice.say("Measuring …" if self._is_live else "", "quiet")
            outcome = self._outcomes[key] = self.experiment.run(self._device, **knobs)
        frame, caption = self.draw(outcome.values, at)
        self._draw(frame)
        self._finding.value = marked(caption)
        self._rest(outcome.origin + ("" if self._is_live else ". A live run needs a GPU"))

    def _show_source(self, source: str) -> None:
        lexer = PythonLexer() if source.startswith(("# ", "def ")) else CudaLexer()
        coloured = highlight(source, lexer, HtmlFormatter(nowrap=True))
        # The lexer mistakes the variable name `thread` for a keyword of Microsoft's C.
        coloured = coloured.replace('<span class="kr">thread</span>', "thread")
        self._code.value = f'<pre class="nabviz-cuda">{coloured}</pre>'
        show_only_if(self._code, bool(source))
