"""The monitor, driven from Python and once in a browser."""

import re
import subprocess
import sys
import threading
from importlib.util import find_spec

import numpy as np
import pytest
import xarray as xr

import nabviz
from nabviz.analysis.detector.channels import channel_rates
from nabviz.analysis.live import HISTORY_SECONDS, Flow
from nabviz.runs.progress import Inflow, Progress
from tests.conftest import need
from tests.support import lab
from tests.support.driver import Driver
from tests.support.makers import SETTINGS
from tests.support.runs import assert_is_the_run, make_run, records, until

pytest.importorskip("ipywidgets")


class Watched(Driver):
    def settle(self):
        pass

    def until(self, name, words):
        until(lambda: words in self.text(name), 60)


@pytest.fixture
def monitor():
    made = []

    def make(*arguments, **options):
        made.append(nabviz.monitor(*arguments, device="cpu", **options))
        return Watched(made[-1])

    yield make
    for each in made:
        each.close()
        assert each.run is None or each.run.wait(0)
    assert not [
        t for t in threading.enumerate() if t.name.startswith(("nabviz-widget", "nabviz-watcher"))
    ]


def test_it_follows_a_growing_file_and_starts_again(monitor, tmp_path):
    (tmp_path / "in").mkdir()
    ui = monitor(tmp_path / "in", SETTINGS, tmp_path / "out")
    ui.until("readout", "Waiting for the first file")
    (path,) = make_run(tmp_path / "in", [50])
    ui.until("rolling", "latest 50 ")
    with path.open("ab") as file:
        file.write(records(50, 50))
    ui.until("readout", "Live · 100 waveforms of 1 file on cpu")
    assert "backlog" in ui.text("lag")
    ui["stop"].click()
    ui.tuner.wait()
    assert "Stopped" in ui.text("readout")
    assert "simulated" not in ui.text("notice")
    assert not re.search(r"\d", ui.text("lag") + ui.text("flow"))
    assert ui.text("notice").startswith("No longer following")
    assert "before the stop" in ui.text("rates")
    result = nabviz.load(tmp_path / "out")
    assert_is_the_run(result, [100])
    assert f"{int((result.flags & 31 > 0).sum())} flagged" in ui.text("rolling")
    assert "no pixel map" in ui.text("rates")
    # Five channels take turns, 4 µs apart.
    np.testing.assert_allclose(ui.plotted("detector_bars", "value"), [50e3] * 5, rtol=0.02)
    ui.gesture("tap", "channels_plot", 3.5, 1)
    assert "last 20 in channel 3 ·" in ui.text("rolling")
    ui["start"].click()
    ui.until("readout", "(1 reused)")


def test_pixels_and_a_bad_file(monitor, tmp_path):
    waves = nabviz.simulate("source", 300, length=1000, output=tmp_path / "Run1_0.h5")
    (tmp_path / "Run1_1<i>.h5").write_bytes(b"not HDF5")
    ui = monitor(tmp_path, until_quiet=0.1)
    ui.tuner.wait()
    assert "Run1_1<i>.h5" in ui.text("troubles")
    assert ui.text("notice").endswith("(simulated)")
    rates = dict(zip(*(ui.plotted("detector_pixels", c) for c in ("pixel", "value")), strict=True))
    seconds = np.ptp(waves.headers.timestamp.values) / 1e9 * len(waves) / (len(waves) - 1)
    assert rates[64] == pytest.approx(int((waves.headers.pixel == 64).sum()) / seconds)
    assert np.isnan(rates[1])


def test_errors_are_shown_in_place(monitor, tmp_path):
    ui = monitor(tmp_path / "in", nabviz.Settings(rise=5000))
    assert "There is no folder" in ui.text("notice")
    assert ui.tuner.run is None
    (tmp_path / "in").mkdir()
    ui["start"].click()
    make_run(tmp_path / "in", [1000])
    ui.tuner.wait()
    assert "Failed" in ui.text("readout")
    assert "rise" in ui.text("notice")


@pytest.mark.parametrize("part", ["plots.lag_frame", "RecentPanel.show"])
def test_a_run_that_cannot_be_drawn_has_failed(monitor, tmp_path, monkeypatch, part):
    monkeypatch.setattr(f"nabviz.ui.widgets.monitoring.{part}", lambda *_: 1 / 0)
    ui = monitor(tmp_path, SETTINGS)
    ui.tuner.wait()
    assert ui.text("readout").startswith("Failed")
    assert "ZeroDivisionError" in ui.text("notice")
    monkeypatch.undo()
    ui["start"].click()
    ui.until("readout", "Waiting for the first file")


