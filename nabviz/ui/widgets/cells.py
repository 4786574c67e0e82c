"""The base of widgets that own a run. Such a widget closes when its notebook cell is run again."""

import gc
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython

#: For each notebook cell: the ID of its latest execution, and the widgets that this made.
_BY_CELL: dict[str, tuple[str, list[Any]]] = {}


class Panel(ipywidgets.VBox):  # type: ignore[misc]
    """The outer box of the tuner or the monitor. A subclass stops its work in `_end`."""

    _closed = True

    def __init__(self, children: list[Any]) -> None:
        super().__init__(children)
        self.add_class("nabviz")
        self._closed = False

    def close(self) -> None:
        """Stop any run, and free the widget's memory. Closing it a second time does nothing.

        Examples
        --------
        >>> import nabviz
        >>> tuner = nabviz.tune(nabviz.simulate("source", 20, length=2500), device="cpu")
        >>> tuner.close()
        """
        if not self._closed:
            self._closed = True
            self._end()
            close_all(self)

    def __del__(self) -> None:
        """Do nothing. ipywidgets would call `close`, which can hang when Python exits."""

    def _end(self) -> None:
        raise NotImplementedError


def close_all(widget: Any) -> None:
    """Close a widget and all widgets inside it. ipywidgets closes only the outermost one."""
    own = getattr(widget, "layout", None), getattr(widget, "style", None)
    for part in (*getattr(widget, "children", ()), *own):
        if isinstance(part, ipywidgets.Widget):
            close_all(part)
    ipywidgets.Widget.close(widget)


def widgets_of_this_cell() -> list[Any]:
    """Close the widgets from earlier executions of this cell, and return the list for new ones."""
    shell: Any = get_ipython()
    kernel = getattr(shell, "kernel", None)
    request = kernel.get_parent() if kernel else {}
    cell = request.get("metadata", {}).get("cellId")
    if not cell:
        return []
    execution, widgets = _BY_CELL.get(cell, ("", []))
    if execution != request["header"]["msg_id"]:
        if widgets:
            while widgets:
                _discard(widgets.pop(), shell)
            # The widgets hold waveforms and refer to each other, so only this frees them.
            gc.collect()
        _BY_CELL[cell] = request["header"]["msg_id"], widgets
    return widgets


def _discard(widget: Any, shell: Any) -> None:
    """Close a widget, and remove it from `Out[n]` and `_n`, where IPython would keep it."""
    widget.close()
    outputs = shell.history_manager.output_hist
    for number in [number for number, value in outputs.items() if value is widget]:
        shell.drop_by_id({f"_{number}": outputs.pop(number)})
