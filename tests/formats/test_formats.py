import shutil

import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import nabviz
from nabviz import InputError, NabvizError, NabvizWarning, SettingsError
from nabviz.cli.report import _result_of
from nabviz.formats.paths import ALL_SUFFIXES, files_in, paths_of
from tests.support.makers import DATA, SETTINGS, assert_same, mixed, write_lh5

SAMPLES = mixed(11, 300)
NAB = DATA / "Run1_0.h5"


def write_hdf5(path, datasets, **options):
    with h5py.File(path, "w") as root:
        for name, values in datasets.items():
            root.create_dataset(name, data=values, **options)
    return path


@pytest.fixture
def editable_nab(tmp_path):
    return shutil.copy(NAB, tmp_path / "Run1_0.h5")


def test_nab_tables_and_headers():
    expected = np.load(DATA / "delta_rice/nab_m8_L7000_fletcher.npy")
    singles, pairs = nabviz.open(NAB), nabviz.open(NAB, table="Coincidences")
    np.testing.assert_array_equal(np.concatenate([singles.samples, pairs.samples]), expected)
    assert singles.sample_period == 4
    headers = singles.headers
    assert headers.channel.values.tolist() == headers.row.values.tolist() == list(range(7))
    assert headers.pixel.values.tolist() == [64, 63, 65, 51, 52, 1064, 1063]
    assert headers.timestamp.dtype == np.int64
    assert headers.timestamp[1] == 4 * headers.daq_timestamp[1] == 4_000_000_200_000
    assert {"daq_hit_type", "daq_eventid", "daq_checksum", "file"} <= set(headers)


def test_an_empty_nab_table_gives_an_empty_result(device):
    waves = nabviz.open(NAB, table="cosmics")
    assert len(waves) == waves.samples.size == 0
    assert nabviz.process(waves, nabviz.Settings(rise="5 us"), device=device).sizes["waveform"] == 0


def test_pixels_are_looked_up_by_bc_not_by_row(editable_nab):
    with h5py.File(editable_nab, "r+") as root:
        del root["Parameters/BoardChannelToPixelMap"]
        rows = [(5, 31), (0, 90), (3, 30), (1, 0), (2, -1), (6, 7), (6, 8), (0, 0), (0, 0)]
        root["Parameters/BoardChannelToPixelMap"] = rows
    with pytest.warns(NabvizWarning, match=r"several pixels for bc \[6\]"):
        pixels = nabviz.open(editable_nab).headers.pixel
    assert pixels.values.tolist() == [90, -1, -1, 30, -1, 31, -1]


def test_other_spellings_of_the_nab_layout(editable_nab):
    with h5py.File(editable_nab, "r+") as root:
        root.move("waveforms/singles/headers", "waveforms/singles/header")
        root.move("waveforms/singles/waveforms", "waveforms/singles/waveform")
        root["waveforms/notes"], root["extra/thing"] = [1, 2], 3
        del root["Parameters"]
    waves = nabviz.open(editable_nab)
    assert waves.headers.channel.values.tolist() == list(range(7))
    assert "pixel" not in waves.headers


def test_headers_that_do_not_match_are_refused(editable_nab):
    with h5py.File(editable_nab, "r+") as root:
        root["waveforms/singles/headers"] = root["waveforms/singles"].pop("headers")[:5]
    with pytest.raises(InputError, match="7 waveforms but 5 headers"):
        nabviz.open(editable_nab)


def test_empty_singles_point_to_the_other_tables(tmp_path):
    tables = {"waveforms/singles": h5py.Empty("i2"), "waveforms/baselines": SAMPLES}
    with pytest.raises(InputError, match=r"singles table is empty.*baselines \(11"):
        nabviz.open(write_hdf5(tmp_path / "a.h5", tables))


def test_nab_clips_at_14_bits(tmp_path, device):
    samples = mixed(2)
    samples[0, 2000] = 8191
    waves = nabviz.open(write_hdf5(tmp_path / "a.h5", {"waveforms/singles": samples}))
    assert (nabviz.process(waves, SETTINGS, device=device).flags.values & 2).tolist() == [2, 0]


def test_lh5_channels_open_together_or_alone(tmp_path):
    times = (1.5e9 + np.arange(11) / 4, "s")
    path = write_lh5(
        tmp_path / "a.lh5",
        {
            "ch007/raw/waveform": (SAMPLES, 16, {"timestamp": times, "energy": np.arange(11)}),
            "ch012/raw/waveform": (-SAMPLES, 16, {"timestamp": times, "energy": np.arange(11)}),
        },
    )
    waves = nabviz.open(path)
    np.testing.assert_array_equal(waves.samples, np.concatenate([SAMPLES, -SAMPLES]))
    assert waves.headers.channel.values.tolist() == [7] * 11 + [12] * 11
    assert waves.headers.timestamp[1] == 1_500_000_000_250_000_000
    assert (waves.sample_period, "energy" in waves.headers, "daq_energy" in waves.headers) == (
        16,
        False,
        True,
    )
    np.testing.assert_array_equal(nabviz.open(path, table="ch012").samples, -SAMPLES)
    np.testing.assert_array_equal(eval(waves[3:15].as_python()).samples, waves.samples[3:15])


