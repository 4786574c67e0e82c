"""What a transform cost, and what it saw on the way."""

from collections.abc import Callable
from time import perf_counter

from nabviz.fourier.sparse.tones import Comparison


class Tally:
    """Seconds by stage on the host's clock, each once the device is done, and the samples read."""

    def __init__(self, wait: Callable[[], None]) -> None:
        self.seconds: dict[str, float] = {}
        self.samples, self._wait, self._then = 0, wait, perf_counter()
        #: The mean power of a sample, where a search saw some that no tone explains.
        self.leftover = 0.0
        #: How many tones a search has itself compared with the fresh samples, and the outcome.
        self.compared: tuple[int, Comparison | None] = 0, None

    def lap(self, stage: str, samples: int = 0) -> None:
        self._wait()
        then, self._then = self._then, perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + self._then - then
        self.samples += samples
