"""Whatever the tuner shows, saves or exports belongs to the file and settings that it names."""

import html
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nabviz
from nabviz import Flag, InputError, NabvizWarning, Settings
from nabviz.analysis import Calibration, calibrate, fit_peak, select
from nabviz.cli import main
from nabviz.pipeline import preview
from nabviz.pipeline.job import Job
from nabviz.pipeline.preview import Preview
from nabviz.runs.one_job import OneJob
from nabviz.runs.progress import Meter
from nabviz.ui.widgets import preview_controller as preview_controller
from nabviz.ui.widgets import trace_panel
from tests.support.driver import everything
from tests.support.makers import (
    SETTINGS,
    assert_same,
    known_calibration,
    mixed,
    noisy,
    record,
    write_lh5,
)
from tests.support.runs import until
from tests.ui.test_tabs import CENTRE_PIXEL, number

pytest.importorskip("ipywidgets")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    for kind, count in ("source", 1500), ("noise", 60), ("beta", 90):
        nabviz.simulate(kind, count, length=2500, output=folder / f"{kind}.h5")
    for period in 4, 16:
        write_lh5(folder / f"at_{period}ns.lh5", {"raw/waveform": (mixed(30), period, {})})
    few = nabviz.open(folder / "source.h5")[:40]
    nabviz.save_waveforms(few, folder / "few.h5", SETTINGS.replace(rise=111))
    return folder


@pytest.fixture
def start(tune, made, tmp_path):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    return tune


def suggested(path, settings=None):
    return Settings.from_result(nabviz.process(nabviz.open(path), settings))


def code_of(ui):
    ui.settle()
    return html.unescape(re.sub("<[^>]*>", "", ui.tuner._save_panel.code.value))


def share(ui, verb):
    ui.tab("Share")
    ui["share-overwrite"].value = True
    ui[verb].click()
    return ui.text("share-caption")


def test_only_what_was_chosen_carries_over_and_it_is_marked(start):
    ui = start("noise.h5")
    ui["rise"].value = "400"
    assert not ui.text("carried")
    ui["path"].value = "source.h5"
    assert ui.tuner.settings == suggested("source.h5", Settings(rise=400))
    assert ui.text("carried") == "* Carried over from noise.h5, singles (simulated): rise"
    assert "Rise*" in [getattr(each, "value", "") for each in everything(ui.tuner)]
    ui["rise-slider"].value = 401
    assert not ui.text("carried")
    ui["rise"].value = ""
    ui["path"].value = "beta.h5"
    assert ui.tuner.settings == suggested("beta.h5")


def test_an_excerpt_s_settings_stay_with_it(start):
    ui = start("source.h5")
    ui["rise"].value, ui["threshold"].value = "222", "33"
    mine = ui.tuner.settings
    ui["path"].value = "few.h5"
    assert ui.tuner.settings.rise == 111
    ui["path"].value = "source.h5"
    assert ui.tuner.settings == mine
    ui["path"].value = "few.h5"
    ui["flat_top"].value = "20"
    ui["path"].value = "beta.h5"
    assert ui.tuner.settings == suggested("beta.h5", Settings(flat_top=20))
    ui["path"].value = "source.h5"
    assert ui.tuner.settings == mine


def test_the_zoom_stays_for_another_channel_but_not_for_another_file(start):
    ui = start("source.h5")
    ui.gesture("zoom", "spectrum_x", 2900, 3100)
    ui.tuner._choose_channel(int(ui.tuner.waves.headers.channel[0]))
    ui.settle()
    assert ui.tuner._publisher.spectrum._window == (2900, 3100)
    ui["path"].value = "beta.h5"
    ui.settle()
    assert ui.tuner._publisher.spectrum._window[0] <= 0


