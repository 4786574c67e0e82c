"""`process` and `start`, which check their arguments and choose the kind of run."""

import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from nabviz import formats
from nabviz.errors import NabvizError, NabvizWarning, SettingsError, refuse_windows
from nabviz.formats import Source, Waveforms
from nabviz.formats.arrays import is_array
from nabviz.formats.opening import checked
from nabviz.formats.paths import of_table, paths_of, skipped_files_caution
from nabviz.formats.readers import as_array
from nabviz.gpu import start_up
from nabviz.hdf5_lock import lending_h5py, refuse_if_alone
from nabviz.pipeline.job import check_counts, make_job
from nabviz.runs.handle import Run, RunThread
from nabviz.runs.many_files import ManyFiles
from nabviz.runs.one_job import OneJob
from nabviz.runs.options import RunOptions
from nabviz.runs.output import is_one_file, misleading_name
from nabviz.saving import PathLike, user_path
from nabviz.settings import Settings, without_measurements

if TYPE_CHECKING:
    import xarray as xr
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
    tick: str | None = None,
) -> "xr.Dataset":
    """Filter every waveform, and return its energy, time, pulses and flags.

    If the run fails or is interrupted, the exception's attribute `partial` holds what was finished.
    If the result is too large for memory, use `nabviz.start` with a folder as `output`.

    Parameters
    ----------
    waves : Waveforms, path, list of paths or 2-D array
        The waveforms, or anything that `nabviz.open` takes, such as a file, a folder or a glob.
    settings : Settings, optional
        The filter settings. Fields that are left unset are measured on the first records, as by
        `nabviz.suggest`.
    device : str or list of str, default "auto"
        "auto", "cpu", "cuda", "cuda:N", a list of GPUs, or "cuda:all". Only "auto" falls back to
        the CPU if no GPU works.
    engine : str, default "auto"
        "sums" computes the trapezoids, and "fft" computes any filter. "auto" chooses the fastest
        engine that can compute the filter.
    streams : int, optional
        The number of CUDA streams, or of threads on the CPU; at most 256. It changes only the
        speed.
    batch_size : int, optional
        The number of waveforms in a batch. It changes only the speed.
    output : str or path, optional
        Where to save the result: a `.nc` file, or a folder that gets a `.nc` file for each input.
        With a folder, results that are up to date are reused, and a bad input gives a warning
        while the run goes on with the other inputs.
    overwrite : bool, default False
        If True, replace results that already exist in `output`. A complete result is replaced
        only once this run has finished.
    client : dask.distributed.Client, optional
        A cluster, whose workers each take whole files.
    follow : bool, default False
        If True, `waves` is a folder, and the run goes on filtering what arrives there until it is
        stopped. The results are kept only if `output` is given, and it must be another folder.
    until_quiet : float, optional
        With `follow`, end the run once nothing has arrived for this many seconds.
    table : str, optional
        The table to read from each file: its name, part of its path, or its record length.
    format : str, optional
        The files' format, such as "nab", "compass" or "wavedump". By default it is recognised from
        their content.
    length : int, optional
        The number of samples in a record, for files that do not state it.
    dtype : data type, optional
        The type of a sample, such as "int16", for files that do not state it.
    sample_period : str, optional
        The time between two samples, with a unit, as in "4 ns". It overrules the files.
    tick : str, optional
        The unit of the time tags, such as "8 ns", for files that do not state it, as WaveDump's do
        not. The waveforms then have a `timestamp`.

    Returns
    -------
    xarray.Dataset
        Columns such as `energy`, `t0` and `flags` have a row for each waveform. Columns such as
        `pulse_energy` and `pulse_time` have a row for each pulse. The attributes hold the settings.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("beta", 50, length=2500)
    >>> result = nabviz.process(waves, nabviz.Settings(rise="1 us"))
    >>> result.energy.shape
    (50,)
    """
    if "xarray" not in sys.modules:  # Only the finished result needs it.
        threading.Thread(target=import_module, args=("xarray",), name="nabviz-start-up").start()
    run = start(**locals())
    try:
        return run._result(must_finish=True)
    except BaseException as error:
        with suppress(NabvizError):  # There may be no result yet.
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
    tick: str | None = None,
) -> Run:
    """Start filtering every waveform in the background, and return at once.

    This does the same work as `nabviz.process`. Wrong arguments raise an error here, before the run
    begins.

    Parameters
    ----------
    waves : Waveforms, path, list of paths or 2-D array
        The waveforms, or anything that `nabviz.open` takes, such as a file, a folder or a glob.
    settings : Settings, optional
        The filter settings. Fields that are left unset are measured on the first records, as by
        `nabviz.suggest`.
    device : str or list of str, default "auto"
        "auto", "cpu", "cuda", "cuda:N", a list of GPUs, or "cuda:all". Only "auto" falls back to
        the CPU if no GPU works.
    engine : str, default "auto"
        "sums" computes the trapezoids, and "fft" computes any filter. "auto" chooses the fastest
        engine that can compute the filter.
    streams : int, optional
        The number of CUDA streams, or of threads on the CPU; at most 256. It changes only the
        speed.
    batch_size : int, optional
        The number of waveforms in a batch. It changes only the speed.
    output : str or path, optional
        Where to save the result: a `.nc` file, or a folder that gets a `.nc` file for each input.
        With a folder, results that are up to date are reused, and a bad input gives a warning
        while the run goes on with the other inputs.
    overwrite : bool, default False
        If True, replace results that already exist in `output`. A complete result is replaced
        only once this run has finished.
    client : dask.distributed.Client, optional
        A cluster, whose workers each take whole files.
    follow : bool, default False
        If True, `waves` is a folder, and the run goes on filtering what arrives there until it is
        stopped. The results are kept only if `output` is given, and it must be another folder.
    until_quiet : float, optional
        With `follow`, end the run once nothing has arrived for this many seconds.
    table : str, optional
        The table to read from each file: its name, part of its path, or its record length.
    format : str, optional
        The files' format, such as "nab", "compass" or "wavedump". By default it is recognised from
        their content.
    length : int, optional
        The number of samples in a record, for files that do not state it.
    dtype : data type, optional
        The type of a sample, such as "int16", for files that do not state it.
    sample_period : str, optional
        The time between two samples, with a unit, as in "4 ns". It overrules the files.
    tick : str, optional
        The unit of the time tags, such as "8 ns", for files that do not state it, as WaveDump's do
        not. The waveforms then have a `timestamp`.

    Returns
    -------
    Run
        Use it to see the progress, to stop the run and to get the result. A run with no `output`
        stops when the last reference to it is dropped, so keep it in a variable.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("beta", 50, length=2500)
    >>> run = nabviz.start(waves, nabviz.Settings(rise="1 us"))
    >>> run.result().energy.shape
    (50,)
    """
    check_counts(streams, batch_size)
    open_options = checked(
        table=table,
        format=format,
        length=length,
        dtype=dtype,
        sample_period=sample_period,
        tick=tick,
    )
    if isinstance(settings, Settings) and without_measurements(settings) != settings:
        from nabviz.measurements.function import ready_to_run

        settings = ready_to_run(settings)
    if until_quiet is not None and not follow:
        raise SettingsError("until_quiet needs a run that follows a folder; pass follow=True")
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
        needs = "Following needs a folder" if follow else "A cluster needs whole files"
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
        # The path is made absolute, so that a later `%cd` does not move the output.
        output = None if output is None else user_path(output).absolute()
        options = RunOptions(
            settings, open_options, device, engine, streams, batch_size, output, overwrite, follow
        )
        with lending_h5py():  # Another run may need h5py before it can release the output folder.
            if follow:
                from nabviz.runs.following.follower import Follower

                work = Follower(waves, options, until_quiet)
            else:
                paths = [path.absolute() for path in paths_of(waves)]
                work = ManyFiles(
                    of_table(paths, open_options.get("table")) or paths, options, client
                )
        caution = "" if follow else skipped_files_caution(waves)
        if caution:
            warnings.warn(caution, NabvizWarning, stacklevel=2)
    return Run(work, output is not None)


def _is_whole_files(waves: Source) -> bool:
    """Whether `waves` is an open `Waveforms` that has every row of its files, in order."""
    if not isinstance(waves, Waveforms) or not all(table.file for table in waves.tables):
        return False
    index, whole = waves.index, Waveforms(waves.tables).index
    if isinstance(index, range) and isinstance(whole, range):
        return index == whole
    return np.array_equal(as_array(index), as_array(whole))
