import gzip
import io
import pickle
import tracemalloc
import warnings
import zipfile
from contextlib import suppress

import h5netcdf
import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import nabviz
from nabviz import InputError, NabvizError, NabvizWarning
from nabviz.formats import npy
from tests.support.makers import DATA, write_lh5

SAMPLES = np.random.default_rng(0).integers(-900, 900, (5, 60), np.int16)
DIMENSIONS = ("waveform", "sample")
savers = pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
engines = pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])


@savers
@given(
    samples=arrays.arrays(
        st.sampled_from(["u1", "<i2", ">i2", "<f2", "<f4", ">f8"]),
        arrays.array_shapes(min_dims=2, max_dims=2),
    ),
    order=st.sampled_from("CF"),
)
def test_npz_comes_back(tmp_path, save, samples, order):
    save(path := tmp_path / "w.npz", note="text", waves=np.asarray(samples, order=order))
    np.testing.assert_array_equal(nabviz.open(path).samples, samples)


@savers
def test_npz_tables_and_headers(tmp_path, save):
    save(path := tmp_path / "w.npz", a=SAMPLES, b=SAMPLES[:2], flat=SAMPLES.ravel(), e=range(5))
    with pytest.raises(InputError, match=r"a \(5 × 60\), b \(2 × 60\)"):
        nabviz.open(path)
    waves = nabviz.open(path, table="a")
    assert waves[2:4].headers.daq_e.values.tolist() == [2, 3]
    assert (waves.byte_ranges(0, 5) is not None) == (save is np.savez)
    np.testing.assert_array_equal(nabviz.open(path, table="flat", length=60).samples, SAMPLES)
    with pytest.raises(InputError, match="length=7 does not cut"):
        nabviz.open(path, table="flat", length=7)


@savers
def test_pickles_are_refused(tmp_path, save):
    save(path := tmp_path / "w.npz", np.array([{}, []], object))
    with pytest.raises(InputError, match="pickled"):
        nabviz.open(path)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_npz_that_claims_too_much(tmp_path, method):
    claim = {"descr": "<i2", "fortran_order": False, "shape": (10**9, 1000)}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), claim)
    with zipfile.ZipFile(path := tmp_path / "w.npz", "w", method) as archive:
        archive.writestr("a.npy", header.getvalue() + bytes(100))
    with pytest.raises(InputError, match="claims more"):
        nabviz.open(path)


def test_the_limit_on_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(npy, "MAX_UNPACKED_BYTES", 1 << 20)
    np.savez_compressed(path := tmp_path / "w.npz", np.zeros((300, 1000)))
    with pytest.raises(InputError, match="unpacks to 2 MB.*numpy.savez"):
        nabviz.open(path)


def dataset():
    return xr.Dataset(
        {"v": (DIMENSIONS, SAMPLES), "channel": ("waveform", np.arange(5, dtype="i4") + 3)},
        {"time": ("sample", np.arange(60, dtype="f4") * 0.004, {"units": "microseconds"})},
    )


@engines
@pytest.mark.parametrize("order", [DIMENSIONS, DIMENSIONS[::-1]])
@pytest.mark.parametrize("growing", [False, True])
def test_netcdf_in_either_order(tmp_path, engine, order, growing):
    stored = dataset().transpose(*order)
    stored.to_netcdf(path := tmp_path / "w.nc", engine=engine, unlimited_dims=order[:growing])
    waves = nabviz.open(path)
    assert (waves.dtype, waves.sample_period) == (np.int16, 4)
    np.testing.assert_array_equal(waves.samples, SAMPLES)
    np.testing.assert_array_equal(waves[[3, 1]].samples, SAMPLES[[3, 1]])
    assert waves[1:3].headers.channel.values.tolist() == [4, 5]


