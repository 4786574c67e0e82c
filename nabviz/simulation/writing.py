"""A simulated run as a Nab HDF5 file."""

from collections.abc import Iterable
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from nabviz.formats import nab
from nabviz.formats.delta_rice import cpu as delta_rice
from nabviz.formats.delta_rice.reader import FILTER_ID
from nabviz.simulation.events import PIXEL_MAP

CHUNK_ROWS = 1000


def encode_chunk(samples: NDArray[np.int16], chunk_rows: int) -> bytes:
    """Up to `chunk_rows` waveforms as Nab's DAQ stores them: delta-Rice, then Fletcher32."""
    padded = np.pad(samples, ((0, chunk_rows - len(samples)), (0, 0)))
    words = delta_rice.encode(padded.ravel(), 3, samples.shape[1])
    return words.tobytes() + np.uint32(delta_rice.fletcher32(words.view(np.uint16))).tobytes()


def write_run(
    root: Any,
    headers: NDArray[Any],
    truth: NDArray[Any],
    length: int,
    chunks: Iterable[NDArray[np.int16] | bytes],
    chunk_rows: int,
    compressed: bool,
) -> None:
    """Fill an open file with simulated `singles`. Compressed chunks are from `encode_chunk`."""
    root.attrs["simulated"] = "Made by nabviz's simulator; not a measurement"
    root[nab.PIXEL_MAP] = PIXEL_MAP
    for name in nab.TABLES[1:]:
        root[f"waveforms/{name}/headers"] = h5py.Empty(nab.HEADER)
        root[f"waveforms/{name}/waveforms"] = h5py.Empty(np.int16)
    singles = root.create_group("waveforms/singles")
    singles["headers"], singles["truth"] = headers, truth
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    if compressed:
        properties.set_chunk((chunk_rows, length))
        properties.set_filter(FILTER_ID, h5py.h5z.FLAG_OPTIONAL, (8, length))
        properties.set_fletcher32()
    dataset = singles.create_dataset("waveforms", (len(headers), length), np.int16, dcpl=properties)
    for k, chunk in enumerate(chunks):
        if compressed:
            dataset.id.write_direct_chunk((k * chunk_rows, 0), chunk)
        else:
            dataset[k * chunk_rows : (k + 1) * chunk_rows] = chunk