def test_the_error_of_a_failed_opening_stays_until_a_file_opens(start):
    ui = start("beta.h5")
    ui["path"].value = "missing.h5"
    ui["flat_top"].value = "20"
    ui.tuner._tabs.widget.selected_index = 1
    assert "No file named missing.h5" in ui.text("notice")
    ui["path"].value = "beta.h5"
    assert ui.text("notice").startswith("90 × 2500")


@pytest.mark.parametrize("tab", [0, 1])
def test_a_spectrum_that_an_error_stopped_does_not_say_that_it_grows(start, monkeypatch, tab):
    monkeypatch.setattr(Preview, "_room", lambda *_: 40)  # The other 50 are read at each change.
    ui = start("beta.h5")
    ui.tuner._tabs.widget.selected_index = tab
    assert "of all 90," in ui.text("spectrum")
    batches = Preview._batches

    def failing(preview, job, *more):
        for batch in batches(preview, job, *more):
            yield batch
            if len(job.waves) > 40:
                raise nabviz.InputError("The file has changed")

    monkeypatch.setattr(Preview, "_batches", failing)
    ui["flat_top"].value = "20"
    assert "waveforms; an error stopped it" in ui.text("spectrum")
    assert "has changed" in ui.text("notice")


@pytest.mark.parametrize("name", ["missing.h5", "text.h5", "empty.npy"])
def test_after_a_failed_opening_nothing_is_run_or_written(start, name):
    Path("text.h5").write_bytes(b"\0no waveforms")
    np.save("empty.npy", np.zeros((0, 100)))
    ui = start("beta.h5")
    ui["path"].value, ui["output"].value = name, "out.nc"
    ui["run"].click()
    assert "is not open, and the plots are still of beta.h5" in ui.text("notice")
    assert "is not open" in share(ui, "Export CSV")
    assert not [*Path().glob("*.nc"), *Path().glob("*.csv")]
    ui["path"].value = "beta.h5"
    ui["run"].click()
    assert ui.text("readout").startswith("Done 90")


@pytest.mark.parametrize("during", [False, True])
def test_a_run_says_whose_it_is(start, monkeypatch, during):
    ui, may_end, work = start("beta.h5"), threading.Event(), OneJob.work
    ui.settle()
    monkeypatch.setattr(OneJob, "work", lambda job: (during and may_end.wait(60), work(job)))
    ui["run"].click()
    if not during:
        assert "latest run" not in ui.text("readout")
        ui["rise"].value = "100"
        assert "other settings" in ui.text("readout")
    ui["path"].value = "at_4ns.lh5"
    may_end.set()
    assert "The latest run is of beta.h5" in ui.text("readout")
    with pytest.warns(NabvizWarning, match="is of beta.h5.*not of at_4ns.lh5"):
        assert ui.tuner.result.sizes["waveform"] == 90
    ui["path"].value = "beta.h5"
    assert ui.tuner.result.sizes["waveform"] == 90


def test_an_optimum_is_marked_once_it_is_old(start):
    ui = start(nabviz.open("source.h5")[:600])
    ui.tab("Optimise")
    ui.gesture("selectiongeometry", "optimise_plot", 2850, 3100)
    ui["optimise"].click()
    assert ui.text("optimum").startswith("FWHM")
    rise = ui["rise"].value
    ui["rise"].value = "100"
    assert ui.text("optimum").startswith("Old result: the settings changed")
    assert "<b>" not in ui["optimum"].value
    ui["rise"].value = rise
    assert ui.text("optimum").startswith("FWHM")
    ui.gesture("selectiongeometry", "optimise_plot", 1000, 1200)
    assert ui.text("optimum").startswith("Old result: the line changed")


def centre_calibration(ui):
    result = nabviz.process(ui.tuner.waves, ui.tuner.settings)
    return calibrate(result.isel(waveform=result.channel == CENTRE_PIXEL), "Bi-207, Sn-113")