@pytest.mark.parametrize("order", [DIMENSIONS, DIMENSIONS[::-1]])
def test_netcdf_samples_that_were_never_written_are_flagged(tmp_path, order):
    sizes, step = dict(zip(DIMENSIONS, SAMPLES.shape, strict=True)), 1 - 2 * (order != DIMENSIONS)
    with h5netcdf.File(path := tmp_path / "w.nc", "w") as root:
        root.dimensions = sizes
        stored = root.create_variable("w", order, SAMPLES.dtype, chunks=(2, 30)[::step])
        for part in (slice(None), slice(30)), (slice(2), slice(60)), (slice(4, 5), slice(60)):
            stored[part[::step]] = SAMPLES[part].transpose((0, 1)[::step])
    waves = nabviz.open(path)
    np.testing.assert_array_equal(waves[[4, 1]].samples, SAMPLES[[4, 1]])
    with pytest.warns(NabvizWarning, match="Rows 2.*3 of"):
        np.testing.assert_array_equal(waves.samples[[0, 1, 4]], SAMPLES[[0, 1, 4]])


@engines
def test_netcdf_packing_and_fills(tmp_path, engine):
    volts = SAMPLES * 0.25 + 7
    volts[2, 9] = np.nan
    coding = {"dtype": "i2", "scale_factor": 0.25, "add_offset": 7, "_FillValue": -9999}
    stored = xr.Dataset({"v": (DIMENSIONS, volts), "gain": ("waveform", volts[:, 9])})
    stored.to_netcdf(
        path := tmp_path / "w.nc", engine=engine, encoding={"v": coding, "gain": coding}
    )
    waves = nabviz.open(path)
    with pytest.warns(NabvizWarning, match="Rows 2 of"):
        np.testing.assert_array_equal(np.delete(waves.samples, 2, 0), np.delete(volts, 2, 0))
    np.testing.assert_array_equal(waves.headers.daq_gain, volts[:, 9])
    assert waves.sample_period is None


def test_classic_netcdf_with_unsigned_samples(tmp_path):
    xr.Dataset({"v": (DIMENSIONS, SAMPLES, {"_Unsigned": "true"})}).to_netcdf(
        path := tmp_path / "w.nc", engine="scipy"
    )
    np.testing.assert_array_equal(nabviz.open(path).samples, SAMPLES.view(np.uint16))


def test_traces_reopen_and_results_point_to_load(tmp_path):
    traces = nabviz.shape(nabviz.simulate("beta", 3), device="cpu")
    traces.to_netcdf(path := tmp_path / "w.nc")
    waves = nabviz.open(path)
    np.testing.assert_array_equal(waves.samples, traces.raw)
    np.testing.assert_array_equal(waves.headers.timestamp, traces.timestamp)
    np.testing.assert_array_equal(nabviz.open(path, table="shaped").samples, traces.shaped)
    assert waves.sample_period == 4
    with pytest.raises(InputError, match="nabviz.load"):
        nabviz.open(DATA / "result_v1.nc")


