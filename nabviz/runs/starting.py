"""`start` and `process`: which kind of run the arguments ask for."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from nabviz import formats
from nabviz.errors import NabvizError, NabvizWarning, SettingsError, refuse_windows
from nabviz.formats import Source, Waveforms
from nabviz.formats.arrays import is_array
from nabviz.formats.opening import checked
from nabviz.formats.paths import of_table, passed_over, paths_of
from nabviz.formats.readers import as_array
from nabviz.gpu import start_up
from nabviz.hdf5_lock import lending_h5py, refuse_if_alone
from nabviz.pipeline.job import check_counts, make_job
from nabviz.runs.following.follower import Follower
from nabviz.runs.handle import Run, RunThread
from nabviz.runs.many_files import ManyFiles
from nabviz.runs.one_job import OneJob
from nabviz.runs.options import RunOptions
from nabviz.runs.output import is_one_file, misleading_name
from nabviz.saving import PathLike, user_path
from nabviz.settings import Settings

if TYPE_CHECKING:
    from distributed import Client


def process(
    waves: Source,
    settings: Settings | None = None,
    *,
    device: str | Sequence[str] = "auto",
    engine: str = "auto",
    streams: int | None = None,
    batch_size: int | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    client: "Client | None" = None,
    follow: bool = False,
    until_quiet: float | None = None,
    table: str | None = None,
    format: str | None = None,
    length: int | None = None,
    dtype: DTypeLike | None = None,
    sample_period: str | None = None,
) -> xr.Dataset:
    """Energies, times, pulses and flags for every waveform.

    waves: `Waveforms`, or whatever `open` takes, with `open`'s options.
    settings: fields left unset are measured from the first records, as by `suggest`.
    device: "auto", "cpu", "cuda", "cuda:N", a list of them, or "cuda:all". Only "auto" falls back
        to the CPU.
    engine: "sums" for the trapezoids, "fft" for any filter, "auto" for the fastest that applies.
    streams: CUDA streams, or threads on the CPU. Like `batch_size`, it changes only the speed.
    output: a `.nc` file, or a folder that gets one for each input. Results in a folder that are
        up to date are reused, and a bad file gives a warning while the rest go on.
    overwrite: if True, replace results that already exist in `output`. A complete result is
        replaced only once this run has finished.
    client: a `dask.distributed.Client`, whose workers take a file at a time.
    follow: go on taking what arrives in the folder, until stopped or quiet for `until_quiet` s.

    If the run fails or is interrupted, the exception's `partial` holds what was finished. For a
    run whose result is too large for memory, use `start` with an `output` folder.
    """
    run = start(**locals())
    try:
        return run._result(must_finish=True)
    except BaseException as error:
        with suppress(NabvizError):  # There may be nothing.
            vars(error)["partial"] = run.partial()
        raise


def start(
    waves: Source,
    settings: Settings | None = None,
    *,
    device: str | Sequence[str] = "auto",
    engine: str = "auto",
    streams: int | None = None,
    batch_size: int | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    client: "Client | None" = None,
    follow: bool = False,
    until_quiet: float | None = None,
    table: str | None = None,
    format: str | None = None,
    length: int | None = None,
    dtype: DTypeLike | None = None,
    sample_period: str | None = None,
) -> Run:
    """Begin `process` in the background. Bad arguments are refused here, at once."""
    check_counts(streams, batch_size)
    open_options = checked(
        table=table, format=format, length=length, dtype=dtype, sample_period=sample_period
    )
    if until_quiet is not None and not follow:
        raise SettingsError("until_quiet ends a run that follows a folder; give follow too")
    if follow and client:
        raise SettingsError("A folder is followed on one machine; leave out the cluster")
    if follow or client:
        refuse_if_alone("Following a folder" if follow else "A run on a cluster")
    is_open = isinstance(waves, Waveforms) or is_array(waves)
    by_file = bool(follow or client or (output is not None and not is_one_file(output)))
    if by_file and not follow and _is_whole_files(waves):
        open_options = {**waves.tables[0].options, **open_options}
        waves, is_open = list(waves.inputs), False
    if is_open and (follow or client):
        needs = "Following takes a folder" if follow else "A cluster takes whole files"
        raise SettingsError(f"{needs}, and not an array or a selection of waveforms")

    caution = "" if output is None else misleading_name(output)
    if caution:
        warnings.warn(caution, NabvizWarning, stacklevel=2)

    work: RunThread
    if is_open or not by_file:
        opened = formats.open(waves, **open_options)
        job = make_job(
            opened, settings, device=device, engine=engine, streams=streams, batch_size=batch_size
        )
        work = OneJob(job, output, overwrite)
    else:
        refuse_windows()
        start_up("cpu" if client else device)
        output = None if output is None else user_path(output).absolute()  # Whatever `%cd` does.
        options = RunOptions(
            settings, open_options, device, engine, streams, batch_size, output, overwrite, follow
        )
        with lending_h5py():  # Another run may need h5py before it lets go of the output folder.
            if follow:
                work = Follower(waves, options, until_quiet)
            else:
                paths = [path.absolute() for path in paths_of(waves)]
                work = ManyFiles(
                    of_table(paths, open_options.get("table")) or paths, options, client
                )
        caution = "" if follow else passed_over(waves)
        if caution:
            warnings.warn(caution, NabvizWarning, stacklevel=2)
    return Run(work, output is not None)


def _is_whole_files(waves: Source) -> bool:
    if not isinstance(waves, Waveforms) or not all(table.file for table in waves.tables):
        return False
    index, whole = waves.index, Waveforms(waves.tables).index
    if isinstance(index, range) and isinstance(whole, range):
        return index == whole
    return np.array_equal(as_array(index), as_array(whole))
