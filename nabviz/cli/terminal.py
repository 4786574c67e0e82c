"""What the commands share: the options of `open`, and the printing of messages.

The library words its messages for Python, as in "pass overwrite=True". `in_shell_words` is the one
place where they are translated for a shell, as in "add --overwrite".
"""

import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

Table = Annotated[str | None, typer.Option(help="The table to read, if a file has several.")]
Format = Annotated[
    str | None, typer.Option("--format", help="The file format. By default it is recognised.")
]
Length = Annotated[
    int | None, typer.Option(help="The number of samples in a record, if the file does not say.")
]
Dtype = Annotated[
    str | None, typer.Option(help="The samples' type, such as int16, if the file does not say.")
]
Period = Annotated[
    str | None, typer.Option(help="The time between samples, such as 4ns. It overrides the file's.")
]
Tick = Annotated[
    str | None,
    typer.Option(help="The unit of the time tags, such as 8ns, if the file does not say."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]

#: A keyword argument in a message, with the word "pass" if that stands before it.
_KEYWORD = re.compile(
    r"""(?<!\S)(?<!--measure )([Pp]ass )?(([a-z]\w*)=("[^"]*"|'[^']*'|\.\.\.|-?\w+|))"""
)
#: The keyword arguments whose flags have other names.
_OTHER_FLAGS = {"channel=True": "--per-channel"}


class _Command:
    """The flags of the command that is running, and the arguments that the user typed.

    This is not a ContextVar, because warnings are also printed by a run's threads.
    """

    flags: Collection[str] = ()
    typed: Collection[str] = ()


@contextmanager
def speaking_for(flags: Collection[str], typed: Collection[str]) -> Iterator[None]:
    """Translate messages for a command that has `flags`, and was given the arguments `typed`."""
    _Command.flags, _Command.typed = flags, typed
    try:
        yield
    finally:
        _Command.flags = _Command.typed = ()


def in_shell_words(message: object) -> str:
    """Replace each keyword argument in a message by its flag, if the running command has one."""

    def translated(match: re.Match[str]) -> str:
        verb, keyword, name, value = match.groups()
        flag = _OTHER_FLAGS.get(keyword, "--" + name.replace("_", "-"))
        # A file or folder may have a name such as rise=5us, and that must be printed as it is.
        is_path = any(keyword in word for word in _Command.typed if not word.startswith("-"))
        if flag not in _Command.flags or value in ("False", "None") or (value and is_path):
            return match[0]
        text = flag if value in ("True", "") else f"{flag} {value}"
        return {"pass ": "add ", "Pass ": "Add "}.get(verb, "") + text

    return _KEYWORD.sub(translated, str(message))


def printable(text: object) -> str:
    """Return `text` on one line, with every character that a terminal would act on escaped."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def complain(kind: str, message: object) -> None:
    """Print an error or a warning as one line on standard error."""
    print(f"nabviz: {kind}: {printable(in_shell_words(message))}", file=sys.stderr)
