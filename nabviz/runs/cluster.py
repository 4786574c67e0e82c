"""The executor for a dask.distributed cluster, which makes a task of each file.

Workers read the inputs and send back results, and only the client writes. So a worker that is lost
leaves nothing half-written, and the scheduler gives its files to another worker.
"""

import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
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
from nabviz.measurements.function import for_workers
from nabviz.runs.executors import FileOutcome, FileProgress, LocalExecutor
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
    """Return a client of the scheduler that has this address or this `.json` file."""
    try:
        is_file = scheduler.lower().endswith(".json")
        if is_file:
            Path(scheduler).stat()  # Dask would wait for ever for a missing file.
        where = {"scheduler_file" if is_file else "address": scheduler}
        return distributed.Client(**where, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise DeviceError(f"No scheduler answers at {scheduler}: {first_line(error)}") from error


class Cluster:
    """An `Executor` that submits each file to the scheduler, and waits for the outcome."""

    def __init__(self, client: Any) -> None:
        if not isinstance(client, distributed.Client) or client.asynchronous:
            kind = type(client).__name__
            raise SettingsError(f"client must be a blocking dask.distributed.Client, not a {kind}")
        self._client: Any = client
        self._topic = f"nabviz-{uuid.uuid4().hex}"
        self._listeners: dict[str, Callable[[FileProgress], None]] = {}
        self._threads: dict[str, int] = {}
        self._counted_at = -_SECONDS_BETWEEN_COUNTS
        self.labels: list[str] = []
        self.capacity()
        client.subscribe_topic(self._topic, self._on_progress)

    def capacity(self) -> int:
        """Count the workers' threads again, as workers may join or leave.

        The capacity is never zero, because a waiting task makes an adaptive cluster grow.
        """
        if time.monotonic() > self._counted_at + _SECONDS_BETWEEN_COUNTS:
            try:
                self._threads, self._counted_at = self._client.nthreads(), time.monotonic()
            except (OSError, RuntimeError, AttributeError, CancelledError) as error:
                raise self._failure(error) from error
        return 2 + sum(min(threads, 2) + 1 for threads in self._threads.values())

    def filter(
        self,
        path: Path,
        config: RunConfig,
        report: Callable[[FileProgress], None],
        stop: threading.Event,
    ) -> FileOutcome:
        options = replace(config.options, settings=None)  # Workers use only the complete settings.
        config = replace(config, options=options, settings=for_workers(config.settings))
        key = f"nabviz-{uuid.uuid4().hex}"
        self._listeners[key] = report
        try:
            peers = list(self._threads)
            task = _Task(path.absolute(), config, self._topic, key, peers, __version__)
            future, ended = self._client.submit(task.run, key=key), threading.Event()
            future.add_done_callback(lambda _: ended.set())
            while not ended.wait(0.1):
                if stop.is_set():
                    future.cancel()
                    return FileOutcome(None, [], None)
            answer: tuple[FileOutcome, FileProgress | None] = future.result()
        except distributed.KilledWorker:
            return FileOutcome(None, [], InputError(f"Each worker that took {path} was lost"))
        except (OSError, RuntimeError, ImportError, CancelledError) as error:
            return FileOutcome(None, [], self._failure(error))
        finally:
            del self._listeners[key]
        outcome, last_report = answer
        if last_report:
            report(last_report)
        return outcome

    def _failure(self, error: BaseException) -> DeviceError:
        if isinstance(error, CancelledError) or self._client.status != "running":
            return DeviceError("The cluster was closed, or cancelled the run")
        return DeviceError(f"The cluster failed: {first_line(error)}")

    def _on_progress(self, event: tuple[float, Any]) -> None:
        key, *step = event[1]
        if listener := self._listeners.get(key):
            listener(FileProgress(*step))

    def close(self) -> None:
        with suppress(Exception):  # The client may be closed already.
            self._client.unsubscribe_topic(self._topic)


@dataclass(eq=False)
class _Task:
    """The task that filters one file on a worker."""

    path: Path
    config: RunConfig
    #: The task reports its progress under this topic, and names itself by this key.
    topic: str
    key: str
    #: The addresses of all workers.
    peers: list[str]
    #: The client's version of nabviz.
    version: str

    def run(self) -> tuple[FileOutcome, FileProgress | None]:
        """Return the outcome, and the last progress report, which may not have been sent."""
        worker, stop = distributed.get_worker(), threading.Event()
        last: FileProgress | None = None
        last_sent = time.monotonic()

        def report(step: FileProgress) -> None:
            nonlocal last, last_sent
            last = step._replace(device=f"worker {worker.name}: {step.device}")
            if time.monotonic() > last_sent + _SECONDS_BETWEEN_REPORTS:
                last_sent = time.monotonic()
                worker.log_event(self.topic, (self.key, *last))
                if getattr(worker.state.tasks.get(self.key), "state", "") == "cancelled":
                    stop.set()

        try:
            if self.version != __version__:
                versions = f"nabviz {__version__}, and this machine has {self.version}"
                raise DeviceError(f"it has {versions}")
            host = get_address_host(worker.address)
            on_this_host = sorted(
                a for a in {worker.address, *self.peers} if get_address_host(a) == host
            )
            executor = LocalExecutor(
                self._device(on_this_host.index(worker.address)), 1, min(worker.state.nthreads, 2)
            )
        except NabvizError as error:
            return FileOutcome(None, [], DeviceError(f"Worker {worker.name}: {error}")), None
        outcome = executor.filter(self.path, self.config, report, stop)
        return outcome, last

    def _device(self, rank: int) -> Any:
        """Choose this worker's device. The workers of one machine take its GPUs in turn."""
        device = self.config.options.device
        if device in ("auto", "cuda"):
            with suppress(DeviceError):
                return f"cuda:{rank % max(gpu_count(), 1)}"
        return device