def test_kev_is_exported_only_while_it_is_shown(start):
    ui = start("source.h5")
    ui.tuner.calibration = centre_calibration(ui)
    ui["path"].value = "at_4ns.lh5"
    assert "Calibration from source.h5" in ui.text("stale")
    for unit in "keV", "ADC":
        ui["energy-unit"].value = unit
        share(ui, "Export CSV")
        assert ("energy_kev" in pd.read_csv("result.csv")) == (unit == "keV")
    ui["energy-unit"].value = "keV"
    ui["path"].value = "at_16ns.lh5"  # Another sample period means another digitizer.
    assert ui["energy-unit"].value == "ADC"
    ui["forget-calibration"].click()
    ui["path"].value = "source.h5"
    assert ui.tuner.calibration is None


def test_the_report_has_the_tab_s_fit(tune):
    rng = np.random.default_rng(0)
    heights = rng.normal(3000, 5, 1500) - rng.exponential(25, 1500) * (rng.random(1500) < 0.5)
    ui = tune(noisy([record((1200, height)) for height in heights]), SETTINGS)
    ui.tab("Fit")
    ui.gesture("selectiongeometry", "fit_plot", 2900, 3060)
    energy, widths = nabviz.process(ui.tuner.waves, SETTINGS), set()
    for tail in False, True:
        ui.tab("Fit")
        ui["Low-side tail"].value = tail
        widths.add(width := re.search(r"FWHM (\S+ ± \S+)", ui.text("fit-caption"))[1])
        expected = fit_peak(energy, (2900, 3060), tail=tail)
        assert number(ui.text("fit-caption"), "FWHM") == pytest.approx(expected.fwhm, abs=0.06)
        share(ui, "Write report")
        assert width in (page := Path("report.html").read_text())
        assert ("with a low-side tail" in page) == tail
    assert len(widths) == 2


def test_the_spectrum_grows_with_no_result_until_a_tab_needs_one(start, monkeypatch):
    monkeypatch.setattr(preview.Preview, "_room", lambda *_: 300)
    monkeypatch.setattr(preview, "READING_SECONDS", 600)
    ui, captions = start("source.h5"), []
    ui.tab("Fit")
    ui.tab("Traces")
    ui["spectrum"].observe(lambda change: captions.append(change.new), "value")
    with monkeypatch.context() as patched:
        patched.setattr(preview.Preview, "result", lambda *a, **k: 1 / 0)
        ui["rise"].value = "77"
        assert "of all 1,500" in ui.text("spectrum")
    assert any("of the first 300 of 1,500, growing" in caption for caption in captions)
    counts = ui.shown("spectrum")
    ui.tab("Inspect")
    result = ui.tuner._publisher.snapshot.result
    assert_same(result, nabviz.process("source.h5", ui.tuner.settings))
    assert ui.shown("spectrum") == counts
    ui.tab("Traces")
    monkeypatch.setattr(preview, "READING_SECONDS", -1)
    ui["rise"].value = "78"
    assert re.search("the first 300 of 1,500, as many as .* Run does all", ui.text("spectrum"))


def test_the_axis_fits_the_whole_spectrum_and_not_its_first_part(tune, monkeypatch):
    monkeypatch.setattr(preview.Preview, "_room", lambda *_: 20)
    monkeypatch.setattr(preview, "READING_SECONDS", 600)
    ui = tune(noisy([record((1200, 1000 if k < 40 else 1400)) for k in range(60)]), SETTINGS)
    for rise in "77", "78":
        assert sum(ui.plotted("spectrum", "counts")) == 60
        ui["rise"].value = rise


