"""What an HDF5 dataset's values depend on: its filters, and the files that it links or maps to."""

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py

from nabviz.errors import NabvizWarning, first_line
from nabviz.formats.delta_rice.reader import FILTER_ID
from nabviz.formats.stored import StoredFile
from nabviz.hdf5_files import open_hdf5, open_source
from nabviz.wording import some_of

_UNREACHABLE = (KeyError, OSError, RuntimeError, ValueError)


def filters_of(dataset: Any) -> dict[int, tuple[int, ...]]:
    """Each filter's options by its id, in the order applied. Registers the plugins needed."""
    properties = dataset.id.get_create_plist()
    entries = [properties.get_filter(k) for k in range(properties.get_nfilters())]
    if any(entry[0] != FILTER_ID and not h5py.h5z.filter_avail(entry[0]) for entry in entries):
        import hdf5plugin  # noqa: F401
    return {entry[0]: entry[2] for entry in entries}


def check_place(file: StoredFile, dataset: Any) -> None:
    """A link's offsets are not those of `file`."""
    if not file.path.samefile(dataset.file.filename):
        raise ValueError(f"it is a link into {dataset.file.filename}; open that file")
    check_sources(dataset)


def warn_of_lost_links(root: Any) -> None:
    """h5py gives None for a link that leads nowhere, as if the file had no such table or column."""
    kinds: dict[bytes, int] = {}
    with suppress(*_UNREACHABLE):  # Damage counts only where the waveforms need that part.
        root.id.links.visit(lambda name, link: kinds.update({name: link.type}), info=True)
    lost = []
    for name in (name for name, kind in kinds.items() if kind != h5py.h5l.TYPE_HARD):
        try:
            root[name]
        except _UNREACHABLE:
            lost.append("/" + name.decode(errors="replace"))
    if lost:
        what = f"{Path(root.filename).name} has links that lead nowhere, which are left out"
        warnings.warn(f"{what}: {some_of(lost)}", NabvizWarning, 2)


def check_installed(filters: Iterable[int]) -> None:
    for missing in (number for number in filters if not h5py.h5z.filter_avail(number)):
        raise ValueError(f"it needs HDF5 filter {missing}, which is not installed")


def check_sources(dataset: Any, within: tuple[Any, ...] = ()) -> None:
    """HDF5 reads as zeros whatever part of a virtual dataset it cannot find."""
    if not dataset.is_virtual:
        return
    if dataset in within:
        raise ValueError("it is virtual, and is among its own sources")
    mappings, own = defaultdict(list), Path(dataset.file.filename)
    for each in (every := dataset.virtual_sources()):
        mappings[each.file_name, each.dset_name].append(each)
    for (file_name, name), parts in mappings.items():
        path = own.absolute() if file_name == "." else Path(file_name)
        try:
            with open_source(_located(path, own), dataset.file) as root:
                if not isinstance(source := root.get(name), h5py.Dataset):
                    raise ValueError(f"it has no {name}")
                check_installed(filters_of(source))
                check_sources(source, (*within, dataset))
                if not is_written(source):
                    raise ValueError(f"some of its {name} was never written; open that file")
                if any(
                    _selected(source, p.src_space) < _selected(dataset, p.vspace) for p in parts
                ):
                    raise ValueError(f"its {name} ends early, so some samples have no source")
        except FileNotFoundError:
            raise ValueError(f"its samples are in {path}, which is missing") from None
        except (OSError, ValueError) as error:
            raise ValueError(f"its samples are in {path}: {first_line(error)}") from error
    if _selected(dataset, *(each.vspace for each in every)) < dataset.size:
        raise ValueError("it is virtual, and some of its samples have no source")


def _located(path: Path, own: Path) -> Path:
    """Where HDF5 finds the file `path` when the file `own` names it."""
    folders = own.parent, Path(), own.resolve().parent
    places = [folder / path for folder in folders]
    places += [folder / path.name for folder in folders if path.is_absolute()]
    return next(filter(Path.exists, places), path)


def source_files(path: Path) -> list[Path]:
    """The other files from which an HDF5 file takes values, directly or through one another.

    They are the sources of its virtual datasets, its external storage and the targets of its links.
    """
    files, seen = [path], {path.resolve()}
    for file in files:
        with suppress(*_UNREACHABLE, TypeError):  # Opening the waveforms will report the damage.
            for other in _files_named_in(file) if h5py.is_hdf5(file) else ():
                if other.resolve() not in seen:
                    seen.add(other.resolve())
                    files.append(other)
    return files[1:]


def _files_named_in(path: Path) -> list[Path]:
    kinds: dict[bytes, int] = {}
    names, raw_files = [], []
    with open_hdf5(path) as root:
        root.id.links.visit(lambda name, link: kinds.update({name: link.type}), info=True)
        for name, kind in kinds.items():
            if kind == h5py.h5l.TYPE_EXTERNAL:
                names.append(os.fsdecode(root.id.links.get_val(name)[0]))
            elif kind == h5py.h5l.TYPE_HARD and isinstance(node := root[name], h5py.Dataset):
                if node.is_virtual:
                    names += [each.file_name for each in node.virtual_sources()]
                if node.external:
                    prefix = os.fsdecode(node.id.get_access_plist().get_efile_prefix())
                    raw_files += [Path(prefix, each[0]) for each in node.external]
    return [_located(Path(name), path) for name in dict.fromkeys(names) if name != "."] + raw_files


def is_written(dataset: Any) -> bool:
    if dataset.chunks:
        grid = (
            -(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True)
        )
        return bool(dataset.id.get_num_chunks() >= math.prod(grid))
    return bool(dataset.is_virtual or dataset.id.get_storage_size() or not dataset.size)


def _selected(dataset: Any, *spaces: Any) -> int:
    """How many of the dataset's places are in any of these selections, which may have no end."""
    if not dataset.size or any(each.get_select_type() == h5py.h5s.SEL_ALL for each in spaces):
        return int(dataset.size or 0)
    union, shape = h5py.h5s.create_simple(dataset.shape), dataset.shape
    union.select_none()
    for space in (each for each in spaces if each.get_select_type() == h5py.h5s.SEL_HYPERSLABS):
        if len(space.shape) != len(shape):
            raise ValueError(f"it is {len(shape)}-D, and is mapped as {len(space.shape)}-D")
        if space.is_regular_hyperslab():
            start, stride, count, block = space.get_regular_hyperslab()
            count = tuple(
                min(n, size // step + 1) for n, size, step in zip(count, shape, stride, strict=True)
            )
            union.select_hyperslab(
                start, count, stride, tuple(map(min, block, shape)), h5py.h5s.SELECT_OR
            )
        else:
            for low, high in space.get_select_hyper_blocklist():
                union.select_hyperslab(tuple(low), tuple(high - low + 1), op=h5py.h5s.SELECT_OR)
    union.select_hyperslab((0,) * len(shape), shape, op=h5py.h5s.SELECT_AND)
    return int(union.get_select_npoints())
