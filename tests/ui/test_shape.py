"""The Shape tab, driven from Python."""

import ast
import dataclasses
import html
import re

import numpy as np
import pytest
import xarray as xr

import nabviz
from nabviz import measurements as m
from nabviz.analysis import select
from nabviz.measurements.base import Measurement, Output, parameter
from nabviz.measurements.marks import Gate
from nabviz.measurements.template import autocovariance_of
from nabviz.settings.kinds import Length

NEUTRON = 2112
GATES = {"long": m.Charge("-20 ns", "400 ns"), "short": m.Charge("-20 ns", "40 ns")}


@pytest.fixture(scope="module")
def waves():
    return nabviz.simulate("scintillator", 1500, length=700)


@pytest.fixture
def shape(tune, waves):
    """Opens the Shape tab with some measurements."""

    def make(device="cpu", **measurements):
        ui = tune(waves, nabviz.Settings(measurements=measurements), device=device)
        ui.tab("Shape")
        return ui

    return make


def add(ui, kind):
    ui["shape-add"].value = kind
    ui.settle()


def drag(ui, mark, part, to):
    ui.gesture("drag", "pulse_plot", mark, part, to, True)


def boxed(ui):
    """Return the count in the box, and the `where` of the Python line under it."""
    count = int(ui.text("shape-count").split()[0].replace(",", ""))
    return count, ast.literal_eval(re.search(r"where=(.*)\)", ui.text("shape-code"))[1])


def image(ui):
    (drawn,) = ui.shown("shape_2d")["data"]["image"]
    return np.nan_to_num(np.frombuffer(drawn["pixels"], "f4").reshape(drawn["image_shape"]))


def test_two_gates_a_drag_and_a_box_round_the_neutrons(shape, waves, device):
    ui = shape(device)
    add(ui, "Charge")
    add(ui, "Charge")
    assert ui.shown("shape_2d_y_axis") == {"axis_label": "short / long"}
    drag(ui, 0, "closes", 300.2)
    drag(ui, 1, "closes", 20.4)
    drag(ui, 1, "opens", -30.0)
    assert ui.tuner.settings.measurements["short"] == m.Charge(-15, 25)
    assert (ui["shape-short-start"].value, ui["shape-short-length"].value) == ("-30 ns", "50 ns")
    np.testing.assert_allclose(ui.plotted("pulse_gates", "right"), (300, 20))

    result = nabviz.process(waves, ui.tuner.settings, device=device)
    good = select(result).positions
    long, ratio = result.long.values[good], (result.short / result.long.astype(float)).values[good]
    ends = [[ui.shown(f"shape_2d_{axis}")[end] for end in ("start", "end")] for axis in "yx"]
    expected = np.histogram2d(ratio, long, image(ui).shape, ends)[0]
    np.testing.assert_array_equal(image(ui), expected)

    is_neutron = waves.headers.true_particle.values == NEUTRON
    between = (np.median(ratio[is_neutron[good]]) + np.median(ratio[~is_neutron[good]])) / 2
    ui.gesture("box", "shape_2d_plot", 6000, 60_000, 0.4, between)
    count, where = boxed(ui)
    rows = select(result, where=where).positions
    assert count == len(rows) > 200
    assert is_neutron[rows].mean() > 0.98
    assert ui["index"].value == rows[0]
    ui["shape-next"].click()
    assert ui["index"].value == rows[1]
    for _ in range(2):
        ui["shape-previous"].click()
    assert ui["index"].value == rows[-1]

    ui["shape-average"].value = True
    peaks = 7000 - waves[rows].samples.min(axis=1)
    assert ui.plotted("pulse_average", "y").max() == pytest.approx(peaks.mean(), rel=0.15)
    ui["shape-cut"].click()
    ui.settle()
    np.testing.assert_array_equal(ui.tuner._publisher.snapshot.picked.samples, waves[rows].samples)
    ui["shape-cut"].click()
    ui.settle()
    assert ui.tuner._publisher.snapshot.picked is None


def test_a_drag_makes_only_the_measurement_that_changed(shape, waves, device):
    calls = []

    def peak(batch):
        calls.append(len(batch))
        return batch.signal.max(axis=1)

    ui = shape(device, **GATES, peak=peak)
    calls.clear()
    drag(ui, 1, "closes", 50)
    assert not calls
    shown = ui.tuner._publisher.snapshot.result
    xr.testing.assert_identical(shown, nabviz.process(waves, ui.tuner.settings, device=device))


