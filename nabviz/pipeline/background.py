"""The thread behind a `Run`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future

import xarray as xr

from nabviz.hdf5_lock import Hdf5Thread
from nabviz.interrupts import stop_event
from nabviz.pipeline.progress import Progress
from nabviz.settings import Settings


class Background(Hdf5Thread, ABC):
    """It holds no reference to its `Run`, so that one that is dropped can stop it."""

    settings: Settings
    #: What is being read, in one line.
    title: str

    def __init__(self) -> None:
        super().__init__(name="nabviz-run")
        self.stopping = stop_event()
        self.errors: list[BaseException] = []
        #: By input, why it has no complete result.
        self.failures: dict[str, str] = {}
        #: The run did not finish, so it has left a complete result in its output as it was.
        self.kept_earlier = False
        self.ended: Future[None] = Future()
        self.ended.set_running_or_notify_cancel()  # So that a cancelled `await` cannot cancel it.

    def run(self) -> None:
        self.attempt(self.work)
        self.attempt(self.finish)
        self.ended.set_result(None)

    def attempt(self, step: Callable[[], object]) -> None:
        """An error stops the run and waits for the caller. What was finished is still kept."""
        try:
            step()
        except BaseException as error:
            self.errors.append(error)
            self.stopping.set()

    @abstractmethod
    def work(self) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Called however `work` ended."""

    @abstractmethod
    def progress(self) -> Progress: ...

    @abstractmethod
    def so_far(self) -> xr.Dataset: ...

    @abstractmethod
    def recent(self) -> xr.Dataset: ...

    @abstractmethod
    def cautions(self) -> list[str]: ...
