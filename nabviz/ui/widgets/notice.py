"""The line on which a widget shows errors and warnings, and the tuner's wording of them."""

import re
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nabviz.errors import NabvizError, NabvizWarning, first_line
from nabviz.settings import DECLARED
from nabviz.ui.widgets.parts import line, marked

#: The library words its advice for Python. These patterns, applied in order, name the tuner's own
#: controls instead. An option must start a word, so that a path which contains one stays as it is.
_TUNER_WORDS = {
    r"\bpass overwrite=True": "tick Overwrite",
    r"\bpass shift= with that value": "enter that value in the Shift box",
    r"\bpass channel=True": "tick Each channel",
    r"not a waveform file; .*(?=\. If it is bare)": "its format is not one that nabviz knows",
    r"choose with table= from .*": "choose one from the menu",
    r'\b(give|pass) table="rows" or .*': "choose rows or columns from the menu",
    r'\b(give|pass) table="([^"]*)"': r"choose \2 from the menu",
    r"\b(give|pass) length=( for the samples in a record|(?= )|$)": "give the record length",
    r"\b(give|pass) dtype=": "choose the sample type ",
    r"\b(give|pass|open the data with( its period, such as)?) sample_period="
    r'("[^"]*"|\.\.\.)?( or the like)?': "fill in Sample period",
    r"\b(give|pass) decay=(\.\.\.|(?= )|$)": "fill in Decay",
    r'(?<!\S)polarity="(\w+)"': r"\1 Polarity",
    **{rf"(?<!\S){name}=(?=[ ,.;]|$)": each.label for name, each in DECLARED.items()},
    r"\bleave out tick=": "clear Time tag unit",
    r"(?<!\S)length=": "record length ",
    r"(?<!\S)dtype=": "sample type ",
}


def in_tuner_words(message: object) -> str:
    """Reword a message for the tuner, so that "pass overwrite=True" becomes "tick Overwrite"."""
    text = str(message)
    for pattern, words in _TUNER_WORDS.items():
        text = re.sub(pattern, words, text)
    return text


class Notice:
    """A line that shows the latest message, or a default text if there is no message.

    Every message passes through `reword`. Only the tuner gives one, because the other widgets have
    none of the controls that `in_tuner_words` names.
    """

    def __init__(self, reword: Callable[[object], str] = str) -> None:
        self.reword = reword
        self.widget = line("notice")
        self._message = self._default = ""

    def set_default(self, text: str) -> None:
        """Set the text to show when there is no message, such as the name of the open file."""
        self._default = marked(text, "quiet")
        self.widget.value = self._message or self._default

    def say(self, text: object, kind: str = "warning") -> None:
        """Show a message, or clear it if `text` is empty. `kind` is a style from tuner.css."""
        self._message = marked(self.reword(text), kind) if text else ""
        self.widget.value = self._message or self._default

    def fail(self, error: BaseException) -> None:
        if isinstance(error, NabvizError):
            self.say(error, "error")
        else:  # This is a bug in nabviz, so the traceback goes to the log.
            traceback.print_exception(error)
            self.say(f"{type(error).__name__}: {first_line(error)}", "error")

    @contextmanager
    def attempt(self, *, is_lasting: bool = False) -> Iterator[None]:
        """Clear the line, run the block, and show any error or warnings that the block raises.

        With `is_lasting`, an error also replaces the default text.
        """
        self.say("")
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", NabvizWarning)
                yield
        except Exception as error:
            self.fail(error)
            if is_lasting:
                self._default = self._message
        else:
            messages = [self.reword(w.message) for w in caught if w.category is NabvizWarning]
            if messages:
                self.say(". ".join(dict.fromkeys(messages)))
