"""Uncompressed HDF5 chunks, and selections of chunked files. h5py's reading is the truth."""

import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nabviz
from nabviz import Flag, NabvizWarning, SettingsError
from nabviz.cli import main
from nabviz.formats import hdf5
from tests.support.makers import SETTINGS, assert_same, mixed, write_rice

SHORT = SETTINGS.replace(rise=20, flat_top=5, trigger_rise=8, trigger_flat_top=2)
SHAPES = [(7, 55), (1, 1), (50, 3), (3, 301), (64, 400), (50, 301), (9, 151)]
DTYPES = ["i2", "u1", "f4", "f8", "u2", "i4"]


def samples_of(dtype="i2", count=50):
    return (mixed(count, 301) // (30 if dtype == "u1" else 1)).astype(dtype)


def write(path, samples, chunks, checksum=True, maxshape=(None, None), **options):
    with h5py.File(path, "w", **options) as root:
        root.create_dataset(
            "d", data=samples, chunks=chunks, maxshape=maxshape, fletcher32=checksum
        )
    return path


def flip(path, row, column, byte):
    with h5py.File(path) as root:
        chunk = next(iter(root.values())).id.get_chunk_info_by_coord((row, column))
    with path.open("r+b") as file:
        file.seek(at := chunk.byte_offset + byte % chunk.size)
        value = file.read(1)[0]
        file.seek(at)
        file.write(bytes([value ^ 4]))


@pytest.fixture(autouse=True)
def without_the_library(monkeypatch):
    monkeypatch.delattr(hdf5.LibraryReader, "__init__")


@pytest.fixture
def on_the_device_only(device, monkeypatch):
    """On a GPU, no samples may be put together by the CPU."""

    def forbid():
        if device == "cuda":
            monkeypatch.delattr(nabviz.Waveforms, "read_into")

    return forbid


@pytest.mark.parametrize("checksum", [True, False])
@pytest.mark.parametrize(("chunks", "dtype"), [*zip(SHAPES, [*DTYPES, "u1"], strict=True)])
def test_any_shape_gives_the_samples(tmp_path, device, on_the_device_only, chunks, dtype, checksum):
    samples = samples_of(dtype)
    waves = nabviz.open(write(tmp_path / "a.h5", samples, chunks, checksum))
    assert_array_equal(waves.samples, samples)
    assert_array_equal(waves[[49, 3, 3, 20]].samples, samples[[49, 3, 3, 20]])
    expected = nabviz.process(samples, SHORT, device=device)
    on_the_device_only()
    for batch_size in None, 11:
        assert_same(nabviz.process(waves, SHORT, device=device, batch_size=batch_size), expected)


def test_unsigned_tiles_of_nab_get_their_sign(tmp_path, device):
    samples = samples_of().clip(max=8000) - 2000
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root.create_dataset("waveforms/singles", data=samples.view("u2") & 0x3FFF, chunks=(7, 55))
    result = nabviz.process(tmp_path / "a.h5", SHORT, device=device)
    assert_same(result, nabviz.process(samples, SHORT, device=device))


@pytest.mark.parametrize("dtype", ["i2", "u1"])
@pytest.mark.parametrize("byte", [0, 100, -5, -4, -1])
def test_a_damaged_tile_flags_its_rows(tmp_path, device, dtype, byte):
    samples = samples_of(dtype)
    flip(path := write(tmp_path / "a.h5", samples, (7, 55)), 14, 275, byte)
    with h5py.File(path) as root, pytest.raises(OSError, match="filter returned failure"):
        root["d"][14]
    with pytest.warns(NabvizWarning, match="Rows 14 to 20 of a.h5"):
        result = nabviz.process(path, SHORT, device=device)
    is_bad = np.arange(50) // 7 == 2
    assert_array_equal(result.flags & Flag.BAD_SAMPLES > 0, is_bad)
    assert np.isnan(result.energy[is_bad]).all()
    expected = nabviz.process(samples, SHORT, device=device)
    assert_array_equal(result.energy[~is_bad], expected.energy[~is_bad])


def with_holes(path, samples, checksum):
    """Rows 7 to 13 have no tiles, and rows 21 to 27 lack one. With checksums, one tile is short."""
    with h5py.File(path, "w") as root:
        stored = root.create_dataset("d", samples.shape, "i2", chunks=(7, 55), fletcher32=checksum)
        stored[:7], stored[14:21], stored[28:] = samples[:7], samples[14:21], samples[28:]
        stored[21:28, 55:] = samples[21:28, 55:]
        if checksum:
            stored.id.write_direct_chunk((0, 55), samples[:7, 55:110].tobytes(), filter_mask=1)
            stored.id.write_direct_chunk((35, 0), bytes(13))
    return path


@pytest.mark.parametrize("checksum", [True, False])
def test_missing_and_short_tiles_flag_their_rows(tmp_path, device, checksum):
    samples = samples_of()
    path = with_holes(tmp_path / "a.h5", samples, checksum)
    with pytest.warns(NabvizWarning, match="Rows 7 to 13 of a.h5, 21 to 27"):
        result = nabviz.process(path, SHORT, device=device, batch_size=7)
    is_bad = np.isin(np.arange(50) // 7, [1, 3, 5] if checksum else [1, 3])
    assert_array_equal(result.flags & Flag.BAD_SAMPLES > 0, is_bad)
    expected = nabviz.process(samples, SHORT, device=device)
    assert_array_equal(result.energy[~is_bad], expected.energy[~is_bad])


def layouts(folder, samples):
    yield write(folder / "tiled.h5", samples, (7, 55))
    yield write(folder / "rows.h5", samples, (7, samples.shape[1]), checksum=False)
    yield write_rice(folder / "rice.h5", samples, (7, samples.shape[1]))
    yield write_rice(folder / "across.h5", samples, (7, samples.shape[1]), segment=500)
    yield write_rice(folder / "within.h5", samples, (7, samples.shape[1]), segment=64)


MASKS = [np.arange(100) % 9 == 4, np.arange(100) // 20 % 2 == 1, np.arange(100) == 99]


def test_a_selection_stays_on_the_fast_route(tmp_path, device, on_the_device_only):
    samples = samples_of()
    both = np.concatenate([samples, samples])
    expected = [nabviz.process(both[mask], SHORT, device=device) for mask in MASKS]
    on_the_device_only()
    for path in layouts(tmp_path, samples):
        for mask, truth in zip(MASKS, expected, strict=True):
            for size in None, 3, 14, 16:
                waves = nabviz.open([path, path])[mask]
                assert_same(nabviz.process(waves, SHORT, device=device, batch_size=size), truth)


def test_a_selection_reads_no_chunk_twice(tmp_path):
    waves = nabviz.open(write(tmp_path / "a.h5", samples_of(), (7, 55)))
    rows = np.array([0, 1, 8, 30, 31, 34, 36, 49])
    assert [rows[a:b].tolist() for a, b in waves[rows].spans(14)] == [
        [0, 1, 8],
        [30, 31, 34, 36],
        [49],
    ]


def test_damage_in_a_selection_flags_the_right_rows(tmp_path, device):
    for path in layouts(tmp_path, samples_of()):
        if path.name != "rows.h5":
            flip(path, 14, 0, 50)
            with pytest.warns(NabvizWarning, match=r"\(2 in all\)"):
                result = nabviz.process(nabviz.open(path)[::4], SHORT, device=device)
            assert result.row[result.flags & Flag.BAD_SAMPLES > 0].values.tolist() == [16, 20]


@pytest.mark.parametrize("checksum", [True, False])
@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("user_block", [None, 512])
def test_chunks_that_hdf5_lists_wrongly(tmp_path, checksum, libver, user_block):
    samples = samples_of()
    for chunks in (7, 55), (7, 301):
        options = {"libver": libver, "userblock_size": user_block}
        path = write(tmp_path / "a.h5", samples, chunks, checksum, (60, None), **options)
        assert_array_equal(nabviz.open(path).samples, samples)


def test_offsets_that_leave_out_the_user_block(tmp_path, monkeypatch):
    """As HDF5 gives them before 1.14.4."""
    samples = samples_of()
    path = write(tmp_path / "a.h5", samples, (7, 301), False, userblock_size=512)

    class Old(h5py.h5d.DatasetID):
        def chunk_iter(self, note):
            super().chunk_iter(lambda c: note(c._replace(byte_offset=c.byte_offset - 512)))

    def with_old_id(file, dataset, listed=hdf5._listed_chunks):
        h5py.h5i.inc_ref(dataset.id)
        return listed(file, h5py.Dataset(Old(dataset.id.id)))

    monkeypatch.setattr(hdf5, "_listed_chunks", with_old_id)
    assert_array_equal(nabviz.open(path).samples, samples)


def test_the_simulator_writes_the_tiles_of_nabpy(tmp_path, capsys):
    main_ = ["simulate", "--count", "2300", "--length", "100", "-o", str(path := tmp_path / "a.h5")]
    for arguments in [*main_, "--tiled"], ["info", str(path)]:
        with pytest.raises(SystemExit, match="0"):
            main(arguments)
    samples = nabviz.simulate("beta", 2300, length=100).samples
    with h5py.File(path) as ours, h5py.File(tmp_path / "b.h5", "w") as other:
        stored = ours["waveforms/singles/waveforms"]
        chunks = other.create_dataset("d", data=samples, fletcher32=True).chunks
        assert (stored.chunks, stored.fletcher32) == (chunks, True)
        assert_array_equal(stored, samples)
    assert f"tiled ({chunks[0]} × {chunks[1]}) with checksums" in capsys.readouterr().out
    with pytest.raises(SettingsError, match="either compressed or tiled"):
        nabviz.simulate("beta", 5, output=tmp_path / "c.h5", compress=True, tiled=True)


def sanitize():
    warnings.simplefilter("ignore", NabvizWarning)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = [with_holes(folder / f"holes{k}.h5", samples_of(), k) for k in (False, True)]
        for k, (chunks, dtype) in enumerate(zip(SHAPES, [*DTYPES, "u1"], strict=True)):
            paths.append(write(folder / f"{k}.h5", samples_of(dtype), chunks))
        paths += layouts(folder, samples_of())
        for is_damaged in False, True:
            for path in paths:
                if is_damaged:
                    flip(path, 0, 0, -1)
                for waves in (whole := nabviz.open(path)), whole[1::3]:
                    assert nabviz.process(waves, SHORT, device="cuda", batch_size=16).complete
