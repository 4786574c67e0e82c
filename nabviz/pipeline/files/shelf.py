"""Where the results of a run's files are kept: in memory, or in a folder that others may share.

A folder's locks are `flock`s, which the system lets go of when their process ends, however it ends.
"""

import dataclasses
import fcntl
import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import xarray as xr

from nabviz.errors import InputError, OutputError, first_line
from nabviz.pipeline import netcdf
from nabviz.pipeline.files.order import Recipe, stamp_of
from nabviz.pipeline.loading import read
from nabviz.pipeline.manifest import FOLDER, Manifest
from nabviz.pipeline.storage import check_targets, result_name
from nabviz.saving import check_writable, whole_file
from nabviz.settings import Settings, as_attributes
from nabviz.version import __version__


class TakenError(OutputError):
    """A result's name is that of a file which the run did not write."""


class Shelf:
    """In memory."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._results: dict[Path, xr.Dataset] = {}

    def admit(self, paths: Sequence[Path]) -> None:
        """Note that these inputs are part of the run, or refuse them all."""

    def withdraw(self, path: Path) -> None:
        """Drop an input, and its result."""

    @contextmanager
    def claimed(self, path: Path) -> Iterator[bool]:
        """Keeps other runs from an input. False if one has it already."""
        yield True

    def finished(self, path: Path, stamp: str) -> int | None:
        """The waveforms in an input's result, if that can be reused."""
        return None

    def put(self, path: Path, stamp: str, result: xr.Dataset) -> None:
        self._results[path] = result

    def get(self, path: Path) -> xr.Dataset:
        return self._results[path]

    def close(self) -> None:
        pass


