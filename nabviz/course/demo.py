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

#: An outcome's values, by name.
Values = dict[str, Any]
#: A frame, and its caption in plain text.
Drawn = tuple[Frame, str]


class Demo(Explorer):
    """A subclass has an experiment and controls, and overrides `figures`, `draw` and `source`."""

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
        """It is called in the background."""
        raise NotImplementedError

    @classmethod
    def source(cls, at: At) -> str:
        """The code to show beside the picture. With none, the picture is wide."""
        return ""

    def is_wide(self, at: At) -> bool:
        """Whether the picture or the source needs a laptop's whole width."""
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

    def _show(self, at: At) -> None:
        self._list(self.source(at))
        self._code.layout.flex = "1 1 740px" if self.is_wide(at) else "1 1 484px"  # 70 characters.
        knobs = {knob: getattr(at, knob) for knob in self.experiment.knobs}
        if (outcome := self._outcomes.get(key := tuple(knobs.values()))) is None:
            self._notice.say("Measuring …" * self._is_live, "quiet")
            outcome = self._outcomes[key] = self.experiment.run(self._device, **knobs)
        frame, caption = self.draw(outcome.values, at)
        self._draw(frame)
        self._finding.value = marked(caption)
        self._rest(outcome.origin + ". A live run needs a GPU" * (not self._is_live))

    def _list(self, source: str) -> None:
        lexer = PythonLexer() if source.startswith(("# ", "def ")) else CudaLexer()
        coloured = highlight(source, lexer, HtmlFormatter(nowrap=True))
        # The lexer takes this name for one of Microsoft's keywords.
        coloured = coloured.replace('<span class="kr">thread</span>', "thread")
        self._code.value = f'<pre class="nabviz-cuda">{coloured}</pre>'
        show_only_if(self._code, bool(source))
