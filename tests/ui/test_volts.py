"""Samples that a file gives in volts are not called ADC."""

import re
from pathlib import Path

import numpy as np
import pytest

import nabviz
from nabviz.analysis import Calibration, by_channel, calibrate, noise_spectrum, select
from tests.support.driver import everything
from tests.support.makers import SETTINGS, noisy, record

IN_VOLTS = SETTINGS.replace(threshold=0.025, rise=100, flat_top=20)


def write(path, heading, count=1):
    heights = np.resize([500, 1500], count)
    samples = noisy([record((500, height), length=1000) for height in heights]) / 1000
    lines = (f"{4e-9 * k:.9g},{value:.4f}" for row in samples for k, value in enumerate(row))
    Path(path).write_text(heading + "\n" + "\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize(
    ("heading", "unit"),
    [
        ("time (s),CH1 (V)", "V"),
        ("TIME_s,CH1_MV", "mV"),
        ("time [s],amplitude [uV]", "µV"),
        ("x-axis,1\nsecond,Volt", "V"),
        ("Time,Channel A\n(s),(mV)", "mV"),
        ("Vertical Units,V\nHorizontal Units,s\nTIME,CH1", "V"),
        ("time (s),adc", "ADC"),
        ("time (s),v", "ADC"),
        ("Bias 30 V\ntime (s),adc", "ADC"),
    ],
)
def test_the_unit_is_the_file_s(tmp_path, heading, unit):
    assert nabviz.open(write(tmp_path / "a.csv", heading)).unit == unit


def test_a_lecroy_writes_volts(real):
    assert nabviz.process(real / "scope_lecroy.csv").energy.units == "V"


def test_volts_and_millivolts_do_not_open_together(tmp_path):
    paths = [write(tmp_path / f"{unit}.csv", f"time (s),CH1 ({unit})") for unit in ("V", "mV")]
    with pytest.raises(nabviz.InputError, match="the unit is V in .* but mV"):
        nabviz.open(paths)


def test_the_unit_reaches_results_files_and_every_tab(tune):
    waves = nabviz.open(write("a.csv", "time (s),CH1 (V)", 80))
    result = nabviz.process(waves, IN_VOLTS, output="a.nc")
    nabviz.save_waveforms(waves, "few.h5")
    for each in nabviz.load("a.nc"), nabviz.shape("few.h5", IN_VOLTS):
        assert {each[name].units for name in ("energy", "noise", "baseline", "pulse_energy")} == {
            "V"
        }
    assert noise_spectrum(waves, IN_VOLTS).rms.units == by_channel(result).noise.units == "V"
    assert len(select(result, energy=(1, 2))) == 40
    calibrate(result, [500, 1500]).save("c.toml")
    calibration = Calibration.load("c.toml")
    assert re.match(r"keV = \S+ × V", calibration.describe())
    for each in None, calibration:
        nabviz.report(result, "a.html", calibration=each, overwrite=True)
        page = re.sub(r"<script.*?</script>", "", Path("a.html").read_text(), flags=re.DOTALL)
        assert not re.search(r"\bADC\b", page)

    ui = tune(waves, IN_VOLTS)
    for title in "Fit", "Inspect", "Noise", "Detector", "Flight", "Share":
        ui.tab(title)
    for widget in everything(ui.tuner):
        shown = getattr(widget, "frame", None) or getattr(widget, "value", "")
        assert "ADC" not in str(shown)
    assert ui.shown("raw_y_axis") == {"axis_label": "Raw (V)"}
