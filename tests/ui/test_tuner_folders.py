"""The tuner on a run of many files."""

import numpy as np
import pytest

import nabviz
from tests.support.makers import SETTINGS
from tests.support.runs import assert_is_the_run, make_run

pytest.importorskip("ipywidgets")
COUNTS = [40, 70, 30]


@pytest.fixture
def folder(tmp_path):
    make_run(tmp_path / "in", COUNTS)
    return tmp_path / "in"


def run_into(ui, output):
    ui["output"].value = output
    ui["run"].click()
    return ui.text("readout")


def test_a_folder_is_written_and_then_reused(tune, folder):
    ui = tune(folder, SETTINGS, device=["cpu", "cpu"])
    assert "#1, cpu" in ui.text("readout")
    readout = run_into(ui, "out")
    for words in "Done 140 of 140", "3 of 3 files", "#1: ", "#2: ":
        assert words in readout
    assert "of the run, 140 waveforms" in ui.text("spectrum")
    assert_is_the_run(ui.tuner.result, COUNTS)
    assert "3 of 3 files, 3 reused" in run_into(ui, "out")
    assert ui.tuner._runner._rates.layout.display == "none"  # Nothing was filtered.
    ui["rise"].value = "33"
    run_into(ui, "out")
    assert "other settings" in ui.text("notice")


def test_the_menu_opens_a_whole_folder(tune):
    for k, count in enumerate(COUNTS):
        nabviz.simulate("beta", count, length=1000, output=f"in/Run7_{k}.h5")
    ui = tune("in/Run7_0.h5", SETTINGS, device="cpu")
    assert ui["table"].label == "singles (40)"
    ui["browse"].label = "All 3 files here"
    assert (len(ui.tuner.waves), ui["table"].label) == (140, "singles")


def test_a_bad_file_is_named_and_the_rest_are_run(tune, tmp_path):
    for k, count in enumerate(COUNTS):
        nabviz.simulate("source", count, length=1000, output=f"in/Run7_{k}.h5")
    (tmp_path / "in/Run7_0<b>.h5").write_bytes((tmp_path / "in/Run7_0.h5").read_bytes()[:9000])
    ui = tune("in", SETTINGS, device="cpu")
    assert len(ui.tuner.waves) == 140
    assert "Run7_0<b>.h5" in ui.text("cautions")
    assert "4 of 4 files, 1 failed" in run_into(ui, "out")
    assert "Run7_0<b>.h5" in ui.text("troubles")
    assert "of the run, 140 waveforms" in ui.text("spectrum")
    with pytest.warns(nabviz.NabvizWarning, match="missing"):
        assert nabviz.load("out").sizes["waveform"] == 140
    assert "Done 140 of 140" in run_into(ui, "")
    assert "Run7_0<b>.h5" not in ui.text("troubles")


def test_a_file_emptied_meanwhile_leaves_the_spectrum_of_the_rest(tune, folder):
    ui = tune(folder, SETTINGS, device="cpu")
    ui.settle()
    (folder / "Run7_9RIO0.wave").write_bytes(b"")
    assert "1 failed" in run_into(ui, "out")
    assert "of the 70 waveforms that the run finished" in ui.text("spectrum")
    ui["rise"].value = "33"
    assert "of all 140" in ui.text("spectrum")


def test_a_large_result_is_summed_and_never_loaded(tune, folder, monkeypatch):
    monkeypatch.setattr("nabviz.ui.widgets.tuner_run.MOST_LOADED", 100)
    monkeypatch.delattr(nabviz.Run, "partial")
    ui = tune(folder, SETTINGS, device="cpu")
    previewed = ui.plotted("spectrum", "counts").sum()
    run_into(ui, "out")
    assert "summed over 3 results, 140 waveforms; too many to load" in ui.text("spectrum")
    assert ui.plotted("spectrum", "counts").sum() == previewed
    with pytest.raises(nabviz.OutputError, match="140 waveforms .*out to .*summed_spectrum"):
        _ = ui.tuner.result
    ui.gesture("zoom", "spectrum_x", 100, 900)
    assert np.diff(ui.plotted("spectrum", "left")).min() >= 1.9
    ui["channel"].value = 2
    assert "28 waveforms in channel 2" in ui.text("spectrum")
    ui["rise"].value = "33"
    assert "summed" not in ui.text("spectrum")


def test_a_cluster_runs_the_files(tune, folder):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(1, processes=False, protocol="tcp://", **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        ui = tune(folder, SETTINGS, device="cpu", client=client)
        assert "on the cluster" in ui.text("readout")
        assert "3 of 3 files" in run_into(ui, "")
    assert "of the run, 140 waveforms" in ui.text("spectrum")
