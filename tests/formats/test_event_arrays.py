"""3-D arrays in every container, compound HDF5 rows and ROOT trees."""

import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import nabviz
from nabviz import InputError, NabvizWarning
from nabviz.formats import root as root_format
from nabviz.formats.paths import ALL_SUFFIXES, files_in
from tests.support.makers import DATA, mixed

CUBE = mixed(12, 300).reshape(4, 3, 300)
ROWS = CUBE.reshape(12, 300)
NUMBERS = np.int32([10, 11, 13, 19])
SETTINGS = nabviz.Settings(rise=20, flat_top=10, decay=1250, polarity="positive", threshold=20)


def hdf5(path, arrays, **options):
    with h5py.File(path := path.with_suffix(".h5"), "w") as root:
        for name, array in arrays.items():
            root.create_dataset(name, data=array, **options)
    return path


def numpy_file(save, path, *arrays, **named):
    with path.open("wb") as file:
        save(file, *arrays, **named)
    return path


def netcdf(path, engine, *order, **beside):
    data = xr.Dataset({"w": (("event", "channel", "sample"), CUBE), **beside})
    data.transpose(*order, ...).to_netcdf(path, engine=engine)
    return path


def compound(**fields):
    types = [(name, each.dtype, each.shape[1:]) for name, each in fields.items()]
    return np.rec.fromarrays(list(fields.values()), types)


TURNED = "sample", "channel", "event"
CONTAINERS = {
    "array": lambda p: CUBE,
    "Fortran array": lambda p: np.asfortranarray(CUBE),
    "DataArray": lambda p: xr.DataArray(CUBE.swapaxes(0, 1), dims=("ch", "event", "time")),
    "npy": lambda p: numpy_file(np.save, p, CUBE),
    "Fortran npy": lambda p: numpy_file(np.save, p, np.asfortranarray(CUBE)),
    "npz": lambda p: numpy_file(np.savez, p, w=CUBE),
    "compressed npz": lambda p: numpy_file(np.savez_compressed, p, w=CUBE),
    "hdf5": lambda p: hdf5(p, {"w": CUBE}),
    "big-endian hdf5": lambda p: hdf5(p, {"w": CUBE.astype(">i2")}),
    "chunked hdf5": lambda p: hdf5(p, {"w": CUBE}, chunks=(3, 2, 70), compression="gzip"),
    "compound": lambda p: hdf5(p, {"w": compound(x=np.ones(4, "u1"), w=CUBE)}),
    "chunked compound": lambda p: hdf5(p, {"w": compound(x=NUMBERS, w=CUBE)}, chunks=(3,)),
    "netcdf": lambda p: netcdf(p, "h5netcdf"),
    "turned netcdf": lambda p: netcdf(p, "h5netcdf", *TURNED),
    "turned classic netcdf": lambda p: netcdf(p, "scipy", *TURNED),
}


def assert_is_the_cube(waves, channels=(0, 1, 2), events=range(4)):
    for rows in slice(None), slice(4, 11), [10, 2, 3], slice(0, 0):
        assert_array_equal(waves[rows].samples, ROWS[rows])
        assert_array_equal(waves[rows].headers.channel, np.tile(channels, 4)[rows])
        assert_array_equal(waves[rows].headers.daq_event, np.repeat(events, 3)[rows])


def assert_filters_like_the_rows(waves, device):
    result, truth = (nabviz.process(each, SETTINGS, device=device) for each in (waves, ROWS))
    assert_allclose(result.energy, truth.energy, atol=0.01)
    assert_array_equal(result.channel, [0, 1, 2] * 4)


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_cube_is_events_and_channels(tmp_path, container, device):
    waves = nabviz.open(CONTAINERS[container](tmp_path / "a"))
    assert_is_the_cube(waves)
    assert_filters_like_the_rows(waves, device)


@pytest.mark.gpu
def test_a_cube_on_the_gpu():
    import cupy

    for cube in cupy.asarray(CUBE), cupy.asfortranarray(cupy.asarray(CUBE)):
        assert_is_the_cube(nabviz.open(cube))
        assert_filters_like_the_rows(cube, "cuda")


