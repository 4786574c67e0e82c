"""Writing files safely: a file is never half written, and is replaced only if the user asks."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nabviz.errors import OutputError, first_line

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    """Expand `~` in a path. Unlike `Path.expanduser`, leave an unknown user's name as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def check_writable(path: Path, overwrite: bool) -> None:
    """Raise an OutputError if `path` cannot be written. Call this before long work begins."""
    try:
        if path.is_dir():
            raise OutputError(f"Cannot write {path}: it is a folder")
        if path.exists() and not overwrite:
            raise OutputError(f"{path} exists; choose another name, or pass overwrite=True")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {first_line(error)}") from error
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise OutputError(f"Cannot write {path}: {folder} is not a writable folder")


@contextmanager
def whole_file(target: PathLike, overwrite: bool, drafts: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `target` if the block succeeds.

    The temporary file is beside `target`, or in the folder `drafts` if that is given.
    """
    path = user_path(target)
    check_writable(path, overwrite)
    draft = (drafts or path.parent) / f".{uuid.uuid4().hex}.part"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        check_writable(path, overwrite)
        draft.replace(path)
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {first_line(error)}") from error
    finally:
        draft.unlink(missing_ok=True)
