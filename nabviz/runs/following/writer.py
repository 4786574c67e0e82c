"""A follower's writing, done in order by one thread, so that a busy disk does not hold it up."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from queue import Queue

from nabviz.runs.output import result_name
from nabviz.runs.store import ResultStore

Chore = Callable[[], object]

#: Past this the follower waits, since each may hold a result.
_MOST_CHORES = 32


class ResultWriter:
    def __init__(self, shelf: ResultStore, attempt: Callable[[Chore], None]) -> None:
        """`attempt` does a chore, and deals with its error."""
        self._shelf = shelf
        #: By input, why it cannot have a result.
        self.refusals: dict[Path, str] = {}
        #: The inputs that the shelf has been, or will be, told of.
        self.known: set[Path] = set()
        self._names: dict[str, Path] = {}
        self._chores: Queue[Chore | None] = Queue(_MOST_CHORES)
        self._thread = threading.Thread(target=self._serve, args=(attempt,), name="nabviz-scribe")
        self._thread.start()

    def _serve(self, attempt: Callable[[Chore], None]) -> None:
        while chore := self._chores.get():
            attempt(chore)
            del chore  # With its result.
            self._chores.task_done()

    def admit(self, paths: Sequence[Path]) -> None:
        is_first = not self.known
        self.known.update(paths)
        self._chores.put(partial(self._admit, paths))
        if is_first:  # Files that are there already may have results to reuse, under other names.
            self._chores.join()

    def _admit(self, paths: Sequence[Path]) -> None:
        for path in paths:
            if (first := self._names.setdefault(name := result_name(path), path)) != path:
                self.refusals[path] = f"{path} and {first.name} would both be written to {name}"
        self.refusals.update(self._shelf.admit([p for p in paths if p not in self.refusals]))

    def rename(self, old: Path, new: Path) -> None:
        def chore() -> None:
            was_refused = self.refusals.pop(old, "")
            if self._names.get(result_name(old)) == old:
                del self._names[result_name(old)]
            if not was_refused:
                self._shelf.rename(old, new)

        self.known.discard(old)
        self._chores.put(chore)
        self._chores.join()

    def write(self, path: Path, chore: Chore) -> None:
        self._chores.put(lambda: path in self.refusals or chore())

    def after_writing(self, chore: Chore) -> None:
        self._chores.put(chore)

    def close(self) -> None:
        self._chores.put(None)
        self._thread.join()
        self._shelf.close()
