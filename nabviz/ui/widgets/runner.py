"""The buttons that start and stop a run, and the thread that shows its progress.

The tuner and the monitor both use them.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from time import perf_counter

from nabviz.runs import Run
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.parts import button, line, marked, show_only_if, styled
from nabviz.ui.widgets.worker import Worker

#: Drawing takes at most about this fraction of one core's time away from the run.
_MOST_SHARE = 0.2
_MOST_NAMED = 20


def pause_after(began: float) -> float:
    """Return how many seconds to pause after drawing that started at the time `began`."""
    return (perf_counter() - began) / _MOST_SHARE


class Runner:
    def __init__(
        self,
        notice: Notice,
        verb: str,
        begin: Callable[[], Run],
        show: Callable[[Run, bool], None],
        seconds: float,
    ) -> None:
        """Make a start button, which is labelled `verb` and calls `begin`, and a Stop button.

        A background thread then calls `show` with the run and whether it has ended. The calls are
        at least `seconds` apart, because nothing else limits how much the kernel sends.
        """
        self._notice, self._begin, self._show, self._seconds = notice, begin, show, seconds
        self.run: Run | None = None
        self._watcher = Worker(notice.fail)
        self._could_not_show = False
        self._start = styled(button(verb, self.start, button_style="primary"), verb.lower())
        self._stop = styled(button("Stop", self.stop, disabled=True), "stop")
        self.buttons = self._start, self._stop
        #: The run's failed files and its warnings, with one line for each.
        self.problems = line("troubles")
        self.list_problems(None)

    @property
    def busy(self) -> bool:
        return self.run is not None and not self.run.wait(0)

    @property
    def has_failed(self) -> bool:
        """Whether the latest run ended with an error, in the run itself or in drawing it."""
        return self._could_not_show or bool(self.run and self.run.error)

    def start(self) -> None:
        if self.busy:
            return
        self.wait()
        with self._notice.attempt():
            self.run = run = self._begin()
            self._could_not_show = False
            self._start.disabled, self._stop.disabled = True, False
            self._watcher.submit(lambda: self._watch(run))

    def stop(self) -> None:
        if self.run:
            self.run.stop()

    def wait(self) -> None:
        """Wait until the run has ended and its final state is shown."""
        self._watcher.wait()

    def list_problems(self, run: Run | None) -> None:
        failed = list(run.failures.values()) if run else []
        reword = self._notice.reword
        lines = [marked(f"Failed: {reword(why)}", "error") for why in failed[:_MOST_NAMED]]
        if more := len(failed) - len(lines):
            lines.append(marked(f"{more:,} more files failed; see run.failures", "error"))
        lines += [marked(reword(text), "warning") for text in (run.cautions() if run else ())]
        self.problems.value = "<br>".join(lines)
        show_only_if(self.problems, bool(lines))

    def _watch(self, run: Run) -> None:
        pause, ended = 0.0, False
        try:
            while not ended:
                # Python is exiting, and would otherwise wait for the run to finish.
                if not threading.main_thread().is_alive():
                    run.stop()
                ended, began = run.wait(pause), perf_counter()
                try:
                    self._show(run, ended)
                    self.list_problems(run)
                except Exception as error:  # Stop a run whose progress cannot be shown.
                    self._could_not_show = True
                    run.stop()
                    self._notice.fail(error)
                pause = max(self._seconds, pause_after(began))
            if run.error:
                self._notice.fail(run.error)
        finally:
            self._start.disabled, self._stop.disabled = False, True
            _trim_heaps()


def _trim_heaps() -> None:
    """Return freed memory to the system. glibc would keep it for each thread of every run."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
