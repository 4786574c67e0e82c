"""The names of a run's output files, and the checks and warnings about those names."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from nabviz.errors import OutputError
from nabviz.saving import PathLike, user_path

#: An output with one of these suffixes was probably meant to be a file of that format.
_OTHER_FORMATS = (
    ".root", ".h5", ".hdf5", ".hdf", ".lh5", ".csv", ".tsv", ".txt", ".parquet", ".npy", ".npz",
)  # fmt: skip


def is_one_file(target: PathLike) -> bool:
    """Whether an output is one `.nc` file. Any other output is a folder."""
    return user_path(target).suffix.lower() == ".nc"


def misleading_name(target: PathLike) -> str:
    """Return a warning if `target` will be a folder but is named like a file, and else ""."""
    path = user_path(target)
    if path.suffix.lower() not in _OTHER_FORMATS:
        return ""
    return (
        f"The output {path} is a folder of .nc results, and not a {path.suffix} file; name it "
        f"{path.stem}.nc for one file, or run `nabviz export` on the results for a table"
    )


def kept_caution(output: PathLike) -> str:
    """Return the warning that an unfinished run did not overwrite `output`."""
    return (
        f"This run did not finish, so the complete result that was already in {output} is kept, "
        "and is not overwritten"
    )


def result_name(input: PathLike) -> str:
    """Return the name of an input's result in an output folder."""
    return f"{Path(input).stem}.nc"


def check_targets(targets: Sequence[Path], inputs: Iterable[Path]) -> None:
    """Refuse to write two results to one path, or to write a result over an input."""
    for target, count in Counter(targets).items():
        if count > 1:
            raise OutputError(f"Several inputs would be written to {target}; use one .nc file")
    taken = {path.resolve() for path in inputs}
    for target in targets:
        if target.resolve() in taken:
            raise OutputError(f"{target} is an input, and is never overwritten")