WRITERS = {
    "a.npy": lambda path: np.save(path, SAMPLES),
    "stored.npz": lambda path: np.savez(path, a=SAMPLES, e=range(5)),
    "packed.npz": lambda path: np.savez_compressed(path, a=SAMPLES, e=range(5)),
    "classic.nc": lambda path: dataset().to_netcdf(path, engine="scipy"),
    "records.nc": lambda path: dataset().to_netcdf(path, engine="scipy", unlimited_dims="waveform"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_damage_gives_a_result_or_an_error_of_ours(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    rng, whole = np.random.default_rng(0), path.read_bytes()
    assert np.array_equal(nabviz.open(path).samples, SAMPLES)
    survivors = 0
    tracemalloc.start()
    try:
        for trial in range(120):
            damaged = bytearray(whole[: rng.integers(len(whole))] if trial < 20 else whole)
            for at in rng.integers(-200, 330, 2 * (trial >= 20)):
                damaged[at] = rng.integers(256)
            path.write_bytes(damaged)
            with warnings.catch_warnings(), suppress(NabvizError):
                warnings.simplefilter("ignore")
                waves = nabviz.open(path)
                assert len(waves.samples) == len(waves.columns()["row"])
                survivors += 1
        # An archive has checksums, so it refuses nearly all damage. The other files have none.
        assert survivors < 10 if name.endswith(".npz") else 30 <= survivors <= 100
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_a_data_array_is_turned_round_as_its_file_would_be():
    samples, time = np.arange(60.0).reshape(3, 20), ("time", np.arange(20) * 4, {"units": "ns"})
    waves = nabviz.open(xr.DataArray(samples.T, {"time": time}, ("time", "event")))
    np.testing.assert_array_equal(np.asarray(waves), samples)
    assert waves.sample_period == 4


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("w.csv", SAMPLES.tobytes())


FOREIGN = {
    "UTF-16": lambda path: np.savetxt(path, SAMPLES, "%d", encoding="utf-16"),
    "compressed": lambda path: path.write_bytes(gzip.compress(SAMPLES.tobytes())),
    "ZIP": write_zip,
    "MATLAB": lambda path: scipy.io.savemat(path, {"w": SAMPLES}),
    "pickle": lambda path: path.write_bytes(pickle.dumps(SAMPLES)),
}


@pytest.mark.parametrize("cause", FOREIGN)
def test_another_program_s_file_is_not_bare_samples(tmp_path, cause):
    FOREIGN[cause](path := tmp_path / "w.dat")
    for options in {}, {"length": 60, "dtype": "int16"}:
        with pytest.raises(InputError, match=f"it is (a )?{cause}"):
            nabviz.open(path, **options)


def test_samples_may_begin_as_utf_16_does(tmp_path):
    (samples := np.full((2, 60), -257, "<i2")).tofile(path := tmp_path / "w.dat")
    np.testing.assert_array_equal(nabviz.open(path, length=60, dtype="int16").samples, samples)


def test_an_hdf5_type_that_uses_only_some_bits(tmp_path):
    stored = h5py.h5t.STD_I16LE.copy()
    stored.set_precision(12)
    stored.set_offset(4)
    with h5py.File(path := tmp_path / "w.h5", "w") as root:
        root.create_dataset("w", SAMPLES.shape, h5py.Datatype(stored))[:] = SAMPLES
    np.testing.assert_array_equal(nabviz.open(path).samples, SAMPLES)


def test_hdf5_samples_that_are_in_another_file(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as root:
        root["w"] = SAMPLES
    with h5py.File(linked := tmp_path / "linked.h5", "w") as root:
        root["waveforms/singles/waveforms"] = h5py.ExternalLink("other.h5", "w")
    with pytest.raises(InputError, match="link into .*other.h5"):
        nabviz.open(linked)


@pytest.fixture(params=["nab", "lh5", "netcdf"])
def new_channels(request, tmp_path):
    """Makes a file's column of channels anew. Gives the file, and the channels that it had."""
    path = tmp_path / "a.h5"
    if request.param == "nab":
        nabviz.simulate("beta", 5, output=path)
    elif request.param == "lh5":
        write_lh5(path, {"raw/waveform": (SAMPLES, 4, {"channel": np.arange(3, 8)})})
    else:
        dataset().to_netcdf(path, engine="h5netcdf")
    names = {"nab": "waveforms/singles/headers", "lh5": "raw/channel", "netcdf": "channel"}
    channels = nabviz.open(path).headers.channel.values

    def replace(make):
        """`make` gets the file, the column's name and its values, and gives the new column."""
        with h5py.File(path, "a") as root:
            old = root[name := names[request.param]]
            values, scales = old[()], old.dims[0].values()
            del root[name]
            new = make(root, name, values)
            for scale in scales:
                new.dims[0].attach_scale(scale)
        return path, channels

    return replace


@pytest.mark.parametrize(("chunks", "written"), [(None, 0), ((2,), 0), ((2,), 4)])
def test_headers_that_were_never_written_do_not_pass_as_channel_0(new_channels, chunks, written):
    def make(root, name, values):
        column = root.create_dataset(name, values.shape, values.dtype, chunks=chunks)
        column[:written] = values[:written]
        return column

    path, channels = new_channels(make)
    with pytest.warns(NabvizWarning, match=r"a.h5: not all of /\S*(headers|channel) was written"):
        found = nabviz.open(path).headers.channel.values
    np.testing.assert_array_equal(found[:written], channels[:written])


def test_virtual_headers_need_their_source(new_channels, tmp_path):
    def make(root, name, values):
        with h5py.File(tmp_path / "other.h5", "w") as other:
            layout = h5py.VirtualLayout(values.shape, values.dtype)
            layout[:] = h5py.VirtualSource(other.create_dataset("c", data=values))
        return root.create_virtual_dataset(name, layout)

    path, channels = new_channels(make)
    np.testing.assert_array_equal(nabviz.open(path).headers.channel, channels)
    (tmp_path / "other.h5").unlink()
    with pytest.raises(InputError, match="(headers|channel): .*other.h5, which is missing"):
        _ = nabviz.open(path).headers


lost_links = pytest.mark.parametrize("link", [h5py.ExternalLink("x.h5", "c"), h5py.SoftLink("/x")])


def test_a_link_to_itself_costs_no_waveforms(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as root:
        root["w"], root["loop"] = SAMPLES, h5py.SoftLink("/loop")
    with pytest.warns(NabvizWarning, match="lead nowhere.*: /loop$"):
        np.testing.assert_array_equal(nabviz.open(path).samples, SAMPLES)


@lost_links
def test_a_lost_link_is_not_taken_for_a_table_that_the_file_lacks(tmp_path, link):
    with h5py.File(path := tmp_path / "a.h5", "w") as root:
        root["waveforms/pulsers/waveforms"] = SAMPLES
        root["waveforms/singles/waveforms"] = link
    with pytest.warns(NabvizWarning, match="a.h5 has links .*: /waveforms/singles/waveforms$"):
        np.testing.assert_array_equal(nabviz.open(path).samples, SAMPLES)


@lost_links
@pytest.mark.parametrize("name", ["waveforms/singles/headers", "Parameters/BoardChannelToPixelMap"])
def test_a_lost_link_is_not_taken_for_headers_that_the_file_lacks(tmp_path, link, name):
    nabviz.simulate("beta", 5, output=(path := tmp_path / "a.h5"))
    with h5py.File(path, "a") as root:
        root.move(name, "elsewhere")
        root[name] = h5py.SoftLink("/elsewhere")
    assert "pixel" in nabviz.open(path).headers
    with h5py.File(path, "a") as root:
        del root[name]
        root[name] = link
    with pytest.warns(NabvizWarning, match=f"lead nowhere.*: /{name}$"):
        assert "pixel" not in nabviz.open(path).headers


@pytest.mark.parametrize("rows", [slice(None), [9, 0, 14, 3]])
def test_a_header_of_several_files_takes_a_type_that_holds_all(tmp_path, rows):
    gains = np.full(5, 200, "u1"), np.full(5, -300, ">i2"), np.full(5, 0.1)
    for k, gain in enumerate(gains):
        np.savez(tmp_path / f"{k}.npz", waveforms=SAMPLES[:5], gain=gain)
    headers = nabviz.open(tmp_path)[rows].headers
    np.testing.assert_array_equal(headers.daq_gain, np.repeat([200, -300, 0.1], 5)[rows])


def write_virtual(path, source, name, rows=5, end=5):
    """Beside `other.h5`, whose `w` holds SAMPLES."""
    with h5py.File(path.with_name("other.h5"), "w") as root:
        root.create_dataset("w", data=SAMPLES, maxshape=(None, 60))
    most = (None, 60) if end == h5py.h5s.UNLIMITED else None
    layout = h5py.VirtualLayout((rows, 60), SAMPLES.dtype, most)
    layout[:end] = h5py.VirtualSource(source, name, SAMPLES.shape, maxshape=most)[:end]
    with h5py.File(path, "w") as root:
        root.create_virtual_dataset("v", layout)
    return path


@pytest.mark.parametrize("end", [5, h5py.h5s.UNLIMITED])
def test_a_virtual_table_is_read_wherever_hdf5_finds_its_source(tmp_path, end):
    (link := tmp_path / "elsewhere" / "link.h5").parent.mkdir()
    link.symlink_to(path := tmp_path / "virtual.h5")
    for source in "other.h5", str(tmp_path / "moved" / "other.h5"):
        write_virtual(path, source, "w", end=end)
        for each in path, link:
            np.testing.assert_array_equal(nabviz.open(each).samples, SAMPLES)


@pytest.mark.parametrize(
    ("source", "name", "rows", "message"),
    [
        ("gone.h5", "w", 5, "gone.h5, which is missing"),
        ("raw/other.h5", "w", 5, "raw/other.h5, which is missing"),
        ("inner.h5", "v", 5, "gone.h5, which is missing"),
        ("other.h5", "renamed", 5, "other.h5: it has no renamed"),
        ("other.h5", "w", 8, "have no source"),
        (".", "v", 5, "among its own sources"),
        (__file__, "w", 5, "test_plain_files.py: .*signature"),
        ("rice.h5", "waveforms/singles/waveforms", 5, "needs HDF5 filter 32025"),
    ],
)
def test_what_a_virtual_table_has_lost_is_not_read_as_zeros(tmp_path, source, name, rows, message):
    write_virtual(tmp_path / "inner.h5", "gone.h5", "w")
    nabviz.simulate("noise", 5, length=60, output=tmp_path / "rice.h5", compress=True)
    with pytest.raises(InputError, match=message):
        nabviz.open(write_virtual(tmp_path / "virtual.h5", source, name, rows))


@pytest.mark.parametrize(
    ("parts", "written", "message"),
    [
        ([(slice(3), slice(3)), (slice(2, 5), slice(2, 5))], 5, "have no source"),
        ([(slice(6), [0, 1, 2, 3, 4, 7])], 5, "ends early"),
        ([(slice(5), slice(5)), (slice(5, 6), slice(1))], 2, "never written"),
        ([(slice(4), [0, 1, 2, 4]), (slice(3, 6), slice(3))], 5, None),
    ],
)
def test_each_virtual_row_must_have_a_written_one_behind_it(tmp_path, parts, written, message):
    with h5py.File(tmp_path / "source.h5", "w") as root:
        root.create_dataset("w", SAMPLES.shape, SAMPLES.dtype, chunks=(1, 60))[:written] = SAMPLES[
            :written
        ]
    layout = h5py.VirtualLayout((6, 60), SAMPLES.dtype)
    for rows, taken in parts:
        layout[rows] = h5py.VirtualSource("source.h5", "w", (8, 60))[taken]
    with h5py.File(path := tmp_path / "virtual.h5", "w") as root:
        root.create_virtual_dataset("v", layout)
    if message is None:
        np.testing.assert_array_equal(nabviz.open(path).samples, SAMPLES[[0, 1, 2, 0, 1, 2]])
    else:
        with pytest.raises(InputError, match=message):
            nabviz.open(path)


@pytest.mark.parametrize("end", [None, h5py.h5s.UNLIMITED])
@pytest.mark.parametrize("shorter", [5, 3])
def test_virtual_rows_past_the_end_of_one_source_are_not_read_as_zeros(tmp_path, end, shorter):
    zstd = pytest.importorskip("hdf5plugin").Zstd()
    layout = h5py.VirtualLayout((10, 60), SAMPLES.dtype, (None, 60))
    with h5py.File(path := tmp_path / "sources.h5", "w") as root:
        for k, rows in enumerate((shorter, 5)):
            root.create_dataset(f"{k}", data=SAMPLES[:rows], maxshape=(None, 60), **zstd)
            source = h5py.VirtualSource(path, f"{k}", SAMPLES.shape, maxshape=(None, 60))
            layout[k:end:2] = source[: end or 5]
    with h5py.File(path := tmp_path / "virtual.h5", "w") as root:
        root.create_virtual_dataset("v", layout)
    if shorter == 5:
        np.testing.assert_array_equal(nabviz.open(path).samples, SAMPLES.repeat(2, axis=0))
    else:
        with pytest.raises(InputError, match="have no source"):
            nabviz.open(path)


def test_a_dataset_s_names_are_not_taken_for_paths():
    for source in dataset(), dataset().to_dataframe(), io.StringIO("1,2,3"):
        with pytest.raises(InputError, match=f"Cannot open this {type(source).__name__}"):
            nabviz.open(source)
