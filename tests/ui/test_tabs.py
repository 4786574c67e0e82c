"""The Fit and Optimise tabs, and what all tabs share, driven from Python."""

import re
import threading
from pathlib import Path

import numpy as np
import pytest

import nabviz
from nabviz.analysis import calibrate, fit_peak
from nabviz.analysis.resolution.optimum import search
from nabviz.interrupts import _stop_all
from nabviz.runs.progress import Meter
from nabviz.ui.plots.traces import traces_frame
from tests.support.makers import known_calibration

CENTRE_PIXEL = 25
BETA = Path(__file__).parents[2] / "data/samples/beta.h5"


@pytest.fixture(scope="module")
def waves():
    return nabviz.simulate("source", 2500, length=2500)


def number(text, name):
    return float(re.search(rf"{name} ([\d,.]+)", text)[1].replace(",", ""))


def test_a_fit_follows_the_sliders_and_the_unit(tune, waves, device):
    ui = tune(waves, device=device)
    ui.tab("Fit")
    assert "Click a line" in ui.text("fit-caption")
    ui.gesture("selectiongeometry", "fit_plot", 2995, 3025)
    expected = fit_peak(nabviz.process(waves, ui.tuner.settings), (2995, 3025))
    assert number(ui.text("fit-caption"), "FWHM") == pytest.approx(expected.fwhm, abs=0.01)
    assert ui.plotted("line", "counts").sum() >= expected.counts - 1

    ui["decay"].value = "900"  # This moves the line out of its window, and the window must follow.
    text = ui.text("fit-caption")
    expected = fit_peak(nabviz.process(waves, ui.tuner.settings), (3050, 3400))
    assert number(text, "centre") == pytest.approx(expected.centre, abs=0.1)
    assert float(ui["fit-low"].value) > 3025

    ui.tuner.calibration = calibrate(nabviz.process(waves, ui.tuner.settings), "Bi-207, Sn-113")
    assert number(ui.text("fit-caption"), "centre") == pytest.approx(975.7, abs=0.1)
    assert ui.shown("fit_x_axis") == ui.shown("spectrum_x_axis") == {"axis_label": "Energy (keV)"}
    ui["index"].value = row = int(np.argmax(waves.headers.channel.values == CENTRE_PIXEL))
    truth = pytest.approx(waves.headers.true_energy[row].item(), abs=3)
    assert number(ui.text("waveform"), "Energy") == truth
    assert ui.plotted("shaped", "y").max() == truth
    assert not ui.text("stale")
    ui["rise"].value = "200"
    assert "other settings: rise" in ui.text("stale")
    ui["energy-unit"].value = "ADC"
    assert number(ui.text("fit-caption"), "centre") > 3050
    assert "ADC" in ui.text("waveform").split("·")[0]

    ui["fit-low"].value = "9000"
    assert "out of order" in ui.text("notice")
    ui["fit-high"].value = "9100"
    assert re.fullmatch("Too few counts.*", ui.text("fit-caption"))
    assert not len(ui.plotted("line_curve", "y"))
    ui["fit-high"].value = "many"
    assert "must be (low, high)" in ui.text("notice")


def test_a_click_picks_a_line_and_the_report_fits_it_beside_the_others(tune, waves):
    ui = tune(waves[waves.headers.channel == CENTRE_PIXEL])
    ui.tab("Fit")
    ui.gesture("tap", "fit_plot", 2400, 2)
    assert "No line stands out near 2,400.0 ADC" in ui.text("notice")
    ui.gesture("tap", "fit_plot", 3040, 2)
    truth = 975.651 / ui.tuner.waves.headers.true_gain[0].item()
    assert number(ui.text("fit-caption"), "centre") == pytest.approx(truth, rel=0.002)
    ui.tuner.calibration = calibrate(nabviz.process(ui.tuner.waves), "Bi-207, Sn-113")
    ui.tab("Share")
    ui["Write report"].click()
    ui.settle()
    titles = re.findall(r"<h3>([\d,]+)\.\d keV</h3>", Path("report.html").read_text())
    assert titles.count("975") == titles.count("363") == 1
    ui["rise"].value = "200"
    ui.settle()
    ui["Export CSV"].click()
    assert "other settings (rise)" in ui.text("share-caption")


