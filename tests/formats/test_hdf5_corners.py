"""h5py's lock, user blocks, files that are being written, and a disk that fills."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nabviz
from nabviz import InputError, NabvizWarning, OutputError
from nabviz.formats import nab
from nabviz.pipeline import batches
from nabviz.simulation import electronics, runs
from tests.formats.test_lh5 import add_rows
from tests.support.makers import SETTINGS, assert_same, mixed, write_rice

SAMPLES = mixed(30, 1000)


def test_inside_h5py_s_loops(tmp_path):
    program = [sys.executable, "-m", "tests.support.hdf5_loops", tmp_path]
    ended = subprocess.run(program, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert ended.returncode == 0, ended.stderr
    assert {"items", "visit"} <= set(ended.stdout.split())


def test_a_thread_that_must_work_alone_gets_the_same(tmp_path, monkeypatch, device):
    """As in a visit under a thread-safe HDF5."""
    expected = nabviz.process(SAMPLES, SETTINGS, device=device)
    np.save(tmp_path / "a.npy", SAMPLES)
    for module in nabviz.hdf5_lock, batches:
        monkeypatch.setattr(module, "must_work_alone", lambda: True)
    options = {"device": device, "output": tmp_path / "out", "batch_size": 7}
    run = nabviz.start(tmp_path, SETTINGS, **options)
    assert run.wait(0)
    assert_same(run.result(), expected)
    with pytest.raises(nabviz.NabvizError, match="collect the names first"):
        nabviz.start(tmp_path, follow=True)


@pytest.mark.parametrize("libver", [None, "latest"])
def test_a_user_block(tmp_path, libver):
    options = {"userblock_size": 1024, "libver": libver}
    path = write_rice(tmp_path / "rice.h5", SAMPLES[:9, :60].copy(), (4, 60), **options)
    assert_array_equal(nabviz.open(path).samples, SAMPLES[:9, :60])
    with h5py.File(path := tmp_path / "a.h5", "w", **options) as root:
        root["whole"] = SAMPLES
        root.create_dataset("one_chunk", data=SAMPLES, chunks=SAMPLES.shape)
        root.create_dataset("growing", data=SAMPLES, chunks=(7, 1000), maxshape=(None, 1000))
        root.create_dataset("tiles", data=SAMPLES, chunks=(7, 90), fletcher32=True)
    for table in "whole", "one_chunk", "growing", "tiles":
        assert_array_equal(nabviz.open(path, table=table).samples, SAMPLES)
    rows = SAMPLES[:5, :150].clip(0).astype("u2")
    for codec in None, "uleb128_zigzag_diff", "radware_sigcompress":
        with h5py.File(path := tmp_path / f"{codec}.lh5", "w", **options) as root:
            add_rows(root, rows, codec)
        assert_array_equal(nabviz.open(path).samples, rows)


#: Does each line that it is given, and answers with an empty one.
WRITER = """
import sys, h5py, numpy as np
samples, root = np.load(sys.argv[1]), h5py.File(sys.argv[2], "w", libver="latest")
def make(name, dtype, *row, **options):
    root.create_dataset(name, (0, *row), dtype, maxshape=(None, *row), chunks=(8, *row), **options)
def grow(name, size, values):
    root[name].resize(size, axis=0)
    root[name][: len(values)] = values
    root.flush()
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


@pytest.fixture
def writer(tmp_path):
    np.save(tmp_path / "samples.npy", SAMPLES)
    program = [sys.executable, "-c", WRITER, tmp_path / "samples.npy", tmp_path / "live.h5"]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:

        def do(*lines):
            for line in lines:
                child.stdin.write(f"{line}\n".encode())
                child.stdin.flush()
                assert child.stdout.readline()

        yield do


def open_live(folder, count):
    with pytest.warns(NabvizWarning, match=f"SWMR mode.*{count} waveforms so far"):
        return nabviz.open(folder / "live.h5")


