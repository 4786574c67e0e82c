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
from nabviz.pipeline.files.order import Recipe, stamp_of, state_of
from nabviz.pipeline.loading import read
from nabviz.pipeline.manifest import FOLDER, Manifest
from nabviz.pipeline.storage import check_targets, result_name
from nabviz.saving import check_writable, whole_file
from nabviz.settings import Settings, as_attributes
from nabviz.version import __version__


class Shelf:
    """In memory."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        #: Results of other inputs that may no longer be wanted, but that `load` would join.
        self.leftovers: list[str] = []
        self._results: dict[Path, xr.Dataset] = {}

    def admit(self, paths: Sequence[Path]) -> dict[Path, str]:
        """Note these inputs, as they are now, as part of the run. Returns why any cannot be."""
        return {}

    def rename(self, old: Path, new: Path) -> None:
        """An input has a new name, and so must its result."""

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
                known = self._manifest.inputs
                for refusal in self._admit(self._manifest, paths).values():
                    raise OutputError(refusal)
                for name in known.keys() - set(map(result_name, paths)):
                    is_gone = state_of(Path(known[name]["path"])) is None
                    if not (folder / name).exists():
                        if is_gone:  # As a bad one may be, and it is no longer waited for.
                            del known[name]
                    elif is_gone or self._overwrite:
                        self.leftovers.append(name)
                self._manifest.save(folder)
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

    @contextmanager
    def _changing(self) -> Iterator[Manifest]:
        with self._books():
            self._manifest = Manifest.of(self._folder) or self._manifest
            yield self._manifest
            self._manifest.save(self._folder)

    def admit(self, paths: Sequence[Path]) -> dict[Path, str]:
        with self._changing() as manifest:
            return self._admit(manifest, paths)

    def rename(self, old: Path, new: Path) -> None:
        with self._changing() as manifest:
            self._rename(manifest, result_name(old), new)

    def _rename(self, manifest: Manifest, name: str, new: Path) -> None:
        target = self._folder / result_name(new)
        if name in manifest.inputs and (name == target.name or not target.exists()):
            manifest.inputs[target.name] = manifest.inputs.pop(name) | {"path": _spelt(new)}
            with suppress(FileNotFoundError):
                (self._folder / name).rename(target)

    def _admit(self, manifest: Manifest, paths: Sequence[Path]) -> dict[Path, str]:
        """From here on the run may replace these inputs' results, so none may be a stranger's."""
        refusals, known = {}, manifest.inputs
        by_state = {each["state"]: name for name, each in known.items()}
        for path in paths:
            target, state = self._folder / result_name(path), state_of(path)
            old = by_state.get(state or "", "")
            is_new = target.name not in known and old in known
            if is_new and state_of(Path(known[old]["path"])) != state:
                self._rename(manifest, old, path)  # The same file, under another name.
            before = known.get(target.name, {"path": "", "state": "unseen"})
            is_ours = before["path"] == _spelt(path) or self._overwrite or not target.exists()
            if is_ours or self._is_moved(path):
                known[target.name] = {"path": _spelt(path), "state": state or before["state"]}
            else:
                refusals[path] = (
                    f"{target} exists, and is not this run's result for {path}; choose another "
                    "folder, or ask to overwrite it"
                )
        return refusals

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
        noted = self._manifest.inputs.get(result_name(path))
        if not (noted and stamp.startswith(noted["state"])):
            with self._changing() as manifest:
                state = stamp[: stamp.rindex("-") + 1]
                manifest.inputs[result_name(path)] = {"path": _spelt(path), "state": state}

    def get(self, path: Path) -> xr.Dataset:
        return read(self._folder / result_name(path))

    def close(self) -> None:
        with self._held, suppress(OutputError), self._books():
            self._tidy_if_alone()
            self._held.close()


def _spelt(path: Path) -> str:
    return str(path.parent.resolve() / path.name)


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
