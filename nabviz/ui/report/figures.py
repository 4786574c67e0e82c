"""The tuner's figures, made to stand without a kernel."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from bokeh.core.serialization import Serializer
from bokeh.embed import json_item

from nabviz.ui.plots.frames import Frame


def drawing(frame: Frame, figure: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """JSON from which page.js draws `figure(*arguments)` and puts the frame's values in its models.

    No text from a file may go into a frame, since Bokeh would read `$$...$$` in it as maths.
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
    """Bokeh takes a few tenths of a second to build one, and a page has a dozen of four kinds."""
    return json_item(figure(*arguments))
