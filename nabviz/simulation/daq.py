"""A stand-in for the DAQ, which fills a folder at a set rate."""

import asyncio
import atexit
import math
import shutil
import threading
import weakref
from collections.abc import Generator
from concurrent.futures import Future
from numbers import Real
from pathlib import Path
from time import monotonic
from typing import Any

from nabviz.errors import OutputError, SettingsError, first_line
from nabviz.formats.table import MAX_LENGTH
from nabviz.hdf5_lock import lending_h5py, refuse_if_alone
from nabviz.interrupts import stop_event
from nabviz.saving import PathLike, check_writable, user_path
from nabviz.simulation import subruns
from nabviz.simulation.replay import Replay
from nabviz.simulation.runs import MAX_COUNT
from nabviz.simulation.writing import storage_for
from nabviz.units import whole
from nabviz.wording import counted, rounded

_TICK_SECONDS = 0.02
#: By default a subrun has this many seconds of waveforms, and at most this many bytes.
_FILE_SECONDS, _FILE_BYTES = 5, 2e9
#: The most bytes that are appended before the DAQ checks whether it must stop.
_STEP_BYTES = 64e6
_LEAST_RATE, _MOST_RATE, _MOST_SECONDS = 1e-3, 1e9, 1e7
_MOST_CRATES = 32

#: The DAQ of each folder. A notebook cell that is run again can so stop the one that it started.
_daqs: "weakref.WeakValueDictionary[Path, Daq]" = weakref.WeakValueDictionary()


