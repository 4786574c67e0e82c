"""Writing a simulated run as a Nab HDF5 file."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from nabviz.errors import SettingsError
from nabviz.formats import nab
from nabviz.formats.chunks.cpu import fletcher32
from nabviz.formats.delta_rice import cpu as delta_rice
from nabviz.formats.delta_rice.reader import FILTER_ID
from nabviz.hdf5_files import check_written
from nabviz.simulation.events import PIXEL_MAP

CHUNK_ROWS = 1000
Storage = Literal["contiguous", "compressed", "tiled"]


class Detector(NamedTuple):
    """What a file says about the detector. The sample period is in ns."""

    sample_period: float
    pixel_map: NDArray[np.int32] | None


NAB = Detector(nab.SAMPLE_PERIOD, PIXEL_MAP)


def encode_chunk(samples: NDArray[np.int16], chunk_rows: int) -> bytes:
    """Encode up to `chunk_rows` waveforms as Nab's DAQ does: delta-Rice, then Fletcher32."""
    padded = np.pad(samples, ((0, chunk_rows - len(samples)), (0, 0)))
    words = delta_rice.encode(padded.ravel(), 3, samples.shape[1])
    return words.tobytes() + np.uint32(fletcher32(words.view(np.uint16))).tobytes()


def storage_for(compress: bool, tiled: bool) -> Storage:
    if compress and tiled:
        raise SettingsError(
            "A file is either compressed or tiled; pass compress=True or tiled=True, not both"
        )
    return "compressed" if compress else "tiled" if tiled else "contiguous"


def write_parameters(root: Any, start: float, detector: Detector = NAB) -> None:
    """Describe the detector, and write the start time. `start` is in seconds since 1970."""
    root.attrs["simulated"] = "Made by nabviz's simulator; not a measurement"
    if detector.sample_period != nab.SAMPLE_PERIOD:
        root.attrs[nab.SIMULATED_PERIOD] = detector.sample_period
    if detector.pixel_map is not None:
        root[nab.PIXEL_MAP] = detector.pixel_map
    root[nab.START_TIME] = start


def write_run(
    root: Any,
    headers: NDArray[Any],
    truth: NDArray[Any],
    length: int,
    chunks: Iterable[Any],
    chunk_rows: int,
    storage: Storage,
    start: float,
    detector: Detector = NAB,
) -> None:
    """Write the `singles` table to a file from `new_hdf5`. `encode_chunk` compresses `chunks`."""
    write_parameters(root, start, detector)
    for name in nab.TABLES[1:]:
        root[f"waveforms/{name}/headers"] = h5py.Empty(nab.HEADER)
        root[f"waveforms/{name}/waveforms"] = h5py.Empty(np.int16)
    singles = root.create_group("waveforms/singles")
    singles["headers"], singles["truth"] = headers, truth
    shape = len(headers), length
    if storage == "compressed":
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_chunk((chunk_rows, length))
        properties.set_filter(FILTER_ID, h5py.h5z.FLAG_OPTIONAL, (8, length))
        properties.set_fletcher32()
        dataset = singles.create_dataset("waveforms", shape, np.int16, dcpl=properties)
        for k, chunk in enumerate(chunks):
            dataset.id.write_direct_chunk((k * chunk_rows, 0), chunk)
            check_written(root)
        return
    # Like nabPy, this asks only for checksums, and so leaves it to h5py to choose the tiles.
    options = {"fletcher32": True} if storage == "tiled" else {}
    dataset = singles.create_dataset("waveforms", shape, np.int16, **options)
    band, written, waiting = dataset.chunks[0] if dataset.chunks else 1, 0, []
    # Write only whole tiles, as HDF5 reads a tile and sums it again for each partial write.
    for chunk in chunks:
        waiting.append(chunk)
        count = sum(map(len, waiting))
        whole = count if written + count == len(headers) else count - count % band
        if whole:
            rows = np.concatenate(waiting)
            dataset[written : written + whole] = rows[:whole]
            written, waiting = written + whole, [rows[whole:]]
            check_written(root)