def test_a_mistyped_option_is_raised(tmp_path):
    with pytest.raises(TypeError, match="devise"):
        nabviz.monitor(tmp_path, devise="cpu")


def test_python_can_exit_while_it_follows(tmp_path):
    code = f"import nabviz; nabviz.monitor({str(tmp_path)!r}, device='cpu')"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=100)


@pytest.mark.parametrize("second_starts_at", [0, 1e9])
def test_rates_survive_a_clock_that_restarts(second_starts_at):
    times = np.arange(1000) * 1e6
    columns = {"timestamp": np.r_[times, times + second_starts_at], "channel": np.arange(2000) % 4}
    recent = xr.Dataset({k: ("waveform", v.astype(int)) for k, v in columns.items()})
    np.testing.assert_allclose(channel_rates(recent).rate, 250, rtol=0.01)
    unclocked = recent.drop_vars("timestamp").assign_attrs(seconds=5)
    np.testing.assert_allclose(channel_rates(unclocked).rate, 100)


def test_the_history_is_bounded_and_counts_only_what_was_filtered():
    flow = Flow()
    for t in range(1, 500):
        done, reused = 70 * min(t, 450) + 9999 * (t > 400), int(t > 400)
        flow.add(Progress(done, done, t, 0, 0, 0, "", files_reused=reused, inflow=Inflow(70, 0, 0)))
    assert len(flow.moments) == HISTORY_SECONDS + 1
    assert max(moment.filtered for moment in flow.moments) == 70
    assert (flow.moments[-1].filtered, flow.quiet_seconds) == (0, 49)


@pytest.mark.browser
def test_a_menu_shows_any_measured_column(monitor, tmp_path):
    make_run(tmp_path / "in", [50])
    own = {"height": nabviz.measurements.Height(), "minus": lambda batch: -batch.energy}
    ui = monitor(tmp_path / "in", SETTINGS.replace(measurements=own), tmp_path / "out")
    ui.until("rolling", "latest 50 ")
    ui["stop"].click()
    ui.tuner.wait()
    assert ui["column-menu"].options == ("energy", "height", "minus")
    trusted = nabviz.analysis.select(nabviz.load(tmp_path / "out")).result
    for name in "minus", "height":
        ui["column-menu"].value = name
        values, counts = trusted[name].dropna("waveform"), ui.plotted("rolling", "counts")
        assert f"· {50 - len(values)} left out" in ui.text("rolling")
        assert sum(counts) == len(values)
        assert np.average(ui.plotted("rolling", "left"), weights=counts) == pytest.approx(
            float(values.mean()), rel=0.02
        )


def test_in_a_browser(tmp_path):
    need("browser", lab.chromium() and find_spec("playwright"), "needs Chromium and playwright")
    nabviz.simulate("beta", 500, length=1000, output=tmp_path / "in" / "Run1_0.h5")
    cells = (
        "import nabviz\nmade = []",
        "made.append(nabviz.monitor('in', device='cpu'))\nmade[-1]",
        "print('ended:', [each.run.wait(0) for each in made])",
    )
    lab.write_notebook(tmp_path / "m.ipynb", *cells)
    with lab.jupyter_lab(tmp_path) as url, lab.browser_page(1280) as page:
        lab.open_notebook(page, url("m.ipynb"))
        for cell in 0, 1, 1, 2:
            lab.run_cell(page, cell)
        page.get_by_text("ended: [True, False]").wait_for()
        nabviz.simulate("beta", 200, length=1000, output=tmp_path / "in" / "Run1_1.h5")
        page.locator(".nabviz-readout", has_text="700 waveforms of 2 files").wait_for()
        assert sum(lab.column(page, "rolling", "counts")) > 100
        assert len(lab.column(page, "detector_pixels", "value")) == 254
        assert max(lab.column(page, "flow", "filtered")) > 0
        page.locator(".nabviz-stop").click()
        page.locator(".nabviz-readout", has_text="Stopped").wait_for()
        assert not re.search(r"Lag \d|backlog|latest|Following", page.inner_text(".nabviz"))
        page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