def simulate_daq(
    folder: PathLike,
    kind: str = "beta",
    *,
    rate: float,
    seconds: float = 60,
    length: int = 7000,
    per_file: int | None = None,
    crates: int | None = None,
    hdf5: bool = False,
    compress: bool = False,
    tiled: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> "Daq":
    """Imitate a DAQ: write simulated waveforms into a folder at a set rate, in the background.

    Up to 20,000 waveforms are simulated. They are then repeated with new event ids and timestamps.

    Parameters
    ----------
    folder : str or path
        The folder to write in. It is created if it is missing.
    kind : str
        "beta", "decay", "source" or "noise", as for `simulate`.
    rate : float
        The number of waveforms per second.
    seconds : float
        The duration of the run, in seconds.
    length : int
        The number of samples in a waveform.
    per_file : int, optional
        The number of waveforms in a subrun. By default a subrun lasts 5 s, and is at most 2 GB.
    crates : int, optional
        Write the folder as Nab's DAQ does. Each subrun then has a `.wave` file for each of this
        many crates, with mixed event types, and an `.h5` file with the pixel map and start time.
    hdf5 : bool
        If True, write HDF5 files that appear whole, in place of raw `.wave` files that grow. Only
        HDF5 files hold the true values, and only they can be compressed or tiled.
    compress : bool
        If True, compress the samples with delta-Rice.
    tiled : bool
        If True, store the samples in tiles with checksums, as nabPy does by default.
    seed : int
        The seed of the random numbers.
    overwrite : bool
        If True, first remove the subruns that an earlier call left in the folder.

    Returns
    -------
    Daq
        The running DAQ. Use its `stop` or `wait` method, or `await` it.

    Examples
    --------
    >>> import nabviz
    >>> daq = nabviz.simulate_daq("incoming", rate=100, seconds=0.1, length=1000)
    >>> daq.wait()
    True
    >>> daq.written
    10
    """
    refuse_if_alone("The stand-in DAQ")
    _check_real("rate", rate, _LEAST_RATE, _MOST_RATE)
    _check_real("seconds", seconds, 1e-3, _MOST_SECONDS)
    length = whole("length", length, 16, MAX_LENGTH if hdf5 else subruns.MAX_RAW_LENGTH)
    storage = storage_for(compress, tiled)
    if storage != "contiguous" and not hdf5:
        raise SettingsError(f"Only HDF5 subruns can be {storage}; pass hdf5=True too")
    crates = None if crates is None else whole("crates", crates, 1, _MOST_CRATES)
    if crates and hdf5:
        raise SettingsError("Crates write raw .wave files; pass crates= or hdf5=True, not both")
    total, size = max(1, round(rate * seconds)), subruns.bytes_per_waveform(length, hdf5, compress)
    if per_file is None:
        per_file = math.ceil(min(rate * _FILE_SECONDS, _FILE_BYTES / size, MAX_COUNT))
    per_file = whole("per_file", per_file, 1, MAX_COUNT)
    path = user_path(folder)
    check_writable(path / ".any", overwrite=True)
    try:
        _check_disk_space(path, total * size, overwrite)
        replay = Replay(kind, total, length, whole("seed", seed, 0, 2**63), rate, bool(crates))
        _clear(path, overwrite)
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {first_line(error)}") from error
    files: subruns.Subruns
    if hdf5:
        files = subruns.Hdf5Subruns(path, replay, storage)
    elif crates:
        files = subruns.CrateSubruns(path, replay, crates)
    else:
        files = subruns.RawSubruns(path, replay)
    daq = _daqs[path.resolve()] = Daq(path, files, rate, total, per_file, size)
    return daq


def _check_real(name: str, value: object, least: float, most: float) -> None:
    if not (isinstance(value, Real) and least <= float(value) <= most):
        raise SettingsError(f"{name} must be a number from {least} to {most:,.0f}, not {value!r}")


def _earlier_subruns(folder: Path, overwrite: bool) -> list[Path]:
    paths = sorted(p for p in folder.glob("*") if subruns.NAME.fullmatch(p.name))
    if (paths or _is_running(folder)) and not overwrite:
        raise OutputError(
            f"{folder} has a simulated run; choose another folder, or pass overwrite=True"
        )
    return paths


def _is_running(folder: Path) -> bool:
    daq = _daqs.get(folder.resolve())
    return daq is not None and not daq.wait(0)


def _check_disk_space(folder: Path, needed: float, overwrite: bool) -> None:
    free = shutil.disk_usage(next(filter(Path.exists, (folder / "_").absolute().parents))).free
    free += sum(path.stat().st_size for path in _earlier_subruns(folder, overwrite))
    if needed > free:
        raise OutputError(
            f"That run needs {needed / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB free; "
            "lower the rate, the seconds or the length"
        )


def _clear(folder: Path, overwrite: bool) -> None:
    daq = _daqs.get(folder.resolve())
    if overwrite and daq:
        daq.stop()
    folder.mkdir(parents=True, exist_ok=True)
    for path in _earlier_subruns(folder, overwrite):
        path.unlink()


class Daq:
    """A simulated DAQ that writes in the background. `nabviz.simulate_daq` makes one.

    Attributes
    ----------
    folder : Path
        The folder in which it writes.
    total, written : int
        The number of waveforms in the whole run, and the number written so far.
    """

    def __init__(
        self,
        folder: Path,
        files: subruns.Subruns,
        rate: float,
        total: int,
        per_file: int,
        waveform_bytes: float,
    ) -> None:
        self.folder, self.total, self.written = folder, total, 0
        self._rate, self._per_file = rate, per_file
        self._is_raw = isinstance(files, subruns.RawSubruns)
        self._step = math.ceil(_STEP_BYTES / waveform_bytes) if self._is_raw else per_file
        self._sizes: dict[Path, int] = {}
        self._stopping, self._ended = stop_event(), Future[None]()
        self._ended.set_running_or_notify_cancel()  # So that a cancelled `await` cannot cancel it.
        self._began = self._latest = monotonic()
        atexit.register(self.stop)  # When Python exits, finish the current write and then stop.
        threading.Thread(target=self._work, args=(files,), name="nabviz-daq", daemon=True).start()

    def _work(self, files: subruns.Subruns) -> None:
        try:
            while self.written < self.total and not self._stopping.is_set():
                subrun = self.written // self._per_file
                rows = self._next_rows(min(self.total, (subrun + 1) * self._per_file))
                if rows:
                    for path in files.write(subrun, rows):
                        self._sizes[path] = path.stat().st_size
                    self.written, self._latest = rows.stop, monotonic()
                    if self.written % self._per_file == 0:
                        files.close(subrun)
            if self.written % self._per_file:
                files.close(self.written // self._per_file)
        except OSError as error:
            self._ended.set_exception(
                OutputError(f"Cannot write {self.folder}: {first_line(error)}")
            )
        except Exception as error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)
        finally:
            atexit.unregister(self.stop)

    def _next_rows(self, end: int) -> range:
        """Wait until more rows are due, and return them. The current subrun ends at row `end`."""
        goal = (
            min(end, self.written + math.ceil(self._rate * _TICK_SECONDS)) if self._is_raw else end
        )
        is_stopped = self._stopping.wait(self._began + goal / self._rate - monotonic())
        due = int((monotonic() - self._began) * self._rate)
        last = due if is_stopped else max(due, goal)
        return range(self.written, min(last, end, self.written + self._step))

    @property
    def files(self) -> list[Path]:
        """The files of waveforms that have been written so far."""
        return list(self._sizes)

    @property
    def seconds(self) -> float:
        """The seconds from the start of the run to the latest write."""
        return self._latest - self._began

    @property
    def waveforms_per_second(self) -> float:
        """The mean rate at which waveforms have really been written."""
        return self.written / self.seconds if self.written else 0.0

    @property
    def error(self) -> BaseException | None:
        """The exception that ended the run, or None."""
        return self._ended.exception() if self._ended.done() else None

    def stop(self) -> None:
        """Finish the current write, and then stop. Every file ends with a whole record."""
        self._stopping.set()
        self.wait()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until the run ends.

        Parameters
        ----------
        timeout : float, optional
            The longest time to wait, in seconds. By default there is no limit.

        Returns
        -------
        bool
            Whether the run has ended.
        """
        if timeout != 0 and not self._ended.done():
            refuse_if_alone("Waiting for the stand-in DAQ")
        try:
            with lending_h5py():
                self._ended.exception(timeout)
        except TimeoutError:
            return False
        return True

    def __await__(self) -> Generator[Any, None, None]:
        try:
            with lending_h5py():
                yield from asyncio.wrap_future(self._ended).__await__()
        except (asyncio.CancelledError, KeyboardInterrupt):
            self.stop()
            raise

    def __str__(self) -> str:
        sizes = list(self._sizes.values())
        speed = sum(sizes) / self.seconds if self.written else 0.0
        return (
            f"{self.written:,} of {self.total:,} simulated waveforms in "
            f"{counted(len(sizes), 'file')}, in {rounded(self.seconds)} s: "
            f"{self.waveforms_per_second:,.0f} waveforms/s, {speed / 1e6:,.0f} MB/s"
        )

    def __repr__(self) -> str:
        state = f"failed ({self.error})" if self.error else "ended" if self.wait(0) else "running"
        return f"<Daq, {state}: {self}>"
