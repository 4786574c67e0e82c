"""LH5's ragged and encoded values, written here a bit at a time as docs/layouts.md words them."""

import warnings

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nabviz
from nabviz import InputError, NabvizError, NabvizWarning
from nabviz.formats.lh5 import codecs
from tests.support.makers import SETTINGS, assert_same, mixed

VARINTS, RADWARE = CODECS = "uleb128_zigzag_diff", "radware_sigcompress"
SHIFT = -32768


def varints(row):
    data = []
    for d in np.diff(np.asarray(row, int), prepend=0).tolist():
        z = 2 * d if d >= 0 else -2 * d - 1
        while z > 127:
            data, z = [*data, z % 128 + 128], z // 128
        data.append(z)
    return bytes(data)


def radware(row, block=48):
    """Blocks of differences and of values take turns."""
    row, words = np.asarray(row, int).astype("i2"), [len(row)]
    for k, start in enumerate(range(0, len(row), block)):
        part, summed = row[start : start + block], k % 2 == 0
        values = (np.diff(part) if summed else part).tolist()
        low = min(values, default=0)
        width = (max(values, default=0) - low).bit_length()
        bits = "".join(f"{v - low:0{width}b}" for v in values if width)
        words += [len(part), width + 32, int(part[0]), low] if summed else [len(part), width, low]
        words += [int(bits[at : at + 16].ljust(16, "0"), 2) for at in range(0, len(bits), 16)]
    return np.array(words + [0] * (len(words) % 2)).astype(">u2").tobytes()


def encode(codec, row, shift=SHIFT):
    return varints(row) if codec == VARINTS else radware(np.asarray(row, int) + shift)


def add_rows(root, rows, codec=None, *, name="raw/waveform", dt=4, shift=SHIFT, **changed):
    """`changed` replaces datasets, each with its data or with `create_dataset`'s arguments."""
    group = root.create_group(name)
    group["t0"], group["dt"] = np.zeros(len(rows)), np.broadcast_to(dt, len(rows)).astype("f4")
    group["dt"].attrs["units"] = "ns"
    holder = values = group.create_group("values")
    if codec:
        values.attrs.update(codec=codec, codec_shift=float(shift))
        sizes = [len(row) for row in rows]
        usual = sizes[0] if len(set(sizes)) == 1 else np.array(sizes, int)
        values["decoded_size"] = changed.pop("decoded_size", usual)
        rows = [np.frombuffer(encode(codec, row, shift), "u1") for row in rows]
        holder = values.create_group("encoded_data")
    datasets = {
        "flattened_data": np.concatenate(rows) if len(rows) else np.zeros(0, "u1"),
        "cumulative_length": np.cumsum([len(row) for row in rows], dtype="u4"),
    }
    for key, data in (datasets | changed).items():
        holder.create_dataset(key, **(data if isinstance(data, dict) else {"data": data}))


def write(path, rows, codec=None, **options):
    with h5py.File(path, "w") as root:
        add_rows(root, rows, codec, **options)
    return path


def read(path, **options):
    """The samples, and which rows are damaged."""
    waves = nabviz.open(path, **options)
    out = np.empty((len(waves), waves.length), waves.dtype)
    return out, np.flatnonzero(waves.read_into(out)).tolist()


ROWS = mixed(6, 150, baseline=9000, dtype="uint16")
some_rows = st.lists(
    st.sampled_from([0, 1, 65535]) | st.integers(0, 65535) | st.integers(900, 905), min_size=1
)


@pytest.mark.parametrize(
    ("table", "dtype", "period"),
    [("waveform_windowed", "uint16", 16), ("waveform_presummed", "int32", 128)],
)
def test_real_encoded_tables(real, table, dtype, period):
    waves = nabviz.open(real / "hpge_encoded.lh5", table=table)
    assert (len(waves), waves.dtype, waves.sample_period) == (7, dtype, period)
    with np.load(real / "hpge_encoded_expected.npz") as expected:
        three = np.concatenate([expected[key] for key in sorted(expected) if table in key])
    np.testing.assert_array_equal(waves.samples[:4], three)
    result = nabviz.process(waves, device="cpu")
    assert result.channel.values.tolist() == [6, 10, 14, 14, 36, 42, 47]
    assert (result.energy[:4] > 0.7 * np.ptp(three, axis=1)).all()


