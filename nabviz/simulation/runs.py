"""A whole simulated run, in memory or as a Nab file."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from nabviz import formats
from nabviz.errors import SettingsError, one_of
from nabviz.formats import Waveforms, nab
from nabviz.formats.readers import ArrayReader
from nabviz.formats.table import MAX_LENGTH, Table
from nabviz.gpu import cpu_cores
from nabviz.hdf5_files import new_hdf5
from nabviz.saving import PathLike, whole_file
from nabviz.simulation.kinds import KINDS, simulation_of
from nabviz.simulation.writing import CHUNK_ROWS, encode_chunk, storage_for, write_run
from nabviz.units import whole

MAX_COUNT = 50_000_000
MAX_BYTES_IN_MEMORY = 8 << 30
_CHUNK_SAMPLES = 1 << 24
#: Every simulated run begins at this time, in seconds since 1970, so that it is repeatable.
_START = 1_700_000_000


def sample(kind: str = "beta") -> Waveforms:
    """Simulate 5000 waveforms of 7000 samples, for trying nabviz without a file.

    Parameters
    ----------
    kind : str
        "beta" for electrons and protons from neutron decay, "decay" for the same with drifting
        charge, backscattering and true kinematics, "source" for the lines of a calibration source,
        "noise" for records without pulses, or "scintillator" for neutrons and gamma rays.

    Returns
    -------
    Waveforms
        The same waveforms on every call.

    Examples
    --------
    >>> import nabviz
    >>> len(nabviz.sample("source"))
    5000
    """
    return simulate(kind, 5000)


def simulate(
    kind: str,
    count: int,
    *,
    length: int = 7000,
    seed: int = 0,
    output: PathLike | None = None,
    compress: bool = False,
    tiled: bool = False,
    overwrite: bool = False,
) -> Waveforms:
    """Simulate waveforms like Nab's, in memory or as a Nab HDF5 file.

    Parameters
    ----------
    kind : str
        "beta" for electrons and protons from neutron decay, "decay" for the same with drifting
        charge, backscattering and true kinematics, "source" for the lines of a calibration source,
        "noise" for records without pulses, or "scintillator" for neutrons and gamma rays.
    count : int
        The number of waveforms, at most 50 million.
    length : int
        The number of samples in a waveform. They are 4 ns apart, or 2 ns for a scintillator.
    seed : int
        The seed of the random numbers. The same seed gives the same waveforms.
    output : str or path, optional
        The HDF5 file to write. Without it the waveforms stay in memory, which is limited to 8 GB.
    compress : bool
        If True, compress the samples in the file with delta-Rice.
    tiled : bool
        If True, store the samples in tiles with checksums, as nabPy does by default.
    overwrite : bool
        If True, replace `output` if it already exists.

    Returns
    -------
    Waveforms
        The waveforms. Their headers include the true values, such as `true_energy` in keV.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("source", 10, length=2000)
    >>> waves.samples.shape
    (10, 2000)
    >>> "true_energy" in waves.headers
    True
    """
    kind = one_of("kind of simulation", kind, KINDS)
    count, length = whole("count", count, 1, MAX_COUNT), whole("length", length, 16, MAX_LENGTH)
    seed = whole("seed", seed, 0, 2**63)
    storage = storage_for(compress, tiled)
    if output is None and 2 * count * length > MAX_BYTES_IN_MEMORY:
        raise SettingsError(
            f"Over {MAX_BYTES_IN_MEMORY >> 30} GB of samples must go to a file; "
            'pass output="run.h5"'
        )
    headers, truth, samples_of, detector = simulation_of(kind, count, length, seed)
    rows = max(1, min(CHUNK_ROWS, count, _CHUNK_SAMPLES // length))

    def chunk(start: int) -> Any:
        samples = samples_of(slice(start, start + rows))
        return encode_chunk(samples, rows) if compress and output else samples

    def chunks() -> Iterator[Any]:
        starts, ahead = range(0, count, rows), 2 * cpu_cores()
        with ThreadPoolExecutor(cpu_cores()) as pool:
            for k in range(0, len(starts), ahead):
                yield from pool.map(chunk, starts[k : k + ahead])

    if output is not None:
        with whole_file(output, overwrite) as draft, new_hdf5(draft) as root:
            write_run(root, headers, truth, length, chunks(), rows, storage, _START, detector)
        return formats.open(output)
    samples = np.empty((count, length), np.int16)
    for k, part in enumerate(chunks()):
        samples[k * rows : (k + 1) * rows] = part
    pixel_map = None if detector.pixel_map is None else nab.plugged_in(detector.pixel_map)
    parameters = nab.Parameters(pixel_map, np.datetime64(_START * 10**9, "ns"))
    table = Table(
        name="",
        format="array",
        label=f"a simulated {kind} run",
        recipe=f"nabviz.simulate({kind!r}, {count}, length={length}, seed={seed})",
        reader=ArrayReader(samples),
        sample_period=detector.sample_period,
        signed_bits=nab.BITS,
        headers=nab.Headers(headers.__getitem__, count, lambda: parameters, truth.__getitem__),
        simulated=True,
    )
    return Waveforms([table])
