"""Running a cell again closes the widgets that it made before, which stops their runs."""

import gc
from typing import Any

from IPython.core.getipython import get_ipython

#: By notebook cell: the execution that made its widgets, and those widgets.
_BY_CELL: dict[str, tuple[str, list[Any]]] = {}


def widgets_of_this_cell() -> list[Any]:
    """Add a new widget to this list. Those of the cell's earlier executions are now closed."""
    shell: Any = get_ipython()
    kernel = getattr(shell, "kernel", None)
    request = kernel.get_parent() if kernel else {}
    if not (cell := request.get("metadata", {}).get("cellId")):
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
