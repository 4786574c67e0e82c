"""What an HDF5 dataset's samples depend on: its filters, and the files that it links or maps to."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py

from nabviz.errors import first_line
from nabviz.formats.delta_rice.reader import FILTER_ID
from nabviz.formats.stored import StoredFile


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
    _check_sources(dataset)


def check_installed(filters: Iterable[int]) -> None:
    for missing in (number for number in filters if not h5py.h5z.filter_avail(number)):
        raise ValueError(f"it needs HDF5 filter {missing}, which is not installed")


def _check_sources(dataset: Any, within: tuple[Any, ...] = ()) -> None:
    """HDF5 reads as zeros whatever part of a virtual dataset it cannot find."""
    if not dataset.is_virtual:
        return
    if dataset in within:
        raise ValueError("it is virtual, and is among its own sources")
    mappings, own, supplied = defaultdict(list), Path(dataset.file.filename), 0
    for each in dataset.virtual_sources():
        mappings[each.file_name, each.dset_name].append(each)
    for (file_name, name), parts in mappings.items():
        path = own.absolute() if file_name == "." else Path(file_name)
        # Where HDF5 looks, in its order.
        folders = own.parent, Path(), own.resolve().parent
        places = [folder / path for folder in folders]
        places += [folder / path.name for folder in folders if path.is_absolute()]
        try:
            with h5py.File(next(filter(Path.exists, places), path), "r") as root:
                if not isinstance(source := root.get(name), h5py.Dataset):
                    raise ValueError(f"it has no {name}")
                check_installed(filters_of(source))
                _check_sources(source, (*within, dataset))
                supplied += sum(
                    min(_selected(each.vspace, dataset), _selected(each.src_space, source))
                    for each in parts
                )
        except FileNotFoundError:
            raise ValueError(f"its samples are in {path}, which is missing") from None
        except (OSError, ValueError) as error:
            raise ValueError(f"its samples are in {path}: {first_line(error)}") from error
    if supplied < dataset.size:
        raise ValueError("it is virtual, and some of its samples have no source")


def _selected(space: Any, dataset: Any) -> int:
    """How many of a selection's places the dataset has. The selection may have no end."""
    kind = space.get_select_type()
    if kind == h5py.h5s.SEL_ALL:
        return int(dataset.size or 0)
    if kind != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return int(space.get_select_npoints())
    places = 1
    for size, start, stride, count, block in zip(
        dataset.shape, *space.get_regular_hyperslab(), strict=True
    ):
        rest = max(size - start, 0)
        blocks, partial = divmod(rest, stride) if count > 1 else (0, rest)
        places *= min(blocks * block + min(partial, block), count * block)
    return places
