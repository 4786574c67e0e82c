"""What a user can get wrong. Every message is one line that names the cause."""

import os
import shlex
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class NabvizError(Exception):
    """Base of every error that input, settings or the machine can cause."""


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
    """The work went on, but its outcome needs a second look."""


def install_hint(extra: str) -> str:
    """The command that adds an optional part. This Python's pip keeps the nabviz that it has."""
    wanted = f"nabviz[{extra}]" if extra else "nabviz"
    return f"run `{shlex.join([sys.executable, '-m', 'pip', 'install', wanted])}`"


def one_of(name: str, value: object, choices: Iterable[str]) -> str:
    """`value` spelled as in `choices`, whatever its letter case and word separator."""
    known = list(choices)
    word = str(value).strip().lower().replace("-", "_").replace(" ", "_")
    if word in known:
        return word
    near = get_close_matches(word, known, n=1)
    advice = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(known)}"
    raise SettingsError(f"Unknown {name} {value!r}; {advice}")


def first_line(error: BaseException) -> str:
    """Another library's error, cut to fit in one of ours."""
    text = getattr(error, "strerror", None) or str(error)
    return text.strip().splitlines()[0] if text.strip() else type(error).__name__


def refuse_windows() -> None:
    if sys.platform.startswith("win") or not hasattr(os, "pread"):
        raise NabvizError(
            "nabviz cannot read files on Windows itself; run `wsl --install`, and install nabviz "
            "in WSL, which is Linux inside Windows"
        )


def require_lab(what_needs: str, *packages: str) -> None:
    for package in packages:
        if find_spec(package) is None:
            raise NabvizError(f"{what_needs} {package}; {install_hint('lab')}")
