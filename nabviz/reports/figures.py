"""The tuner's figures, made to stand without a kernel."""

from typing import Any

from bokeh.embed import json_item

from nabviz.plots.style import Frame


def filled(layout: Any, *frames: Frame) -> Any:
    """`layout` with the frames' values in its models, as JSON that BokehJS draws.

    No text from a file may go into a figure, since Bokeh would read `$$...$$` in it as maths.
    """
    models = {model.name: model for model in layout.references()}
    for frame in frames:
        for name, values in frame.items():
            models[name].update(**values)
    return json_item(layout)
