"""Calibration under a bias voltage, where electrons arrive with less energy."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest

import nabviz
from nabviz import InputError, NabvizWarning, Settings, SettingsError
from nabviz.analysis import Calibration, calibrate, coincidences
from nabviz.analysis.calibration import calibration as calibration_module
from nabviz.analysis.calibration import from_spectrum
from nabviz.cli import main
from nabviz.errors import AnalysisError
from nabviz.simulation import events
from tests.support.toy_spectra import EMITTED, spectrum

SHIFTS = {"upper": -31.6, "lower": -3.3}
SOURCES = "Bi-207, Sn-113"
SETTINGS = Settings(rise=400, flat_top=50, decay=1250, baseline_length=700)
UPPER_CENTRE = 25  # The channel of pixel 64.


def toy(electrons, shift, photons=None, gain=0.33):
    """ADC of a detector at which the `electrons` arrive shifted, and the `photons` do not."""
    lines = {kev + shift: share for kev, share in electrons.items() if kev + shift > 0}
    return spectrum(np.random.default_rng(0), lines | (photons or {}), 20_000, lambda _: 2) / gain


def biased_source(folder):
    """A simulated source run for each detector, with three pixels in each, as two files."""
    with pytest.MonkeyPatch.context() as patch:
        emitted = events.SOURCE_LINES
        for seed, (name, shift) in enumerate(SHIFTS.items()):
            pixels = np.array([64, 51, 51, 51, 52, 52, 52]) + 127 * (name == "lower")
            patch.setattr(events, "SOURCE_LINES", {e + shift: w for e, w in emitted.items()})
            patch.setattr(events, "_CENTRE_AND_RING", pixels)
            nabviz.simulate("source", 1500, length=2500, seed=seed, output=folder / f"{name}.h5")
    return [folder / f"{name}.h5" for name in SHIFTS]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return biased_source(tmp_path_factory.mktemp("biased"))


@pytest.fixture(scope="module")
def both(files):
    return nabviz.process(files, SETTINGS, device="cpu")


@pytest.fixture(scope="module")
def upper(both):
    return both.isel(waveform=(both.pixel < 1000).values)


def assert_true_to_the_simulation(calibration, result):
    assert calibration(0, result.channel) == pytest.approx(0, abs=1)
    assert calibration.gain(result.channel) == pytest.approx(result.true_gain.values, rel=0.01)


def test_a_real_nab_spectrum(real):
    low, counts = np.loadtxt(real / "nab_bi207_upper.csv", delimiter=",", skiprows=1).T
    adc = np.repeat(low + 0.5, counts.astype(int))
    for lines in "Bi-207", "Bi-207, Sn-113, Cd-109, Ce-139", [481.7, 975.7]:
        calibration = calibrate(adc, lines, shift=-31.6)
        assert calibration(0) == pytest.approx(0, abs=3)
        assert calibration.gain() == pytest.approx(2.97, abs=0.01)
    with pytest.warns(NabvizWarning, match="Zero ADC reads 30 keV.*about −30 keV; pass shift="):
        calibrate(adc, "Bi-207")


def test_protons_stay_in_their_window_only_with_the_shift(upper):
    beta = nabviz.process(nabviz.simulate("beta", 1000, length=2500), SETTINGS, device="cpu")
    protons = np.count_nonzero(beta.daq_hit_type == 0)
    centre = upper.isel(waveform=(upper.pixel == 64).values)
    pairs = coincidences(beta, calibration=calibrate(centre, SOURCES, shift=-31.6))
    assert np.count_nonzero(beta.daq_hit_type[pairs.proton_waveform] == 0) > 0.9 * protons
    assert pairs.proton_energy.median() == pytest.approx(20, abs=1)
    with pytest.warns(NabvizWarning, match="Zero ADC reads 3[12] keV.*proton.*shift="):
        unshifted = calibrate(centre, SOURCES)
    with pytest.warns(NabvizWarning, match="no pairs.*Nab proton.*shift"):
        assert coincidences(beta, calibration=unshifted).sizes["pair"] == 0


@pytest.mark.parametrize("module", [calibration_module, from_spectrum])
def test_the_examples_in_the_docstrings(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(module)
    assert failed == 0 < attempted


def test_photons_are_not_shifted():
    adc = toy(EMITTED["Cd-109"] | EMITTED["Sn-113"], -31.6, {22.1: 40, 661.7: 20})
    calibration = calibrate(adc, "Cd-109, Sn-113, Cs-137", shift=-31.6)
    assert calibration([0, 1000]) == pytest.approx([0, 330], abs=0.2)
    head, rows = calibration.table()
    assert head[:3] == ["Emitted (keV)", "Shift (keV)", "Deposited (keV)"]
    assert rows[0][:3] == ["22.10", "+0.00", "22.10"]
    assert rows[1][:3] == ["62.52", "-31.60", "30.92"]
    assert rows[-1][:3] == ["661.66", "+0.00", "661.66"]
    assert calibration.describe().endswith("electron lines shifted by −31.6 keV")


@pytest.mark.parametrize("shift", [-31.6, 30])
def test_numbers_are_electrons_and_those_that_are_stopped_are_left_out(shift):
    lines = [25, 31.6, 200, 450, 800]
    calibration = calibrate(toy(dict.fromkeys(lines, 1), shift), lines, shift=shift)
    arriving = [kev + shift for kev in lines if kev + shift > 0]
    assert calibration.lines.energy.values == pytest.approx(arriving)
    assert calibration([0, 1000]) == pytest.approx([0, 330], abs=0.2)


def test_a_shift_that_moves_no_matched_line_is_refused():
    with pytest.raises(AnalysisError, match="match only photon lines"):
        calibrate(toy({}, 0, {569.7: 98, 1063.7: 50, 1770.2: 4}), "Bi-207", shift=-31.6)


def test_a_failure_without_a_shift_names_it():
    adc = toy({126.9: 18, 159.6: 2.4, 164.5: 0.5}, -31.6)
    with pytest.raises(AnalysisError, match=r"bias voltage .* pass shift="):
        calibrate(adc, "Ce-139")
    assert calibrate(adc, "Ce-139", shift=-31.6)(0) == pytest.approx(0, abs=0.5)


@pytest.mark.parametrize(
    ("lines", "shift", "error", "why"),
    [
        ("Th-228, Co-60", -31.6, SettingsError, "none in Co-60 or Th-228"),
        ("Bi-207", -30_000, SettingsError, "stops every electron line"),
        ("Bi-207", np.nan, SettingsError, "must be a number of keV"),
        ("Bi-207", "30 kV", SettingsError, "must be a number of keV"),
        ("Bi-207", True, SettingsError, "must be a number of keV"),
        ("Bi-207", {1: np.inf}, SettingsError, "must be a number of keV"),
        ("Bi-207", [-31.6, -3.3], SettingsError, "one number of keV or a dict"),
        ("Bi-207", {"top": -31.6}, SettingsError, "not to 'top'"),
        ("Bi-207", {"upper": -31.6, 3: 0}, SettingsError, "either channels or detectors"),
        ("Bi-207", {}, SettingsError, "either channels or detectors"),
        ("Bi-207", {1: -31.6}, SettingsError, "no value for these channels: 2;"),
        ("Bi-207", SHIFTS, InputError, "Nab's pixel numbers"),
    ],
)
def test_bad_shifts(lines, shift, error, why):
    with pytest.raises(error, match=why):
        calibrate([1.0, 2.0], lines, channel=[1, 2], shift=shift)


def test_a_shift_for_each_detector_or_channel(both, tmp_path):
    kev = np.where(both.pixel < 1000, -31.6, -3.3)
    for shift in SHIFTS, dict(zip(both.channel.values, kev, strict=True)):
        made = calibrate(both, SOURCES, channel=True, shift=shift)
        assert_true_to_the_simulation(made, both)
    made.save(tmp_path / "c.toml")
    loaded = Calibration.load(tmp_path / "c.toml")
    assert loaded.lines.identical(made.lines)
    assert loaded.describe().endswith("shifted by −31.6 or −3.3 keV")
    head, rows = loaded.table()
    shown = {int(row[0]): float(row[head.index("Shift (keV)")]) for row in rows}
    assert shown == shift


def test_one_shift_for_both_detectors_warns_of_the_other(both):
    with pytest.warns(NabvizWarning, match="Zero ADC reads −2[89].*about −[34]") as told:
        calibrate(both, SOURCES, channel=True, shift=-31.6)
    named = re.search(r"in channels ([\d, ]+),", str(told[0].message))[1].split(", ")
    assert set(map(int, named)) == set(both.channel.values[both.pixel > 1000])


def test_one_curve_needs_one_shift(both, upper):
    with pytest.raises(SettingsError, match=r"different shifts.*pass channel=True"):
        calibrate(both, SOURCES, shift=SHIFTS)
    with pytest.raises(SettingsError, match="no value for the lower detector"):
        calibrate(both, SOURCES, channel=True, shift={"upper": -31.6})
    with pytest.raises(InputError, match="needs the energies' channels"):
        calibrate(both.energy, SOURCES, shift=SHIFTS)
    assert calibrate(upper, SOURCES, shift=SHIFTS)(0) == pytest.approx(0, abs=1)


def test_a_channel_of_no_known_detector_gets_no_guessed_shift(upper):
    unmapped = upper.assign(pixel=upper.pixel.where(upper.channel != UPPER_CENTRE, -1))
    with pytest.warns(NabvizWarning, match="channel 25: The pixel map does not tell its detector"):
        calibration = calibrate(unmapped, SOURCES, channel=True, shift=SHIFTS)
    assert (list(calibration.failed), len(calibration.channels)) == ([UPPER_CENTRE], 2)
    with pytest.raises(SettingsError, match="detector of channel 25"):
        calibrate(unmapped, SOURCES, shift=SHIFTS)
    alike = calibrate(unmapped, SOURCES, channel=True, shift=dict.fromkeys(SHIFTS, -31.6))
    assert_true_to_the_simulation(alike, upper)


def test_a_saved_calibration_with_a_large_offset_warns_when_loaded(tmp_path):
    old = (Path(__file__).parents[1] / "data" / "calibration_v1.toml").read_text()
    (tmp_path / "c.toml").write_text(old.replace("[1.0, 0.25,", "[31.0, 0.25,"))
    with pytest.warns(NabvizWarning, match="reads 31 keV in channel 3,.*shift= in Python"):
        assert Calibration.load(tmp_path / "c.toml")(0, 3) == 31


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """Runs the command. Gives its status, its messages, and the page's calibration and header."""
    pytest.importorskip("bokeh")
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["report", *map(str, arguments), "-o", "r.html", "--overwrite"])
        page = Path("r.html").read_text() if not ended.value.code else ""
        part = page.partition('<section id="calibration">')[2].partition("</section>")[0]
        part += page.partition("<header")[2].partition("</header>")[0]
        return ended.value.code, capsys.readouterr().err, part

    return run