def test_an_excerpt_says_when_only_the_preview_was_searched(start, monkeypatch):
    monkeypatch.setattr(preview.Preview, "_room", lambda *_: 300)
    monkeypatch.setattr(preview, "READING_SECONDS", -1)
    ui = start("source.h5")
    ui.tab("Inspect")
    ui.gesture("selectiongeometry", "inspect_plot", 1000, 1200)
    said = "Only the preview, the first 300 of 1,500 waveforms, was searched"
    assert said in share(ui, "Save waveforms")
    assert said in ui.text("share-waveforms-about")
    ui["share-most"].value = 1500
    ui["run"].click()
    assert "preview" not in share(ui, "Save waveforms")
    expected = select(nabviz.process("source.h5", ui.tuner.settings), energy=(1000, 1200))
    assert len(nabviz.open("excerpt.h5")) == len(expected)


def test_an_excerpt_keeps_its_calibration(start):
    ui = start("source.h5")
    ui.tuner.calibration = calibration = centre_calibration(ui)
    share(ui, "Save waveforms")
    other = start("excerpt.h5")
    assert other.shown("spectrum_x_axis") == {"axis_label": "Energy (keV)"}
    assert not other.text("stale")
    nabviz.save_waveforms(nabviz.open("excerpt.h5")[:9], "again.h5")
    for each in other.tuner.calibration, Calibration.load("again.h5"):
        np.testing.assert_array_equal(each([0, 3000]), calibration([0, 3000]))
    with pytest.raises(SystemExit, match="0"):
        main(["report", "excerpt.h5", "-o", "a.html"])
    assert "Energy (keV)" in Path("a.html").read_text()
    other["path"].value = "beta.h5"
    assert other.tuner.calibration is None
    ui["energy-unit"].value = "ADC"
    share(ui, "Save waveforms")
    with pytest.raises(InputError, match="not an excerpt that was saved with one"):
        Calibration.load("excerpt.h5")


def test_a_saved_time_keeps_its_unit(start):
    ui = start("at_16ns.lh5")
    ui["Save settings"].click()
    assert "times in samples, so that at this file's 16 ns" in ui.text("notice")
    ui["rise-us"].value, ui["overwrite"].value = "3.2", True
    ui.tuner.settings = before = ui.tuner.settings.replace(trigger_rise=20, trigger_flat_top=5)
    assert before.rise == 200
    ui["Save settings"].click()
    assert Settings.load("settings.toml").rise == "3.2 us"
    ui["Load settings"].click()
    assert ui.tuner.settings == before
    other = start("at_4ns.lh5")
    other["Load settings"].click()
    after = other.tuner.settings
    assert (after.rise, after.trigger_rise, after.decay) == (
        800,
        80,
        pytest.approx(4 * before.decay),
    )


@pytest.mark.parametrize("output", ["out.nc", "out"])
def test_the_python_works_after_the_run_and_replaces_nothing(start, output):
    ui = start("beta.h5")
    ui["output"].value = output
    assert f"settings, output={output!r})" in code_of(ui)
    ui["run"].click()
    ui.settle()
    first = ui.tuner.result
    for rise in ui["rise"].value, "100":
        ui["rise"].value = rise
        exec(code_of(ui), names := {})
        assert_same(names["result"], nabviz.process("beta.h5", ui.tuner.settings))
        assert_same(nabviz.load(output), first)


def test_stop_leaves_the_complete_result_that_run_would_overwrite(start, monkeypatch):
    ui = start("source.h5")
    ui["output"].value, ui["overwrite"].value = "out.nc", True
    ui["run"].click()
    ui.settle()
    whole, add = ui.tuner.result, Meter.add
    before = ui.tuner.run

    def add_and_stop(*arguments):
        add(*arguments)
        until(lambda: ui.tuner.run is not before)
        ui.tuner.run.stop()

    monkeypatch.setattr(Meter, "add", add_and_stop)
    monkeypatch.setattr(Job, "rows_for", lambda *_: 10)
    ui["rise"].value = "100"
    ui["run"].click()
    assert ui.text("readout").startswith("Stopped")
    assert "out.nc" in ui.text("troubles")
    assert_same(nabviz.load("out.nc"), whole)


