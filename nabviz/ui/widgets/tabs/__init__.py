"""The tuner's tabs. Each is imported and built on its first visit, and works only while visible."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import ipywidgets

from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.parts import styled
from nabviz.ui.widgets.tabs.base import Actions, Snapshot, Tab

#: The tab "Fit" is the class `FitTab` in the module `fit`, and so on.
TITLES = (
    "Fit",
    "Optimise",
    "Calibrate",
    "Inspect",
    "Shape",
    "Noise",
    "Detector",
    "Flight",
    "Share",
)


class Tabs:
    def __init__(
        self, first: Any, actions: Actions, notice: Notice, need_result: Callable[[bool], None]
    ) -> None:
        """`need_result` is told whether the tab in view needs snapshots. The first does not."""
        self._actions, self._notice, self._need_result = actions, notice, need_result
        self._built: dict[int, Tab] = {}
        self._snapshot: Snapshot | None = None
        pages = [first, *(ipywidgets.VBox() for _ in TITLES)]
        self.widget = styled(ipywidgets.Tab(pages, titles=("Traces", *TITLES)), "tabs")
        self.widget.observe(lambda change: self._visit(change.new), "selected_index")

    def show(self, snapshot: Snapshot | None, *, refresh: bool = True) -> None:
        self._snapshot = snapshot
        for index, tab in list(self._built.items()):
            tab.snapshot = snapshot
            if refresh and index == self.widget.selected_index:
                tab.request_refresh()

    def show_waveform(self) -> None:
        """Tell the tab in view that the Waveform control has moved."""
        tab = self._built.get(self.widget.selected_index)
        if tab and tab.draws_waveform:
            tab.request_refresh()

    def wait(self) -> None:
        for tab in list(self._built.values()):
            tab.wait()

    def close(self) -> None:
        for tab in self._built.values():
            tab.close()

    def _visit(self, index: int | None) -> None:
        with self._notice.attempt():
            if index and index not in self._built:
                title = TITLES[index - 1]
                make = getattr(import_module(f"{__name__}.{title.lower()}"), f"{title}Tab")
                self._built[index] = tab = make(title.lower(), self._actions, self._notice)
                self.widget.children[index].children = [tab.widget]
            self._need_result(bool(index))
            if self._snapshot:
                self.show(self._snapshot)
