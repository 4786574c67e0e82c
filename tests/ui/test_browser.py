"""The notebook and the tuner in JupyterLab, in a real browser with no internet."""

import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import nabviz
from tests.conftest import need
from tests.support import lab

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    need("browser", lab.chromium() and find_spec("playwright"), "needs Chromium and playwright")
    folder = tmp_path_factory.mktemp("lab")
    with lab.jupyter_lab(folder) as url:
        yield folder, url


@pytest.fixture
def page(server):
    with lab.browser_page() as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error.stack))
        yield page
        assert [error for error in errors if re.search("Bokeh|blob:", error)] == []
        page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")


def shows(page, name, pattern):
    """Wait for one of the tuner's lines to match, and return the match."""
    line = page.locator(f".nabviz-{name}", has_text=re.compile(pattern)).last
    return re.search(pattern, line.text_content())


def changed(page, source, old):
    page.wait_for_function(
        f"old => String({lab.MODEL}({source!r}).data.y) !== String(old)", arg=old
    )
    return lab.column(page, source)


def test_the_first_notebook_opens_a_file(server, page):
    lab.open_notebook(page, server[1]("01_tune.ipynb"))
    lab.command(page, "notebook:run-all-cells")
    outputs = page.evaluate(
        "jupyterapp.shell.currentWidget.model.toJSON().cells.flatMap(c => c.outputs ?? [])"
    )
    assert not [o for o in outputs if o["output_type"] == "error" or o.get("name") == "stderr"]
    assert "5,000 of 5,000 waveforms" in str(outputs)
    assert float(re.search(r"within (\S+) keV", str(outputs))[1]) < 1
    page.locator(".nabviz-notice", has_text="simulated_beta.h5").scroll_into_view_if_needed()
    assert len(lab.column(page, "raw")) > 1000


def assert_every_tab_fits_a_narrow_window(page):
    """At 1024 pixels, with JupyterLab's sidebar open."""
    page.set_viewport_size({"width": 1024, "height": 900})
    cut_off = """tuner => [...tuner.querySelectorAll("button, input, select, .lm-TabBar-tabLabel")]
        .filter(part => part.offsetWidth && part.type !== "checkbox")
        .filter(part => part.getBoundingClientRect().right > tuner.getBoundingClientRect().right
            || (part.matches("input") ? part.offsetWidth < 30
                : part.scrollWidth > part.offsetWidth))
        .map(part => part.outerHTML)"""
    plots = {"Calibrate": "calibrate", "Noise": "noise_power", "Detector": "detector"}
    for title in page.locator(".nabviz-tabs .lm-TabBar-tab").all_inner_texts():
        lab.tab(page, title)
        page.locator(".nabviz-tabs > .widget-tab-contents .widget-html:visible").first.wait_for()
        assert page.locator(".nabviz").evaluate(cut_off) == [], title
        if title in plots:
            texts, spoilt = lab.labels(page, f"{plots[title]}_plot")
            assert len(texts) > 1
            # The pixels' numbers are exempt.
            assert [text for text in spoilt if not text.isdigit()] == []
    page.set_viewport_size({"width": 1440, "height": 900})


