"""Waveforms and files with known contents."""

from pathlib import Path

import h5py
import numpy as np

from nabviz import Settings
from nabviz.analysis.calibration.calibration import Calibration
from nabviz.analysis.calibration.curves import Curve

DATA = Path(__file__).parents[1] / "data"

SETTINGS = Settings(
    rise=300,
    flat_top=50,
    decay=1250,
    polarity="positive",
    trigger_rise=40,
    trigger_flat_top=20,
    threshold=25,
)


def record(*pulses, length=2500, decay=1250, baseline=0.0):
    """Ideal steps, each as (first sample, height)."""
    n = np.arange(length)
    w = np.full(length, float(baseline))
    for start, height in pulses:
        w += np.where(n >= start, height * np.exp(-np.maximum(n - start, 0) / decay), 0)
    return w


def noisy(records, sigma=3.0, dtype="int16", seed=0):
    records = np.atleast_2d(records)
    values = records + np.random.default_rng(seed).normal(0, sigma, records.shape)
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def mixed(count, length=2500, seed=0, dtype="int16", baseline=300):
    """Records with none, one or two pulses of any size."""
    rng = np.random.default_rng(seed)
    records = [
        record(
            *zip(rng.integers(length // 3, length, k), rng.uniform(40, 3000, k), strict=True),
            length=length,
            baseline=baseline,
        )
        for k in rng.choice(3, count, p=[0.1, 0.6, 0.3])
    ]
    return noisy(records, dtype=dtype, seed=seed)


def rice_segment(samples, m, taps, legacy):
    """The code as docs/layouts.md words it, a bit at a time."""
    width, bits = m.bit_length() - 1, ""
    for d in np.convolve(samples.astype(int), taps)[: len(samples)].astype(np.int16).tolist():
        z = abs(d) if legacy else 2 * d if d >= 0 else -2 * d - 1
        if z // m >= 8:
            bits += "0" * 8 + "1" + f"{d + 32768 if legacy else z:016b}"
        else:
            sign = str(int(d < 0)) if legacy else ""
            bits += "0" * (z // m) + "1" + sign + (f"{z % m:0{width}b}" if width else "")
    words = [int(bits[k : k + 32].ljust(32, "0"), 2) for k in range(0, len(bits), 32)]
    return [len(words), *words]


def with_fletcher(data):
    """Lets HDF5 itself append the checksum."""
    with h5py.File("scratch", "w", driver="core", backing_store=False) as scratch:
        stored = scratch.create_dataset(
            "d", data=np.frombuffer(data, "u1"), chunks=(len(data),), fletcher32=True
        )
        scratch.flush()
        return stored.id.read_direct_chunk((0,))[1]


def write_rice(
    path, samples, chunk, *, m=8, segment=None, taps=(1, -1), legacy=False, checksum=True,
    name="data", edit=lambda k, data: data, **file_options,
):  # fmt: skip
    """`edit` may change each chunk's bytes, or return None to leave the chunk out."""
    segment = segment or chunk[1]
    options = np.array([m, segment, len(taps), *taps]).astype("u4").tolist()
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk(chunk)
    properties.set_filter(32025, h5py.h5z.FLAG_OPTIONAL, tuple(options))
    if checksum:
        properties.set_fletcher32()
    with h5py.File(path, "w", **file_options) as root:
        dataset = root.create_dataset(name, samples.shape, samples.dtype, dcpl=properties)
        padded = np.pad(samples.view("i2"), [(0, chunk[0]), (0, chunk[1])])
        rows, columns = (range(0, samples.shape[k], chunk[k]) for k in (0, 1))
        for k, (i, j) in enumerate((i, j) for i in rows for j in columns):
            flat = padded[i : i + chunk[0], j : j + chunk[1]].ravel()
            words, step = [len(flat)], len(flat) if segment == -1 else segment
            for start in range(0, len(flat), step):
                words += rice_segment(flat[start : start + step], m, taps, legacy)
            data = np.array(words, "<u4").tobytes()
            if (data := edit(k, with_fletcher(data) if checksum else data)) is not None:
                dataset.id.write_direct_chunk((i, j), data)
    return path


def write_lh5(path, tables):
    """`tables` maps a group to (values, dt, {sibling: values or (values, units)})."""
    with h5py.File(path, "w") as root:
        for name, (values, dt, siblings) in tables.items():
            group = root.create_group(name)
            group["values"], group["t0"] = values, np.zeros(len(values))
            group["dt"] = np.broadcast_to(dt, len(values)).astype("f4")
            group["dt"].attrs["units"] = "ns"
            for key, column in siblings.items():
                column, units = column if isinstance(column, tuple) else (column, None)
                group.parent[key] = column
                if units:
                    group.parent[key].attrs["units"] = units
    return path


def assert_same(first, second):
    """Bit for bit, in everything that was computed."""
    names = ["energy", "t0", "baseline", "noise", "flags", "pulse_count"]
    for name in names + [f"pulse_{x}" for x in ("waveform", "time", "energy", "flags")]:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def known_calibration(gains):
    """From keV per ADC by channel."""
    one = np.ones(1)
    return Calibration(
        {
            c: Curve(np.array([0, gain, 0]), gain * one, one, one, one, one, 0 * one)
            for c, gain in gains.items()
        }
    )
