"""The basic widgets from which every panel is made."""

import html
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ipywidgets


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


def line(*classes: str) -> Any:
    """Make a line of text. Its value is HTML, such as `marked` returns."""
    return styled(ipywidgets.HTML(), "line", *classes)


def button(text: str, action: Callable[[], None], **options: Any) -> Any:
    made = ipywidgets.Button(description=text, **options)
    made.on_click(lambda _: action())
    return styled(made, "button")


def toggles(options: Any, **more: Any) -> Any:
    """Make a row of buttons, of which one is selected."""
    return styled(ipywidgets.ToggleButtons(options=options, **more), "toggles")


def checkbox(text: str, value: bool = False) -> Any:
    return styled(ipywidgets.Checkbox(value, description=text, indent=False), "checkbox")


def entry(placeholder: str = "", value: str = "") -> Any:
    """Make a text box that reports its value when the user presses Enter or leaves it.

    Use this for every text box. A box that reports each key delays the last keys while the kernel
    is busy, and a click on a button can then reach the kernel before them.
    """
    return ipywidgets.Text(value, placeholder=placeholder, continuous_update=False)


def on_enter(box: Any, action: Callable[[], None], *, only_unchanged: bool = False) -> None:
    """Call `action` when the user presses Enter in an `entry`, after its value is updated.

    Pass `only_unchanged=True` if changes of the value are also watched, so that one Enter does not
    act twice.
    """
    styled(box, "enters")
    if only_unchanged:
        styled(box, "only-unchanged")
    box.on_msg(lambda _, message, __: action() if message.get("event") == "submit" else None)


def marked(text: object, kind: str = "") -> str:
    """Return `text` as escaped HTML, with the class `nabviz-<kind>`."""
    return f'<span class="nabviz-{kind}">{html.escape(str(text))}</span>'


def headed(title: str, text: object) -> str:
    """Return the HTML of a bold title followed by quiet text."""
    return f"<b>{html.escape(title)}</b> {marked(text, 'quiet')}"


def watch(widget: Any, action: Callable[[], None]) -> None:
    """Call `action` whenever the value changes, whether the user or the code changed it."""
    widget.observe(lambda _: action(), "value")


def show_only_if(widget: Any, condition: bool) -> None:
    widget.layout.display = None if condition else "none"


class Inputs:
    """Reports the user's changes to widgets, and ignores changes made inside `showing()`."""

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
