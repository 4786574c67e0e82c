"""A follower's writing, done in order by one thread, so that a busy disk does not hold it up."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from queue import Queue

from nabviz.runs.output import result_name
from nabviz.runs.store import ResultStore

Task = Callable[[], object]

#: Past this the follower waits, since each may hold a result.
_MAX_QUEUED_TASKS = 32


class ResultWriter:
    def __init__(self, store: ResultStore, attempt: Callable[[Task], None]) -> None:
        """`attempt` does a chore, and deals with its error."""
        self._store = store
        #: By input, why it cannot have a result.
        self.refusals: dict[Path, str] = {}
        #: The inputs that the shelf has been, or will be, told of.
        self.known: set[Path] = set()
        self._names: dict[str, Path] = {}
        self._tasks: Queue[Task | None] = Queue(_MAX_QUEUED_TASKS)
        self._thread = threading.Thread(target=self._serve, args=(attempt,), name="nabviz-writer")
        self._thread.start()

    def _serve(self, attempt: Callable[[Task], None]) -> None:
        while task := self._tasks.get():
            attempt(task)
            del task  # With its result.
            self._tasks.task_done()

    def admit(self, paths: Sequence[Path]) -> None:
        is_first = not self.known
        self.known.update(paths)
        self._tasks.put(partial(self._admit, paths))
        if is_first:  # Files that are there already may have results to reuse, under other names.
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
        self._tasks.put(lambda: path in self.refusals or task())

    def after_writing(self, task: Task) -> None:
        self._tasks.put(task)

    def close(self) -> None:
        self._tasks.put(None)
        self._thread.join()
        self._store.close()
