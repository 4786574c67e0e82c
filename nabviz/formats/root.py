"""ROOT files, read by uproot. Each array branch of a tree is a table, and scalars are its headers.

uproot is an extra, and is imported only when a ROOT file is opened. It gives every kind of branch
as an Awkward Array: C arrays of fixed or varying length, `std::vector`, and an RNTuple's fields.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers
from nabviz.errors import InputError, NabvizError, first_line, install_hint
from nabviz.formats.arrays import TIME_NAME
from nabviz.formats.entries import (
    SAMPLES_PER_READ,
    SHORTEST_WAVEFORM,
    Entries,
    UndecodableError,
    tables_by_length,
)
from nabviz.formats.headers import CHANNEL_NAME, Columns, standard_columns, with_indices
from nabviz.formats.readers import NoReader, holds_samples
from nabviz.formats.stored import Candidate, StoredFile
from nabviz.formats.table import Table

_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
#: A file is not believed if it claims more waveforms than this for each of its bytes.
_MOST_WAVEFORMS_PER_BYTE = 4
_FIRST_ENTRIES = 256


class _Leaf(NamedTuple):
    """Numbers, or arrays of numbers, that a tree has for each entry."""

    tree: str
    branch: str
    #: The path to the numbers within a branch that holds a struct.
    fields: tuple[str, ...]
    #: The shape of one entry, with None for a size that varies.
    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]

    @property
    def name(self) -> str:
        return ".".join((self.branch.rpartition("/")[2], *self.fields))

    def read(self, tree: Any, span: slice) -> Any:
        import awkward as ak

        read = partial(tree[self.branch].array, entry_start=span.start, entry_stop=span.stop)
        if _leaf_list(tree[self.branch]):
            return ak.from_numpy(read(library="np")[self.fields[0]].astype(self.dtype))
        return read()[self.fields] if self.fields else read()


def _leaf_list(branch: Any) -> dict[str, np.dtype[Any]]:
    """Return the fields of a branch such as "id/I:wave[1024]/S", which needs NumPy's types."""
    import uproot

    if type(getattr(branch, "interpretation", None)) is not uproot.AsDtype:
        return {}
    stored = branch.interpretation.to_dtype
    return {name: stored[name] for name in stored.names or ()}


@contextmanager
def _opened(file: StoredFile) -> Iterator[Any]:
    """Open the file again for a read. uproot may raise any exception for a damaged file."""
    import uproot

    with file.opened() as stream:
        try:
            with np.errstate(all="ignore"), uproot.open(stream, array_cache=None) as root:
                yield root
        except NabvizError:
            raise
        except Exception as error:
            raise UndecodableError(first_line(error)) from error


def tables(candidate: Candidate) -> list[Table]:
    """Return the tables of a ROOT file, or none for any other file."""
    if not candidate.start.startswith(b"root\0"):
        return []
    if find_spec("uproot") is None:
        raise ValueError(f"it is a ROOT file, which needs uproot; {install_hint('root')}")
    file, found = candidate.file.fixed(), []
    try:
        with _opened(file) as root:
            for name, kind in root.classnames(cycle=False).items():
                if kind in _TREES:
                    found += _tables_of_tree(file, name, root[name])
    except UndecodableError as error:
        raise ValueError(
            f"this ROOT file is damaged, or its writer has not closed it ({error})"
        ) from error
    if not found:
        raise ValueError("this ROOT file has no tree with an array branch of numbers")
    # A long array that is not a time axis is the obvious table, if only one branch has those.
    long = {_branch_of(table) for table in found if _is_long(table)}
    likely = [name for name in long if not TIME_NAME.fullmatch(name.rpartition("/")[2])]
    return [dataclasses.replace(each, is_default=likely == [_branch_of(each)]) for each in found]


def _tables_of_tree(file: StoredFile, name: str, tree: Any) -> list[Table]:
    leaves, found = list(_leaves(name, tree)), []
    for leaf in leaves:
        if len(leaf.shape) not in (1, 2) or not holds_samples(leaf.dtype):
            continue
        unread = NoReader(1, 0, leaf.dtype)
        model = Table(name=f"{name}/{leaf.name}", format="root", file=file, reader=unread)
        try:
            counts, lengths = _sizes(file, tree, leaf)
            branch = tree[leaf.branch]
            beside = [each for each in leaves if _is_header(file, tree, each, leaf, counts)]
            entries = Entries(
                dtype=leaf.dtype,
                storage="in baskets",
                counts=counts,
                lengths=lengths,
                blocks=np.array(getattr(branch, "entry_offsets", [0, 0])[:-1] or [0], np.int64),
                read=partial(_samples, file, leaf),
                headers=partial(_headers, file, leaf, beside, counts),
            )
            found += tables_by_length(model, entries)
        except Exception as error:  # One bad branch does not keep the others from being read.
            found.append(dataclasses.replace(model, problem=first_line(error)))
    # Beside waveforms, a branch that has only short arrays is a list of values and no table.
    long = {_branch_of(table) for table in found if _is_long(table)}
    return [table for table in found if _branch_of(table) in long or not long]


