"""The tuner's wiring, driven from Python. test_browser.py drives it as a user does."""

import html
import re
import subprocess
import sys
import threading

import numpy as np
import pytest

import nabviz
from nabviz.analysis.traces import thinned
from nabviz.runs.one_job import OneJob
from nabviz.runs.progress import Meter
from tests.support import reference
from tests.support.makers import DATA, SETTINGS, assert_same, mixed, noisy, record, write_lh5
from tests.support.runs import until

ipywidgets = pytest.importorskip("ipywidgets")


@pytest.fixture(scope="module")
def waves():
    return nabviz.simulate("source", 200, length=2500)


def test_a_slider_moves_traces_spectrum_and_entries(tune, waves, device):
    ui = tune(waves, device=device)
    before = ui.plotted("spectrum", "counts")
    ui["rise-slider"].value = 40
    settings = ui.tuner.settings
    assert (settings.rise, ui["rise"].value, ui["rise-us"].value) == (40, "40", "0.16")
    expected = reference.analyse(waves[0].samples[0], settings)
    at = np.rint(ui.plotted("shaped", "x") / 0.004).astype(int)
    np.testing.assert_allclose(ui.plotted("shaped", "y"), expected["shaped"][at], atol=0.01)
    np.testing.assert_allclose(ui.plotted("pulses", "x") / 0.004, expected["pulse_time"], atol=0.01)
    assert ui.plotted("pulse_labels", "text") == [label := f"{expected['energy']:,.1f} ADC"]
    assert ui.text("waveform").startswith(f"Energy {label}")
    assert ui.plotted("threshold", "y") == [settings.threshold]
    assert not np.array_equal(ui.plotted("spectrum", "counts"), before)
    left_out = int((nabviz.process(waves, settings).flags & 31 > 0).sum())
    assert f"{left_out} flagged, left out" in ui.text("spectrum")
    assert ui.plotted("spectrum", "counts").sum() == 200 - left_out
    assert ("GB held on cuda" if device == "cuda" else "on the CPU") in ui.text("spectrum")


def test_typed_entries(tune, waves):
    ui = tune(waves)
    ui["flat_top-us"].value = "0,2"
    ui["decay"].value = "inf"
    ui["threshold"].value = "5000"
    ui["filter"].value = "cusp"
    s = ui.tuner.settings
    assert (s.flat_top, s.decay, s.threshold, s.filter) == (50, np.inf, 5000, "cusp")
    assert ui["flat_top-slider"].value == 50
    ui["threshold-slider"].value += 1
    assert 5000 < (s := ui.tuner.settings).threshold < 5050
    assert "no pulse" in ui.text("waveform")
    ui["rise"].value = "9999"
    assert "the largest rise that fits is 1225" in ui.text("notice")
    assert (ui.tuner.settings, ui["rise"].value) == (s, str(s.rise))
    ui["Suggest from the data"].click()
    assert ui.tuner.settings.decay == pytest.approx(1250, rel=0.03)
    assert "simulated" in ui.text("notice")


def test_a_short_time_fits_its_box(tune):
    ui = tune(nabviz.open(mixed(5), sample_period="4.136 ns"), SETTINGS.replace(flat_top=1))
    assert ui["flat_top-us"].value == "0.0041"


def test_a_fir_kernel_from_a_file(tune, waves):
    np.save("k.npy", [0.5, 0.5])
    ui = tune(waves)
    ui["filter"].value = "fir"
    ui["kernel"].value = "k.npy"
    assert ui.tuner.settings.kernel == (0.5, 0.5)
    ui["filter"].value = "trapezoid"
    assert ui.tuner.settings.kernel is None


def test_channels_and_stepping(tune, waves):
    ui, channels = tune(waves), waves.headers.channel.values
    ui["channel"].value = int(channels[0])
    ui["previous"].click()
    last = np.flatnonzero(channels == channels[0])[-1]
    assert ui.plotted("raw", "y").max() == waves[last].samples.max()
    assert f"all {(channels == channels[0]).sum()} in channel {channels[0]}," in ui.text("spectrum")


def test_run_saves_and_the_python_repeats_it(tune, device):
    ui = tune(DATA / "Run1_0.h5", device=device)
    assert ui.tuner.result is None
    ui["table"].value = "coincidences"
    ui["output"].value = "out.nc"
    ui["Run"].click()
    assert re.search(
        rf"Done 4 of 4 .* on {device}.*\sMB/s .* waveforms/s .* Nab's", ui.text("readout")
    )
    assert "of the run" in ui.text("spectrum")
    assert_same(nabviz.load("out.nc"), ui.tuner.result)
    ui["Run"].click()
    assert "out.nc exists" in ui.text("notice")
    ui["output"].value = ""
    exec(html.unescape(re.sub("<[^>]*>", "", ui.tuner._save_panel.code.value)), names := {})
    np.testing.assert_allclose(names["result"].energy, ui.tuner.result.energy, atol=0.01)


def test_settings_are_saved_and_loaded(tune, waves):
    ui = tune(waves, SETTINGS)
    ui["Save settings"].click()
    ui["rise-slider"].value = 77
    ui["Save settings"].click()
    assert "exists" in ui.text("notice")
    ui["Load settings"].click()
    assert ui["rise-slider"].value == ui.tuner.settings.rise == SETTINGS.rise


def test_a_bad_file_is_named_in_place_and_stays_text(tune):
    ui = tune("<img src=x>.h5")
    assert "No file named <img src=x>.h5" in ui.text("notice")
    assert "<img" not in ui["notice"].value
    ui["Run"].click()
    assert "Open a file first" in ui.text("notice")