@pytest.mark.parametrize("container", ["hdf5", "npz", "netcdf", "turned", "DataArray"])
def test_arrays_beside_a_cube_are_its_headers(tmp_path, container):
    gains, path = np.arange(12.0).reshape(4, 3), tmp_path / "a"
    named = {
        "channel": ("channel", np.int32([4, 5, 9])),
        "event_id": ("event", NUMBERS),
        "gain": (("event", "channel"), gains),
    }
    arrays = {"w": CUBE} | {name: values for name, (_, values) in named.items()}
    source = {
        "hdf5": lambda: hdf5(path, arrays),
        "npz": lambda: numpy_file(np.savez, path, **arrays),
        "netcdf": lambda: netcdf(path, "h5netcdf", **named),
        "turned": lambda: netcdf(path, "h5netcdf", *TURNED, **named),
        "DataArray": lambda: xr.DataArray(CUBE, named, ("event", "channel", "sample")),
    }[container]()
    waves = nabviz.open(source)
    assert_is_the_cube(waves, [4, 5, 9], NUMBERS)
    assert_array_equal(waves.headers.daq_gain, range(12))


@pytest.mark.parametrize("name", ["channel", "ch", "Channel"])
def test_a_channel_beside_rows(tmp_path, name):
    arrays, path = {"w": ROWS, name: np.arange(12) % 5}, tmp_path / "a"
    for source in (
        hdf5(tmp_path / "b", arrays),
        hdf5(tmp_path / "c", {"rows": compound(position=np.ones((12, 3)), **arrays)}),
        numpy_file(np.savez, path, **arrays),
    ):
        waves = nabviz.open(source)
        assert_array_equal(waves.samples, ROWS)
        assert_array_equal(waves[3:].headers.channel, arrays[name][3:])


def test_the_only_2d_dataset_is_still_the_default_unless_it_is_time(tmp_path):
    assert nabviz.open(hdf5(tmp_path / "a", {"rows": ROWS, "image": CUBE})).table == "rows"
    assert nabviz.open(hdf5(tmp_path / "a", {"time": ROWS[:3], "w": CUBE})).table == "w"
    path = hdf5(tmp_path / "a", {"e": compound(anode=ROWS, dynode=-ROWS)})
    with pytest.raises(InputError, match="e/anode .* e/dynode"):
        nabviz.open(path)
    assert_array_equal(nabviz.open(path, table="dynode").samples, -ROWS)


def test_compound_rows_of_varying_length(tmp_path):
    rows = np.zeros(12, [("ch", "u1"), ("w", h5py.vlen_dtype("i2"))])
    for k, row in enumerate(ROWS):
        rows[k] = k, row[: 300 if k % 3 else 100]
    waves = nabviz.open(hdf5(tmp_path / "a", {"e": rows}), table="100")
    assert_array_equal(waves.samples, ROWS[::3, :100])
    assert waves.headers.channel.values.tolist() == [0, 3, 6, 9]


@pytest.mark.parametrize("events", [CUBE, compound(n=NUMBERS, w=CUBE)], ids=["3-D", "compound"])
def test_unwritten_and_damaged_chunks_are_flagged(tmp_path, events):
    with h5py.File(path := tmp_path / "a.h5", "w") as root:
        chunks = (1, *events.shape[1:])
        dataset = root.create_dataset(
            "w", events.shape, events.dtype, chunks=chunks, fletcher32=True
        )
        dataset[:3] = events[:3]
        offset = dataset.id.get_chunk_info(1).byte_offset
    with path.open("r+b") as file:
        file.seek(offset + 50)
        file.write(b"damage")
    with pytest.warns(NabvizWarning, match="3 to 5 of a.h5, 9 to 11"):
        result = nabviz.process(path, SETTINGS, device="cpu")
    assert_array_equal(result.channel, [0, 1, 2] * 4)


@pytest.fixture
def trees(tmp_path):
    """Writes each tree, given as its branches, in two baskets."""
    uproot, ak = pytest.importorskip("uproot"), pytest.importorskip("awkward")

    def write(**named):
        with uproot.recreate(tmp_path / "a.root") as root:
            for name, branches in named.items():
                arrays = {key: ak.Array(values) for key, values in branches.items()}
                tree = root.mktree(name, {key: each.type.content for key, each in arrays.items()})
                for half in slice(0, 2), slice(2, None):
                    tree.extend({key: each[half] for key, each in arrays.items()})
        return tmp_path / "a.root"

    return write


