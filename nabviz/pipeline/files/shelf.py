"""Where the results of a run's files are kept: in memory, or in a folder that others share."""

import dataclasses
import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xarray as xr

from nabviz.errors import InputError, OutputError, first_line
from nabviz.pipeline import netcdf
from nabviz.pipeline.files.locks import SECONDS_UNTIL_DEAD, Locks
from nabviz.pipeline.files.order import Recipe
from nabviz.pipeline.files.stamps import is_same_file, is_up_to_date, stamp_of, state_in, state_of
from nabviz.pipeline.loading import read
from nabviz.pipeline.manifest import FOLDER, Manifest
from nabviz.pipeline.storage import check_targets, result_name
from nabviz.saving import check_writable, whole_file
from nabviz.settings import Settings, as_attributes
from nabviz.version import __version__

_UNREADABLE = (OSError, KeyError, ValueError, TypeError, RuntimeError)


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
        self._folder, self._overwrite = folder, recipe.order.overwrite
        check_targets([folder / result_name(path) for path in paths], paths)
        check_writable(folder / FOLDER / "run.json", overwrite=True)
        try:
            self._locks = Locks(folder / FOLDER)
        except OSError as error:
            raise OutputError(f"Cannot write to {folder}: {first_line(error)}") from error
        try:
            with self._writing(), self._locks.held("manifest"):
                alone = self._locks.is_alone()
                self._manifest = self._agreed(alone)
                self._mark = self._manifest.recipe
                for refusal in self._admit(self._manifest, paths).values():
                    raise OutputError(refusal)
                if alone:  # Another run's inputs may be on a disk that this machine cannot see.
                    self._review_others(paths)
                self._manifest.save(folder, self._locks.drafts)
                self._locks.announce()
        except BaseException:
            self._locks.close()
            raise

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Turns a failure to lock or to write into an error that names its cause."""
        try:
            yield
        except (OSError, OutputError) as error:
            if self._locks.was_given_up():
                raise OutputError(
                    f"This run has lost its locks in {self._folder}: it was paused for more than "
                    f"{SECONDS_UNTIL_DEAD:.0f} s, or the folder was removed; start it again to do "
                    "what is missing"
                ) from error
            if isinstance(error, OutputError):
                raise
            raise OutputError(f"Cannot write to {self._folder}: {first_line(error)}") from error

    def _review_others(self, paths: Sequence[Path]) -> None:
        """Of the inputs besides `paths`, forget those that are gone and have no result."""
        known = self._manifest.inputs
        for name in known.keys() - set(map(result_name, paths)):
            is_gone = state_of(Path(known[name]["path"])) is None
            if not (self._folder / name).exists():
                if is_gone:
                    del known[name]
            elif is_gone or self._overwrite:
                self.leftovers.append(name)

    def _agreed(self, alone: bool) -> Manifest:
        asked = _plain(self.recipe.order.settings or Settings())
        # Settings that were made up for empty inputs must not bind the other tasks of a job array.
        settings = {} if self.recipe.is_provisional else _plain(self.recipe.settings)
        ours = Manifest(settings, asked, self.recipe.reading, {})
        try:
            theirs = Manifest.of(self._folder)
        except InputError:
            if not self._overwrite:
                raise
            theirs = None
        if theirs is None or (ours.recipe and theirs.recipe == ours.recipe):
            return theirs or ours
        if (theirs.asked, theirs.reading) == (ours.asked, ours.reading):
            if not theirs.settings:
                return dataclasses.replace(ours, inputs=theirs.inputs)
            # What was left unset was measured on another first file. A run keeps its values.
            kept = Settings.from_result(xr.Dataset(attrs=theirs.settings))
            self.recipe = dataclasses.replace(self.recipe, settings=kept)
            return theirs
        if not alone:
            raise OutputError(
                f"Another run, with other settings, is writing to {self._folder}; choose another "
                f"folder, or if that run was killed, try again in {SECONDS_UNTIL_DEAD:.0f} s"
            )
        if self._overwrite or not any((self._folder / name).exists() for name in theirs.inputs):
            return ours
        old, new = ((each.settings or each.asked) | each.reading for each in (theirs, ours))
        name = next((key for key in old | new if old.get(key) != new.get(key)), "rise")
        before, now = (str(each.get(name, "unset"))[:40] for each in (old, new))
        raise OutputError(
            f"{self._folder} holds results with other settings ({name} is {before} there, and "
            f"{now} here); choose another folder, or ask to overwrite it"
        )

    @contextmanager
    def _changing(self) -> Iterator[Manifest]:
        with self._writing(), self._locks.held("manifest"):
            self._manifest = Manifest.of(self._folder) or self._manifest
            yield self._manifest
            self._manifest.save(self._folder, self._locks.drafts)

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
            has_left = is_new and state_of(Path(known[old]["path"])) != state
            if has_left and self._may_be_result_of(path, old):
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

    def _may_be_result_of(self, path: Path, name: str) -> bool:
        """Two subruns can have the same size and time, so their stamps must be compared too."""
        try:
            stamp = stamp_of(path)
            _, [stored] = netcdf.glance(self._folder / name, ["input_stamp"])
        except (InputError, *_UNREADABLE):
            return False
        is_older = not str(stored).startswith(state_in(stamp))  # The input has grown since.
        return is_older or is_same_file(str(stored), stamp)

    def _is_moved(self, path: Path) -> bool:
        with suppress(InputError):
            return self.finished(path, stamp_of(path)) is not None
        return False

    @contextmanager
    def claimed(self, path: Path) -> Iterator[bool]:
        name = hashlib.sha256(os.fsencode(result_name(path))).hexdigest()[:32]
        with self._writing(), self._locks.held(name, wait=False) as is_ours:
            yield is_ours

    def finished(self, path: Path, stamp: str) -> int | None:
        wanted = {"complete": 1, "recipe": self._mark}
        if self._overwrite:  # Lets a later release's corrections in.
            wanted["nabviz_version"] = __version__
        target = self._folder / result_name(path)
        if not target.exists():
            return None
        try:
            names = ["input_stamp", "format_version", *wanted]
            count, (stored, version, *found) = netcdf.glance(target, names)
            is_good = found == list(wanted.values()) and is_up_to_date(str(stored), stamp, version)
            return count if is_good else None
        except _UNREADABLE:
            return None

    def put(self, path: Path, stamp: str, result: xr.Dataset) -> None:
        target = self._folder / result_name(path)
        with self._writing(), whole_file(target, True, self._locks.drafts) as draft:
            netcdf.write(result.assign_attrs(input_stamp=stamp, recipe=self._mark), draft)
        noted = self._manifest.inputs.get(target.name)
        if not (noted and stamp.startswith(noted["state"])):
            with self._changing() as manifest:
                manifest.inputs[target.name] = {"path": _spelt(path), "state": state_in(stamp)}

    def get(self, path: Path) -> xr.Dataset:
        return read(self._folder / result_name(path))

    def close(self) -> None:
        self._locks.close()


def _spelt(path: Path) -> str:
    return str(path.parent.resolve() / path.name)


def _plain(settings: Settings) -> dict[str, Any]:
    """For JSON, which has no inf, and so that 5 and 5.0 are written alike."""
    fields = as_attributes(settings)
    for name, value in fields.items():
        if isinstance(value, float):
            fields[name] = "inf" if math.isinf(value) else int(value) if value % 1 == 0 else value
    return fields
