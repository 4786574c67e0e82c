"""The thread that writes a follower's results, so that a slow disk does not delay the filtering."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from queue import Queue

from nabviz.runs.output import result_name
from nabviz.runs.store import ResultStore

Task = Callable[[], object]

#: If this many tasks are queued, the follower waits, because each task may hold a result in memory.
_MAX_QUEUED_TASKS = 32


class ResultWriter:
    """Makes all of a follower's changes to the store, in the order in which they were requested."""

    def __init__(self, store: ResultStore, attempt: Callable[[Task], None]) -> None:
        """Start the thread. `attempt` calls a task, and handles any error from it."""
        self._store = store
        #: For each input that cannot have a result, the reason.
        self.refusals: dict[Path, str] = {}
        #: The inputs that have been passed to `admit`.
        self.known: set[Path] = set()
        self._names: dict[str, Path] = {}
        self._tasks: Queue[Task | None] = Queue(_MAX_QUEUED_TASKS)
        self._thread = threading.Thread(target=self._serve, args=(attempt,), name="nabviz-writer")
        self._thread.start()

    def _serve(self, attempt: Callable[[Task], None]) -> None:
        while task := self._tasks.get():
            attempt(task)
            del task  # This frees the task's result before the next task comes.
            self._tasks.task_done()

    def admit(self, paths: Sequence[Path]) -> None:
        is_first = not self.known
        self.known.update(paths)
        self._tasks.put(partial(self._admit, paths))
        # The first files may have results under other names. Wait until those are renamed, so that
        # they can be reused.
        if is_first:
            self._tasks.join()

    def _admit(self, paths: Sequence[Path]) -> None:
        for path in paths:
            name = result_name(path)
            first = self._names.setdefault(name, path)
            if first != path:
                self.refusals[path] = f"{path} and {first.name} would both be written to {name}"
        self.refusals.update(self._store.admit([p for p in paths if p not in self.refusals]))

    def rename(self, old: Path, new: Path) -> None:
        def task() -> None:
            was_refused = self.refusals.pop(old, "")
            if self._names.get(result_name(old)) == old:
                del self._names[result_name(old)]
            if not was_refused:
                self._store.rename(old, new)

        self.known.discard(old)
        self._tasks.put(task)
        self._tasks.join()

    def write(self, path: Path, task: Task) -> None:
        """Queue a task that writes the result of `path`. It is skipped if `path` was refused."""
        self._tasks.put(lambda: path in self.refusals or task())

    def after_writing(self, task: Task) -> None:
        """Queue a task that must wait for all earlier writes."""
        self._tasks.put(task)

    def close(self) -> None:
        self._tasks.put(None)
        self._thread.join()
        self._store.close()