def test_a_click_on_the_map_sets_the_sliders_and_optimise_betters_them(tune, waves, device):
    ui = tune(waves, nabviz.Settings(rise=100), device=device)
    ui.tab("Optimise")
    assert ui["optimise"].disabled
    ui.gesture("selectiongeometry", "optimise_plot", 2850, 3100)
    cells = {edge: ui.plotted("map", edge) for edge in ("left", "right", "bottom", "top", "fwhm")}
    k = np.nanargmin(cells["fwhm"]) + 3
    ui.gesture("tap", "map_plot", cells["left"][k] * 1.001, cells["top"][k] * 0.999)
    rise, flat_top = ui.tuner.settings.rise, ui.tuner.settings.flat_top
    assert cells["left"][k] < rise * 0.004 < cells["right"][k]
    assert cells["bottom"][k] < flat_top * 0.004 < cells["top"][k]
    assert (ui["rise-slider"].value, ui["flat_top-slider"].value) == (rise, flat_top)
    assert ui.plotted("map_now", "x") == pytest.approx([rise * 0.004])
    np.testing.assert_array_equal(ui.plotted("map", "fwhm"), cells["fwhm"])

    ui["rise"].value = "100"
    ui.settle()
    ui["optimise"].click()
    text = ui.text("optimum")
    assert number(text, "FWHM") < number(text, "from") / 2
    assert number(text, "rise") == ui.tuner.settings.rise == ui["rise-slider"].value


def test_optimise_takes_typed_lines_in_place_of_the_selected_one(tune, waves):
    ui = tune(waves, nabviz.Settings(rise=100))
    ui["channel"].value = CENTRE_PIXEL
    ui.tab("Optimise")
    ui["optimise-lines"].value = "Bismuth"
    ui.settle()
    ui["optimise"].click()
    assert "neither an energy" in ui.text("optimum")
    ui["optimise-lines"].value = "363.8, 975.7"
    ui["optimise"].click()
    widths = re.findall(r"Line at (\S+) keV: FWHM (\S+) [^,]*, from (\S+)", ui.text("optimum"))
    centres, after, before = np.array(widths, float).T
    assert centres == pytest.approx([363.8, 975.7], rel=0.005)
    assert (after < 0.7 * before).all()
    ui["optimise-lines"].value = ""
    assert ui.text("optimum").startswith("Old result: the line changed")


def test_an_interrupt_stops_an_optimisation_and_the_next_one_works(tune, waves, monkeypatch):
    ui = tune(waves[:600], nabviz.Settings(rise=100))
    ui.tab("Optimise")
    ui.gesture("selectiongeometry", "optimise_plot", 2850, 3100)
    with monkeypatch.context() as patch:
        patch.setattr("nabviz.ui.widgets.tabs.optimise.search", lambda *_: _stop_all())
        ui["optimise"].click()
        assert "Stopped" in ui.text("optimum")
    assert ui.tuner.settings.rise == 100
    ui["optimise"].click()
    assert "held back" in ui.text("optimum")


def test_sliders_move_a_chosen_channels_own_settings(tune, waves):
    ui = tune(waves)
    shared = ui.tuner.settings
    ui.tab("Optimise")
    ui.gesture("selectiongeometry", "optimise_plot", 2850, 3100)
    ui["optimise-apart"].value = True
    ui["optimise"].click()
    assert re.match(r"Tuned \d of 7 channels", ui.text("optimum"))
    ui["channel"].value = CENTRE_PIXEL
    assert ui["decay"].value == f"{ui.tuner.settings.channels[CENTRE_PIXEL]['decay']:g}"
    ui["rise-slider"].value = 123
    assert ui.tuner.settings.channels[CENTRE_PIXEL]["rise"] == 123
    ui["channel"].index = 0
    assert ui["channel"].label == "All"
    ui["rise-slider"].value += 1
    assert "own value do not follow" in ui.text("notice")
    ui["rise-slider"].value -= 1
    ui["forget"].click()
    assert ui.tuner.settings == shared


def test_a_finished_run_serves_every_channel(tune, waves):
    ui = tune(waves)
    ui["run"].click()
    ui.settle()
    ui["channel"].value = CENTRE_PIXEL
    count = int((waves.headers.channel == CENTRE_PIXEL).sum())
    assert f"of the run, {count:,} waveforms in channel 25" in ui.text("spectrum")


def test_a_calibration_by_channel_needs_channels(tune, waves):
    result = nabviz.process(waves[waves.headers.channel == CENTRE_PIXEL])
    ui = tune(waves)
    ui.tuner.calibration = calibration = calibrate(result, [363.8, 975.7], channel=True)
    assert f"{2500 - int((result.flags & 31 == 0).sum()):,} flagged or uncalibrated" in ui.text(
        "spectrum"
    )
    np.save("bare.npy", waves[:50].samples)
    ui["path"].value = "bare.npy"
    assert ui.shown("spectrum_x_axis") == {"axis_label": "Energy (ADC)"}
    with pytest.raises(nabviz.InputError, match="by channel"):
        ui.tuner.calibration = calibration


