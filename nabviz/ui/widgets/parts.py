"""The plain widgets that every panel is made of."""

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
    """For a line of `marked` text."""
    return styled(ipywidgets.HTML(), "line", *classes)


def button(text: str, action: Callable[[], None], **options: Any) -> Any:
    made = ipywidgets.Button(description=text, **options)
    made.on_click(lambda _: action())
    return styled(made, "button")


def toggles(options: Any, **more: Any) -> Any:
    """Buttons side by side, of which one is down."""
    return styled(ipywidgets.ToggleButtons(options=options, **more), "toggles")


def checkbox(text: str, value: bool = False) -> Any:
    return styled(ipywidgets.Checkbox(value, description=text, indent=False), "checkbox")


def entry(placeholder: str = "", value: str = "") -> Any:
    """A text box that reports when the user presses Enter or leaves it.

    Use it for every text box. One that reports each key holds the last keys back while the kernel
    is busy, and a click on a button then overtakes them.
    """
    return ipywidgets.Text(value, placeholder=placeholder, continuous_update=False)


def on_enter(box: Any, action: Callable[[], None], *, only_unchanged: bool = False) -> None:
    """Call `action` when the user presses Enter in an `entry`, whose value is then up to date.

    `only_unchanged` is for a box whose value is watched too, so that one Enter does not act twice.
    """
    styled(box, "enters")
    if only_unchanged:
        styled(box, "only-unchanged")
    box.on_msg(lambda _, message, __: action() if message.get("event") == "submit" else None)


def marked(text: object, kind: str = "") -> str:
    """HTML for `text`, which stays text whatever it holds."""
    return f'<span class="nabviz-{kind}">{html.escape(str(text))}</span>'


def headed(title: str, text: object) -> str:
    return f"<b>{html.escape(title)}</b> {marked(text, 'quiet')}"


def watch(widget: Any, action: Callable[[], None]) -> None:
    """Call `action` whenever the value changes, by the user's hand or not."""
    widget.observe(lambda _: action(), "value")


def show_only_if(widget: Any, condition: bool) -> None:
    widget.layout.display = None if condition else "none"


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