def test_the_picker_asks_for_a_table_and_a_period(tune, tmp_path):
    (tmp_path / "data").mkdir()
    write_lh5(tmp_path / "data/a.lh5", {"raw/waveform": (mixed(4), [4, 8, 4, 4], {})})
    np.save("data/b.npy", mixed(5))
    ui = tune("data/a.lh5")
    assert "several tables" in ui.text("notice")
    ui["table"].value = "raw/waveform@4ns"
    assert len(ui.tuner.waves) == 3
    for entry in "↑ parent folder", "data/", "b.npy":
        ui["browse"].label = entry
    assert "5 × 2500 int16, sample period unknown" in ui.text("notice")
    ui["period"].value = "2 ns"
    assert float(ui["rise-us"].value) == pytest.approx(ui.tuner.settings.rise * 0.002)


def test_a_failed_run_says_why(tune):
    np.save("a.npy", mixed(5))
    ui = tune("a.npy")
    ui.text("spectrum")
    np.save("a.npy", mixed(6))
    ui["Run"].click()
    assert "has changed" in ui.text("notice")
    assert ui.text("readout").startswith("Failed")
    assert not ui["Run"].disabled


def test_a_file_opened_during_a_run_gets_its_own_spectrum(tune, waves, monkeypatch):
    ui, may_end = tune(waves), threading.Event()
    ui.settle()
    work, draw = OneJob.work, ui.tuner._traces.show
    monkeypatch.setattr(OneJob, "work", lambda job: (may_end.wait(60), work(job)))
    # The run reports while the new file is half open.
    monkeypatch.setattr(
        ui.tuner._traces, "show", lambda *a: (ui.tuner._preview_controller.follow(), draw(*a))
    )
    ui["Run"].click()
    np.save("a.npy", mixed(7))
    ui["path"].value = "a.npy"
    may_end.set()
    assert "of all 7," in ui.text("spectrum")


def test_the_rate_goes_on_while_a_slow_spectrum_is_drawn(tune, waves, monkeypatch):
    ui, is_drawing, may_draw, may_end = tune(waves), *(threading.Event() for _ in range(3))
    ui.settle()
    work, draw = OneJob.work, ui.tuner._publisher.show_growing
    monkeypatch.setattr(OneJob, "work", lambda job: (work(job), may_end.wait()))
    monkeypatch.setattr(
        ui.tuner._publisher,
        "show_growing",
        lambda *a: (is_drawing.set(), may_draw.wait(), draw(*a)),
    )
    ui["Run"].click()
    try:
        assert is_drawing.wait(60)
        drawn = len(ui.tuner._runner._history)
        until(lambda: len(ui.tuner._runner._history) > drawn, seconds=20)
        may_end.set()
        until(lambda: "Done" in ui["readout"].value, seconds=20)
    finally:
        may_end.set()
        may_draw.set()
    assert f"of the run, {len(waves):,} waveforms" in ui.text("spectrum")


def test_thinning_keeps_extremes_and_shows_every_sample_when_zoomed():
    trace = np.random.default_rng(0).normal(size=100_001)
    trace[[777, 99_999]] = 50, -50
    kept = thinned(trace, (0, len(trace)), 500)
    assert len(kept) <= 1002
    assert {777, 99_999} <= set(kept)
    assert {777, *range(5000, 5600)} <= set(thinned(trace, (5000, 5600), 500))


def test_a_script_exits_though_its_tuner_has_a_run_that_would_not_end():
    script = """
import nabviz
from nabviz.runs.one_job import OneJob
from tests.support.driver import Driver
OneJob.work = lambda job: job.stopping.wait()
ui = Driver(nabviz.tune(nabviz.simulate('beta', 9), device='cpu'))
ui['run'].click()
assert not ui.tuner.run.wait(0)
"""
    subprocess.run([sys.executable, "-c", script], cwd=DATA.parents[1], timeout=120, check=True)


def test_the_users_settings_are_not_lost(tune):
    np.save("a.npy", mixed(9))
    np.save("b.npy", mixed(9, 1000))
    ui = tune("a.npy", nabviz.Settings(rise="2 us", pedestal=300))
    assert "sample period is unknown" in ui.text("notice")
    ui["period"].value = "4 ns"
    assert (ui.tuner.settings.rise, ui.tuner.settings.pedestal) == (500, 300)
    ui["path"].value = "b.npy"
    ui["rise-slider"].value = 77
    ui["path"].value = "a.npy"
    ui["path"].value = "b.npy"
    assert ui.tuner.settings.rise == 77


def test_suggest_measures_the_baseline_window_anew(tune):
    ui = tune(noisy([record((150, 900))] * 20), SETTINGS.replace(baseline_length=250))
    ui["Suggest from the data"].click()
    assert ui.tuner.settings.baseline_length < 150


def test_the_caption_says_when_a_run_has_earlier_settings_or_was_stopped(tune, monkeypatch):
    ui = tune(nabviz.simulate("beta", 60, length=2500), device="cpu")
    ui.settle()
    ui.tuner._run_options |= {"batch_size": 1, "streams": 1}
    may_go, add = threading.Event(), Meter.add
    monkeypatch.setattr(Meter, "add", lambda *a, **k: (add(*a, **k), may_go.wait(60)))
    rise = ui["rise"].value
    ui["Run"].click()
    try:
        until(lambda: "of the run" in ui["spectrum"].value, seconds=20)
        assert "earlier" not in ui["spectrum"].value
        ui["rise"].value = "123"
        until(lambda: "with the earlier settings" in ui["spectrum"].value, seconds=20)
        ui["rise"].value = rise
        ui["Stop"].click()
    finally:
        may_go.set()
    ui.settle()
    assert f"of the stopped run, {ui.tuner.run.progress.done} waveforms" in ui.text("spectrum")