def test_picked_waveforms_travel_with_their_settings(tune, waves):
    ui = tune(waves, nabviz.Settings(rise=321))
    ui.tab("Inspect")
    ui.gesture("selectiongeometry", "inspect_plot", 1000, 1200)
    ui.tab("Share")
    ui["Save waveforms"].click()
    assert "the first 200 of 535 waveforms" in ui.text("share-caption")
    other = tune("excerpt.h5").tuner
    assert other.settings == ui.tuner.settings
    energy = nabviz.process(other.waves, other.settings).energy
    assert 1000 < energy.min() < energy.max() < 1200


def test_cuts_hold_for_later_results_and_a_late_outcome_spares_later_changes(
    tune, waves, monkeypatch
):
    ui = tune(waves)
    ui.tab("Inspect")
    ui.gesture("selectiongeometry", "inspect_plot", 2990, 3030)
    ui.tab("Share")
    ui["decay"].value = "900"
    energy = nabviz.analysis.select(nabviz.process(waves, ui.tuner.settings), energy=(2990, 3030))
    assert ui.text("share-waveforms-about").startswith(f"All {len(energy)} waveforms picked")

    ui.tab("Optimise")
    ui.gesture("selectiongeometry", "optimise_plot", 3000, 3300)
    for meanwhile in ("threshold", "77"), ("path", str(BETA)):

        def slow(*arguments, name=meanwhile[0], value=meanwhile[1]):
            best = search(*arguments)
            ui[name].value = value
            return best

        monkeypatch.setattr("nabviz.ui.widgets.tabs.optimise.search", slow)
        ui["optimise"].click()
        ui.settle()
        if meanwhile[0] == "threshold":
            assert (ui.tuner.settings.threshold, ui.tuner.settings.decay) == pytest.approx(
                (77, 1262), abs=4
            )
    assert ui.tuner.settings.replace(baseline_length=None) == nabviz.suggest(ui.tuner.waves)
    assert not ui.text("optimum")


def test_the_tabs_follow_the_controls_during_a_run(tune, waves, monkeypatch):
    release, ui = threading.Event(), tune(waves)
    ui.tab("Share")
    begin = Meter.begin
    monkeypatch.setattr(Meter, "begin", lambda meter: (release.wait(60), begin(meter)))
    ui["run"].click()
    ui["channel"].value, ui["rise"].value = 8, "100"
    ui.tuner._preview_controller.wait()
    ui["Save waveforms"].click()
    ui.tuner._tabs.wait()
    release.set()
    saved = nabviz.open("excerpt.h5")
    assert (saved.settings.rise, set(saved.headers.channel.values)) == (100, {8})


def test_a_line_that_cannot_be_followed_is_not_read_in_another_unit(tune, waves):
    ui = tune(waves)
    ui.tab("Fit")
    ui.tuner.calibration = known_calibration({CENTRE_PIXEL: 0.324})
    ui.gesture("selectiongeometry", "fit_plot", 960, 990)
    ui["channel"].value = 8
    ui.tab("Calibrate")
    assert "no calibration" in ui.text("calibrate-caption")
    ui.tab("Fit")
    ui["energy-unit"].value = "ADC"
    assert "Click a line" in ui.text("fit-caption")
    with pytest.raises(nabviz.SettingsError, match="Calibration.load"):
        ui.tuner.calibration = "calibration.toml"


def test_the_labels_of_many_pulses_do_not_overlap(waves):
    settings = nabviz.suggest(waves).replace(threshold=5)
    shaped = nabviz.shape(waves[:1], settings)
    labels = traces_frame(shaped, settings, (0, 10))["pulse_labels"]["data"]
    assert len(labels["text"]) > 3
    assert f"{shaped['pulse_energy'].max():,.1f} ADC" in labels["text"]
    for height in set(labels["y"]):
        assert (np.diff(np.sort(labels["x"][labels["y"] == height])) >= 2).all()


def test_a_tab_is_faded_while_it_shows_another_file_or_other_settings(tune, waves, monkeypatch):
    ui = tune(waves[:300], device="cpu")
    ui.tab("Fit")
    (fit,) = ui.tuner._tabs._built.values()
    seen, refresh = [], fit.refresh

    def is_faded():
        return "nabviz-outdated" in fit.widget._dom_classes

    monkeypatch.setattr(fit, "refresh", lambda new: (seen.append(is_faded()), refresh(new)))

    def fades(action):
        seen.clear()
        action()
        ui.settle()
        assert not is_faded()
        return seen[0]

    assert not fades(lambda: setattr(ui["rise"], "value", "200"))
    assert fades(lambda: setattr(ui["channel"], "value", CENTRE_PIXEL))
    assert "in channel 25, on the CPU" in ui.text("spectrum")
    assert fades(lambda: setattr(ui["path"], "value", str(BETA)))
    ui.tab("Traces")
    ui["rise"].value = "300"
    ui.settle()
    assert is_faded()
    assert fades(lambda: ui.tab("Fit"))
