"""Interrupting a notebook's kernel stops the work in the background, as it stops a cell.

Jupyter also interrupts a kernel before restarting it. Since the threads then stop, Python can exit
and clean up. If a thread kept running, Jupyter would kill the process.
"""

import asyncio
import sys
import threading
import weakref
from typing import Any

_EVENTS: weakref.WeakSet[threading.Event] = weakref.WeakSet()


def stop_event() -> threading.Event:
    """Return an event that asks a thread to stop. An interrupt of the kernel also sets it."""
    event = threading.Event()
    _EVENTS.add(event)
    return event


def _stop_all(*_: object) -> None:
    for event in list(_EVENTS):
        event.set()


def _after_cell(outcome: Any) -> None:
    """Stop all work if the cell was interrupted. An interrupted `await` leaves no outcome."""
    if outcome is None or isinstance(
        outcome.error_in_exec, KeyboardInterrupt | asyncio.CancelledError
    ):
        _stop_all()


# This runs on import, and so in a cell. A button's thread could not change a signal's handler.
_shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
if _shell is not None and hasattr(_shell, "kernel"):
    _shell.events.register("post_run_cell", _after_cell)
    # ipykernel installs this handler between cells, where it would otherwise ignore an interrupt.
    _shell.kernel.saved_sigint_handler = _stop_all
