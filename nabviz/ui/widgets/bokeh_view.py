"""Any Bokeh layout as a widget. Its data is widget state, so a reload or a second view is right."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import anywidget
import bokeh
import numpy as np
import traitlets
from bokeh.embed import json_item
from bokeh.util.paths import static_path

from nabviz.ui.plots.frames import Frame
from nabviz.ui.plots.style import ADJUSTMENTS

Listener = Callable[[float, float], None]


class BokehView(anywidget.AnyWidget):
    # As text: given a path, anywidget would start a thread to watch the file.
    # Every panel has a plot, so the script and the styles of the plain widgets travel here too.
    _esm = ADJUSTMENTS + "".join(
        Path(__file__).with_name(name).read_text(encoding="utf-8")
        for name in ("parts.js", "bokeh_view.js")
    )
    _css = Path(__file__).with_name("tuner.css").read_text(encoding="utf-8")

    document = traitlets.Dict().tag(sync=True)
    #: By model name: a stamp that changes with the entry, and the properties to set.
    frame = traitlets.Dict().tag(sync=True)
    version = traitlets.Unicode(bokeh.__version__).tag(sync=True)
    #: The name of a range whose zooming is reported.
    watched = traitlets.Unicode().tag(sync=True)
    #: By Bokeh's name for an event, the names of the plots on which it is reported.
    events = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        figure: Any,
        watched: str = "",
        on_zoom: Listener | None = None,
        *,
        on_tap: Mapping[str, Listener] | None = None,
        on_select: Mapping[str, Listener] | None = None,
    ) -> None:
        """`on_zoom` gets the ends of the range `watched`. The others are by plot name: `on_tap`
        gets x and y, and `on_select` the ends of a drag with the plot's box select tool."""
        kinds = {"tap": on_tap or {}, "selectiongeometry": on_select or {}}
        self._listeners = {"zoom": {watched: on_zoom} if on_zoom else {}} | kinds
        events = {kind: list(plots) for kind, plots in kinds.items()}
        super().__init__(document=json_item(figure), watched=watched, events=events)
        self._stamp, self._showing = 0, threading.Lock()
        self._models = Counter(model.name for model in figure.references())
        self.on_msg(self._receive)

    def show(self, frame: Frame, *, again: bool = False) -> None:
        """Only models whose values differ are redrawn, unless `again`. Any thread may call this."""
        with self._showing:
            self._stamp += 1
            entries = dict(self.frame)
            for name, properties in frame.items():
                assert self._models[name] == 1, name  # Or only the browser would complain.
                values = _encoded(properties)
                if again or entries.get(name, {}).get("values") != values:
                    entries[name] = {"stamp": self._stamp, "values": values}
            self.frame = entries

    def _receive(self, _: Any, message: dict[str, Any], buffers: Any) -> None:
        if message["kind"] == "bokeh":
            # From the installed package, since a DAQ network has no internet.
            self.send({"kind": "bokeh"}, [(static_path() / "js" / "bokeh.min.js").read_bytes()])
            return
        pair = message["pair"]
        if None not in pair and (message["kind"] == "tap" or pair[0] < pair[1]):
            self._listeners[message["kind"]][message["name"]](*pair)


def _encoded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _encoded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encoded(item) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    if value.ndim == 2:
        return {"image_shape": value.shape, "pixels": value.astype("<f4").tobytes()}
    return value.astype("<f8").tobytes()