def test_a_2d_branch(trees, device):
    waves = nabviz.open(trees(t={"w": CUBE, "time": CUBE[:, 0] * 0.5, "EventNumber": NUMBERS}))
    assert_is_the_cube(waves, events=NUMBERS)
    assert_filters_like_the_rows(waves, device)
    assert_is_the_cube(nabviz.open(trees(t={"w": CUBE, "ch": [[4, 5, 9]] * 4})), [4, 5, 9])
    assert_is_the_cube(nabviz.open(trees(t={"w": CUBE, "ch": [[4], [], [4], [4, 5, 9]]})))


def test_a_branch_of_varying_length(trees):
    rows = [row[: (100, 300, 300, 0)[k % 4]].tolist() for k, row in enumerate(ROWS)]
    path = trees(t={"w": rows, "ch": np.arange(12), "timestamp": np.arange(12) / 4})
    with pytest.raises(InputError, match=r"t/w@100 \(3 × 100\), t/w@300 \(6 × 300\)"):
        nabviz.open(path)
    with pytest.warns(NabvizWarning, match="no samples in 3"):
        waves = nabviz.open(path, table="300", tick="1 us")
    kept = np.array([1, 2, 5, 6, 9, 10])
    assert_array_equal(waves.samples, ROWS[kept])
    assert_array_equal(waves[[4, 1]].samples, ROWS[[9, 2]])
    assert_array_equal(waves[2:].headers.channel, kept[2:])
    assert_array_equal(waves.headers.timestamp, 250 * kept)


def test_several_trees_and_branches(trees):
    path = trees(a={"w0": ROWS, "w1": -ROWS}, b={"w0": ROWS[:5]}, c={"energy": NUMBERS})
    with pytest.raises(InputError, match="a/w0 .* a/w1 .* b/w0"):
        nabviz.open(path)
    assert_array_equal(nabviz.open(path, table="w1").samples, -ROWS)
    assert_array_equal(eval(nabviz.open(path, table="b").as_python()).samples, ROWS[:5])
    with pytest.raises(InputError, match="no tree with an array branch"):
        nabviz.open(trees(c={"energy": NUMBERS}))


def test_vectors_of_vectors_in_an_rntuple(tmp_path):
    uproot, ak = pytest.importorskip("uproot"), pytest.importorskip("awkward")
    with uproot.recreate(tmp_path / "a.root") as root:
        root.mkrntuple("t", ak.Array({"w": CUBE.tolist(), "evt": NUMBERS}))
    assert_is_the_cube(nabviz.open(tmp_path), events=NUMBERS)
    assert files_in(tmp_path, ALL_SUFFIXES) == [tmp_path / "a.root"]


def test_branches_that_only_root_itself_writes():
    """tests/data/README.md says what the file holds."""
    pytest.importorskip("uproot")
    events = np.arange(4)
    for table, values in ("v", events), ("vv", events.repeat(2)), ("st.w", events):
        waves = nabviz.open(DATA / "branches.root", table=table)
        assert_array_equal(waves.samples, values[:, None] + np.arange(20))
        assert_array_equal(waves.headers.daq_st_id, 7 + values)


def test_a_damaged_basket_and_a_cut_file(trees):
    import uproot

    stored = bytearray((path := trees(t={"w": ROWS})).read_bytes())
    with uproot.open(path) as root:
        place = int(root["t/w"].member("fBasketSeek")[0]) + 150
    stored[place : place + 20] = bytes(20)
    path.write_bytes(stored)
    with pytest.warns(NabvizWarning, match="Rows 0 to 1 of"):
        assert_array_equal(nabviz.open(path).samples[2:], ROWS[2:])
    path.write_bytes(stored[:300])
    with pytest.raises(InputError, match="ROOT file is damaged"):
        nabviz.open(path)


def test_without_uproot_the_message_says_what_to_type(tmp_path, monkeypatch):
    monkeypatch.setattr(root_format, "find_spec", lambda name: None)
    (tmp_path / "a.root").write_bytes(b"root\0\0\xf5\x6e" + bytes(200))
    with pytest.raises(InputError, match=r"pip install 'nabviz\[root\]'"):
        nabviz.open(tmp_path / "a.root", length=50)


def test_real_files(real):
    with h5py.File(real / "cube.h5") as root:
        assert_array_equal(nabviz.open(real / "cube.h5").samples, root["Vals"][0])
    pytest.importorskip("uproot")
    waves = nabviz.open(real / "drs4_tree.root")
    assert (len(waves), waves.length, "daq_timestamp" in waves.headers) == (395, 1024, True)
    assert waves.samples.sum() == pytest.approx(1538027962.2, abs=0.1)
