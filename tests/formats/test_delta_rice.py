import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nabviz
from nabviz import Flag, InputError, NabvizWarning
from nabviz.formats.chunks.cpu import fletcher32
from nabviz.formats.delta_rice import cpu
from nabviz.pipeline.preview import Preview
from tests.support.makers import DATA, SETTINGS, assert_same, mixed, with_fletcher, write_rice

SHORT = SETTINGS.replace(rise=2, flat_top=1, trigger_rise=2, trigger_flat_top=1, threshold=1e9)


def decoded(waves, device):
    """The samples as they reach the filter: on a GPU, as its own decoder leaves them."""
    preview = Preview(waves, device)
    flags = preview.result(SHORT).flags.values
    samples = preview._held.samples
    preview.close()
    return samples, flags & Flag.BAD_SAMPLES > 0


@pytest.mark.parametrize("path", sorted((DATA / "delta_rice").glob("*.h5")), ids=lambda p: p.stem)
def test_files_from_the_real_plugin_decode_exactly(device, path):
    waves, expected = nabviz.open(path), np.load(path.with_suffix(".npy"))
    assert waves.dtype == expected.dtype
    for rows in slice(None), slice(len(waves) // 2, None), [len(waves) - 1, 0, 0]:
        samples, damaged = decoded(waves[rows], device)
        np.testing.assert_array_equal(samples, expected[rows])
        assert not damaged.any()


def test_the_encoder_writes_what_the_real_plugin_wrote():
    samples = np.load(DATA / "delta_rice/nab_m8_L7000_fletcher.npy")
    with h5py.File(DATA / "delta_rice/nab_m8_L7000_fletcher.h5") as root:
        stored = root["data"].id.read_direct_chunk((0, 0))[1]
    assert cpu.encode(samples[:4].ravel(), 3, 7000).tobytes() == stored[:-4]


@pytest.mark.parametrize("data", [b"\0" * 8, b"\xff" * 8, b"\xff" * 4000, bytes(range(256)) * 999])
def test_fletcher32_is_hdf5s(data):
    assert fletcher32(np.frombuffer(data, "u2")).to_bytes(4, "little") == with_fletcher(data)[-4:]


@st.composite
def layouts(draw):
    rows, length = draw(st.integers(1, 7)), draw(st.integers(40, 90))
    width = draw(st.sampled_from([length, length, length, 33]))
    spread = draw(st.sampled_from([3, 300, 32767]))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    return rng.integers(-spread - 1, spread, (rows, length), "i2", endpoint=True), {
        "chunk": (draw(st.integers(1, rows)), width),
        "m": draw(st.sampled_from([1, 2, 8, 8, 256, 32768])),
        "segment": draw(st.sampled_from([None, None, -1, 37, 100])),
        "taps": draw(st.sampled_from([(1, -1), (1, -1), (1,), (1, -2, 1), (1, 0, 1, -1)])),
        "legacy": draw(st.booleans()) and spread == 3,
        "checksum": draw(st.booleans()),
    }


@given(layouts(), st.data())
def test_what_was_written_is_read(device, tmp_path, layout, data):
    samples, options = layout
    waves = nabviz.open(write_rice(tmp_path / "a.h5", samples, **options))
    start = data.draw(st.integers(0, len(samples) - 1))
    rows = slice(start, data.draw(st.integers(start + 1, len(samples))))
    got, damaged = decoded(waves[rows], device)
    np.testing.assert_array_equal(got, samples[rows])
    assert not damaged.any()


@given(layouts(), st.data())
def test_damage_is_found_alike_on_both_devices(device, tmp_path, layout, data):
    samples, options = layout

    def spoil(k, stored):
        stored = bytearray(stored)
        if k == 0 and data.draw(st.booleans()):
            return bytes(stored[: data.draw(st.integers(1, len(stored) - 1))])
        if k == 0:
            stored[data.draw(st.integers(0, len(stored) - 1))] ^= data.draw(st.integers(1, 255))
        return bytes(stored)

    waves = nabviz.open(write_rice(tmp_path / "a.h5", samples, edit=spoil, **options))
    (got, damaged), (on_cpu, damaged_on_cpu) = decoded(waves, device), decoded(waves, "cpu")
    np.testing.assert_array_equal(damaged, damaged_on_cpu)
    np.testing.assert_array_equal(got[~damaged], on_cpu[~damaged])
    if options["checksum"]:
        assert damaged.tolist() == [row < options["chunk"][0] for row in range(len(samples))]
        np.testing.assert_array_equal(got[~damaged], samples[~damaged])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda stored: stored[:90] + bytes([stored[90] ^ 1]) + stored[91:],
        lambda stored: with_fletcher(b"\xff" * 4 + stored[4:-4]),
        lambda stored: with_fletcher(stored[:4] + b"\xff" * 4 + stored[8:-4]),
        lambda stored: None,
    ],
    ids=["checksum", "sample count", "word count", "never written"],
)
def test_a_bad_chunk_costs_only_its_rows(device, tmp_path, spoil):
    samples = mixed(7, 1000)
    path = write_rice(
        tmp_path / "a.h5", samples, (2, 1000), edit=lambda k, d: spoil(d) if k == 1 else d
    )
    with pytest.warns(NabvizWarning, match="Rows 2 to 3 of a.h5"):
        result = nabviz.process(path, SETTINGS, device=device)
    assert result.flags.values[2:4].tolist() == [Flag.BAD_SAMPLES] * 2
    expected = nabviz.process(samples, SETTINGS, device=device).energy.values
    expected[2:4] = np.nan
    np.testing.assert_array_equal(result.energy, expected)
    with pytest.warns(NabvizWarning, match="Rows 2 to 3 of a.h5"):
        assert not nabviz.open(path).samples[2:4].any()


