"""The buttons that start and stop a run, and the thread that keeps it on show."""

import ctypes
import sys
import threading
from collections.abc import Callable
from time import perf_counter

from nabviz.hdf5_lock import lending_h5py
from nabviz.runs import Run
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.parts import button, line, marked, show_only_if, styled

#: Drawing takes at most about this share of a core from the run.
_MOST_SHARE = 0.2
_MOST_NAMED = 20


def pause_after(began: float) -> float:
    """The seconds to leave to a run, after drawing it since `began`."""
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
        """The button `verb` calls `begin`. In the background, `show` then gets the run and whether
        it has ended, at least `seconds` apart: the kernel has no other brake on what it sends."""
        self._notice, self._begin, self._show, self._seconds = notice, begin, show, seconds
        self.run: Run | None = None
        self._watcher: threading.Thread | None = None
        self._could_not_show = False
        self._start = styled(button(verb, self.start, button_style="primary"), verb.lower())
        self._stop = styled(button("Stop", self.stop, disabled=True), "stop")
        self.buttons = self._start, self._stop
        #: The run's bad files and cautions, a line for each.
        self.problems = line("troubles")
        self.list_problems(None)

    @property
    def busy(self) -> bool:
        return self.run is not None and not self.run.wait(0)

    @property
    def has_failed(self) -> bool:
        """Whether an error ended the latest run: its own, or one in showing it."""
        return self._could_not_show or bool(self.run and self.run.error)

    def start(self) -> None:
        if self.busy:
            return
        self.wait()
        with self._notice.attempt():
            self.run = run = self._begin()
            self._could_not_show = False
            self._start.disabled, self._stop.disabled = True, False
            self._watcher = threading.Thread(target=self._watch, args=(run,), name="nabviz-watch")
            self._watcher.start()

    def stop(self) -> None:
        if self.run:
            self.run.stop()

    def wait(self) -> None:
        """Until the run has ended, and that is shown."""
        if self._watcher:
            with lending_h5py():
                self._watcher.join()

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
                if not threading.main_thread().is_alive():  # Or Python would wait for the run.
                    run.stop()
                ended, began = run.wait(pause), perf_counter()
                try:
                    self._show(run, ended)
                    self.list_problems(run)
                except Exception as error:  # A run that cannot be shown is not left to go on.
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
    """glibc keeps what each thread has freed, so a kernel would swell with every run's threads."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