@pytest.mark.parametrize("kind", m.__all__)
def test_every_built_in_starts_with_values_that_measure(tune, waves, kind, device):
    for data in waves[:200], nabviz.simulate("source", 200, length=2500):
        ui = tune(data, device=device)
        ui.tab("Shape")
        add(ui, kind)
        (key,) = ui.tuner.settings.measurements
        column = ui["shape-y"].value
        assert column.startswith(key)
        assert np.isfinite(ui.tuner._publisher.snapshot.result[column]).mean() > 0.8
        assert sum(len(ui.plotted(f"pulse_{k}", "colour")) for k in ("gates", "points", "models"))
        ui[f"shape-{key}-remove"].click()
        assert not ui.tuner.settings.measurements
        assert ui.plotted("shape_1d", "counts").sum() > 150


def test_a_first_gate_opens_just_before_a_pulse_that_stands_above_the_pedestal(tune):
    source = nabviz.simulate("source", 200, length=2500)
    samples = source.samples - source.samples[:, :200].mean(axis=1, keepdims=True)
    ui = tune(samples + 300, nabviz.Settings(pedestal=0, max_tilt=1e6, decay=1250), device="cpu")
    ui.tab("Shape")
    add(ui, "Charge")
    assert -50 < ui.tuner.settings.measurements["long"].start < 0  # The edges take 8 to 22 samples.


def test_a_level_is_dragged_as_a_fraction(shape, waves):
    ui = shape(edge=m.RiseTime(of="height"))
    height = float(ui.plotted("pulse_signal", "y").max())
    drag(ui, 0, "height", 0.3 * height)
    assert ui.tuner.settings.measurements["edge"] == m.RiseTime(0.3, 0.9, "height")
    drag(ui, 2, "height", 0.1 * height)  # It stops at the lower level.
    assert ui.tuner.settings.measurements["edge"].high == 0.31


@dataclasses.dataclass(frozen=True)
class LateSample(Measurement):
    delay: int = parameter(Length(label="Delay", help="How long after the pulse it is read."))

    def outputs(self):
        return (Output("ADC", "one late sample"),)

    def measure(self, batch):
        return batch.window(batch.signal, self.delay, 1)[:, 0]

    def marks(self, batch):
        return [Gate(batch.time[0], batch.time[0] + self.delay)]

    def dragged(self, batch, drag):
        return {"delay": round(drag.to - batch.time[0])}


def test_a_new_built_in_needs_only_its_listing(shape, waves, monkeypatch, device):
    monkeypatch.setattr(m, "LateSample", LateSample, raising=False)
    monkeypatch.setattr(m, "__all__", [*m.__all__, "LateSample"])
    ui = shape(device)
    assert "Late sample" in dict(ui["shape-add"].options)
    add(ui, "LateSample")
    drag(ui, 0, "closes", 14)
    assert ui["shape-late_sample-delay"].value == "14 ns"
    assert ui.shown("shape_2d_y_axis") == {"axis_label": "late_sample (ADC)"}
    result = ui.tuner._publisher.snapshot.result
    row = ui["index"].value
    time = result.pulse_time.values[result.pulse_waveform.values == row][0]
    late = result.baseline.values[row] - waves.samples[row, round(time + 7)]
    assert result.late_sample[row] == pytest.approx(late, abs=0.01)
    ui["Save settings"].click()
    assert nabviz.Settings.load("settings.toml").measurements == {
        "late_sample": LateSample("14 ns")
    }


def test_typing_and_renaming(shape):
    ui = shape(**GATES)
    ui["shape-short-length"].value = "60"
    assert ui.tuner.settings.measurements["short"].length == 30
    for text, cause in ("soon", "length"), ("", "empty"), ("9 us", "longer than the record"):
        ui["shape-short-length"].value = text
        assert cause in ui.text("notice")
        assert ui["shape-short-length"].value == "60 ns"
    ui.gesture("box", "shape_2d_plot", 6000, 60_000, 0.4, 0.75)
    count, _ = boxed(ui)
    ui["shape-cut"].click()
    for name in "long", "tail", "<b>":
        ui["shape-short-name"].value = name
        assert name in ui.text("notice")
        assert ui["shape-short-name"].value == "short"
    ui["shape-short-name"].value = "fast"
    assert boxed(ui) == (count, {"long": (6000, 60_000), "fast/long": (0.4, 0.75)})
    assert len(ui.tuner._publisher.snapshot.picked) == count
    ui["shape-fast-remove"].click()
    ui.settle()
    assert ui.tuner._publisher.snapshot.picked is None