def test_a_segment_of_zeros_does_not_decode(device, tmp_path):
    def blank_first_segment(k, stored):
        size = 4 * int.from_bytes(stored[4:8], "little")
        return stored[:8] + bytes(size) + stored[8 + size :]

    path = write_rice(
        tmp_path / "a.h5", mixed(3, 500), (3, 500), checksum=False, edit=blank_first_segment
    )
    assert decoded(nabviz.open(path), device)[1].tolist() == [True, False, False]


def test_a_chunk_that_skipped_the_filter(device, tmp_path):
    samples = mixed(4, 333)
    path = write_rice(tmp_path / "a.h5", samples, (3, 333), edit=lambda k, d: d if k else None)
    with h5py.File(path, "r+") as root:
        root["data"].id.write_direct_chunk((0, 0), with_fletcher(samples[:3].tobytes()), 1)
    np.testing.assert_array_equal(decoded(nabviz.open(path), device)[0], samples)


def test_a_user_block_shifts_nothing(tmp_path):
    samples = mixed(4, 300)
    path = write_rice(tmp_path / "a.h5", samples, (3, 300), userblock_size=512)
    np.testing.assert_array_equal(nabviz.open(path).samples, samples)


def test_nabs_raw_14_bit_samples_get_their_sign(device, tmp_path):
    signed = mixed(3, 400, baseline=-300)
    signed[0, :2] = -8192, 8191
    raw = (signed & 0x3FFF).astype("u2")
    waves = nabviz.open(write_rice(tmp_path / "a.h5", raw, (2, 400), name="waveforms/singles"))
    np.testing.assert_array_equal(decoded(waves, device)[0], signed)


@pytest.mark.parametrize("batch_size", [None, 1, 7, 1500])
def test_compression_changes_no_result(device, tmp_path, batch_size):
    count = 30 if batch_size in (1, 7) else 2300
    plain = nabviz.simulate("beta", count, length=700)
    packed = nabviz.simulate("beta", count, length=700, output=tmp_path / "a.h5", compress=True)
    assert_same(
        nabviz.process(packed[3:], SETTINGS, device=device, batch_size=batch_size),
        nabviz.process(plain[3:], SETTINGS, device=device),
    )


@pytest.mark.parametrize("options", [{"m": 3}, {"segment": -2}, {"taps": (2, 1)}])
def test_nonsense_options_are_refused(tmp_path, options):
    path = write_rice(tmp_path / "a.h5", mixed(1, 50), (1, 50), **options)
    with pytest.raises(InputError, match="options are not valid"):
        nabviz.open(path)


@given(st.data())
def test_a_file_cut_short_is_refused(tmp_path, data):
    whole = (DATA / "Run1_0.h5").read_bytes()
    path = tmp_path / "cut.h5"
    path.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    with pytest.raises(InputError, match="cut.h5"):
        nabviz.open(path)