def test_from_a_line_to_a_report(server, page):
    folder, url = server
    lab.write_notebook(
        folder / "c.ipynb", "import nabviz\nnabviz.tune(settings=nabviz.Settings(rise=1500))"
    )
    lab.open_notebook(page, url("c.ipynb"))
    lab.run_cell(page, 0)
    page.locator(".nabviz-run").click()
    shows(page, "readout", "Done")
    page.locator(".nabviz").evaluate("tuner => tuner.scrollIntoView()")

    lab.tab(page, "Fit")
    lab.column(page, "fit", "counts")
    lab.tap(page, "fit_plot", 1125, 2, hold=600)
    shows(page, "fit-caption", "centre 1,12")
    lab.select(page, "fit", 2860, 3090, hold=600)
    wide = float(shows(page, "fit-caption", r"FWHM (\S+) ± \S+ ADC.*centre 3,01")[1])

    lab.tab(page, "Optimise")
    lab.column(page, "map", "fwhm")
    lab.tap(page, "map_plot", 4, 0.5)
    page.wait_for_function(
        "Math.abs(document.querySelector('.nabviz-rise input').value - 1000) < 90"
    )
    page.locator(".nabviz-optimise").click()
    assert float(shows(page, "optimum", r"FWHM (\S+) .*held back")[1]) < 0.7 * wide

    lab.tab(page, "Calibrate")
    lab.type_in(page, "calibrate-lines", "bi207, Sn-113, Cd-109")
    shows(page, "calibrate-caption", "7 of 7 channels")
    shift = page.locator(".nabviz-calibrate-shift-upper input")
    shift.press_sequentially("-31.6\n")  # Key by key, so that Enter follows at once.
    shows(page, "calibrate-caption", "shifted by −31.6 keV.*Zero ADC reads −3")
    lab.type_in(page, "calibrate-shift-upper", "")
    shows(page, "calibrate-caption", r"7 of 7 channels[^;]*$")
    lab.tab(page, "Fit")
    shows(page, "fit-caption", r"FWHM [01]\.\d+ ± \S+ keV.*centre 975\.[67]")
    for title, source, column in ("Inspect", "inspect", "counts"), ("Noise", "noise_power", "y"):
        lab.tab(page, title)
        assert lab.column(page, source, column)

    lab.tab(page, "Detector")
    pixels = {name: lab.column(page, "detector_pixels", name) for name in ("x", "y", "pixel")}
    at = pixels["pixel"].index(64)
    lab.tap(page, "detector_plot", pixels["x"][at], pixels["y"][at])
    shows(page, "detector-caption", "Channel 25 is picked")
    assert "64" in page.locator(".nabviz-channel option:checked").text_content()

    assert_every_tab_fits_a_narrow_window(page)

    lab.tab(page, "Share")
    page.get_by_text("Write report").click()
    shows(page, "share-caption", "Wrote .*report.html.* in channel 25")
    offline = page.context.browser.new_context(offline=True).new_page()
    requests, errors = [], []
    offline.on("request", lambda request: requests.append(request.url))
    offline.on("pageerror", lambda error: errors.append(error))
    offline.goto((folder / "report.html").as_uri())
    offline.locator("body.drawn").wait_for()
    assert lab.column(offline, "spectrum", "counts")
    assert re.search(r"975\.[67]", offline.locator("body").inner_text())
    offline.locator("canvas").first.scroll_into_view_if_needed()
    lab.select(offline, "spectrum", 900, 1100, hold=600)
    offline.wait_for_function(f"{lab.MODEL}('spectrum_x').start > 800")
    assert (
        [url for url in requests if not url.startswith(("file:", "data:", "blob:"))] == errors == []
    )


def test_two_gates_a_drag_and_a_box(server, page):
    folder, url = server
    first = "import nabviz\nnabviz.tune(nabviz.simulate('scintillator', 3000, length=700))"
    lab.write_notebook(folder / "shape.ipynb", first)
    lab.open_notebook(page, url("shape.ipynb"))
    lab.run_cell(page, 0)
    lab.tab(page, "Shape")
    for name in "long", "short":
        page.locator(".nabviz-shape-add select").select_option(label="Charge")
        page.locator(f".nabviz-shape-{name}-length").wait_for()
    page.wait_for_function(f"{lab.MODEL}('shape_2d_y_axis').axis_label === 'short / long'")
    page.locator(".nabviz").evaluate("tuner => tuner.scrollIntoView()")

    def pull(plot, start, end):
        page.mouse.move(*lab.on_screen(page, plot, *start))
        page.mouse.down()
        page.mouse.move(*lab.on_screen(page, plot, *end), steps=5)
        page.mouse.up()

    def time_in(name):
        return page.locator(f".nabviz-shape-{name} input").input_value()

    image = f"String({lab.MODEL}('shape_2d').data.image[0])"
    before = page.evaluate(image)
    opens, closes = (lab.column(page, "pulse_gates", end)[1] for end in ("left", "right"))
    pull("pulse_plot", (closes, 10), (30, 10))
    length = f"{30 - opens:g} ns"
    page.wait_for_function(
        "text => document.querySelector('.nabviz-shape-short-length input').value === text",
        arg=length,
    )
    page.wait_for_function(f"old => {image} !== old", arg=before)
    pull("shape_2d_plot", (8000, 0.7), (30_000, 0.85))
    line = shows(page, "shape-code", "nabviz.*")[0]

    gates = {
        name: nabviz.measurements.Charge(time_in(f"{name}-start"), time_in(f"{name}-length"))
        for name in ("long", "short")
    }
    waves = nabviz.simulate("scintillator", 3000, length=700)
    result = nabviz.process(waves, nabviz.Settings(measurements=gates))
    rows = eval(line, {"nabviz": nabviz, "result": result}).positions
    shows(page, "shape-count", f"^{len(rows)} in the box")
    assert len(rows) > 200
    assert (result.true_particle[rows] == 2112).mean() > 0.98