@pytest.mark.parametrize(
    "options",
    [
        {}, {"chunks": (4, 300)}, {"chunks": (4, 77)}, {"compression": "gzip", "shuffle": True},
        {"fletcher32": True}, {"dtype": ">i2"}, {"dtype": "f2"}, {"compression": 32015},
    ],
    ids=str,
)  # fmt: skip
def test_any_2d_hdf5_dataset(tmp_path, options):
    if options.get("compression") == 32015:
        pytest.importorskip("hdf5plugin")

    samples = SAMPLES // 8
    waves = nabviz.open(write_hdf5(tmp_path / "a.dat", {"x/y": samples}, **options))
    assert waves.sample_period is None
    for rows in slice(None), slice(3, 9), [10, 0, 5, 5]:
        np.testing.assert_array_equal(waves[rows].samples, samples[rows])


def test_scattered_chunks_and_a_user_block(tmp_path, device):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=1024) as root:
        root["flat"] = SAMPLES
        chunked = root.create_dataset("chunked", SAMPLES.shape, "i2", chunks=(2, 300))
        for start in 8, 10, 0, 4, 2, 6:
            chunked[start : start + 2] = SAMPLES[start : start + 2]
            root.flush()
    for table in "flat", "/chunked":
        np.testing.assert_array_equal(
            nabviz.open(tmp_path / "a.h5", table=table)[1:].samples, SAMPLES[1:]
        )
        options = {"settings": SETTINGS.replace(rise=20), "device": device}
        waves = nabviz.open(tmp_path / "a.h5", table=table)[1:]
        assert_same(nabviz.process(waves, **options), nabviz.process(SAMPLES[1:], **options))
    with pytest.raises(InputError, match=r"several tables.*chunked \(11 × 300\), flat"):
        nabviz.open(tmp_path / "a.h5")


@pytest.mark.parametrize("damage", ["unwritten", "corrupt"])
def test_a_bad_hdf5_chunk_flags_its_rows(tmp_path, damage):
    with h5py.File(tmp_path / "a.h5", "w") as root:
        data = root.create_dataset("d", SAMPLES.shape, "i2", chunks=(4, 300), compression="gzip")
        data[:4], data[8:] = SAMPLES[:4], SAMPLES[8:]
        if damage == "corrupt":
            data.id.write_direct_chunk((4, 0), b"not gzip")
    with pytest.warns(NabvizWarning, match="Rows 4 to 7 of a.h5"):
        result = nabviz.process(tmp_path / "a.h5", SETTINGS.replace(rise=20))
    assert (result.flags.values & 1).tolist() == [0] * 4 + [1] * 4 + [0] * 3


@pytest.mark.parametrize(
    "stored", [SAMPLES, np.asfortranarray(SAMPLES), SAMPLES.astype(">f8"), SAMPLES[:0]]
)
def test_npy(tmp_path, stored):
    np.save(tmp_path / "a.npy", stored)
    waves = nabviz.open(tmp_path / "a.npy", sample_period="0.5 us")
    np.testing.assert_array_equal(waves[2:].samples, stored[2:])
    assert waves.sample_period == 500


def test_arrays():
    np.testing.assert_array_equal(nabviz.open(SAMPLES.ravel(), length=300).samples, SAMPLES)
    sideways = xr.DataArray(SAMPLES.T, dims=("sample", "event"))
    np.testing.assert_array_equal(nabviz.open(sideways).samples, SAMPLES)
    traces = nabviz.shape(nabviz.open(SAMPLES, sample_period="2 ns"), SETTINGS.replace(rise=9))
    assert nabviz.open(traces.raw).sample_period == 2
    assert nabviz.open(traces.raw[:, ::4]).sample_period == 8
    assert np.isnan(nabviz.open(np.ma.masked_greater(SAMPLES, 900)).samples).any()


@pytest.fixture
def subruns(tmp_path):
    for number, rows in (10, slice(7, 11)), (2, slice(4, 7)), (1, slice(0, 4)):
        np.save(tmp_path / f"Run5_{number}.npy", SAMPLES[rows])
    (tmp_path / "notes.txt").write_text("not data")
    return tmp_path


def test_folders_and_globs_sort_by_number(subruns):
    for source in subruns, str(subruns / "Run5_*.npy"):
        waves = nabviz.open(source)
        np.testing.assert_array_equal(waves.samples, SAMPLES)
        assert waves.headers.file.values.tolist() == [0] * 4 + [1] * 3 + [2] * 4
        assert waves.headers.row.values.tolist() == [0, 1, 2, 3, 0, 1, 2, 0, 1, 2, 3]


