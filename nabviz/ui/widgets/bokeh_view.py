"""Shows any Bokeh layout as a widget.

The plotted data is part of the widget's state, so a reloaded page or a second view shows it too.
"""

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
BoxListener = Callable[[float, float, float, float], None]
DragListener = Callable[[int, Any, float, bool], None]


class BokehView(anywidget.AnyWidget):
    # The script is given as text, because anywidget would start a thread to watch a path. Every
    # panel has a plot, so this widget also carries the script and styles of the basic widgets.
    _esm = ADJUSTMENTS + "".join(
        Path(__file__).with_name(name).read_text(encoding="utf-8")
        for name in ("parts.js", "drag_marks.js", "bokeh_view.js")
    )
    _css = Path(__file__).with_name("tuner.css").read_text(encoding="utf-8")

    document = traitlets.Dict().tag(sync=True)
    #: For each model's name: the properties to set, and a stamp that changes when they change.
    frame = traitlets.Dict().tag(sync=True)
    version = traitlets.Unicode(bokeh.__version__).tag(sync=True)
    #: The name of the range whose zooming is reported to `on_zoom`.
    watched = traitlets.Unicode().tag(sync=True)
    #: For each kind of gesture: the names of the plots that report it.
    events = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        figure: Any,
        watched: str = "",
        on_zoom: Listener | None = None,
        *,
        on_tap: Mapping[str, Listener] | None = None,
        on_select: Mapping[str, Listener] | None = None,
        on_box: Mapping[str, BoxListener] | None = None,
        on_ranges: Mapping[str, BoxListener] | None = None,
        on_drag: Mapping[str, DragListener] | None = None,
    ) -> None:
        """`on_zoom` gets the two ends of the range that is named `watched`.

        `on_tap` and `on_select` map a plot's name to a listener. A tap gives x and y. A drag with
        the box select tool gives its two ends. `on_box` gets all four edges of that box, and
        `on_ranges` those of the plot after a zoom. `on_drag` is described in drag_marks.js.
        """
        kinds: dict[str, Mapping[str, Any]] = {
            "tap": on_tap or {},
            "selectiongeometry": on_select or {},
            "box": on_box or {},
            "ranges": on_ranges or {},
            "drag": on_drag or {},
        }
        self._listeners: dict[str, Mapping[str, Any]] = {
            "zoom": {watched: on_zoom} if on_zoom else {}
        } | kinds
        events = {kind: list(plots) for kind, plots in kinds.items()}
        super().__init__(document=json_item(figure), watched=watched, events=events)
        self._stamp, self._showing = 0, threading.Lock()
        self._models = Counter(model.name for model in figure.references())
        self.on_msg(self._receive)

    def show(self, frame: Frame, *, again: bool = False) -> None:
        """Send a frame to the browser. This may be called from any thread.

        Only the models whose values have changed are redrawn, unless `again` is True.
        """
        with self._showing:
            self._stamp += 1
            entries = dict(self.frame)
            for name, properties in frame.items():
                # Without this check, only the browser would report a wrong name.
                assert self._models[name] == 1, name
                values = _encoded(properties)
                if again or entries.get(name, {}).get("values") != values:
                    entries[name] = {"stamp": self._stamp, "values": values}
            self.frame = entries

    def _receive(self, _: Any, message: dict[str, Any], buffers: Any) -> None:
        if message["kind"] == "bokeh":
            # BokehJS comes from the installed package, because a DAQ network has no internet.
            self.send({"kind": "bokeh"}, [(static_path() / "js" / "bokeh.min.js").read_bytes()])
            return
        pair = message["pair"]
        try:
            if None not in pair and (message["kind"] in ("tap", "drag") or pair[0] < pair[1]):
                self._listeners[message["kind"]][message["name"]](*pair)
        finally:
            if message["kind"] == "drag":
                self.send({"kind": "dragged"})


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