def test_tune_run_and_reload(server, page):
    folder, url = server
    lab.write_notebook(
        folder / "a.ipynb",
        "import nabviz\ntuner = nabviz.tune()\ntuner",
        "print('got', tuner.settings.rise, tuner.result.sizes['waveform'])",
    )
    lab.open_notebook(page, url("a.ipynb"))
    lab.run_cell(page, 0)
    shaped, raw = lab.column(page, "shaped"), lab.column(page, "raw")
    assert page.locator(".nabviz").bounding_box()["height"] < 700

    lab.drag(page, "rise", 0.4)
    changed(page, "shaped", shaped)
    assert int(page.locator(".nabviz-rise input").input_value()) > 500
    assert lab.column(page, "raw") == raw

    page.evaluate(f"{lab.MODEL}('time').setv({{start: 13, end: 15}})")
    changed(page, "raw", raw)
    lab.type_in(page, "rise-us", "1")
    page.wait_for_function("document.querySelector('.nabviz-rise input').value === '250'")
    assert page.evaluate(f"{lab.MODEL}('time').start") == 13
    lab.type_in(page, "decay", "1234.5")
    page.wait_for_function("document.querySelector('.nabviz-decay-us input').value === '4.938'")
    lab.type_in(page, "rise", "99999")
    shows(page, "notice", "largest rise that fits")

    page.locator(".nabviz-run").click()
    rate = shows(page, "readout", r"Done 5,000 of 5,000 .* on c.*?([\d,]+) waveforms/s")[1]
    assert int(rate.replace(",", "")) > 0
    assert lab.column(page, "rate")
    shows(page, "spectrum", "of the run, 5,000")
    lab.run_cell(page, 1)
    page.get_by_text("got 250 5000").wait_for()

    peak, energy = max(lab.column(page, "shaped")), shows(page, "waveform", r"Energy \S+")[0]
    counts = lab.column(page, "spectrum", "counts")
    lab.command(page, "docmanager:save")
    lab.open_notebook(page, url("a.ipynb"))
    shaped = lab.column(page, "shaped")
    assert max(shaped) == peak
    assert lab.column(page, "spectrum", "counts") == counts
    assert shows(page, "waveform", r"Energy \S+")[0] == energy
    assert page.locator(".nabviz-rise input").input_value() == "250"
    lab.drag(page, "rise", 0.6)
    changed(page, "shaped", shaped)
    assert page.locator(".nabviz-decay input").input_value() == "1234.5"

    # Another file moves every slider's range, which must not count as the user moving them.
    other = nabviz.simulate("beta", 50, length=900, output=folder / "other.h5")
    lab.type_in(page, "path", "other.h5")
    shows(page, "spectrum", "of all 50,")
    page.locator(".nabviz-next").click()
    page.wait_for_function("document.querySelector('.nabviz-index input').value === '1'")
    for name in "rise", "flat_top", "decay", "threshold":
        shown = float(page.locator(f".nabviz-{name} input").input_value())
        assert shown == getattr(nabviz.suggest(other), name)


