"""From what the user types to the files that they mean."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nabviz.errors import InputError, first_line
from nabviz.saving import PathLike, user_path

#: What a folder is searched for. A file that is named is known by its content.
SUFFIXES = (".h5", ".hdf5", ".hdf", ".lh5", ".npy")


def natural_order(path: Path) -> list[Any]:
    """A sort key that puts Run7_2 before Run7_10."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if k % 2 else part.casefold() for k, part in enumerate(parts)]


def files_in(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """The folder's visible files with one of `suffixes`, in natural order."""
    try:
        files = [p for p in folder.iterdir() if p.suffix.lower() in suffixes and p.is_file()]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {first_line(error)}") from error
    return sorted((p for p in files if not p.name.startswith(".")), key=natural_order)


def paths_of(
    source: PathLike | Iterable[PathLike], suffixes: tuple[str, ...] = SUFFIXES
) -> list[Path]:
    """The files that a path, folder or glob names. A list keeps its order."""
    if not isinstance(source, str | os.PathLike):
        items = list(source) if isinstance(source, Iterable) else [source]
        if not items:
            raise InputError("No files were given")
        if not all(isinstance(item, str | os.PathLike) for item in items):
            kind = type(source).__name__
            raise InputError(f"Cannot open this {kind}; give paths, or a 2-D NumPy array")
        return [path for item in items for path in paths_of(item, suffixes)]
    path = user_path(source)
    if os.path.isdir(path):  # noqa: PTH112 - Path's raises for a name that is too long
        if not (files := files_in(path, suffixes)):
            raise InputError(f"The folder {path} has no {', '.join(suffixes)} files")
        return files
    if os.path.exists(path):  # noqa: PTH110
        return [path]
    matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    if not (files := sorted(filter(Path.is_file, matches), key=natural_order)):
        raise InputError(f"No file {'matches' if glob.has_magic(str(path)) else 'named'} {path}")
    return files