def mean_signal(batch):
    return np.mean(batch.signal, axis=1)


def test_the_python_lines_repeat_the_run(shape, waves):
    ui = shape(**GATES, mine=mean_signal, other=lambda batch: batch.energy)
    ui["Make a template"].click()
    ui.settle()
    names = {"tuner": ui.tuner}
    exec(html.unescape(re.sub("<[^>]*>", "", ui.tuner._save_panel.code.value)), names)
    shown = ui.tuner._publisher.snapshot.result
    for name in "short", "mine", "other", "fit_time":
        np.testing.assert_allclose(names["result"][name], shown[name], rtol=1e-4)


def broken(batch):
    return batch.signal[:, 10_000]


def test_a_function_that_raises_is_left_out(shape, device):
    ui = shape(device, **GATES, mine=broken)
    assert re.search("broken raised IndexError.*without mine", ui.text("left-out"))
    assert ui.plotted("spectrum", "counts").sum() > 1000
    before = image(ui)
    drag(ui, 1, "closes", 80)
    assert image(ui).sum() > 1000
    assert not np.array_equal(image(ui), before)
    ui["run"].click()
    assert "broken raised IndexError" in ui.text("notice") + ui.text("readout")
    ui["shape-mine-remove"].click()
    assert ui.text("left-out") == ""


def test_a_function_that_is_not_loaded_is_left_out(shape):
    def peak(batch):
        return batch.signal.max(axis=1)

    ui = shape()
    nabviz.Settings(measurements={**GATES, "mine": peak}).save("settings.toml")
    ui["Load settings"].click()
    assert "peak is not loaded" in ui.text("left-out")
    assert image(ui).sum() > 1000
    drag(ui, 1, "closes", 80)
    assert "peak is not loaded" in ui.text("left-out")
    now = ui.tuner.settings
    ui.tuner.settings = now.replace(measurements={**now.measurements, "mine": peak})
    assert ui.text("left-out") == ""
    assert "mine" in dict(ui["shape-x"].options)


def test_one_button_makes_a_template_and_flight_uses_its_time(tune, device):
    decays = nabviz.simulate("decay", 600, length=2500)
    ui = tune(decays, device=device)
    ui.tab("Flight")
    assert "timed by pulse_time" in ui.text("flight-scope")
    ui.tab("Shape")
    ui["Make a template"].click()
    assert "The template averages" in ui.text("notice")
    result = ui.tuner._publisher.snapshot.result
    ui["index"].value = row = int(select(result, where={"energy": (500, 2000)}).positions[0])
    model, residual = (np.frombuffer(each) for each in ui.plotted("pulse_models", "y"))
    assert np.ptp(model) == pytest.approx(result.energy.values[row], rel=0.1)
    gain = float(re.search(r"× (\d+)|$", ui.plotted("pulse_notes", "text")[0])[1] or 1)
    assert residual.std() / gain == pytest.approx(result.noise.values[row], rel=0.4)
    first = ui.tuner.settings.measurements["fit"]
    ui.gesture("box", "shape_2d_plot", 1000, 1500, 0, 2500)
    ui["shape-fit-template"].click()
    assert ui.tuner.settings.measurements["fit"].template != first.template
    assert 0 < int(ui.text("notice").split()[-2]) <= boxed(ui)[0]
    ui.tab("Flight")
    assert "timed by fit_time" in ui.text("flight-scope")


def test_a_templates_noise_is_measured_once(tune, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "nabviz.measurements.template_fit.autocovariance_of",
        lambda batch: calls.append(1) or autocovariance_of(batch),
    )
    fit = m.TemplateFit(nabviz.decay_templates().isel(channel=0, drop=True))
    decays = nabviz.simulate("decay", 100, length=2500)
    ui = tune(decays, nabviz.Settings(measurements={"fit": fit}), device="cpu")
    for name in "rise", "flat_top", "threshold":
        ui[f"{name}-slider"].value += 1
        ui.settle()
    assert np.isfinite(ui.tuner._current_snapshot().result.fit_time).any()
    assert len(calls) == 1
