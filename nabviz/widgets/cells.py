"""Running a cell again closes the widgets that it made before, which stops their runs."""

from typing import Any

from IPython.core.getipython import get_ipython

#: By notebook cell: the execution that made its widgets, and those widgets.
_BY_CELL: dict[str, tuple[str, list[Any]]] = {}


def widgets_of_this_cell() -> list[Any]:
    """Add a new widget to this list. Those of the cell's earlier executions are now closed."""
    kernel = getattr(get_ipython(), "kernel", None)
    request = kernel.get_parent() if kernel else {}
    if not (cell := request.get("metadata", {}).get("cellId")):
        return []
    execution, widgets = _BY_CELL.get(cell, ("", []))
    if execution != request["header"]["msg_id"]:
        while widgets:
            widgets.pop().close()
        _BY_CELL[cell] = request["header"]["msg_id"], widgets
    return widgets