@pytest.mark.parametrize("options", ["", "fletcher32=True", "compression='gzip'"])
def test_a_file_that_a_swmr_writer_holds(tmp_path, writer, options, device):
    writer(f"make('d', 'i2', 1000, {options})", "root.swmr_mode = True")
    writer("grow('d', 20, samples[:11])")  # It has room for more than it has written.
    waves = open_live(tmp_path, 11)
    writer("grow('d', 30, samples)", "root['d'][3] = samples[29]; root.flush()")
    expected = SAMPLES[[0, 1, 2, 29, *range(4, 11)]]
    assert_array_equal(waves.samples, expected)
    assert_same(*(nabviz.process(each, SETTINGS, device=device) for each in (waves, expected)))
    assert_array_equal(open_live(tmp_path, 30).samples[4:], SAMPLES[4:])
    writer("root.close()")
    assert_array_equal(waves.samples, expected)
    with h5py.File(tmp_path / "live.h5", "w") as root:
        root["d"] = np.tile(SAMPLES[::-1], (3, 1))
    with pytest.raises(InputError, match="has changed"):
        np.asarray(waves)


def test_nab_s_headers_may_lag_behind_a_swmr_writer_s_samples(tmp_path, writer):
    samples, headers = "waveforms/singles/waveforms", "waveforms/singles/headers"
    writer(f"make('{samples}', 'i2', 1000)", f"make('{headers}', kind := {nab.HEADER.descr})")
    writer("root.swmr_mode = True", "rows = np.ones(30, kind); rows['eventid'] = range(30)")
    writer(f"grow('{samples}', 12, samples[:12])", f"grow('{headers}', 12, rows[:9])")
    waves = open_live(tmp_path, 9)
    writer(f"grow('{headers}', 30, rows)")
    assert_array_equal(waves.headers.daq_eventid, range(9))
    assert_array_equal(open_live(tmp_path, 12).samples, SAMPLES[:12])


def test_lh5_s_columns_may_lag_too(tmp_path, writer):
    names = "raw/waveform/t0", "raw/waveform/dt", "raw/channel"
    writer("make('raw/waveform/values', 'i2', 1000)", *(f"make('{n}', 'i4')" for n in names))
    writer("root.swmr_mode = True", "grow('raw/waveform/values', 12, samples[:12])")
    writer(*(f"grow('{name}', {9 + k}, [4] * {9 + k})" for k, name in enumerate(names)))
    waves = open_live(tmp_path, 9)
    assert_array_equal(waves.samples, SAMPLES[:9])
    assert_array_equal(waves.headers.channel, [4] * 9)


@pytest.mark.filterwarnings("ignore:.*SWMR mode")
@pytest.mark.parametrize(("chunks", "swmr"), [(None, False), ((8, 100), False), ((8, 100), True)])
def test_a_file_that_this_process_is_writing(tmp_path, chunks, swmr):
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as root:
        dataset = root.create_dataset("d", data=SAMPLES[:, :100], chunks=chunks)
        root.flush()
        if swmr:
            root.swmr_mode = True
        dataset[3] = 7
        for waves in [nabviz.open(tmp_path / "a.h5") for _ in range(2)]:
            assert_array_equal(waves.samples, dataset)


@pytest.fixture
def small_disk():
    """A limit on a file's size fails a write part of the way through, as a full disk does."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    nabviz.simulate("beta", 5, length=500)

    class Limit:
        def __enter__(self):
            resource.setrlimit(resource.RLIMIT_FSIZE, (2_500_000, before[1]))

        def __exit__(self, *_):
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return Limit()


@pytest.mark.parametrize("storage", [{}, {"tiled": True}, {"compress": True}])
def test_the_simulator_stops_when_the_disk_is_full(tmp_path, small_disk, monkeypatch, storage):
    nabviz.simulate("beta", 5, length=500, output=tmp_path / "warm.h5", **storage)
    made, digitize = [], electronics.digitize
    monkeypatch.setattr(runs, "cpu_cores", lambda: 1)
    monkeypatch.setattr(electronics, "digitize", lambda *given: made.append(1) or digitize(*given))
    with small_disk, pytest.raises(OutputError, match="Cannot write.*too large"):
        nabviz.simulate("beta", 15_000, length=1000, output=tmp_path / "a.h5", **storage)
    assert 0 < len(made) < 8
    assert [path.name for path in tmp_path.iterdir()] == ["warm.h5"]


def test_the_daq_leaves_whole_records_on_a_full_disk(tmp_path, small_disk):
    with small_disk:
        daq = nabviz.simulate_daq(tmp_path, rate=20_000, seconds=0.2, length=500)
        daq.wait()
    assert "Cannot write" in str(daq.error)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) == daq.written * (2 * 500 + 28)
