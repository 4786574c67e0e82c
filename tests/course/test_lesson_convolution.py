"""Lesson 6: every method against float64, and what the notebook says of the recording."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from nabviz.course.convolution import FILTER_COST, FUSED, ON_GPU, TWO_PULSES, cpu
from nabviz.course.listings import listing
from nabviz.ui.widgets.explorer import At
from tests.support import reference
from tests.support.course import Shown, about, run_answers

BUILDS = [
    ("course/convolution/filters.cu", {"THREADS": 256}),
    ("course/convolution/answers.cu", {}),
]
#: Rows, length, rise and flat top. Some filters are longer than their record.
SIZES = [(1, 1, 1, 0), (3, 31, 2, 1), (2, 257, 100, 30), (5, 1000, 33, 0), (2, 4096, 512, 256)]


def problem(rows, length, rise, flat_top):
    x = np.random.default_rng(length).normal(0, 100, (rows, length)).astype(np.float32)
    y = x + (1 - np.exp(-1 / 1250)) * (np.cumsum(x, axis=1, dtype=float) - x)
    return x, np.array([reference.double_trapezoid(row, rise, flat_top) for row in y])


def check_kernels(method, size):
    import cupy

    from nabviz.course.convolution.cuda import TEACHING

    x, want = problem(*size)
    np.testing.assert_allclose(
        TEACHING[method](cupy.asarray(x), *size[2:])().get(), want, atol=1e-3
    )


def sanitize():
    for size in SIZES[:4]:
        check_kernels("direct", size)
        check_kernels("running sums", size)
    run_answers("convolution")


def expected(rise, separation):
    settings = cpu.settings_for("double_trapezoid", rise, cpu.FLAT_TOP)
    return reference.analyse(cpu.pair(separation)[0], settings)["shaped"]


@pytest.mark.parametrize("size", SIZES)
def test_the_cpu_methods(size):
    (x, want), taps = problem(*size), cpu.taps_for(*size[2:])
    assert len(taps) == 3 * size[2] + 2 * size[3]
    for got in cpu.direct(x, taps), cpu.by_fft(x, taps), cpu.running_sums(x, *size[2:]):
        np.testing.assert_allclose(got, want, atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("method", ON_GPU[:3])
def test_the_gpu_methods(method, size):
    check_kernels(method, size)


def test_all_recorded_methods_give_one_trace_and_nabviz_both_heights():
    for positions in TWO_PULSES.every_position():
        values, want = TWO_PULSES.run("cpu", **positions).values, expected(**positions)
        for method in ON_GPU:
            np.testing.assert_allclose(values[method], want[values["sample"]], atol=0.06)
        errors = [values[f"{method} error"] for method in ON_GPU]
        assert max(errors) == errors[0] < 0.01
        np.testing.assert_allclose(values["pulse_energy"], [1000, 600], rtol=0.02)


def test_two_pulses_stand_apart_only_beyond_the_filters_length():
    def second_top(rise, separation):
        return expected(rise, separation)[cpu.FIRST + separation + rise + cpu.FLAT_TOP // 2]

    assert second_top(100, 400) == pytest.approx(600, abs=10)
    assert second_top(100, 100) < 0
    assert second_top(25, 200) == pytest.approx(600, abs=20)


def test_only_direct_convolution_pays_for_length():
    values = FILTER_COST.run("cpu").values
    taps, direct, fft, sums, own = (values[k] for k in ["taps", *(f"GPU {m}" for m in ON_GPU)])
    doubling = (direct[1:] / direct[:-1])[taps[:-1] >= 32]
    assert ((doubling > 1.7) & (doubling < 2.2)).all()
    assert ((direct < fft) == (taps <= 64)).all()
    assert fft.max() < 1.5 * fft.min()
    assert fft / sums == pytest.approx(6, abs=1.2)
    assert np.median(fft / sums) > 5
    assert [*sums, *own] == pytest.approx([2e-8] * 2 * len(taps), rel=0.2)
    assert direct[-1] / sums[-1] == pytest.approx(100, rel=0.1)
    assert values["CPU direct"][1] > 2.5 * values["CPU direct"][0]
    assert values["CPU direct"][-1] > 5 * values["CPU FFT"][-1]
    assert np.median(values["CPU running sums"] / values["CPU FFT"]) > 1
    assert (values["CPU direct"] > 100 * direct).all()


def test_the_fused_kernel_is_far_from_the_limit_of_memory_and_far_ahead_of_the_bus():
    values = FUSED.run("cpu").values
    assert values["rate"] == pytest.approx(500e9, rel=0.1)
    assert values["memory_rate"] / values["rate"] == pytest.approx(6, abs=0.6)


def test_the_pulse_widget():
    shown = Shown("pulse", "cpu")
    raw = shown.plotted("pulse_after", "y")
    assert [raw[:800].mean(), raw[801:811].mean(), raw[2040:2060].mean()] == pytest.approx(
        [300, 1300, 300 + 1000 / np.e], abs=15
    )
    assert shown.set(step="2 Decay").plotted("pulse_after", "y")[801:].mean() == about(1000, 0.01)
    top = shown.set(step="3 Trapezoid").plotted("pulse_after", "y")
    assert top[[1000, 1200, 1400, 1600]] == about([500, 1000, 1000, 500], 0.01)
    assert f"the top is {top.max():.0f} ADC high" in shown.text()
    assert shown.set(step="4 Double trapezoid").plotted("pulse_after", "y").min() == about(-1000)


def test_the_two_pulses_widget(device):
    shown = Shown("two_pulses", device, rise=50, separation=200)
    want = expected(50, 200)
    np.testing.assert_allclose(shown.plotted("two_pulses_exact", "y"), want, atol=1e-6)
    for method, code in zip(ON_GPU, ["taps[k]", "rfft", "sum_before", "trapezoid("], strict=True):
        shown.set(method=method)
        np.testing.assert_allclose(shown.plotted("two_pulses_gpu", "y"), want[::16], atol=0.06)
        assert code in shown.text("source")
        is_long = max(map(len, shown.text("source").splitlines())) > 70
        assert shown.demo.is_wide(At(method=method)) or not is_long  # Or it would scroll sideways.
    np.testing.assert_allclose(shown.plotted("two_pulses_found", "x"), [800, 1000], atol=1)


def test_the_cost_widget(device):
    shown = Shown("filter_cost", device, method="FFT")
    assert f"GPU FFT takes {shown.plotted('cost_GPU FFT', 'y')[0]:.3g} µs" in shown.text()


def test_each_note_stands_beside_its_step_of_the_fused_kernel(device, caplog):
    shown = Shown("fused", device)
    assert "EMPTY_LAYOUT" not in caplog.text  # Bokeh's complaint would show in the notebook.
    assert "64 threads" in shown.text()
    for step in shown.demo.inputs["step"].options[1:]:
        region = step.split()[1].lower()
        assert listing("filters/sums/fused.cu", region) in shown.set(step=step).text("source")


def test_the_glossary_names_only_what_the_fused_kernel_shows():
    notebook = Path(__file__).parents[2] / "notebooks" / "16_convolution.ipynb"
    text = "".join("".join(c["source"]) for c in json.loads(notebook.read_text("utf-8"))["cells"])
    glossary = text.partition("new words in this kernel")[2].partition("</details>")[0]
    entries = re.findall(r"(?m)^\| (?!C \||Word )(.*?) \|", glossary)
    named = set(re.findall(r"\w{2,}", " ".join(entries)))
    regions = "overview", "signature", "load", "scan", "sum", "trigger", "read"
    assert len(named) > 30
    assert not named - set(re.findall(r"\w+", listing("filters/sums/fused.cu", *regions)))
