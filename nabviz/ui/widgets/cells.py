"""A widget that owns a run, and closes when the cell that made it is run again."""

import gc
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython

#: By notebook cell: the execution that made its widgets, and those widgets.
_BY_CELL: dict[str, tuple[str, list[Any]]] = {}


class Panel(ipywidgets.VBox):  # type: ignore[misc]
    """A subclass ends its work in `_end`."""

    _closed = True

    def __init__(self, children: list[Any]) -> None:
        super().__init__(children)
        self.add_class("nabviz")
        self._closed = False

    def close(self) -> None:
        """Stop any run, and give back the memory that is held."""
        if not self._closed:
            self._closed = True
            self._end()
            _close_all(self)

    def __del__(self) -> None:
        """ipywidgets would close it here, which at exit may wait for threads that no longer run."""

    def _end(self) -> None:
        raise NotImplementedError


def _close_all(widget: Any) -> None:
    """ipywidgets closes only the outermost."""
    own = getattr(widget, "layout", None), getattr(widget, "style", None)
    for part in (*getattr(widget, "children", ()), *own):
        if isinstance(part, ipywidgets.Widget):
            _close_all(part)
    ipywidgets.Widget.close(widget)


def widgets_of_this_cell() -> list[Any]:
    """Add a new widget to this list. Those of the cell's earlier executions are now closed."""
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
            gc.collect()  # Widgets refer to each other, and hold waveforms.
        _BY_CELL[cell] = request["header"]["msg_id"], widgets
    return widgets


def _discard(widget: Any, shell: Any) -> None:
    """IPython keeps a cell's last value for ever, as `Out[n]` and `_n`."""
    widget.close()
    outputs = shell.history_manager.output_hist
    for number in [number for number, value in outputs.items() if value is widget]:
        shell.drop_by_id({f"_{number}": outputs.pop(number)})
