"""An input's stamp, which is kept with its result and says whether that result is up to date.

A stamp begins `SIZE-TIME-CHECKSUM`, which changes when the file does, but not when it is moved.
Then comes a word `NAME=VALUE` for each thing outside the file that its waveforms depend on.
"""

import os
import zlib
from contextlib import suppress
from pathlib import Path

from nabviz.errors import InputError, first_line
from nabviz.formats.nab_daq import parameters_beside
from nabviz.formats.wavedump_ascii import FILE_NAME

_END_BYTES = 1 << 16
_PARAMETERS = "parameters="


def stamp_of(path: Path) -> str:
    words = [own_stamp(path)]
    if name := FILE_NAME.match(path.name):
        words.append(f"channel={int(name[1])}")
    pixel_map, start, *_ = parameters_beside(path)
    if pixel_map is not None or start is not None:
        facts = repr((None if pixel_map is None else pixel_map.tolist(), str(start)))
        words.append(f"{_PARAMETERS}{zlib.crc32(facts.encode()):08x}")
    return " ".join(words)


def own_stamp(path: Path) -> str:
    """The first word of its stamp: the file's size, its time, and a checksum of its two ends."""
    try:
        if not path.is_file():
            raise OSError("it is gone" if not path.exists() else "it is not a regular file")
        with path.open("rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            places = 0, max(0, status.st_size - _END_BYTES)
            ends = b"".join(os.pread(file.fileno(), _END_BYTES, at) for at in places)
    except OSError as error:
        raise InputError(f"Cannot open {path}: {first_line(error)}") from error
    return f"{_state(status)}{zlib.crc32(ends):08x}"


def is_same_file(stamp: str, other: str) -> bool:
    return stamp.partition(" ")[0] == other.partition(" ")[0]


def is_up_to_date(stored: str, stamp: str, format_version: int) -> bool:
    """Whether a result with the stamp `stored` serves for an input that now has `stamp`."""
    if format_version == 1:  # Its stamps had only the first word.
        return is_same_file(stored, stamp)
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
    return stamp[: stamp.rindex("-") + 1]


def _state(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}-"
