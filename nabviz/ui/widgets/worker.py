"""A background thread for tasks of which only the newest matters."""

import threading
from collections.abc import Callable

from nabviz.hdf5_lock import lending_h5py


class Worker:
    """Runs one task at a time in the background. A new task replaces any that is still waiting."""

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error, self._lock = on_error, threading.Lock()
        self._task: Callable[[], None] | None = None
        self._thread: threading.Thread | None = None

    def submit(self, task: Callable[[], None]) -> None:
        with self._lock:
            self._task = task
            if self._thread is None:
                thread = threading.Thread(target=self._work, name="nabviz-widget")
                thread.start()
                self._thread = thread

    def wait(self) -> None:
        """Wait until no task is running or waiting. Other threads may submit tasks meanwhile."""
        while True:
            with self._lock:  # Without it, a thread that `submit` is starting would be missed.
                thread = self._thread
            if thread is None:
                return
            with lending_h5py():
                thread.join()

    def _work(self) -> None:
        while True:
            with self._lock:
                task, self._task = self._task, None
                if task is None:
                    self._thread = None
                    return
            try:
                task()
            except Exception as error:
                self._on_error(error)