def test_flight_says_that_its_limits_are_reversed(start):
    ui = start("beta.h5")
    ui.tab("Flight")
    ui["flight-from"].value, ui["flight-to"].value = "50", "10"
    assert "reverse order" in ui.text("flight-scope")


def test_a_button_waits_for_the_spectrum_of_what_is_shown(start, monkeypatch):
    ui, may_go, result = start("beta.h5"), threading.Event(), preview.Preview.result
    ui.tab("Share")
    monkeypatch.setattr(
        preview.Preview, "result", lambda *a, **k: (may_go.wait(60), result(*a, **k))[1]
    )
    ui["path"].value, ui["rise"].value = "at_4ns.lh5", "77"
    ui["Save waveforms"].click()
    may_go.set()
    ui.settle()
    saved = nabviz.open("excerpt.h5")
    assert (len(saved), saved.settings.rise) == (30, 77)


def test_stepping_to_the_next_flagged_waveform(tune, monkeypatch):
    records = [record((1200, 500), *[(1300, 500)] * (k in (3, 150))) for k in range(200)]
    ui, seen = tune(noisy(records), SETTINGS), []
    for _ in range(3):
        ui["next-flagged"].click()
        seen.append(ui["index"].value)
        assert "pile up" in ui.text("waveform")
    assert seen == [3, 150, 3]
    monkeypatch.setattr(trace_panel, "_MOST_SEARCHED", 100 * 2500)
    ui["next-flagged"].click()
    assert "None of the next 100" in ui.text("notice")
    ui["next-flagged"].click()
    assert ui["index"].value == 150
    clean = tune(noisy(records[4:50]), SETTINGS)
    clean["next-flagged"].click()
    assert "None of these 46 waveforms is flagged" in clean.text("notice")


