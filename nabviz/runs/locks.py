"""Locks for the runs that share a folder, which may be on different machines.

They use only `mkdir` and `rename`. Some cluster file systems have no `flock`, and on others it
succeeds without keeping out the other machines.

Each run has a folder `OWNER.run`, and renews that folder's modification time while it lives. A
lock is a folder `NAME.lock` with one file in it, named for its owner. The lock is taken by
renaming such a folder into place, which fails while another owner's file is there.

If a run seems dead, another run removes first its folder and then its locks. Every file that a run
writes begins as a draft in the run's folder. So a run that was only paused cannot write anything
when it continues.
"""

import hashlib
import os
import random
import shutil
import socket
import threading
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from errno import EEXIST, ENOENT, ENOTEMPTY, ESTALE
from pathlib import Path

#: A run on another machine counts as dead once it has not renewed its folder for this long.
SECONDS_UNTIL_DEAD = 60.0
_SECONDS_BETWEEN_RENEWALS = 2.0
_LONGEST_PAUSE_SECONDS = 0.5


class Locks:
    """The locks of one run in `folder`. A lock also excludes the other threads of the same run."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._machine = folder, _machine()
        self._owner = f"{self._machine}-{os.getpid()}-{_start_of(os.getpid())}-{uuid.uuid4().hex}"
        #: Where this run must write its drafts.
        self.drafts = folder / f"{self._owner}.run"
        self.drafts.mkdir(parents=True)
        closed = threading.Event()
        self._leave = weakref.finalize(self, _leave, self.drafts, closed)
        # Otherwise the exit of a forked child process would end its parent's run.
        self._leave.atexit = False
        threading.Thread(
            target=_renew, args=(self.drafts, closed), name="nabviz-locks", daemon=True
        ).start()

    @contextmanager
    def held(self, name: str, wait: bool = True) -> Iterator[bool]:
        """Hold the lock `name`. Without `wait`, yield False at once if it is taken."""
        lock, pause = self._folder / f"{name}.lock", 0.005
        while True:
            is_ours = self._is_free(lock) and self._take(lock)
            if is_ours or not wait:
                break
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        try:
            yield is_ours
        finally:
            if is_ours:
                _release(lock, self._owner)

    def announce(self) -> None:
        """Make `is_alone` return False for the other runs, from now until `close`."""
        (self.drafts / "announced").touch()

    def is_alone(self) -> bool:
        """Whether no other living run has called `announce`."""
        return not any((other / "announced").exists() for other in self._living_others())

    def was_given_up(self) -> bool:
        """Whether another run has decided that this run is dead, and has removed its folder."""
        return not os.path.exists(self.drafts)  # noqa: PTH110 - Path's raises for a stale handle

    def close(self) -> None:
        """Remove this run's folder, and whatever dead runs have left."""
        with suppress(OSError):
            self._living_others()
            for lock in self._folder.glob("*.lock"):
                if self._is_free(lock):
                    _release(lock, self._owner)
            for rest in self._folder.glob("*.dead"):
                shutil.rmtree(rest, ignore_errors=True)
        self._leave()

    def _take(self, lock: Path) -> bool:
        draft = self.drafts / uuid.uuid4().hex
        draft.mkdir()
        (draft / self._owner).touch()
        try:
            draft.rename(lock)
        except OSError as error:
            shutil.rmtree(draft, ignore_errors=True)
            if error.errno not in (EEXIST, ENOTEMPTY, ESTALE):
                raise
            return False
        return True

    def _is_free(self, lock: Path) -> bool:
        """Whether nobody holds the lock. If its owner is dead, the lock is released first."""
        owners = []
        with _unless_gone():
            owners = [each.name for each in lock.iterdir()]
        for owner in owners:
            if self._survives(owner):
                return False
            _release(lock, owner)
        return True

    def _living_others(self) -> list[Path]:
        others = (run for run in self._folder.glob("*.run") if run != self.drafts)
        return [run for run in others if self._survives(run.stem)]

    def _survives(self, owner: str) -> bool:
        """Whether the run `owner` is alive. If that run is dead, its folder is removed."""
        run = self._folder / f"{owner}.run"
        renewed = _renewed(run)
        if renewed is None:
            is_alive = False
        elif owner.startswith(self._machine):
            _, process, start, _ = owner.split("-")
            is_alive = _start_of(int(process)) == start
        else:
            # This run's last renewal is used as the present time. It comes from the file system's
            # clock too, and it is equally late if the file system has stalled.
            now = _renewed(self.drafts)
            if now is None:
                raise FileNotFoundError(f"{self.drafts} is gone")
            is_alive = now - renewed < SECONDS_UNTIL_DEAD
        if not is_alive:
            with _unless_gone():
                shutil.rmtree(run.rename(run.with_suffix(".dead")), ignore_errors=True)
        return is_alive


def _release(lock: Path, owner: str) -> None:
    """Release `owner`'s lock. This cannot harm a new owner, whose file has another name."""
    with _unless_gone():
        (lock / owner).unlink()
    with suppress(OSError):
        lock.rmdir()


def _renew(run: Path, closed: threading.Event) -> None:
    while not closed.wait(_SECONDS_BETWEEN_RENEWALS):
        with suppress(OSError):
            os.utime(run)


def _renewed(run: Path) -> float | None:
    """When a run's folder was last renewed, or None if the folder is gone."""
    with _unless_gone():
        handle = os.open(run, os.O_RDONLY)  # NFS would answer a plain `stat` from its cache.
        try:
            return os.fstat(handle).st_mtime
        finally:
            os.close(handle)
    return None


@contextmanager
def _unless_gone() -> Iterator[None]:
    """Ignore that a file is missing. NFS says ESTALE if another machine has just removed it."""
    try:
        yield
    except OSError as error:
        if error.errno not in (ENOENT, ESTALE):
            raise


def _leave(run: Path, closed: threading.Event) -> None:
    closed.set()
    shutil.rmtree(run, ignore_errors=True)


def _machine() -> str:
    """A name that two processes share only if each can see whether the other is alive."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        facts = socket.gethostname(), boot, Path("/proc/self/ns/pid").readlink(), os.getuid()
    except OSError:
        return uuid.uuid4().hex[:16]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _start_of(process: int) -> str | None:
    """Return when a process began, or None if it has ended.

    The start time distinguishes a process from a later process with the same number.
    """
    try:
        state, *fields = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == b"Z" else fields[18].decode()
