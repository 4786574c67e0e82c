"""Finding the files that a path, a folder, a glob or a list of those means."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from io import IOBase
from pathlib import Path
from typing import Any

from nabviz.errors import InputError, first_line
from nabviz.formats.compass import DATA_FOLDERS
from nabviz.formats.nab_binary import TABLE_OF_SUFFIX
from nabviz.formats.nab_daq import is_daq_folder, without_parameter_files
from nabviz.saving import PathLike, user_path

#: The suffixes that a folder is searched for first. A file given by name may have any suffix.
SUFFIXES = (".h5", ".hdf5", ".hdf", ".lh5", ".npy")
_DIGITIZERS = (".wave", *TABLE_OF_SUFFIX, ".bin", ".dat")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".asc")
#: ROOT files come last, because they are often made from the other files in their folder.
_ROOT = (".root",)
#: Opening a folder opens the files of one kind: the first of these kinds that the folder has.
_KINDS = (SUFFIXES, (*_DIGITIZERS, ".npz"), (".nc",), TEXT_SUFFIXES, _ROOT)
#: A folder of results is recognised by a subfolder with this name.
RESULTS_MARK = ".nabviz"
ALL_SUFFIXES = tuple(suffix for kind in _KINDS for suffix in kind)
#: Text files that people, WaveDump and CoMPASS leave beside the data, and that hold no waveforms.
_SIDE_FILE = re.compile(
    r"(wavedump.?config.*|readme.*|.*licen[cs]e|notes?|log|config|settings|plotdata"
    r"|.*_info|.*@.*(spectrum|histo).*)\.(txt|csv|tsv|asc)",
    re.IGNORECASE,
)


def natural_order(path: Path) -> list[Any]:
    """A sort key that puts Run7_2 before Run7_10."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if k % 2 else part.casefold() for k, part in enumerate(parts)]


def files_in(folder: Path, suffixes: tuple[str, ...] | None = None) -> list[Path]:
    """List in natural order the files that opening a folder reads, or all with `suffixes`."""
    try:
        entries = [p for p in folder.iterdir() if not p.name.startswith(".")]
        files = [p for p in entries if not _SIDE_FILE.fullmatch(p.name)]
        if suffixes is None and (folder / RESULTS_MARK).is_dir():
            files = [p for p in files if p.suffix.lower() != ".nc"]
        kinds = [suffixes] if suffixes else _KINDS[1:] if is_daq_folder(files) else _KINDS
        inner = [folder / name for name in DATA_FOLDERS if (folder / name).is_dir()]
        is_run = suffixes is None and bool(inner) and (folder / "settings.xml").is_file()
        for kind in kinds:
            if is_run and kind == _ROOT:  # CoMPASS leaves its histograms there.
                continue
            if found := [p for p in files if p.suffix.lower() in kind and p.is_file()]:
                return sorted(_without_aliases(found), key=natural_order)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {first_line(error)}") from error
    return next(filter(None, map(files_in, inner)), []) if is_run else []


def _without_aliases(files: list[Path]) -> list[Path]:
    """Drop links to other files of the list, such as `latest.wave`, so none counts twice."""
    links = {path for path in files if path.is_symlink()}
    real = {path.resolve() for path in files if path not in links} if links else set()
    return [path for path in files if path not in links or path.resolve() not in real]


def kind_of(path: Path) -> tuple[str, ...]:
    """Return the suffixes of the files in a folder that are opened together with this one."""
    return next(kind for kind in _KINDS if path.suffix.lower() in kind)


def folders_in(source: Any) -> list[Path]:
    """Return the folders among a path or a list of paths."""
    items = source if isinstance(source, list | tuple) else [source]
    paths = (user_path(item) for item in items if isinstance(item, str | os.PathLike))
    return list(filter(os.path.isdir, paths))