class User:
    """Acts at random, and keeps its own account of what the tuner should then hold."""

    def __init__(self, ui, seed, device):
        self.ui, self.rng, self.device = ui, np.random.default_rng(seed), device
        self.path, self.is_open, self.channel = "beta.h5", True, None
        self.gain, self.in_kev = None, False
        #: The last settings of each file, and the values that were chosen for that file.
        self.left, self.chosen = {}, {}
        self.ran = None

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def open(self):
        name = self.pick("beta.h5", "at_4ns.lh5", "few.h5", "missing.h5")
        self.ui["path"].value = ""
        self.ui["path"].value = name
        self.is_open = name != "missing.h5"
        if not self.is_open:
            return
        self.path, self.channel = name, None
        if name in self.left:
            expected, self.chosen = self.left[name]
        elif name == "few.h5":
            expected, self.chosen = suggested(name, SETTINGS.replace(rise=111)), {}
        else:
            self.chosen = dict(next(reversed(self.left.values()))[1]) if self.left else {}
            expected = suggested(name, Settings(**self.chosen))
        assert self.ui.tuner.settings == expected

    def tune(self):
        name, value = self.pick("rise", "flat_top", "threshold"), int(self.rng.integers(20, 200))
        expected = self.ui.tuner.settings.replace(**{name: value})
        if expected != self.ui.tuner.settings:
            self.ui[name].value = str(value)
            assert self.ui.tuner.settings == expected
            self.chosen = self.chosen | {name: value}
            self.left.pop(self.path, None)
            self.left[self.path] = expected, self.chosen

    def choose_channel(self):
        self.ui["channel"].value = key = self.pick(*self.ui["channel"].options[:3])[1]
        self.channel = None if key == "" else key

    def calibrate(self):
        self.gain, self.in_kev = self.pick(0.3, 0.5, None), True
        self.ui.tuner.calibration = self.gain and known_calibration({None: self.gain})

    def switch_unit(self):
        if self.gain:
            self.in_kev = not self.in_kev
            self.ui["energy-unit"].value = "keV" if self.in_kev else "ADC"

    def run(self):
        self.ui.tuner._runner.wait()
        before, self.ui["output"].value = self.ui.tuner.run, self.pick("", "out.nc")
        self.ui["overwrite"].value = True
        self.ui["run"].click()
        assert (self.ui.tuner.run is not before) == self.is_open
        if self.is_open:
            self.ran = self.path, self.ui.tuner.settings, self.ui["output"].value

    def expected(self):
        waves = nabviz.open(self.path)
        if self.channel is not None:
            waves = waves[waves.headers.channel == self.channel]
        result = nabviz.process(waves, self.ui.tuner.settings, device=self.device)
        return waves, result, self.gain if self.in_kev else None

    def export(self):
        """It presses the button at once, while the spectrum may still be of an earlier state."""
        verb, name = self.pick(("Export CSV", "result.csv"), ("Save waveforms", "excerpt.h5"))
        Path(name).unlink(missing_ok=True)
        self.ui[verb].click()
        self.ui.settle()
        assert Path(name).exists() == self.is_open
        waves, result, gain = self.expected()
        if self.is_open and name == "result.csv":
            table = pd.read_csv(name)
            np.testing.assert_array_equal(table.energy.astype("f4"), result.energy)
            assert ("energy_kev" in table) == bool(gain)
            assert not gain or np.allclose(table.energy_kev, gain * table.energy, equal_nan=True)
        elif self.is_open:
            saved = nabviz.open(name)
            np.testing.assert_array_equal(saved.samples, waves.samples)
            assert saved.settings == self.ui.tuner.settings
            assert bool(saved.saved_calibration) == bool(gain)

    def save_settings(self):
        self.ui["overwrite"].value = True
        self.ui["Save settings"].click()
        assert Settings.load("settings.toml") == self.ui.tuner.settings

    def look(self):
        ui, (_, result, gain) = self.ui, self.expected()
        unit, energy = "keV" if gain else "ADC", result.energy.values * (gain or 1)
        assert ui.shown("spectrum_x_axis") == {"axis_label": f"Energy ({unit})"}
        trusted = energy[result.flags.values & Flag.UNTRUSTED == 0]
        assert f"{len(energy) - len(trusted)} flagged, left out" in ui.text("spectrum")
        axis = ui.shown("spectrum_x")
        left, right, counts = (ui.plotted("spectrum", x) for x in ("left", "right", "counts"))
        assert ((trusted >= left[:, None]) & (trusted < right[:, None])).sum(1).tolist() == list(
            counts
        )
        assert counts.sum() == ((trusted >= axis["start"]) & (trusted <= axis["end"])).sum()
        if np.isfinite(energy[0]):
            assert number(ui.text("waveform").replace("-", ""), "Energy") == pytest.approx(
                abs(energy[0]), abs=0.11
            )
        exec(code_of(ui).replace("output='out.nc'", "output=None"), names := {})
        assert (names["settings"], len(names["waves"])) == (ui.tuner.settings, len(ui.tuner.waves))
        if self.ran:
            path, settings, output = self.ran
            assert (f"run is of {path}" in ui.text("readout")) == (path != self.path)
            whole = nabviz.process(path, settings, device=self.device)
            if path == self.path:
                assert ("other settings" in ui.text("readout")) == (settings != ui.tuner.settings)
                assert_same(ui.tuner.result, whole)
            if output:
                assert_same(nabviz.load(output), whole)


@pytest.mark.parametrize("seed", range(4))
def test_random_actions_never_part_the_screen_from_the_files(start, monkeypatch, device, seed):
    monkeypatch.setattr(preview_controller, "PAUSE_SECONDS", 0.005)
    user = User(start("beta.h5", device=device), seed, device)
    user.ui.tab("Share")
    actions = [user.open, user.tune, user.export, user.look] * 2 + [user.choose_channel]
    actions += [user.calibrate, user.switch_unit, user.run, user.save_settings]
    for _ in range(50):
        user.pick(*actions)()
    user.look()
