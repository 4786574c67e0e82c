"""MPI ranks that succeed or fail together, and never wait for each other for ever.

Before any data moves, every rank calls `share` to say what it is about to do. A rank that has
failed, or is exiting, sends that news instead. So the other ranks always learn of a failure.
"""

import atexit
import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from nabviz import errors
from nabviz.arrays import Array
from nabviz.errors import NabvizError, SettingsError, first_line, install_hint

TIMEOUT = 600.0
_NOTE_BYTES = 1024
#: MPI moves data only while it is being polled. So a rank polls without pause for as long as its
#: messages should take, and after that it sleeps between polls. The units are s and bytes/s.
_LATENCY, _SLOW_RATE = 2e-4, 5e8
#: nabviz's own copy of each communicator, which keeps its messages apart from the user's. A copy is
#: removed from this list when one of its ranks exits.
_OPEN: list[Any] = []


class SingleProcess:
    """The interface of `Ranks` for one process with no MPI."""

    rank, size = 0, 1

    def share(self, step: str, value: Any = None) -> list[Any]:
        """Return every rank's `value`, which must be small JSON. All must give the same `step`."""
        return [value]

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the `with` block raises an error on one rank, raise an error on every rank."""
        yield


def ranks_of(comm: Any, timeout: object) -> SingleProcess:
    if comm is None:
        return SingleProcess()
    if not isinstance(comm, getattr(sys.modules.get("mpi4py.MPI"), "Intracomm", ())) or not comm:
        raise SettingsError(
            f"comm must be a communicator such as mpi4py's MPI.COMM_WORLD, not "
            f"{type(comm).__name__}; for mpi4py, {install_hint('mpi')}"
        )
    return Ranks(comm, timeout)


class Ranks(SingleProcess):
    def __init__(self, comm: Any, timeout: Any) -> None:
        from mpi4py import MPI

        self.rank, self.size, self._mpi = comm.Get_rank(), comm.Get_size(), MPI
        is_valid = isinstance(timeout, int | float) and timeout > 0
        self._timeout, self._all_know = timeout if is_valid else TIMEOUT, False
        if (own := comm.Get_attr(_key())) is None:
            own, request = comm.Idup()
            self._wait([request])
            comm.Set_attr(_key(), own)
            _OPEN.append(own)
        self._comm = own
        with self.together():
            if not is_valid:
                raise SettingsError(f"timeout must be a positive time in seconds, not {timeout!r}")
            if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
                raise SettingsError("MPI was started without threads; leave mpi4py.rc as it is")

    def share(self, step: str, value: Any = None) -> list[Any]:
        notes = self._gather({"step": step, "value": value})
        for rank, note in enumerate(notes):
            if "error" in note:
                self._all_know = True
                raise getattr(errors, note["kind"], NabvizError)(f"Rank {rank}: {note['error']}")
        for rank, note in enumerate(notes):
            if note["step"] != notes[0]["step"]:
                self._all_know = True
                raise SettingsError(
                    f"The ranks disagree: rank 0 is at {notes[0]['step']}, and rank {rank} at "
                    f"{note['step']}"
                )
        return [note["value"] for note in notes]

    @contextmanager
    def together(self) -> Iterator[None]:
        if self._mpi.Is_finalized() or self._comm not in _OPEN:
            raise NabvizError("A rank has ended, so the others cannot go on")
        self._all_know = False
        try:
            yield
            self.share("the end of a call")
        except BaseException as error:
            if not self._all_know:
                kind, ours = type(error).__name__, isinstance(error, NabvizError)
                text = first_line(error) if ours else f"{kind}: {first_line(error)}"
                self._gather({"kind": kind, "error": text.encode()[:300].decode(errors="ignore")})
            raise

    def swap(self, peers: Sequence[int], sent: Sequence[Array], received: Sequence[Array]) -> None:
        """Send one contiguous array to each peer, and receive one from each peer."""
        self.share("an exchange")
        with self._or_abort():
            calls = (self._comm.Irecv, received), (self._comm.Isend, sent)
            requests = [
                call(array, peer)
                for call, arrays in calls
                for peer, array in zip(peers, arrays, strict=True)
                if array.size
            ]
        self._wait(requests, sum(array.nbytes for array in [*sent, *received]))

    def _gather(self, note: dict[str, Any]) -> list[dict[str, Any]]:
        with self._or_abort():
            request, _, text = _post(self._comm, note)
        self._wait([request])
        notes = [json.loads(text[k : k + _NOTE_BYTES]) for k in range(0, len(text), _NOTE_BYTES)]
        if any(each["kind"] == "ended" for each in notes if "error" in each):
            _OPEN.remove(self._comm)
        return notes

    def _wait(self, requests: list[Any], size: int = 0) -> None:
        with self._or_abort():
            _wait(requests, self._timeout, size)

    @contextmanager
    def _or_abort(self) -> Iterator[None]:
        """Abort the job on an error. A message cannot be recalled, so the ranks cannot recover."""
        try:
            yield
        except BaseException as error:
            _abort(first_line(error))


def _post(comm: Any, note: dict[str, Any]) -> tuple[Any, bytes, bytearray]:
    """Start sending a note to all ranks. Keep the returned buffers until the request ends."""
    mine = json.dumps(note, ensure_ascii=False).encode().ljust(_NOTE_BYTES)
    everyones = bytearray(_NOTE_BYTES * comm.Get_size())
    return comm.Iallgather(mine, everyones), mine, everyones


def _wait(requests: list[Any], timeout: float, size: int = 0) -> None:
    from mpi4py import MPI

    began = time.monotonic()
    while not MPI.Request.Testall(requests):
        if (waited := time.monotonic() - began) > timeout:
            raise TimeoutError(
                f"another rank has not answered in {timeout:g} s; pass timeout=... to wait longer"
            )
        if waited > _LATENCY + size / _SLOW_RATE:
            time.sleep(_LATENCY / 4)


def _abort(reason: str) -> None:
    from mpi4py import MPI

    sys.stdout.flush()
    rank = MPI.COMM_WORLD.Get_rank()
    print(f"nabviz: rank {rank} ends all ranks: {reason}", file=sys.stderr, flush=True)
    MPI.COMM_WORLD.Abort(1)


@cache
def _key() -> int:
    """Return the key under which a communicator stores nabviz's copy of it."""
    from mpi4py import MPI

    # MPI.Finalize begins by deleting COMM_SELF's attributes.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: _leave()), True)
    return int(MPI.Comm.Create_keyval())


@atexit.register
def _leave() -> None:
    """Tell the other ranks that this one is exiting.

    Otherwise this rank would wait for them in MPI_Finalize, while they waited for it.
    """
    mpi = sys.modules.get("mpi4py.MPI")
    if not mpi or not mpi.Is_initialized() or mpi.Is_finalized():
        return
    uncaught = getattr(sys, "last_value", None)
    if mpi.COMM_WORLD.Get_size() > 1 and uncaught:
        _abort(f"{type(uncaught).__name__}: {first_line(uncaught)}")
    note = {"kind": "ended", "error": "its program ended before this 3-D FFT"}
    posted = [_post(comm, note) for comm in _OPEN]
    _OPEN.clear()
    _wait([request for request, *_ in posted], math.inf)