def _branch_of(table: Table) -> str:
    return table.name.partition("@")[0]


def _is_long(table: Table) -> bool:
    """Return whether a table could be waveforms. One that cannot be read could be."""
    return bool(table.problem) or table.reader.length >= SHORTEST_WAVEFORM


def _leaves(name: str, tree: Any) -> Iterator[_Leaf]:
    """Yield the tree's numeric leaves, without the branches that uproot cannot interpret."""
    is_tree = hasattr(tree, "branches")
    for key in tree.keys(recursive=is_tree):
        try:
            if not is_tree:
                form = tree[key].array(entry_start=0, entry_stop=0).type.content
            elif tree[key].branches:  # The members of a split object are branches of their own.
                continue
            elif listed := _leaf_list(tree[key]):
                for field, dtype in listed.items():
                    yield _Leaf(name, key, (field,), dtype.shape, dtype.base.newbyteorder("="))
                continue
            else:
                form = tree[key].interpretation.awkward_form(tree.file).type
        except Exception:
            continue
        for fields, shape, dtype in _numbers_in(form, (), ()):
            yield _Leaf(name, key, fields, shape, dtype)


def _numbers_in(
    form: Any, fields: tuple[str, ...], shape: tuple[int | None, ...]
) -> Iterator[tuple[tuple[str, ...], tuple[int | None, ...], np.dtype[Any]]]:
    import awkward as ak

    if form.parameter("__array__"):  # Such as a string.
        return
    if isinstance(form, ak.types.NumpyType):
        yield fields, shape, np.dtype(form.primitive)
    elif isinstance(form, ak.types.RegularType | ak.types.ListType):
        yield from _numbers_in(form.content, fields, (*shape, getattr(form, "size", None)))
    elif isinstance(form, ak.types.RecordType):
        for name, content in zip(form.fields or (), form.contents, strict=False):
            yield from _numbers_in(content, (*fields, name), shape)


def _sizes(file: StoredFile, tree: Any, leaf: _Leaf) -> tuple[Integers, Integers]:
    """Return the number of waveforms in each entry, and the number of samples in each waveform.

    If a size varies, this has to read the whole branch.
    """
    import awkward as ak

    total, (count, length) = int(tree.num_entries), (1, *leaf.shape)[-2:]
    if not 0 <= total * (count or 1) <= file.size * _MOST_WAVEFORMS_PER_BYTE:
        raise ValueError(f"it claims {total:,} entries, in a file of {file.size:,} bytes")
    if not total or (count is not None and length is not None):
        return np.full(total, count or 0), np.full(total * (count or 0), length or 0)
    counts, lengths, start, step = [], [], 0, _FIRST_ENTRIES
    while start < total:
        array = leaf.read(tree, slice(start, start + step))
        if len(array) != min(step, total - start):
            raise ValueError(f"it claims {total:,} entries, and the file holds fewer")
        array = array if len(leaf.shape) == 2 else array[:, None]
        counts.append(ak.to_numpy(ak.num(array, axis=1)))
        lengths.append(ak.to_numpy(ak.ravel(ak.num(array, axis=2))))
        start += step
        step = max(1, SAMPLES_PER_READ * step // max(int(lengths[-1].sum()), 64 * step))
    return np.concatenate(counts), np.concatenate(lengths)


def _is_header(file: StoredFile, tree: Any, leaf: _Leaf, samples: _Leaf, counts: Integers) -> bool:
    """Return whether a leaf is a scalar, or names the channels of the 2-D branch `samples`."""
    if len(leaf.shape) == 1 and len(samples.shape) == 2 and CHANNEL_NAME.fullmatch(leaf.name):
        return np.array_equal(_sizes(file, tree, leaf)[1], counts)
    return not leaf.shape


def _flat(array: Any) -> NDArray[Any]:
    import awkward as ak

    return np.asarray(ak.to_numpy(ak.ravel(array)))


def _samples(file: StoredFile, leaf: _Leaf, span: slice) -> NDArray[Any]:
    with _opened(file) as root:
        return _flat(leaf.read(root[leaf.tree], span))


def _headers(
    file: StoredFile, samples: _Leaf, leaves: list[_Leaf], counts: Integers, span: slice
) -> Columns:
    """Read the `leaves` as the headers of the waveforms in a span of entries."""
    counts, is_2d, own = counts[span], len(samples.shape) == 2, {}
    try:
        with _opened(file) as root:
            tree = root[samples.tree]
            for leaf in leaves:
                values = _flat(leaf.read(tree, span)).astype(leaf.dtype)
                own[leaf.name] = values if leaf.shape else np.repeat(values, counts)
    except UndecodableError as error:
        raise InputError(f"Cannot read the headers of {file.path}: {error}") from error
    if not is_2d:
        return standard_columns(own)
    events = np.repeat(np.arange(span.start, span.stop), counts)
    channels = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    by_channel = {leaf.name for leaf in leaves if leaf.shape}
    return with_indices(own, by_channel, events, channels)
