"""Interrupting a notebook's kernel stops the work in the background, as it stops a cell.

A restart begins with an interrupt. So Python then exits by itself and cleans up, where a thread
that went on would have it killed.
"""

import asyncio
import sys
import threading
import weakref
from typing import Any

_EVENTS: weakref.WeakSet[threading.Event] = weakref.WeakSet()


def stop_event() -> threading.Event:
    """An event that asks a thread to stop. An interrupt of the kernel sets it too."""
    _EVENTS.add(event := threading.Event())
    return event


def _stop_all(*_: object) -> None:
    for event in list(_EVENTS):
        event.set()


def _after_cell(outcome: Any) -> None:
    """An interrupt reaches a cell that awaits as a cancellation, which leaves no outcome."""
    if outcome is None or isinstance(
        outcome.error_in_exec, KeyboardInterrupt | asyncio.CancelledError
    ):
        _stop_all()


# On import, which a cell causes: a button's thread could not change how a signal is handled.
_shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
if _shell is not None and hasattr(_shell, "kernel"):
    _shell.events.register("post_run_cell", _after_cell)
    # ipykernel installs this between cells, when otherwise it ignores an interrupt.
    _shell.kernel.saved_sigint_handler = _stop_all