def test_what_a_folder_stands_for(tmp_path):
    for name in "WaveDumpConfig.txt", "settings.xml", "README.txt", ".hidden.csv":
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="has no .h5.*.csv"):
        paths_of(tmp_path)
    kinds = ["a.CSV", "b.txt"], ["c.nc"], ["d.BIN", "e.npz", "f.wave"], ["g.h5", "h.npy"]
    for names in kinds:
        for name in names:
            (tmp_path / name).touch()
        assert [path.name for path in paths_of(tmp_path)] == names
    assert paths_of(tmp_path, (".nc",)) == [tmp_path / "c.nc"]
    assert len(files_in(tmp_path, ALL_SUFFIXES)) == 8


def test_binaries_beside_hdf5_are_pointed_out(tmp_path):
    for path in NAB, DATA / "Run1_0RIO0.wave":
        shutil.copy(path, tmp_path)
    with pytest.warns(NabvizWarning, match=r"not for those like Run1_0RIO0.wave.*\*.wave"):
        assert len(nabviz.open(tmp_path)) == 7


def test_a_report_tells_netcdf_waveforms_from_results(tmp_path):
    xr.Dataset({"x": (("waveform", "sample"), mixed(20))}).to_netcdf(tmp_path / "a.nc")
    assert len(_result_of([str(tmp_path)], None, None, {}, "cpu")[1]) == 20
    assert _result_of([str(DATA / "result_v1.nc")], None, None, {}, "cpu")[1] is None


selections = st.one_of(
    st.slices(11), st.lists(st.integers(-11, 10)), st.lists(st.booleans(), min_size=11, max_size=11)
)


@given(first=selections, second=st.slices(11))
def test_selecting_is_as_in_numpy(subruns, first, second):
    whole = nabviz.open(subruns)
    waves = whole[first][second]
    np.testing.assert_array_equal(waves.samples, SAMPLES[first][second])
    np.testing.assert_array_equal(waves.headers.row, whole.headers.row.values[first][second])


@pytest.mark.parametrize("key", [11, [0, -12], [True], 1.5, slice(1.5, 3), (0, 1), "a"])
def test_bad_selections(key):
    waves = nabviz.open(SAMPLES)
    with pytest.raises(NabvizError, match=r"[Ss]elect waveforms|does not fit|is no waveform"):
        waves[key]


def test_opening_and_selecting_read_no_samples(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", SAMPLES)
    monkeypatch.setattr("nabviz.formats.stored.fill", lambda *_: pytest.fail("read"))
    assert len(nabviz.open(tmp_path / "a.npy")[2:][[1, 2]].headers.row) == 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: None, "No file named"),
        (lambda p: p.mkdir(), "has no .h5"),
        (lambda p: p.touch(), "is empty"),
        (lambda p: p.write_text("hello"), "not a waveform file; nabviz reads"),
        (lambda p: write_hdf5(p, {"energy": [1, 2]}), "no 2-D numeric dataset"),
        (lambda p: write_hdf5(p, {"d": None}, shape=(9, 9), dtype="i2"), "never written"),
        (lambda p: np.save(p, np.array([{}])), "pickled"),
        (lambda p: np.save(p, np.zeros((2, 2, 2, 2))), r"3-D .* \(2, 2, 2, 2\)"),
        (lambda p: np.save(p, np.zeros((2, 9), complex)), "integers or real numbers"),
        (lambda p: np.save(p, np.zeros((1, 2**24 + 1), "u1")), "limit is 16,777,216"),
        (lambda p: (np.save(p, SAMPLES), p.write_bytes(p.read_bytes()[:-9])), "claims more"),
    ],
)
def test_what_cannot_be_opened_says_why(tmp_path, make, message):
    make(path := tmp_path / "a.npy")
    with pytest.raises(InputError, match=message) as caught:
        nabviz.open(path)
    assert "a.npy" in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sample_period": 4}, SettingsError, "with a unit"),
        ({"format": "midas"}, SettingsError, "Unknown format"),
        ({"format": "lh5"}, InputError, "no waveforms in the lh5 format"),
        ({"table": "doubles"}, InputError, r"no table 'doubles'.*singles \(7 × 7000\)"),
        ({"length": 100}, InputError, "records have 7000"),
        ({"dtype": "f4"}, InputError, "samples are int16"),
    ],
)
def test_options_that_do_not_fit(options, error, message):
    with pytest.raises(error, match=message):
        nabviz.open(NAB, **options)


def test_unlike_files_are_not_joined(tmp_path):
    np.save(tmp_path / "a.npy", SAMPLES)
    with pytest.raises(InputError, match="record length is 7000 in .* but 300 in"):
        nabviz.open([NAB, tmp_path / "a.npy"])