@pytest.mark.filterwarnings("always::nabviz.errors.NabvizWarning")
def test_the_command(report, files):
    SETTINGS.save("s.toml")
    usual = "--lines", SOURCES, "--settings", "s.toml", "--device", "cpu"
    detectors = "--shift", "upper=-31.6", "--shift", "lower=-3.3"
    status, told, page = report(*files, *usual, *detectors, "--per-channel")
    assert (status, told) == (0, "")
    assert "shifted by −31.6 or −3.3 keV" in page
    assert "add --per-channel" in report(*files, *usual, *detectors)[1]
    status, told, page = report(files[0], *usual, "--shift", "-31.6")
    assert (status, told) == (0, "")
    assert "944.05" in page
    status, told, page = report(files[0], *usual)
    assert re.fullmatch(r"nabviz: warning: Zero ADC reads 3\d keV.*add --shift .*\n", told)
    assert page.count("Zero ADC reads 3") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--shift -31.6", "--shift needs --lines"),
        ("--lines Bi-207 --shift -31.6 --shift -3.3", "Give one --shift"),
        ("--lines Bi-207 --shift upper=1 --shift upper=2", "Give one --shift"),
        ("--lines Bi-207 --shift upper=low", "must be a number"),
        ("--lines Th-228 --shift -31.6", "only electron lines"),
    ],
)
def test_the_command_refuses_before_it_reads(report, arguments, message):
    status, told, _ = report("absent.h5", *arguments.split())
    assert status == 1
    assert message in told


