"""Where a run keeps each file's result: in memory, or in a folder that other runs may share."""

import dataclasses
import hashlib
import math
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nabviz.errors import InputError, OutputError, first_line
from nabviz.formats.headers import UNKNOWN_PIXEL
from nabviz.formats.nab_daq import parameter_file_of
from nabviz.formats.paths import natural_order
from nabviz.pipeline.results import FORMAT_VERSION, AnyResult, as_dataset, header
from nabviz.runs import netcdf
from nabviz.runs.loading import read
from nabviz.runs.locks import SECONDS_UNTIL_DEAD, Locks
from nabviz.runs.manifest import FOLDER, Manifest
from nabviz.runs.options import RunConfig
from nabviz.runs.output import check_targets, result_name
from nabviz.runs.stamps import (
    channel_words,
    has_grown_from,
    is_same_file,
    is_up_to_date,
    stamp_of,
    state_in,
    state_of,
)
from nabviz.saving import check_writable, whole_file
from nabviz.settings import Settings, as_attributes, with_measurements
from nabviz.version import __version__

if TYPE_CHECKING:
    import xarray as xr

#: The name that a result gets when another file takes over the name of its input.
_EARLIER = re.compile(r"(.*)-earlier-([0-9]+)\.nc")
#: Two results are of the same waveforms if these columns agree in this many first rows.
_COMPARED_COLUMNS, _COMPARED_ROWS = ("timestamp", "baseline", "noise", "energy"), 100


class ResultStore:
    """Keeps the results in memory. `FolderStore` extends it to keep them on disk."""

    def __init__(self, config: RunConfig) -> None:
        self.config = config
        #: The names of results that are not of this run's inputs. They may no longer be wanted, but
        #: `load` would join them.
        self.leftovers: list[str] = []
        #: The names of results that an overwriting run has left with their earlier settings.
        self.outdated: list[str] = []
        #: The new names of results that were renamed, because another file took their input's name.
        self.set_aside: list[str] = []
        #: True if a complete result was not replaced, because this run's result was incomplete.
        self.kept_earlier = False
        self._results: dict[Path, AnyResult] = {}

    def admit(self, paths: Sequence[Path]) -> dict[Path, str]:
        """Record these inputs as part of the run. Return the reason for each that is refused."""
        return {}

    def rename(self, old: Path, new: Path) -> None:
        """Rename the result of an input that was renamed from `old` to `new`."""

    @contextmanager
    def claimed(self, path: Path) -> Iterator[bool]:
        """Lock an input against other runs. Yield False if another run has locked it already."""
        yield True

    def finished(self, path: Path, stamp: str) -> int | None:
        """Return the number of waveforms in an input's result, or None if it cannot be reused."""
        return None

    def put(self, path: Path, stamp: str, result: AnyResult) -> None:
        """Store the result of an input, which had the stamp `stamp` when it was read."""
        self._results[path] = result

    def all_of(self, paths: Sequence[Path]) -> "list[xr.Dataset]":
        """Return the results of these inputs, in order."""
        return [as_dataset(self._results[path]) for path in paths]

    def close(self) -> None:
        pass


