import threading
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import nabviz
from nabviz import InputError, NabvizWarning, OutputError, Settings
from nabviz.formats.readers import ExtentReader
from nabviz.runs import netcdf
from tests.support.makers import DATA, SETTINGS, assert_same, mixed

SAMPLES = mixed(12)


@pytest.fixture
def inputs(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for number, rows in (1, slice(0, 5)), (2, slice(5, 5)), (10, slice(5, 12)):
        np.save(folder / f"Run_{number}.npy", SAMPLES[rows])
    return folder


def test_a_result_comes_back_whole(tmp_path):
    settings = SETTINGS.replace(
        decay="inf", filter="fir", kernel=[1, -1], channels={3: {"rise": 9}}
    )
    result = nabviz.process(DATA / "Run1_0.h5", settings, output=tmp_path / "a.nc")
    loaded = nabviz.load(tmp_path / "a.nc")
    xr.testing.assert_identical(loaded, result)
    assert {n: v.dtype for n, v in loaded.items()} == {n: v.dtype for n, v in result.items()}
    assert Settings.from_result(loaded) == settings.replace(baseline_length=700)
    with xr.open_dataset(tmp_path / "a.nc") as plain:
        xr.testing.assert_equal(plain, result)


def test_format_version_1_opens():
    result = nabviz.load(DATA / "result_v1.nc")
    assert dict(result.sizes) == {"waveform": 7, "pulse": 6}
    assert Settings.from_result(result) == SETTINGS.replace(trigger_rise=250, baseline_length=700)
    assert result.pixel.values.tolist() == [64, 63, 65, 51, 52, 1064, 1063]
    np.testing.assert_allclose(result.pulse_energy, [35, 100, 600, 2400, 35, 100], atol=15)
    assert result.flags.values.tolist() == [0, 0, 0, 0, 48, 0, 0]
    assert result.inputs == ["Run1_0.h5"]


def test_format_version_2_opens_and_joins_version_1():
    old, new = (nabviz.load(DATA / f"result_v{k}.nc") for k in (1, 2))
    assert_same(new, old)
    assert new.wall_time[0] == np.datetime64("2025-06-15T16:13:20")
    for order in (1, 2), (2, 1):
        both = nabviz.load([DATA / f"result_v{k}.nc" for k in order])
        assert np.isnat(both.wall_time).values.tolist() == [k == 1 for k in np.repeat(order, 7)]


def test_a_folder_has_a_file_for_each_input_and_joins_again(inputs, tmp_path):
    result = nabviz.process(inputs, SETTINGS, output=tmp_path / "out")
    assert {p.name for p in (tmp_path / "out").glob("[!.]*")} == {
        "Run_1.nc",
        "Run_2.nc",
        "Run_10.nc",
    }
    xr.testing.assert_identical(nabviz.load(tmp_path / "out"), result)
    alone, filed = nabviz.process(inputs / "Run_10.npy", SETTINGS), tmp_path / "out/Run_10.nc"
    stamps = {name: nabviz.load(filed).attrs[name] for name in ("input_stamp", "recipe")}
    xr.testing.assert_identical(nabviz.load(filed), alone.assign_attrs(stamps))
    with xr.open_dataset(tmp_path / "out/Run_2.nc") as empty:
        assert dict(empty.sizes) == {"waveform": 0, "pulse": 0}


def test_unset_fields_come_from_the_first_file(inputs):
    whole, first = nabviz.process(inputs), nabviz.process(inputs / "Run_1.npy")
    assert Settings.from_result(whole) == Settings.from_result(first)


def test_a_stopped_selection_is_not_taken_for_complete(inputs, tmp_path, monkeypatch):
    inputs = nabviz.open(inputs)[:11]
    read, started, runs = ExtentReader.read, threading.Event(), []

    def stopping(*arguments):
        assert started.wait(60)
        runs[0].stop()
        read(*arguments)

    monkeypatch.setattr(ExtentReader, "read", stopping)
    runs.append(nabviz.start(inputs, SETTINGS, device="cpu", streams=1, output=tmp_path / "out"))
    started.set()
    runs[0].wait()
    assert nabviz.load(tmp_path / "out/Run_1.nc").complete
    with pytest.warns(NabvizWarning, match="Incomplete.*Run_10.nc"):
        joined = nabviz.load(tmp_path / "out")
    assert not joined.complete
    assert_same(joined, nabviz.process(SAMPLES[:5], SETTINGS, device="cpu"))

    monkeypatch.undo()
    whole = nabviz.process(inputs, SETTINGS, device="cpu", output=tmp_path / "out", overwrite=True)
    monkeypatch.setattr(ExtentReader, "read", stopping)
    started.clear()
    options = {"device": "cpu", "streams": 1, "output": tmp_path / "out", "overwrite": True}
    runs[0] = nabviz.start(inputs, SETTINGS, **options)
    started.set()
    with pytest.warns(NabvizWarning, match="is kept, and is not overwritten"):
        assert not runs[0].result().complete
    assert_same(nabviz.load(tmp_path / "out"), whole)


def test_nothing_is_overwritten_unasked(inputs, tmp_path):
    (path := tmp_path / "a.nc").write_text("precious")
    with pytest.raises(OutputError, match="exists"):
        nabviz.start(SAMPLES, SETTINGS, output=path)
    assert path.read_text() == "precious"
    with pytest.raises(OutputError, match="not a writable folder"):
        nabviz.start(SAMPLES, SETTINGS, output=path / "b.nc")
    nabviz.process(SAMPLES, SETTINGS, output=path, overwrite=True)
    assert nabviz.load(path).complete
    data = (inputs / "Run_1.npy").rename(inputs / "data.nc")
    with pytest.raises(OutputError, match="is an input"):
        nabviz.start(data, SETTINGS, output=data, overwrite=True)


def test_inputs_with_one_name_cannot_share_a_folder(inputs, tmp_path):
    np.save(tmp_path / "Run_1.npy", SAMPLES)
    with pytest.raises(OutputError, match="Several inputs"):
        nabviz.start([inputs, tmp_path / "Run_1.npy"], SETTINGS, output=tmp_path / "out")


def test_a_failed_write_leaves_the_old_file_and_keeps_the_result(tmp_path, monkeypatch):
    def fill_the_disk(result, path):
        path.write_text("half")
        write(result, Path("/dev/full"))

    write = netcdf.write
    monkeypatch.setattr(netcdf, "write", fill_the_disk)
    (path := tmp_path / "a.nc").write_text("old")
    with pytest.raises(OutputError, match="No space left") as caught:
        nabviz.process(SAMPLES, SETTINGS, output=path, overwrite=True)
    assert caught.value.partial.sizes["waveform"] == 12
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]