def test_the_tab(tune, files, both):
    ui = tune(files, SETTINGS, device="cpu")
    ui.tab("Calibrate")

    def press(**boxes):
        for name, text in boxes.items():
            ui[f"calibrate-shift-{name}"].value = text
        ui["calibrate-go"].click()
        return ui.text("calibrate-caption")

    ui["calibrate-lines"].value = SOURCES
    assert re.search(r"Zero ADC reads 3\d.* enter that value in the Shift box", press())
    assert "must be a number of keV" in press(upper="minus")
    caption = press(upper="−31,6", lower="-3.3 keV")
    assert "shifted by −31.6 or −3.3 keV" in caption
    assert "Zero ADC" not in caption
    assert_true_to_the_simulation(ui.tuner.calibration, both)
    assert {"332.2", "450.1"} <= set(ui.plotted("calibrate_marks", "text"))
    ui["calibrate-each"].value = False
    assert "tick Each channel" in press()


def test_the_tab_has_one_box_where_there_is_no_pixel_map(tune, files):
    waves = nabviz.open(files[0])
    centre = waves[waves.headers.pixel == 64]
    ui = tune(np.asarray(centre), SETTINGS, device="cpu")
    ui.tab("Calibrate")
    ui["calibrate-shift-all"].value = "-31.6"
    ui["calibrate-go"].click()
    assert "would suit Bi-207" in ui.text("calibrate-caption")
    ui["calibrate-lines"].value = SOURCES
    ui["calibrate-go"].click()
    ui.settle()
    assert ui.tuner.calibration(0) == pytest.approx(0, abs=1)