def skipped_files_caution(source: Any) -> str:
    """Return a warning if a folder in `source` has waveform files that are not opened, or ""."""
    for folder in folders_in(source):
        if not (binaries := files_in(folder, _DIGITIZERS)):
            continue
        kept, left = files_in(folder), binaries
        if binaries[0] in kept:  # A converted subrun is in `kept` while its `.wave` files are.
            every = without_parameter_files(binaries + files_in(folder, SUFFIXES))
            left = [path for path in every if path.suffix.lower() in SUFFIXES]
        if left:
            return (
                f"In {folder}, nabviz looks for {kept[0].suffix} files, and not for those like "
                f"{left[0].name}; to open those, name {folder / ('*' + left[0].suffix)}"
            )
    return ""


def of_table(paths: list[Path], table: str | None) -> list[Path]:
    """Drop those of Nab's binary files whose suffix says that they hold another table."""
    kinds = {TABLE_OF_SUFFIX.get(path.suffix.lower()) for path in paths} - {None}
    words = {"singles"} if table is None else set(str(table).lower().replace(" ", "").split("@"))
    wanted = kinds & words or (set() if words & {*TABLE_OF_SUFFIX.values()} and table else kinds)
    return [path for path in paths if TABLE_OF_SUFFIX.get(path.suffix.lower()) in {None, *wanted}]


def paths_of(
    source: PathLike | Iterable[PathLike], suffixes: tuple[str, ...] | None = None
) -> list[Path]:
    """Return the files that a path, folder or glob names. A list keeps its order."""
    if not isinstance(source, str | os.PathLike):
        # Iterating would take a Dataset's or DataFrame's names, or an open file's lines, as paths.
        is_data = isinstance(source, Mapping | IOBase) or getattr(source, "ndim", 1) != 1
        items = list(source) if isinstance(source, Iterable) and not is_data else [source]
        if not items:
            raise InputError("No files were given")
        if not all(isinstance(item, str | os.PathLike) for item in items):
            kind = type(source).__name__
            raise InputError(f"Cannot open this {kind}; give paths, or a 2-D or 3-D NumPy array")
        paths = [user_path(item) for item in items if isinstance(item, str | os.PathLike)]
        return without_parameter_files(_files_of_all(paths, suffixes))
    path = user_path(source)
    if os.path.isdir(path):  # noqa: PTH112 - Path's raises for a name that is too long
        if not (files := files_in(path, suffixes)):
            if suffixes is None and files_in(path, (".nc",)):
                raise InputError(
                    f"The folder {path} has nabviz results and no waveforms; read it with "
                    "nabviz.load"
                )
            kinds = ", ".join(suffixes or ALL_SUFFIXES)
            raise InputError(f"The folder {path} has no {kinds} files")
        return files
    if os.path.exists(path):  # noqa: PTH110
        return [path]
    for pattern in _patterns_for(path):
        matches = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207
        if files := sorted(filter(Path.is_file, matches), key=natural_order):
            return without_parameter_files(files)
    raise InputError(f"No file {'matches' if glob.has_magic(str(path)) else 'named'} {path}")


def _patterns_for(path: Path) -> list[str]:
    """Return the glob patterns to try for a path.

    The name of a folder that exists is taken literally in both. The second pattern also takes all
    other square brackets literally.
    """
    folder = next(filter(os.path.isdir, path.parents), Path())
    literal, rest = Path(glob.escape(str(folder))), str(path.relative_to(folder))
    return [str(literal / rest), str(literal / rest.replace("[", "[[]"))]


def _files_of_all(items: list[Path], suffixes: tuple[str, ...] | None) -> list[Path]:
    """Return the files of all the items of a list.

    A file that a folder or a glob includes is not taken again for another item. An item that is
    itself repeated is taken each time.
    """
    found = [paths_of(item, suffixes) for item in items]
    groups = [k for k, item in enumerate(items) if found[k] != [item]]
    if not groups or len(items) == 1:
        return [path for paths in found for path in paths]
    owners: dict[Path, Path] = {}
    for k in sorted(groups, key=lambda k: not os.path.isdir(items[k])):  # noqa: PTH112
        for path in found[k]:
            owners.setdefault(path.resolve(), items[k].resolve())
    kept, named = [], set()
    for k, item in enumerate(items):
        if k in groups:
            kept += [path for path in found[k] if owners[path.resolve()] == item.resolve()]
            continue
        if item.resolve() not in owners or item.resolve() in named:
            kept.append(item)
        named.add(item.resolve())
    return kept
