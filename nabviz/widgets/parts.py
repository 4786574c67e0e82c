"""Small pieces that the tuner's panels share."""

import html
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ipywidgets

from nabviz.errors import NabvizError, NabvizWarning, first_line


def styled(widget: Any, *classes: str, width: int | None = None) -> Any:
    """Give a widget classes from tuner.css. Tests find widgets by their classes too."""
    for name in classes:
        widget.add_class(f"nabviz-{name}")
    if width:
        widget.layout.width = f"{width}px"
    return widget


def row(*children: Any) -> Any:
    return styled(ipywidgets.HBox(children), "row")


def label(text: str, width: int | None = None) -> Any:
    return styled(ipywidgets.Label(text), width=width)


def button(text: str, action: Callable[[], None], **options: Any) -> Any:
    made = ipywidgets.Button(description=text, **options)
    made.on_click(lambda _: action())
    return styled(made, "button")


def toggles(options: Any, **more: Any) -> Any:
    """Buttons side by side, of which one is down."""
    return styled(ipywidgets.ToggleButtons(options=options, **more), "toggles")


def checkbox(text: str, value: bool = False) -> Any:
    return styled(ipywidgets.Checkbox(value, description=text, indent=False), "checkbox")


def entry(placeholder: str = "") -> Any:
    """A text box that reports when the user presses Enter or leaves it."""
    return ipywidgets.Text(placeholder=placeholder, continuous_update=False)


def marked(text: object, kind: str = "") -> str:
    """HTML for `text`, which stays text whatever it holds."""
    return f'<span class="nabviz-{kind}">{html.escape(str(text))}</span>'


def show_only_if(widget: Any, condition: bool) -> None:
    widget.layout.display = None if condition else "none"


def close_all(widget: Any) -> None:
    """Close a widget with everything in it; ipywidgets closes only the outermost."""
    own = getattr(widget, "layout", None), getattr(widget, "style", None)
    for part in (*getattr(widget, "children", ()), *own):
        if isinstance(part, ipywidgets.Widget):
            close_all(part)
    ipywidgets.Widget.close(widget)


class Inputs:
    """Tells the user's changes from those that the code makes to show a new state."""

    def __init__(self) -> None:
        self._showing = 0

    def on_change(self, widget: Any, action: Callable[[Any], None]) -> None:
        widget.observe(lambda change: None if self._showing else action(change.new), "value")

    @contextmanager
    def showing(self) -> Iterator[None]:
        self._showing += 1
        try:
            yield
        finally:
            self._showing -= 1


class Notice:
    """The one line on which errors and warnings appear. With none, it says what is open."""

    def __init__(self) -> None:
        self.widget = styled(ipywidgets.HTML(), "line", "notice")
        self._said = self._resting = ""

    def rest_on(self, text: str) -> None:
        self._resting = marked(text, "quiet")
        self.widget.value = self._said or self._resting

    def say(self, text: object, kind: str = "warning") -> None:
        self._said = marked(text, kind) if text else ""
        self.widget.value = self._said or self._resting

    def fail(self, error: BaseException) -> None:
        if isinstance(error, NabvizError):
            self.say(error, "error")
        else:  # A fault in nabviz. The whole story goes to the log.
            traceback.print_exception(error)
            self.say(f"{type(error).__name__}: {first_line(error)}", "error")

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Around what the user asked for: clears the line, then shows whatever goes wrong."""
        self.say("")
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", NabvizWarning)
                yield
        except Exception as error:
            self.fail(error)
        else:
            if told := [str(w.message) for w in caught if w.category is NabvizWarning]:
                self.say(". ".join(dict.fromkeys(told)))


class Latest:
    """Runs tasks one at a time in the background, skipping any that a newer one has overtaken."""

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error, self._lock = on_error, threading.Lock()
        self._task: Callable[[], None] | None = None
        self._thread: threading.Thread | None = None

    def submit(self, task: Callable[[], None]) -> None:
        with self._lock:
            self._task = task
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="nabviz-tuner")
                self._thread.start()

    def wait(self) -> None:
        while thread := self._thread:
            thread.join()

    def _work(self) -> None:
        while True:
            with self._lock:
                task, self._task = self._task, None
                if task is None:
                    self._thread = None
                    return
            try:
                task()
            except Exception as error:
                self._on_error(error)
