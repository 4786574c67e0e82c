"""Filtering files on a dask.distributed cluster, with a task for each.

Workers read the inputs and send back results, and only the client writes. So a worker that is lost
leaves nothing behind, and the scheduler gives its files to another.
"""

import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import Any

from nabviz.errors import (
    DeviceError,
    InputError,
    NabvizError,
    SettingsError,
    first_line,
    install_hint,
)
from nabviz.gpu import gpu_count
from nabviz.runs.executors import LocalExecutor, Outcome, Step
from nabviz.runs.options import RunConfig
from nabviz.version import __version__

try:
    import distributed
    from distributed.comm.addressing import get_address_host
except ImportError as error:
    raise DeviceError(f"A cluster needs dask.distributed; {install_hint('cluster')}") from error

_SECONDS_BETWEEN_REPORTS = 0.2
_SECONDS_BETWEEN_COUNTS = 1.0
_CONNECT_SECONDS = 10


def connect(scheduler: str) -> Any:
    """A client of the scheduler with this address or `.json` file."""
    try:
        if is_file := scheduler.lower().endswith(".json"):
            Path(scheduler).stat()  # Dask would wait for it for ever.
        where = {"scheduler_file" if is_file else "address": scheduler}
        return distributed.Client(**where, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise DeviceError(f"No scheduler answers at {scheduler}: {first_line(error)}") from error


class Cluster:
    def __init__(self, client: Any) -> None:
        if not isinstance(client, distributed.Client) or client.asynchronous:
            kind = type(client).__name__
            raise SettingsError(f"client must be a blocking dask.distributed.Client, not a {kind}")
        self._client: Any = client
        self._topic = f"nabviz-{uuid.uuid4().hex}"
        self._listeners: dict[str, Callable[[Step], None]] = {}
        self._threads: dict[str, int] = {}
        self._counted = -_SECONDS_BETWEEN_COUNTS
        self.labels: list[str] = []
        self.capacity()
        client.subscribe_topic(self._topic, self._hear)

    def capacity(self) -> int:
        """Workers come and go. With none, a task that waits makes an adaptive cluster grow."""
        if time.monotonic() > self._counted + _SECONDS_BETWEEN_COUNTS:
            try:
                self._threads, self._counted = self._client.nthreads(), time.monotonic()
            except (OSError, RuntimeError, AttributeError, CancelledError) as error:
                raise self._failure(error) from error
        return 2 + sum(min(threads, 2) + 1 for threads in self._threads.values())

    def filter(
        self, path: Path, recipe: RunConfig, report: Callable[[Step], None], stop: threading.Event
    ) -> Outcome:
        key = f"nabviz-{uuid.uuid4().hex}"
        self._listeners[key] = report
        try:
            task = _Task(path.absolute(), recipe, self._topic, key, self._threads, __version__)
            future, ended = self._client.submit(task.run, key=key), threading.Event()
            future.add_done_callback(lambda _: ended.set())
            while not ended.wait(0.1):
                if stop.is_set():
                    future.cancel()
                    return Outcome(None, [], None)
            answer: tuple[Outcome, Step | None] = future.result()
        except distributed.KilledWorker:
            return Outcome(None, [], InputError(f"Each worker that took {path} was lost"))
        except (OSError, RuntimeError, ImportError, CancelledError) as error:
            return Outcome(None, [], self._failure(error))
        finally:
            del self._listeners[key]
        if answer[1]:
            report(answer[1])
        return answer[0]

    def _failure(self, error: BaseException) -> DeviceError:
        if isinstance(error, CancelledError) or self._client.status != "running":
            return DeviceError("The cluster was closed, or cancelled the run")
        return DeviceError(f"The cluster failed: {first_line(error)}")

    def _hear(self, event: tuple[float, Any]) -> None:
        key, *step = event[1]
        if listener := self._listeners.get(key):
            listener(Step(*step))

    def close(self) -> None:
        with suppress(Exception):  # The client may be closed already.
            self._client.unsubscribe_topic(self._topic)


class _Task:
    """One file, on whichever worker takes it."""

    def __init__(
        self,
        path: Path,
        recipe: RunConfig,
        topic: str,
        key: str,
        peers: dict[str, int],
        version: str,
    ) -> None:
        self._path, self._recipe, self._topic, self._key = path, recipe, topic, key
        self._peers, self._version = list(peers), version

    def run(self) -> tuple[Outcome, Step | None]:
        worker, stop = distributed.get_worker(), threading.Event()
        last: Step | None = None
        told = time.monotonic()

        def report(step: Step) -> None:
            nonlocal last, told
            last = step._replace(device=f"worker {worker.name}: {step.device}")
            if time.monotonic() > told + _SECONDS_BETWEEN_REPORTS:
                told = time.monotonic()
                worker.log_event(self._topic, (self._key, *last))
                if getattr(worker.state.tasks.get(self._key), "state", "") == "cancelled":
                    stop.set()

        try:
            if self._version != __version__:
                versions = f"nabviz {__version__}, and this machine has {self._version}"
                raise DeviceError(f"it has {versions}")
            host = get_address_host(worker.address)
            beside = sorted(
                a for a in {worker.address, *self._peers} if get_address_host(a) == host
            )
            cards = LocalExecutor(
                self._device(beside.index(worker.address)), 1, min(worker.state.nthreads, 2)
            )
        except NabvizError as error:
            return Outcome(None, [], DeviceError(f"Worker {worker.name}: {error}")), None
        outcome = cards.filter(self._path, self._recipe, report, stop)
        return outcome, last

    def _device(self, rank: int) -> Any:
        """Workers on one machine take the cards that they see in turn."""
        device = self._recipe.order.device
        if device in ("auto", "cuda"):
            with suppress(DeviceError):
                return f"cuda:{rank % max(gpu_count(), 1)}"
        return device
