"""The Shape tab's histogram, the menus that choose its axes, and the box that is drawn on it."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import ipywidgets
import xarray as xr

from nabviz.analysis.inputs import Window
from nabviz.analysis.selection.distributions import (
    Distribution,
    Quantity,
    distribution,
    numeric_columns,
    rounded_window,
    steadied,
)
from nabviz.ui.plots.frames import span
from nabviz.ui.plots.shape import box_frame, histogram_figure, histogram_frame
from nabviz.ui.widgets.bokeh_view import BokehView
from nabviz.ui.widgets.parts import label, row, show_only_if, styled
from nabviz.ui.widgets.tabs.base import TabCache

#: The names of the figures, by their number of quantities.
_FIGURES = {1: "shape_1d", 2: "shape_2d"}
_MENUS = {"y": "counts", "y-over": "1", "x": "", "x-over": "1"}


class HistogramView:
    def __init__(self, on_change: Callable[[], None], on_box: Callable[[], None]) -> None:
        """`on_change` is called when the view needs another `show`, and `on_box` for a new box."""
        self._on_change, self._on_box, self._lock = on_change, on_box, threading.RLock()
        #: The column in each menu, or "". It is kept while the result lacks that column.
        self._chosen = dict.fromkeys(_MENUS, "") | {"x": "energy"}
        self.is_chosen_by_user = False
        self._shown: dict[str, str] = {}
        self._is_listing = False
        self._menus = {name: self._menu(name) for name in _MENUS}
        #: The quantities that are drawn, with x first, their ranges, and the ranges after a zoom.
        self._keys: list[str] = []
        self._limits: list[Window] = []
        self._zoomed: list[Window] = []
        self.box: dict[str, Window] = {}
        self._cache = TabCache()
        self._views = {count: self._view(count) for count in _FIGURES}
        show_only_if(self._views[2], False)
        y, y_over, x, x_over = self._menus.values()
        self.controls = row(
            row(label("Plot"), y, label("÷"), y_over), row(label("against"), x, label("÷"), x_over)
        )
        styled(self.controls, "groups")
        self.widget = ipywidgets.VBox(list(self._views.values()))

    def _menu(self, name: str) -> Any:
        def changed(change: Any) -> None:
            if not self._is_listing and change.new not in (None, self._shown.get(name)):
                self._shown[name] = self._chosen[name] = change.new
                self.is_chosen_by_user = True
                self._on_change()

        menu = styled(ipywidgets.Dropdown(), f"shape-{name}", width=128)
        menu.observe(changed, "value")
        return menu

    def _view(self, count: int) -> BokehView:
        plot = f"{_FIGURES[count]}_plot"
        return BokehView(
            histogram_figure(_FIGURES[count], count == 2),
            on_tap={plot: lambda x, y: self.set_box([])},
            on_box={plot: partial(self._corners, self.set_box)},
            on_ranges={plot: partial(self._corners, self._zoom)},
        )

    def _corners(self, action: Callable[[list[Window]], None], *ends: float) -> None:
        action([(ends[0], ends[1]), (ends[2], ends[3])][: len(self._keys)])

    def set_box(self, ends: Sequence[Window]) -> None:
        with self._lock:
            pairs = zip(self._keys, ends, strict=False)
            box: dict[str, Window] = {}
            for key, (low, high) in pairs:
                low, high = rounded_window(low, high)
                earlier = box.get(key, (low, high))  # Both axes may show the same quantity.
                low = max(low, earlier[0])
                box[key] = low, max(min(high, earlier[1]), low)
            self.box = box
        self._on_box()

    def _zoom(self, ends: list[Window]) -> None:
        self._zoomed = [] if ends == self._limits else ends
        self._on_change()

    def choose(self, x: str, y: str = "", y_over: str = "") -> None:
        self._chosen = {"y": y, "y-over": y_over, "x": x, "x-over": ""}

    def rename(self, names: Mapping[str, str]) -> None:
        """Follow columns that have new names. The box stays."""

        def renamed(key: str) -> str:
            return "/".join(names.get(part, part) for part in key.split("/"))

        with self._lock:
            self._chosen = {menu: renamed(name) for menu, name in self._chosen.items()}
            self._keys = list(map(renamed, self._keys))
            self.box = {renamed(key): ends for key, ends in self.box.items()}

    def forget(self) -> None:
        """Drop the box and the ranges, as they were for other waveforms."""
        with self._lock:
            self._keys, self.box, self._cache = [], {}, TabCache()

    def show(self, result: xr.Dataset, first: Sequence[str]) -> Distribution:
        """Draw the chosen columns of `result`. The menus list the columns in `first` first."""
        keys = self._list(list(dict.fromkeys([*first, *numeric_columns(result)])))
        # A drag also refreshes the tab before its result is there. That must not delay the result.
        drawn = keys, self._zoomed, self.box
        return self._cache.get("counts", result, drawn, lambda: self._draw(result, keys))

    def _draw(self, result: xr.Dataset, keys: list[str]) -> Distribution:
        quantities, flags = [Quantity.of(result, key) for key in keys], result["flags"].to_numpy()
        name, view = _FIGURES[len(keys)], self._views[len(keys)]
        with self._lock:
            if keys != self._keys:
                self._keys, self._limits, self._zoomed, self.box = keys, [], [], {}
            if not self._zoomed:
                before: Sequence[Window | None] = self._limits or [None] * len(keys)
                limits = [
                    steadied(shown, each.natural_limits(flags))
                    for each, shown in zip(quantities, before, strict=True)
                ]
                if limits != self._limits:
                    ranges = zip("xy", limits, strict=False)
                    view.show({f"{name}_{axis}": span(*ends) for axis, ends in ranges}, again=True)
                self._limits = limits
            limits, box = self._zoomed or self._limits, self.box
        bins = round(min(max(1.6 * len(flags) ** 0.42, 30), 160)) * (3 - len(keys))
        counted = distribution(quantities, flags, limits, bins)
        ends = [box[key] for key in keys if key in box]
        view.show(histogram_frame(name, counted, quantities) | box_frame(name, ends))
        for each in self._views.values():
            show_only_if(each, each is view)
        return counted

    def _list(self, columns: list[str]) -> list[str]:
        """Fill the menus, and return the quantities to draw."""
        shown = {menu: name if name in columns else "" for menu, name in self._chosen.items()}
        if not shown["x"]:
            shown["x"], shown["x-over"] = "energy", ""
        if not shown["y"]:
            shown["y-over"] = ""
        for name, menu in self._menus.items():
            options = [(_MENUS[name], "")] if _MENUS[name] else []
            options += [(column, column) for column in columns]
            if list(menu.options) != options:
                self._is_listing = True
                try:
                    # The browser must get the new options and their index in one message.
                    with menu.hold_sync():
                        menu.options = options
                        menu.value = shown[name]
                finally:
                    self._is_listing = False
            if self._shown.get(name) != shown[name]:
                self._shown[name] = shown[name]
                menu.value = shown[name]
        self._menus["y-over"].disabled = not shown["y"]
        ratios = ("/".join(filter(None, (shown[axis], shown[f"{axis}-over"]))) for axis in "xy")
        return list(filter(None, ratios))
