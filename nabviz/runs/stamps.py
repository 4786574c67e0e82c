"""An input's stamp, which is kept with its result and says whether that result is up to date.

A stamp begins `SIZE-TIME-CHECKSUM`, which changes when the file does, but not when it is moved.
Then comes a word `NAME=VALUE` for each thing outside the file that its waveforms depend on.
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
    path = Path(file)
    words = [own_stamp(file), *channel_words(path)]
    if sources := source_files(path):
        words.append(_word(_SOURCES, [_stamp_or_none(source) for source in sources]))
    if periods := boards_beside(path).periods:
        words.append(_word("periods=", periods))
    return " ".join(words + parameter_words(path))


def parameter_words(path: Path) -> list[str]:
    """The word for the pixel map and the start time beside a `.wave` file, if it has them."""
    pixel_map, start, *_ = parameters_beside(path)
    if pixel_map is None and start is None:
        return []
    return [_word(_PARAMETERS, (None if pixel_map is None else pixel_map.tolist(), str(start)))]


def channel_words(path: Path) -> list[str]:
    """The word for the channel that WaveDump puts in a file's name, if this name has one."""
    name = FILE_NAME.match(path.name)
    return [f"{_CHANNEL}{int(name[1])}"] if name else []


def _word(name: str, facts: object) -> str:
    return f"{name}{zlib.crc32(repr(facts).encode()):08x}"


def _stamp_or_none(path: Path) -> str | None:
    with suppress(InputError):
        return own_stamp(path)
    return None


def own_stamp(source: Path | HeldFile) -> str:
    """The first word of its stamp: the file's size, its time, and a checksum of its two ends."""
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
    """Whether a file begins with all that the file of `stamp` held."""
    with suppress(OSError, ValueError), path.open("rb", buffering=0) as file:
        size, *_, checksum = stamp.partition(" ")[0].split("-")
        return _checksum(file.fileno(), int(size)) == checksum
    return False


def is_same_file(stamp: str, other: str) -> bool:
    return stamp.partition(" ")[0] == other.partition(" ")[0]


def is_up_to_date(stored: str, stamp: str, format_version: int, made_from: Path) -> bool:
    """Whether a result with the stamp `stored` serves for an input that now has `stamp`.

    `made_from` is the name that the input had when the result was made.
    """
    if format_version == 1:  # Its stamps had only the first word, and say nothing of any sources.
        words = [word for word in stamp.split() if word.startswith((_CHANNEL, _SOURCES))]
        return is_same_file(stored, stamp) and words == channel_words(made_from)
    words = stored.split()
    if _PARAMETERS not in stamp:  # The converter has moved them away, and the result has them.
        words = [word for word in words if not word.startswith(_PARAMETERS)]
    return words == stamp.split()


def state_of(path: Path) -> str | None:
    """How its stamp begins, which takes no reading. None if it is gone."""
    with suppress(OSError):
        return _state(path.stat())
    return None


def state_in(stamp: str) -> str:
    return stamp[: stamp.rfind("-") + 1]


def _state(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}-"