class FolderStore(ResultStore):
    """Keeps the results in a folder, with a `.nc` file for each input.

    A run that overwrites complete results with other settings writes to `.nabviz/new` first. The
    new results are moved from there only when every old result has a complete replacement.
    """

    def __init__(self, folder: Path, config: RunConfig, paths: Sequence[Path]) -> None:
        """Join the folder, or refuse if it holds results with other settings.

        If an earlier run has measured the unset settings, `self.config` gets that run's values.
        """
        super().__init__(config)
        self._output, self._waiting = folder, folder / FOLDER / "new"
        #: The folder that this run writes to: `_output` or `_waiting`.
        self._folder, self._overwrite = folder, config.options.overwrite
        followed = folder / FOLDER / "followed"
        #: If True, a new file under an old name adds a result, and does not replace the old result.
        #: A DAQ may write every subrun under the same name.
        self._keeps_all = config.options.follow or (not self._overwrite and followed.exists())
        check_targets([folder / result_name(path) for path in paths], paths)
        check_writable(folder / FOLDER / "run.json", overwrite=True)
        try:
            self._locks = Locks(folder / FOLDER)
        except OSError as error:
            raise OutputError(f"Cannot write to {folder}: {first_line(error)}") from error
        try:
            with self._explaining_errors(), self._locks.held("manifest"):
                alone = self._locks.is_alone()
                self._manifest = self._choose_manifest(alone, paths)
                self._recipe = self._manifest.recipe
                for refusal in self._admit(self._manifest, paths).values():
                    raise OutputError(refusal)
                if alone:  # Another run's inputs may be on a disk that this machine cannot see.
                    self._review_other_inputs(paths)
                self._manifest.save(self._folder, self._locks.drafts)
                if config.options.follow:
                    followed.touch()
                self._locks.announce()
        except BaseException:
            self._locks.close()
            raise

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Turn a failure to lock or to write into an error that names the cause."""
        try:
            yield
        except (OSError, OutputError) as error:
            if self._locks.was_given_up():
                raise OutputError(
                    f"This run has lost its locks in {self._output}: it was paused for more than "
                    f"{SECONDS_UNTIL_DEAD:.0f} s, or the folder was removed; start it again to do "
                    "what is missing"
                ) from error
            if isinstance(error, OutputError):
                raise
            raise OutputError(f"Cannot write to {self._output}: {first_line(error)}") from error

    def _review_other_inputs(self, paths: Sequence[Path]) -> None:
        """Check the manifest's inputs that are not among `paths`.

        An input that is gone and has no result is forgotten. A result that the user may no longer
        want is added to `leftovers`.
        """
        known = self._manifest.inputs
        for name in known.keys() - set(map(result_name, paths)):
            is_gone = state_of(Path(known[name]["path"])) is None
            if not (self._folder / name).exists():
                if is_gone:
                    del known[name]
            elif is_gone or self._overwrite:
                self.leftovers.append(name)

    def _choose_manifest(self, alone: bool, paths: Sequence[Path]) -> Manifest:
        """Return the manifest for this run, and choose the folder that the run writes to.

        `alone` says that no other run is using the output.
        """
        asked = _plain(self.config.options.settings or Settings())
        # Settings that were not measured, because the inputs are empty, must not be forced on the
        # other tasks of a job array.
        settings = {} if self.config.is_provisional else _plain(self.config.settings)
        ours = Manifest(settings, asked, self.config.reading, {})
        theirs, waiting = self._manifest_in(self._output), self._manifest_in(self._waiting)
        can_wait = self._overwrite and not self.config.options.follow
        agreed = self._common_manifest(ours, theirs)
        if not agreed and can_wait:
            resumed = self._common_manifest(ours, waiting)
            if resumed:
                self._folder = self._waiting
                return resumed
        if agreed and (alone or not waiting or waiting.recipe == agreed.recipe):
            if alone:
                shutil.rmtree(self._waiting, ignore_errors=True)
            return agreed
        if not alone and (theirs or waiting):
            raise OutputError(
                f"Another run, with other settings, is writing to {self._folder}; choose another "
                f"folder, or if that run was killed, try again in {SECONDS_UNTIL_DEAD:.0f} s"
            )
        has_results = theirs and any((self._folder / name).exists() for name in theirs.inputs)
        if self._overwrite or not (theirs and has_results):
            shutil.rmtree(self._waiting, ignore_errors=True)
            if can_wait and any(netcdf.is_complete(self._output / result_name(p)) for p in paths):
                self._folder = self._waiting
            return ours
        old, new = ((each.settings or each.asked) | each.reading for each in (theirs, ours))
        # Name a setting that the user gave, and not one that was measured to suit it.
        keys = [*ours.asked, *theirs.asked, *old, *new]
        name = next((key for key in keys if old.get(key) != new.get(key)), "rise")
        before, now = (str(each.get(name, "unset"))[:40] for each in (old, new))
        what = f"{name} is {before} there, and {now} here"
        if name in ("measurements", "channels"):
            import xarray as xr

            from nabviz.measurements.stored import difference

            both = (Settings.from_result(xr.Dataset(attrs=each)) for each in (old, new))
            what = difference(*both) or what
        raise OutputError(
            f"{self._folder} holds results with other settings ({what}); choose another folder, "
            "or pass overwrite=True"
        )

    def _manifest_in(self, folder: Path) -> Manifest | None:
        """Read a folder's manifest.

        A damaged manifest counts as missing if the run may overwrite.
        """
        try:
            return Manifest.of(folder)
        except InputError:
            if not self._overwrite:
                raise
            return None

    def _common_manifest(self, ours: Manifest, theirs: Manifest | None) -> Manifest | None:
        """Return a manifest that suits both runs, or None if their settings differ."""
        if theirs is None or (ours.recipe and theirs.recipe == ours.recipe):
            return theirs
        if (theirs.asked, theirs.reading) != (ours.asked, ours.reading):
            return None
        if not theirs.settings:
            return dataclasses.replace(ours, inputs=theirs.inputs)
        # The user gave the same settings, but the unset fields were measured on another first file.
        # The values that were measured first are kept.
        import xarray as xr

        kept = Settings.from_result(xr.Dataset(attrs=theirs.settings))
        given = self.config.settings  # Only the name of a user's function is stored.
        rows = [
            given.measurements,
            *(row.get("measurements", {}) for row in given.channels.values()),
        ]
        same = {each: each for row in rows for each in row.values()}
        kept = with_measurements(kept, lambda _, each: same.get(each, each))
        self.config = dataclasses.replace(self.config, settings=kept)
        return theirs

    @contextmanager
    def _editing_manifest(self) -> Iterator[Manifest]:
        """Lock the manifest and read it again, let the block change it, and save it."""
        with self._explaining_errors(), self._locks.held("manifest"):
            self._manifest = Manifest.of(self._folder) or self._manifest
            yield self._manifest
            self._manifest.save(self._folder, self._locks.drafts)

    def admit(self, paths: Sequence[Path]) -> dict[Path, str]:
        with self._editing_manifest() as manifest:
            return self._admit(manifest, paths)

    def rename(self, old: Path, new: Path) -> None:
        with self._editing_manifest() as manifest:
            name = result_name(new)
            # The input replaced another input that had this name.
            if name != result_name(old) and name in manifest.inputs:
                self._put_aside(manifest, name)
            # The result's channel came from the old name, so the result must be made again.
            if channel_words(old) != channel_words(new) and result_name(old) in manifest.inputs:
                (self._folder / result_name(old)).unlink(missing_ok=True)
            self._rename(manifest, result_name(old), new)

    def _put_aside(self, manifest: Manifest, name: str) -> None:
        """Rename a result to `NAME-earlier-N.nc`, as another file now has its input's name."""
        target = self._folder / name
        stamp = self._stamp_in(name)
        if stamp is None:
            return
        matches = (_EARLIER.fullmatch(each.name) for each in self._folder.iterdir())
        last = max((int(m[2]) for m in matches if m and m[1] == target.stem), default=0)
        earlier = target.rename(target.with_stem(f"{target.stem}-earlier-{last + 1}"))
        if noted := manifest.inputs.pop(name, None):
            manifest.inputs[earlier.name] = noted | {"state": state_in(stamp)}
        self.set_aside.append(earlier.name)

    def _stamp_in(self, name: str) -> str | None:
        with suppress(*netcdf.UNREADABLE):
            return str(netcdf.glance(self._folder / name, ["input_stamp"])[1][0])
        return None

    def _rename(self, manifest: Manifest, name: str, new: Path) -> None:
        target = self._folder / result_name(new)
        if name in manifest.inputs and (name == target.name or not target.exists()):
            manifest.inputs[target.name] = manifest.inputs.pop(name) | {"path": _resolved(new)}
            with suppress(FileNotFoundError):
                (self._folder / name).rename(target)

    def _admit(self, manifest: Manifest, paths: Sequence[Path]) -> dict[Path, str]:
        """Add inputs to the manifest, and return the reason for each that is refused.

        The run may replace the result of any input that is admitted. So an input is refused if a
        file that is not its result already has the result's name.
        """
        refusals, known = {}, manifest.inputs
        by_state = {each["state"]: name for name, each in known.items()}
        subruns = {_subrun_key(Path(each["path"])): name for name, each in known.items()}
        if self._keeps_all:
            self._find_rotated(manifest, paths)
        for path in paths:
            target, state = self._folder / result_name(path), state_of(path)
            old = by_state.get(state or "", "")
            is_new = target.name not in known and old in known
            has_left = is_new and state_of(Path(known[old]["path"])) != state
            if has_left and self._may_be_result_of(path, old):
                self._rename(manifest, old, path)  # It is the same file under another name.
            twin = subruns.get(_twin_key(path))
            if twin and (self._folder / twin).exists():
                refusals[path] = (
                    f"{self._folder / twin} is of the same subrun as {path}, so its waveforms "
                    "would count twice; choose another folder, or delete the subrun's results"
                )
                continue
            before = known.get(target.name, {"path": "", "state": "unseen"})
            is_ours = before["path"] == _resolved(path) or self._overwrite or not target.exists()
            if is_ours or self._is_moved(path):
                known[target.name] = {"path": _resolved(path), "state": state or before["state"]}
            else:
                refusals[path] = (
                    f"{target} exists, and is not this run's result for {path}; choose another "
                    "folder, or pass overwrite=True"
                )
        return refusals

    def _find_rotated(self, manifest: Manifest, paths: Sequence[Path]) -> None:
        """Rename the results of inputs that were rotated, as log files are.

        Between two runs such a file has grown and been renamed, and a new file has its old name.
        """
        new = [path for path in paths if result_name(path) not in manifest.inputs]
        for name, noted in list(manifest.inputs.items()) if new else ():
            old = Path(noted["path"])
            if name != result_name(old) or state_of(old) in (None, noted["state"]):
                continue
            stamp = self._stamp_in(name)
            if stamp and not has_grown_from(old, stamp):
                for path in (each for each in new if has_grown_from(each, stamp)):
                    self._rename(manifest, name, path)

    def _may_be_result_of(self, path: Path, name: str) -> bool:
        """Whether the result `name` may have been made from `path`.

        Two subruns can have the same size and modification time, so their stamps are compared too.
        """
        try:
            stamp = stamp_of(path)
            _, [stored] = netcdf.glance(self._folder / name, ["input_stamp"])
        except (InputError, *netcdf.UNREADABLE):
            return False
        is_older = not str(stored).startswith(state_in(stamp))  # The input has grown since.
        return is_older or is_same_file(str(stored), stamp)

    def _is_moved(self, path: Path) -> bool:
        """Whether the folder has a valid result of this input, made when it had another path."""
        with suppress(InputError):
            return self.finished(path, stamp_of(path)) is not None
        return False

    @contextmanager
    def claimed(self, path: Path) -> Iterator[bool]:
        name = hashlib.sha256(os.fsencode(result_name(path))).hexdigest()[:32]
        with self._explaining_errors(), self._locks.held(name, wait=False) as is_ours:
            yield is_ours

    def finished(self, path: Path, stamp: str) -> int | None:
        wanted = {"complete": 1, "recipe": self._recipe}
        # A result of another release is made again, so that it gets any corrections.
        if self._overwrite:
            wanted |= {"nabviz_version": __version__, "format_version": FORMAT_VERSION}
        names = ["input_stamp", "format_version", "inputs", *wanted]
        for target in filter(Path.exists, self._places_of(path)):
            with suppress(*netcdf.UNREADABLE):
                count, (stored, version, inputs, *found) = netcdf.glance(target, names)
                made_from = Path(np.ravel(inputs)[0])
                is_ours = found == list(wanted.values())
                if is_ours and is_up_to_date(str(stored), stamp, version, made_from):
                    return count
        return None

    def _places_of(self, path: Path) -> list[Path]:
        """Return where an input's result may be: in the waiting folder, and then in the output.

        Another run may move a result from the first place to the second at any time.
        """
        return [each / result_name(path) for each in dict.fromkeys([self._folder, self._output])]

    def _make_room(self, target: Path, stamp: str, result: AnyResult) -> bool:
        """Return whether `result` may be written to `target`.

        An old result that must not be lost is renamed first.
        """
        is_complete = result.attrs["complete"]
        if (is_complete and not self._keeps_all) or not target.exists():
            return True
        try:
            old = read(target, _COMPARED_COLUMNS)
        except InputError:
            return True
        is_ours, count = old.attrs.get("recipe") == self._recipe, old.sizes["waveform"]
        is_same = is_same_file(old.attrs.get("input_stamp", ""), stamp)
        is_continued = is_ours and (is_same or _begins_alike(old, as_dataset(result)))
        if self._keeps_all and is_ours and not is_continued:
            with self._editing_manifest() as manifest:
                self._put_aside(manifest, target.name)
            return True
        has_more = is_continued and result.sizes["waveform"] >= count
        return bool(is_complete or has_more or not old.attrs["complete"])

    def put(self, path: Path, stamp: str, result: AnyResult) -> None:
        target = self._folder / result_name(path)
        if parameter_file_of(path) and "pixel" not in result.variables:
            with suppress(InputError):
                result = _with_parameters_of(read(self._output / target.name), as_dataset(result))
        if not self._make_room(target, stamp, result):
            return super().put(path, stamp, result)
        self._results.pop(path, None)
        with self._explaining_errors(), whole_file(target, True, self._locks.drafts) as draft:
            netcdf.write(result, draft, input_stamp=stamp, recipe=self._recipe)
        noted = self._manifest.inputs.get(target.name)
        if not (noted and stamp.startswith(noted["state"])):
            with self._editing_manifest() as manifest:
                manifest.inputs[target.name] = {"path": _resolved(path), "state": state_in(stamp)}
        return None

    def all_of(self, paths: Sequence[Path]) -> "list[xr.Dataset]":
        """Return the results of these inputs, in order.

        A follower also gets those of earlier files with the same names.
        """
        earlier = defaultdict(list)
        for name, noted in (
            list(self._manifest.inputs.items()) if self.config.options.follow else ()
        ):
            if name != result_name(noted["path"]) and (self._folder / name).exists():
                earlier[noted["path"]].append(self._folder / name)
        parts: list[xr.Dataset] = []
        for path in paths:
            parts += map(read, sorted(earlier[_resolved(path)], key=natural_order))
            parts.append(self._get(path))
        return parts

    def _get(self, path: Path) -> "xr.Dataset":
        if path in self._results:
            return as_dataset(self._results[path])
        *others, last = self._places_of(path)
        for place in others:
            with suppress(InputError):
                return read(place)
        return read(last)

    def close(self) -> None:
        self.kept_earlier = bool(self._results)
        try:
            if self._folder == self._waiting:
                with self._explaining_errors(), self._locks.held("manifest"):
                    self._replace_old_results()
            if self._overwrite and not self.kept_earlier and self._locks.is_alone():
                self._find_outdated()
        finally:
            self._locks.close()

    def _find_outdated(self) -> None:
        """Find the results of other inputs whose settings now differ from the folder's."""
        for result in sorted(self._output.glob("*.nc"), key=natural_order):
            if result.name not in self._manifest.inputs:
                with suppress(*netcdf.UNREADABLE):
                    if netcdf.glance(result, ["recipe"])[1][0] not in (None, "", self._recipe):
                        self.outdated.append(result.name)

    def _replace_old_results(self) -> None:
        """Move the waiting results into the output, if they replace every complete old result."""
        manifest = Manifest.of(self._waiting) or self._manifest
        for name in manifest.inputs:
            with suppress(*netcdf.UNREADABLE):
                _, (is_complete, recipe) = netcdf.glance(
                    self._output / name, ["complete", "recipe"]
                )
                is_old = is_complete and recipe != manifest.recipe
                if is_old and not netcdf.is_complete(self._waiting / name):
                    self.kept_earlier = True
                    return
        for result in sorted(self._waiting.glob("*.nc")):
            result.replace(self._output / result.name)
        theirs = self._manifest_in(self._output)
        if theirs and theirs.recipe == manifest.recipe:
            manifest.inputs = theirs.inputs | manifest.inputs
        manifest.save(self._output, self._locks.drafts)
        if self._locks.is_alone():
            shutil.rmtree(self._waiting, ignore_errors=True)