def test_files_that_change_labels_at_the_edge_and_fast_typing(server, page):
    folder, url = server

    def save_pulses(name, *starts):
        time = np.arange(4000) - np.array(starts)[:, None]
        np.save(folder / name, np.where(time >= 0, 1000 * np.exp(-abs(time) / 1250), 0))

    save_pulses("early.npy", 150)
    lab.write_notebook(
        folder / "d.ipynb",
        "import nabviz\n"
        "settings = nabviz.Settings(rise=50, flat_top=20, decay=1250, threshold=50)\n"
        "nabviz.tune('early.npy', settings)",
        # The kernel is slow to take each value, as it is during a run.
        "import time\nfrom nabviz.ui.widgets.parts import *\n"
        "box, once, told = styled(entry(), 'box'), styled(entry(), 'once'), line('told')\n"
        "def tell(text): told.value += f'[{text}]'\n"
        "watch(box, lambda: time.sleep(0.2))\n"
        "on_enter(box, lambda: tell(box.value))\n"
        "watch(once, lambda: tell('changed'))\n"
        "on_enter(once, lambda: tell('again'), only_unchanged=True)\n"
        "row(box, once, button('Tell', lambda: tell(box.value)), told)",
    )
    lab.open_notebook(page, url("d.ipynb"))
    lab.run_cell(page, 0)
    lab.column(page, "pulse_labels")
    assert lab.labels(page, "shaped_plot") == (["1,000.0 ADC"], [])
    for start, end, expected in (0, 151, ["1,000.0 ADC"]), (0, 145, []):
        page.evaluate(f"{lab.MODEL}('time').setv({{start: {start}, end: {end}}})")
        assert lab.labels(page, "shaped_plot") == (expected, [])

    save_pulses("early.npy", 150, 160)
    page.locator(".nabviz-path input").press("Enter")
    shows(page, "notice", "2 × 4000")
    save_pulses("new.npy", 150, 160, 170)
    menu = page.locator(".nabviz-browse select")
    menu.hover()
    menu.select_option(label="new.npy")
    shows(page, "notice", "3 × 4000")
    assert menu.input_value().startswith("Open from")

    lab.run_cell(page, 1)
    page.locator(".nabviz-box input").press_sequentially("Bi-207\n, Sn-113")
    shows(page, "told", r"\[")
    page.get_by_role("button", name="Tell").click()
    page.locator(".nabviz-once input").press_sequentially("a\n\n")
    page.get_by_role("button", name="Tell").click()
    told = shows(page, "told", r"(\[.*?\]){5}")[0]
    assert told == "[Bi-207][Bi-207, Sn-113][changed][again][Bi-207, Sn-113]"


def test_stop_a_rerun_an_interrupt_and_a_restart_each_end_a_run(server, page):
    folder, url = server
    nabviz.simulate("beta", 2000, output=folder / "long.h5", compress=True)
    lab.write_notebook(
        folder / "b.ipynb",
        "import nabviz, threading\nwaves = nabviz.open(['long.h5'] * 500)",
        "tuner = nabviz.tune(waves, device='cpu')\ntuner",
        "print('runs:', sum(t.name == 'nabviz-run' for t in threading.enumerate()))",
        "import os, tempfile\nscratch = tempfile.TemporaryDirectory()\n"
        "daq = nabviz.simulate_daq(scratch.name, rate=1, seconds=600, length=100)\n"
        "print('kernel', os.getpid(), scratch.name)",
    )
    lab.open_notebook(page, url("b.ipynb"))
    lab.run_cell(page, 0)
    lab.run_cell(page, 1)
    page.locator(".nabviz-run").click()
    shows(page, "readout", r"Running .* s left")
    shows(page, "spectrum", "of the run, [1-9]")
    page.locator(".nabviz-stop").click()
    assert (
        0 < int(shows(page, "readout", r"Stopped ([\d,]+) of 1,000,000")[1].replace(",", "")) < 1e6
    )

    page.locator(".nabviz-run").click()
    shows(page, "readout", "Running")
    page.evaluate(f"void (window.oldTrace = new WeakRef({lab.MODEL}('raw')))")
    lab.run_cell(page, 1)
    lab.run_cell(page, 2)
    assert page.get_by_text(re.compile(r"runs: \d")).text_content().strip() == "runs: 0"
    lab.column(page, "spectrum", "counts")
    page.wait_for_function("Bokeh.documents.length === 3")  # Traces, spectrum and rate, once each.
    page.request_gc()
    assert page.evaluate("oldTrace.deref() === undefined")

    page.locator(".nabviz-run").click()
    shows(page, "readout", "Running")
    lab.command(page, "notebook:interrupt-kernel")  # While no cell is busy.
    shows(page, "readout", "Stopped")

    lab.run_cell(page, 3)
    _, pid, scratch = page.get_by_text(re.compile(r"kernel \d+ /")).text_content().split()
    assert Path(scratch).exists()
    page.locator(".nabviz-run").click()
    shows(page, "readout", "Running")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel().then(() => 0)")
    assert not Path("/proc", pid).exists()
    assert not Path(scratch).exists()  # A kernel that had to be killed would have left it.
