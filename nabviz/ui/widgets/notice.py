"""The one line on which a widget tells of errors and warnings."""

import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from nabviz.errors import NabvizError, NabvizWarning, first_line
from nabviz.ui.widgets.parts import (
    line,
    marked,
)


class Notice:
    """With nothing to tell, it says what is open."""

    def __init__(self) -> None:
        self.widget = line("notice")
        self._said = self._resting = ""

    def rest_on(self, text: str) -> None:
        self._resting = marked(text, "quiet")
        self.widget.value = self._said or self._resting

    def say(self, text: object, kind: str = "warning") -> None:
        self._said = marked(text, kind) if text else ""
        self.widget.value = self._said or self._resting

    def fail(self, error: BaseException) -> None:
        if isinstance(error, NabvizError):
            self.say(error, "error")
        else:  # A fault in nabviz. The whole story goes to the log.
            traceback.print_exception(error)
            self.say(f"{type(error).__name__}: {first_line(error)}", "error")

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Around what the user asked for: clears the line, then shows whatever goes wrong."""
        self.say("")
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", NabvizWarning)
                yield
        except Exception as error:
            self.fail(error)
        else:
            if told := [str(w.message) for w in caught if w.category is NabvizWarning]:
                self.say(". ".join(dict.fromkeys(told)))