def test_what_load_refuses(tmp_path):
    result = nabviz.process(SAMPLES, SETTINGS, output=tmp_path / "a.nc")
    nabviz.process(SAMPLES, SETTINGS.replace(rise=9), output=tmp_path / "b.nc")
    with pytest.raises(InputError, match="b.nc.*settings differ"):
        nabviz.load(tmp_path)
    result.assign_attrs(format_version=3).to_netcdf(tmp_path / "c.nc", engine="h5netcdf")
    for path, message in (
        (tmp_path / "c.nc", "newer nabviz"),
        (DATA / "Run1_0.h5", "not a nabviz"),
        (DATA / "README.md", "Cannot load"),
    ):
        with pytest.raises(InputError, match=message):
            nabviz.load(path)


def test_results_of_inputs_that_a_run_leaves_out_are_kept(inputs, tmp_path):
    whole = nabviz.process(nabviz.open(inputs)[:11], SETTINGS, output=tmp_path / "out")
    nabviz.process(nabviz.open(inputs)[:5], SETTINGS, output=tmp_path / "out", overwrite=True)
    assert_same(nabviz.load(tmp_path / "out"), whole)


def test_a_part_of_a_result_loads_alone_but_does_not_join(tmp_path):
    result = nabviz.process(SAMPLES, SETTINGS, output=tmp_path / "a.nc")
    result[["energy"]].to_netcdf(tmp_path / "b.nc", engine="h5netcdf")
    assert nabviz.load(tmp_path / "b.nc").energy.equals(result.energy)
    with pytest.raises(InputError, match="b.nc.* has no"):
        nabviz.load(tmp_path)