@given(row=some_rows, block=st.integers(1, 40))
def test_codecs_round_trip_and_notice_a_cut(row, block):
    wide = (np.array(row) - 32768) * 65536
    for decode, data, truth in (
        (codecs.uleb128_zigzag_diff, varints(wide), wide.astype("i4")),
        (codecs.radware_sigcompress, radware(row, block), np.array(row, "u2")),
    ):
        data, out = np.frombuffer(data, "u1").copy(), np.zeros_like(truth)
        assert decode(data, out)
        np.testing.assert_array_equal(out, truth)
        assert not any(decode(data[:cut], out) for cut in range(len(data) - 2))
        assert not decode(data, out[1:])


@pytest.mark.parametrize("data", [b"\x80" * 5 + b"\0", b"\xfe\xff\xff\xff\x7f", b"\x01\x80"])
def test_a_varint_that_is_too_long_too_large_or_unfinished(data):
    assert not codecs.uleb128_zigzag_diff(np.frombuffer(data, "u1").copy(), np.zeros(1, "i4"))


@pytest.mark.parametrize(("shift", "dtype"), [(0, "i2"), (SHIFT, "u2"), (-5000, "i4")])
def test_the_shift_tells_the_type(tmp_path, shift, dtype):
    rows = np.array([[-32768, 32767, 0, 5]]) - shift
    samples = nabviz.open(write(tmp_path / "a.lh5", rows, RADWARE, shift=shift)).samples
    assert (samples.dtype, samples.tolist()) == (dtype, rows.tolist())


@pytest.mark.parametrize("codec", CODECS)
def test_encoded_rows_are_processed_as_plain_ones(tmp_path, device, codec):
    rows = mixed(4, baseline=9000, dtype="uint16")
    data = np.frombuffer(b"".join(encode(codec, row) for row in rows), "u1").copy()
    data[-60:] = 0xFF if codec == VARINTS else data[-60:]
    data[0] = 0xFF if codec == RADWARE else data[0]
    bad = 3 if codec == VARINTS else 0
    with pytest.warns(NabvizWarning, match=f"Rows {bad} of a.lh5"):
        result = nabviz.process(
            write(tmp_path / "a.lh5", rows, codec, flattened_data=data), SETTINGS, device=device
        )
    flag = result.flags.flag_masks[result.flags.flag_meanings.split().index("bad_samples")]
    assert np.flatnonzero(result.flags.values & flag).tolist() == [bad]
    waves = nabviz.open(write(tmp_path / "b.lh5", rows, codec))
    assert_same(
        nabviz.process(waves, SETTINGS, device=device, batch_size=3),
        nabviz.process(rows.astype(waves.dtype), SETTINGS, device=device),
    )


@pytest.mark.parametrize("codec", [None, *CODECS])
def test_a_table_for_each_length_and_period(tmp_path, codec):
    rows = [ROWS[0], ROWS[1, :90], ROWS[2], ROWS[3, :0], ROWS[4], ROWS[5, :90]]
    path = write(tmp_path / "a.lh5", rows, codec, dt=[4, 4, 16, 4, 4, 4])
    with pytest.raises(InputError, match=r"waveform@90@4ns \(2 × 90\), raw/waveform@150@4ns"):
        nabviz.open(path)
    with pytest.warns(NabvizWarning, match="no samples are left out: 1"):  # noqa: PT031
        waves = nabviz.open(path, table="150@4ns")
        assert waves.headers.row.values.tolist() == [0, 4]
        np.testing.assert_array_equal(eval(waves.as_python())[[1, 0, 0]].samples, ROWS[[4, 0, 0]])
        np.testing.assert_array_equal(read(path, table="90")[0], ROWS[[1, 5], :90])


def test_channels_open_together_by_length_whatever_else_they_hold(tmp_path):
    with h5py.File(tmp_path / "a.lh5", "w") as root:
        for number, rows in {1: ROWS[:2], 2: [ROWS[2], ROWS[3, :90]], 3: ROWS[:0]}.items():
            add_rows(root, rows, VARINTS, name=f"ch{number}/raw/waveform")
            root[f"ch{number}/raw/channel"] = np.full(len(rows), 6)  # In different crates.
    waves = nabviz.open(tmp_path / "a.lh5", table="150")
    assert waves.table == "ch*/raw/waveform@150"
    assert waves.headers.channel.values.tolist() == [1, 1, 2]
    np.testing.assert_array_equal(waves.samples, ROWS[:3])
    with pytest.raises(InputError, match=r"several tables.* ch\*/raw/waveform@150 \(3 × 150\)"):
        nabviz.open(tmp_path / "a.lh5", table="waveform")


