"""Stamps of inputs. A result stores its input's stamp, which shows whether it is up to date.

A stamp begins with `SIZE-TIME-CHECKSUM`, which changes when the file changes, but not when the file
is moved. Then comes a word `NAME=VALUE` for each thing outside the file that the waveforms depend
on. The beginning `SIZE-TIME-` is called the file's state.
"""

import os
import zlib
from contextlib import suppress
from pathlib import Path

from nabviz.errors import InputError, first_line
from nabviz.formats.compass import boards_beside
from nabviz.formats.hdf5 import source_files
from nabviz.formats.nab_daq import parameters_beside
from nabviz.formats.stored import HeldFile, location_of
from nabviz.formats.wavedump import FILE_NAME

_END_BYTES = 1 << 16
_CHANNEL, _PARAMETERS, _SOURCES = "channel=", "parameters=", "sources="


def stamp_of(file: Path | HeldFile) -> str:
    """Return the whole stamp of an input."""
    path = Path(file)
    words = [own_stamp(file), *channel_words(path)]
    if sources := source_files(path):
        words.append(_word(_SOURCES, [_stamp_or_none(source) for source in sources]))
    if periods := boards_beside(path).periods:
        words.append(_word("periods=", periods))
    return " ".join(words + parameter_words(path))


def parameter_words(path: Path) -> list[str]:
    """Return the word for a `.wave` file's pixel map and start time, or [] if it has neither."""
    pixel_map, start, *_ = parameters_beside(path)
    if pixel_map is None and start is None:
        return []
    return [_word(_PARAMETERS, (None if pixel_map is None else pixel_map.tolist(), str(start)))]


def channel_words(path: Path) -> list[str]:
    """Return the word for the channel in a WaveDump file's name, or [] for any other name."""
    name = FILE_NAME.match(path.name)
    return [f"{_CHANNEL}{int(name[1])}"] if name else []


def _word(name: str, facts: object) -> str:
    return f"{name}{zlib.crc32(repr(facts).encode()):08x}"


def _stamp_or_none(path: Path) -> str | None:
    with suppress(InputError):
        return own_stamp(path)
    return None


def own_stamp(source: Path | HeldFile) -> str:
    """Return a stamp's first word: the file's size, its time, and a checksum of its two ends."""
    path = location_of(source)
    try:
        if not path.is_file():
            raise OSError("it is gone" if not path.exists() else "it is not a regular file")
        with path.open("rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            return _state(status) + _checksum(file.fileno(), status.st_size)
    except OSError as error:
        raise InputError(f"Cannot open {Path(source)}: {first_line(error)}") from error


def _checksum(descriptor: int, size: int) -> str:
    """The checksum of the two ends of a file's first `size` bytes."""
    count = min(size, _END_BYTES)
    return (
        f"{zlib.crc32(b''.join(os.pread(descriptor, count, at) for at in (0, size - count))):08x}"
    )


def has_grown_from(path: Path, stamp: str) -> bool:
    """Whether a file begins with the bytes of the file that had `stamp`, by their checksum."""
    with suppress(OSError, ValueError), path.open("rb", buffering=0) as file:
        size, *_, checksum = stamp.partition(" ")[0].split("-")
        return _checksum(file.fileno(), int(size)) == checksum
    return False


def is_same_file(stamp: str, other: str) -> bool:
    """Whether two stamps are of the same file, whatever has changed outside that file."""
    return stamp.partition(" ")[0] == other.partition(" ")[0]


def is_up_to_date(stored: str, stamp: str, format_version: int, made_from: Path) -> bool:
    """Whether a result with the stamp `stored` is valid for an input that now has `stamp`.

    `made_from` is the name that the input had when the result was made.
    """
    # A stamp of version 1 has only the first word, and says nothing about source files.
    if format_version == 1:
        words = [word for word in stamp.split() if word.startswith((_CHANNEL, _SOURCES))]
        return is_same_file(stored, stamp) and words == channel_words(made_from)
    words = stored.split()
    # Nab's converter has moved the parameter file away, but the result has its values.
    if _PARAMETERS not in stamp:
        words = [word for word in words if not word.startswith(_PARAMETERS)]
    return words == stamp.split()


def state_of(path: Path) -> str | None:
    """Return a file's state, without reading the file. Return None if the file is gone."""
    with suppress(OSError):
        return _state(path.stat())
    return None


def state_in(stamp: str) -> str:
    """Return the state with which a stamp begins."""
    return stamp[: stamp.rfind("-") + 1]


def _state(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}-"