class Folder(Shelf):
    def __init__(self, folder: Path, recipe: Recipe, paths: Sequence[Path]) -> None:
        """Refuses other settings than the folder's. Its own become `recipe` if they are to hold."""
        super().__init__(recipe)
        self._folder, self._private, self._overwrite = (
            folder,
            folder / FOLDER,
            recipe.order.overwrite,
        )
        check_targets([folder / result_name(path) for path in paths], paths)
        check_writable(self._private / "run.json", overwrite=True)
        self._held = ExitStack()
        try:
            with self._books():
                self._running = self._held.enter_context((self._private / "running").open("a+"))
                self._manifest = self._agreed(alone=self._tidy_if_alone())
                self._mark = self._manifest.recipe
                _lock(self._running, fcntl.LOCK_SH)
                # An input that was taken away, as a bad one may be, is no longer waited for.
                for name, source in list(self._manifest.inputs.items()):
                    if not ((folder / name).exists() or Path(source).exists()):
                        del self._manifest.inputs[name]
                self._admit(self._manifest, paths)
        except BaseException:
            self._held.close()
            raise

    @contextmanager
    def _books(self) -> Iterator[None]:
        """The right to change the manifest, and to ask who else is running."""
        try:
            self._private.mkdir(parents=True, exist_ok=True)
            with (self._private / "books").open("a+") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise OutputError(f"Cannot write to {self._folder}: {first_line(error)}") from error

    def _tidy_if_alone(self) -> bool:
        """With no other run going, drafts are those of one that was killed."""
        if alone := _lock(self._running, fcntl.LOCK_EX):
            for litter in [*self._private.glob(".*.part"), *self._private.glob("*.claim")]:
                litter.unlink()
        return alone

    def _agreed(self, alone: bool) -> Manifest:
        asked = _plain(self.recipe.order.settings or Settings())
        ours = Manifest(_plain(self.recipe.settings), asked, self.recipe.reading, {})
        try:
            theirs = Manifest.of(self._folder)
        except InputError:
            if not self._overwrite:
                raise
            theirs = None
        if theirs is None or theirs.recipe == ours.recipe:
            return theirs or ours
        if (theirs.asked, theirs.reading) == (ours.asked, ours.reading):
            # What was left unset was measured on another first file. A run keeps its values.
            settings = Settings.from_result(xr.Dataset(attrs=theirs.settings))
            self.recipe = dataclasses.replace(self.recipe, settings=settings)
            return theirs
        if not alone:
            raise OutputError(f"Another run, with other settings, is writing to {self._folder}")
        if self._overwrite or not any((self._folder / name).exists() for name in theirs.inputs):
            return ours
        old, new = theirs.settings | theirs.reading, ours.settings | ours.reading
        name = next(key for key in old | new if old.get(key) != new.get(key))
        before, now = (str(each.get(name, "unset"))[:40] for each in (old, new))
        raise OutputError(
            f"{self._folder} holds results with other settings ({name} is {before} there, and "
            f"{now} here); choose another folder, or ask to overwrite it"
        )

    def admit(self, paths: Sequence[Path]) -> None:
        check_targets([self._folder / result_name(path) for path in paths], paths)
        with self._books():
            self._admit(Manifest.of(self._folder) or self._manifest, paths)

    def withdraw(self, path: Path) -> None:
        with self._books():
            manifest = Manifest.of(self._folder) or self._manifest
            manifest.inputs.pop(result_name(path), None)
            (self._folder / result_name(path)).unlink(missing_ok=True)
            manifest.save(self._folder)

    def _admit(self, manifest: Manifest, paths: Sequence[Path]) -> None:
        """From here on the run may replace these inputs' results, so none may be a stranger's."""
        for path in paths:
            target, source = self._folder / result_name(path), str(path.absolute())
            ours = manifest.inputs.get(target.name) == source
            if not (ours or self._overwrite) and target.exists() and not self._is_moved(path):
                raise TakenError(
                    f"{target} exists, and is not this run's result for {path}; choose another "
                    "folder, or ask to overwrite it"
                )
            manifest.inputs[target.name] = source
        manifest.save(self._folder)

    def _is_moved(self, path: Path) -> bool:
        with suppress(InputError):
            return self.finished(path, stamp_of(path)) is not None
        return False

    @contextmanager
    def claimed(self, path: Path) -> Iterator[bool]:
        name = hashlib.sha256(os.fsencode(result_name(path))).hexdigest()[:32]
        with ExitStack() as stack:
            try:
                file = stack.enter_context((self._private / f"{name}.claim").open("a+"))
                is_ours = _lock(file, fcntl.LOCK_EX)
            except OSError as error:
                raise OutputError(f"Cannot write to {self._folder}: {first_line(error)}") from error
            yield is_ours

    def finished(self, path: Path, stamp: str) -> int | None:
        wanted = {"complete": 1, "input_stamp": stamp, "recipe": self._mark}
        if self._overwrite:  # Lets a later release's corrections in.
            wanted["nabviz_version"] = __version__
        target = self._folder / result_name(path)
        try:
            count, found = netcdf.glance(target, wanted) if target.exists() else (0, [])
            return count if found == list(wanted.values()) else None
        except (OSError, KeyError, ValueError, TypeError, RuntimeError):
            return None

    def put(self, path: Path, stamp: str, result: xr.Dataset) -> None:
        with whole_file(self._folder / result_name(path), True, self._private) as draft:
            netcdf.write(result.assign_attrs(input_stamp=stamp, recipe=self._mark), draft)

    def get(self, path: Path) -> xr.Dataset:
        return read(self._folder / result_name(path))

    def close(self) -> None:
        with self._held, suppress(OutputError), self._books():
            self._tidy_if_alone()
            self._held.close()


def _lock(file: Any, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _plain(settings: Settings) -> dict[str, Any]:
    """For JSON, which has no inf, and so that 5 and 5.0 are written alike."""
    fields = as_attributes(settings)
    for name, value in fields.items():
        if isinstance(value, float):
            fields[name] = "inf" if math.isinf(value) else int(value) if value % 1 == 0 else value
    return fields