def test_a_wrong_offset_costs_the_two_rows_beside_it(tmp_path):
    ends = np.array([150, 300, 1 << 40, 600, 750, 900])
    samples, damaged = read(write(tmp_path / "a.lh5", ROWS, cumulative_length=ends))
    assert damaged == [2, 3]
    np.testing.assert_array_equal(samples[[0, 1, 4, 5]], ROWS[[0, 1, 4, 5]])


def test_a_chunk_that_fails_its_checksum_costs_only_its_rows(tmp_path):
    flat = {"data": ROWS.ravel(), "chunks": (200,), "fletcher32": True}
    path = write(tmp_path / "a.lh5", ROWS, flattened_data=flat)
    path.write_bytes(path.read_bytes().replace(ROWS[2, :20].tobytes(), bytes(40)))
    samples, damaged = read(path)
    assert damaged == [1, 2]
    np.testing.assert_array_equal(samples[3:], ROWS[3:])


@pytest.mark.parametrize(
    ("codec", "options", "cause"),
    [
        (VARINTS, {"decoded_size": 1 << 24}, "claims 100,663,296 samples, in only"),
        (VARINTS, {"decoded_size": 1 << 40}, "the limit is 16,777,216"),
        (RADWARE, {"decoded_size": 1 << 16}, "the limit is 65,535"),
        (RADWARE, {"decoded_size": -1}, "claims -1 samples"),
        (RADWARE, {"shift": 0.5}, "codec_shift"),
        ("zip", {}, "codec 'zip'"),
        (None, {"flattened_data": {"shape": (1 << 40,), "dtype": "u2", "chunks": (9,)}}, "fewer"),
        (None, {"cumulative_length": {"shape": (1 << 40,), "dtype": "u4"}}, "6 sample periods"),
        (None, {"cumulative_length": np.array(list("abcdef"), "S1")}, "no numeric cumulative"),
    ],
)
def test_false_claims_are_refused(tmp_path, codec, options, cause):
    with pytest.raises(InputError, match=cause):
        nabviz.open(write(tmp_path / "a.lh5", ROWS, codec, **options))


def test_too_many_lengths_or_rows_are_refused(tmp_path):
    path = write(tmp_path / "a.lh5", [np.ones(n + 1) for n in range(257)])
    with pytest.raises(InputError, match="257 different record lengths"):
        nabviz.open(path)
    with h5py.File(path, "a") as root:
        del root["raw/waveform/dt"]
        root.create_dataset("raw/waveform/dt", (1 << 40,), "f4", chunks=(9,))
    with pytest.raises(InputError, match="claims 1,099,511,627,776 waveforms"):
        nabviz.open(path)


@pytest.mark.parametrize("codec", [None, *CODECS])
@settings(max_examples=30)
@given(seed=st.integers(0, 1 << 30))
def test_damage_gives_flags_or_an_error(tmp_path, codec, seed):
    rng, path = np.random.default_rng(seed), write(tmp_path / "a.lh5", ROWS, codec)
    with h5py.File(path) as root:
        nodes = []
        root["raw/waveform/values"].visititems(lambda _, node: nodes.append(node))
        stored = [(n.id.get_offset(), n.nbytes) for n in nodes if isinstance(n, h5py.Dataset)]
        coded = next(n.id.get_offset() for n in nodes if n.name.endswith("flattened_data"))
    data, (offset, size) = bytearray(path.read_bytes()), stored[rng.integers(len(stored))]
    data[offset + rng.integers(size)] ^= 1 << int(rng.integers(8))
    path.write_bytes(data[: rng.integers(len(data))] if seed % 7 == 0 else data)
    try:
        with warnings.catch_warnings(action="ignore", category=NabvizWarning):
            samples, damaged = read(path)
    except NabvizError:
        assert seed % 7 == 0 or offset != coded, "a bad sample must cost only its own row"
        return
    if samples.shape == ROWS.shape:  # The codecs have no checksum: one row may be wrong unseen.
        assert len(set(np.flatnonzero((samples != ROWS).any(axis=1))) - set(damaged)) <= 1
    else:
        assert len(damaged) == len(samples) or not codec