def _with_parameters_of(old: "xr.Dataset", new: "xr.Dataset") -> "xr.Dataset":
    """Return `new` with the pixels and wall times that `old` gives for the same subrun.

    Once Nab's converter has moved a parameter file away, only the old result has those values.
    """
    is_alike = all(each.sizes["waveform"] and "timestamp" in each for each in (old, new))
    if not (is_alike and old["timestamp"][0] == new["timestamp"][0]):
        return new
    if "pixel" in old:
        known = dict(zip(old["channel"].values.tolist(), old["pixel"].values.tolist(), strict=True))
        channels, places = np.unique(new["channel"], return_inverse=True)
        pixels = np.array([known.get(each, UNKNOWN_PIXEL) for each in channels], np.int32)
        new = new.assign(pixel=header("pixel", pixels[places]))
    if "wall_time" in old:
        since = (new["timestamp"].values - old["timestamp"].values[0]).astype("m8[ns]")
        new = new.assign(wall_time=header("wall_time", old["wall_time"].values[0] + since))
    return new


def _begins_alike(old: "xr.Dataset", new: "xr.Dataset") -> bool:
    """Whether two results made with the same settings begin with the same waveforms."""
    count = min(old.sizes["waveform"], new.sizes["waveform"], _COMPARED_ROWS)
    if not count:
        return not old.sizes["waveform"]
    rows = slice(max(1, count - 1))  # The last record may have been only partly written.
    for name in (name for name in _COMPARED_COLUMNS if name in old and name in new):
        first, second = old[name].to_numpy()[rows], new[name].to_numpy()[rows]
        if first.dtype.kind != "f":
            is_alike = np.array_equal(first, second)
        else:  # The CPU and the GPU round differently.
            scale = np.abs(first[np.isfinite(first)]).max(initial=0)
            is_alike = np.allclose(first, second, rtol=0, atol=1e-4 * scale, equal_nan=True)
        if not is_alike:
            return False
    return True


def _subrun_key(path: Path) -> tuple[str, bool]:
    """Return the `.h5` name of an input's subrun, and whether the input is a `.wave` file."""
    beside = parameter_file_of(path)
    return (beside or path).name, beside is not None


def _twin_key(path: Path) -> tuple[str, bool]:
    """Return the `_subrun_key` of the same subrun in its other format."""
    name, is_raw = _subrun_key(path)
    return name, not is_raw


def _resolved(path: Path) -> str:
    """Return the path as the manifest stores it, with the links in its folder resolved."""
    return str(path.parent.resolve() / path.name)


def _plain(settings: Settings) -> dict[str, Any]:
    """For JSON, which has no inf, and so that 5 and 5.0 are written alike."""
    fields = as_attributes(settings)
    for name, value in fields.items():
        if isinstance(value, float):
            fields[name] = "inf" if math.isinf(value) else int(value) if value % 1 == 0 else value
    return fields
