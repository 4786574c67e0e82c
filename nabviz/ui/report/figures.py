"""Stores the tuner's figures as JSON, so that a page can draw them without a kernel."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from bokeh.core.serialization import Serializer
from bokeh.embed import json_item

from nabviz.ui.plots.frames import Frame


def drawing(frame: Frame, figure: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Return the JSON from which page.js draws `figure(*arguments)`, filled with `frame`.

    No text from a file may go into a frame, because Bokeh would read `$$...$$` in it as maths.
    """
    encode = Serializer(deferred=False).encode
    changes = [
        (name, attribute, encode(value))
        for name, values in frame.items()
        for attribute, value in values.items()
    ]
    return {"empty": _empty(figure, *arguments), "changes": changes}


@lru_cache(maxsize=16)
def _empty(figure: Callable[..., Any], *arguments: Any) -> Any:
    """Build a figure once. That takes a few tenths of a second, and a page has a dozen figures.

    They are of only four kinds, so the cache saves most of the time.
    """
    return json_item(figure(*arguments))
