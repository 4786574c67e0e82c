"""The errors and warnings of nabviz, and helpers that word them.

Every message is one line that names the cause and says what to type. It is worded for Python, as
in "pass overwrite=True". The command and the tuner translate that into their own words.
"""

import os
import shlex
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class NabvizError(Exception):
    """The base class of every error that input, settings or the machine can cause."""


class SettingsError(NabvizError, ValueError):
    """A setting or option is malformed, or does not fit the waveforms."""


class InputError(NabvizError):
    """Waveforms or a result cannot be read."""


class OutputError(NabvizError):
    """A file cannot be written, or would replace one that exists."""


class DeviceError(NabvizError):
    """The GPU that was asked for is missing or has failed."""


class AnalysisError(NabvizError):
    """The data do not give an answer: too few counts, a failed fit, an ambiguous match."""


class NabvizWarning(UserWarning):
    """The work continued, but its result may be wrong and should be checked."""


def install_hint(extra: str) -> str:
    """Say how to install an extra. The command uses this Python's pip, so nabviz is kept."""
    wanted = f"nabviz[{extra}]" if extra else "nabviz"
    return f"run `{shlex.join([sys.executable, '-m', 'pip', 'install', wanted])}`"


def one_of(name: str, value: object, choices: Iterable[str]) -> str:
    """Return the choice that `value` names, in any letter case and with any word separator."""
    known = list(choices)
    word = str(value).strip().lower().replace("-", "_").replace(" ", "_")
    if word in known:
        return word
    near = get_close_matches(word, known, n=1)
    advice = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(known)}"
    raise SettingsError(f"Unknown {name} {value!r}; {advice}")


def first_line(error: BaseException) -> str:
    """Return the first line of another library's error, for use in a message of nabviz."""
    text = getattr(error, "strerror", None) or str(error)
    return text.strip().splitlines()[0] if text.strip() else type(error).__name__


def refuse_windows() -> None:
    if sys.platform.startswith("win") or not hasattr(os, "pread"):
        raise NabvizError(
            "nabviz cannot read files on Windows itself; run `wsl --install`, and install nabviz "
            "in WSL, which is Linux inside Windows"
        )


def require_lab(what_needs: str, *packages: str) -> None:
    """Raise an error that begins with `what_needs` if a package of the `lab` extra is missing."""
    for package in packages:
        if find_spec(package) is None:
            raise NabvizError(f"{what_needs} {package}; {install_hint('lab')}")
