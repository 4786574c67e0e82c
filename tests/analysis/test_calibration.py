"""Calibration: against toy spectra with known curves, the simulator's gains, and real germanium."""

import re
from pathlib import Path

import numpy as np
import pytest

import nabviz
from nabviz import InputError, NabvizWarning, OutputError, Settings, SettingsError
from nabviz.analysis import Calibration, calibrate
from nabviz.analysis.calibration.lines import lines_of
from nabviz.analysis.peaks.search import find_peaks
from nabviz.errors import AnalysisError
from tests.support.toy_spectra import EMITTED, outcome, rates, spectrum

FIXTURE = Path(__file__).parents[1] / "data" / "calibration_v1.toml"
NAB_SOURCES = "Bi-207, Sn-113, Cd-109"


def toy(lines, count=5000, fwhm=3.0, seed=0, **options):
    """keV. `lines` is a source, or energies of equal strength; `fwhm` is in keV."""
    lines = EMITTED[lines] if isinstance(lines, str) else dict.fromkeys(lines, 1)
    return spectrum(np.random.default_rng(seed), lines, count, lambda _: fwhm, **options)


@pytest.fixture(scope="module")
def waves():
    return nabviz.sample("source")


@pytest.fixture(scope="module")
def source(waves):
    """Each channel has its true decay. With one for all, a filter's gain is off by up to 0.5%."""
    decays = zip(waves.headers.channel.values, waves.headers.true_decay.values, strict=True)
    channels = {int(channel): {"decay": float(decay)} for channel, decay in decays}
    return nabviz.process(waves, Settings(channels=channels), device="cpu")


@pytest.mark.parametrize(
    "spelling",
    [
        "Bi-207, Sn-113; 661.7",
        ["207Bi", "sn113", 661.7],
        "\ufeff bi 207\r\n113-SN\t661,7 keV\n",
        "²⁰⁷Bi + tin-113 and 0.6617 MeV",
        "BI207,SN_113,661.7,661.7,975.7",
        np.array(["Bi-207", "Sn-113", "661.7"]),
        "['Bi-207', 'Sn-113', 661.7]",
    ],
)
def test_lines_as_people_type_them(spelling):
    wanted = [*lines_of("Bi-207"), *lines_of("Sn-113"), *lines_of(661.7)]
    assert [k.energy for k in lines_of(spelling)] == pytest.approx(sorted(k.energy for k in wanted))


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        ("", "Give lines"),
        ("Am-241", "neither an energy"),
        ("Bi-2070", "neither an energy"),
        ("583,2614", "one energy or two"),
        ("1,173.2 1,332.5", "one energy or two"),
        ([583.2, -1], "positive"),
        ([583.2, np.nan], "must be a number"),
        (None, "must be a number"),
        (range(1, 10**9), "at most 100"),
    ],
)
def test_bad_lines(lines, why):
    with pytest.raises(SettingsError, match=why):
        calibrate(toy("Co-60"), lines)


def test_peaks_have_their_centres_widths_and_counts():
    lines = [100, 700, 712, 2000]
    peaks = find_peaks(toy(lines, 40_000, continuum=0.5))
    nearest = np.abs(peaks.centre[:, None] - lines).argmin(0)
    assert peaks.centre[nearest] == pytest.approx(lines, abs=0.1)
    assert peaks.fwhm[nearest] == pytest.approx(3, rel=0.06)
    assert peaks.counts[nearest] == pytest.approx(5000, rel=0.06)


@pytest.mark.parametrize(
    ("name", "count", "fwhm", "gain"),
    [
        ("Th-228", 600, 1.5, 0.065),
        ("Th-228", 1_000_000, 1.5, 0.065),
        ("Bi-207", 2000, 3, 1500),  # Volts.
        ("Sn-113", 2000, 3, 0.33),
        ("Cd-109", 5000, 1.5, 1e-5),
        ("Co-60", 20_000, 70, 2),
        ("Cs-137", 2000, 50, 2),
    ],
)
def test_any_scale_and_resolution(name, count, fwhm, gain):
    calibration = calibrate(toy(name, count, fwhm) / gain, name)
    kev = np.array(list(EMITTED[name]))
    assert calibration(kev / gain) == pytest.approx(kev, abs=0.15 * fwhm)
    assert calibration.gain() == pytest.approx(gain, rel=0.005)


def test_absent_lines_unlisted_peaks_and_whole_adc_counts():
    adc = np.round((toy([122, 344, 511, 779, 1408, 1461], 200_000, fwhm=5) - 12) / 0.8).astype("u2")
    calibration = calibrate(adc, [122, 245, 344, 779, 964, 1408])
    assert calibration.lines.energy.values.tolist() == [122, 344, 779, 1408]
    assert calibration([0, 1000]) == pytest.approx([12, 812], abs=0.1)


def test_broad_peaks_that_overlap_do_not_tilt_the_line():
    calibration = calibrate(toy("Co-60", 20_000, fwhm=100), "Co-60")
    assert calibration([0, 662]) == pytest.approx([0, 662], abs=15)


def test_one_line_goes_through_the_origin():
    calibration = calibrate(toy([1460.8]) * 3, 1460.8)
    assert calibration(0) == 0
    assert calibration(3000) == pytest.approx(1000, abs=0.1)
    assert "none to spare" in repr(calibration)


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("cerium-139", {126.9: 18, 159.6: 2.4, 164.5: 0.5}),
        ("139Ce", {33.3: 64, 37.8: 12, 165.9: 40}),  # In germanium.
        ("Bi-207", {56.0: 1.8, 68.2: 1, 481.7: 1.5, 553.8: 0.44, 975.7: 7, 1047.8: 1.8}),
        ("Th-228", {238.6: 44, 583.2: 20, 1592.5: 3, 1620.5: 1, 2103.5: 3, 2614.5: 15}),
    ],
)
def test_weak_lines_auger_groups_and_escape_peaks_are_matched(name, lines):
    kev = spectrum(np.random.default_rng(0), lines, 50_000, lambda _: 1.5)
    calibration = calibrate(kev / 0.4, name)
    assert calibration.lines.energy.values == pytest.approx(list(lines), abs=0.15)
    assert calibration.lines.centre.values * 0.4 == pytest.approx(list(lines), abs=0.15)


def test_bismuth_in_germanium_is_not_taken_for_its_electrons():
    calibration = calibrate(toy([569.7, 1063.7, 1770.2], fwhm=2) / 0.4, "Bi-207")
    assert calibration([0, 2500]) == pytest.approx([0, 1000], abs=0.2)


def test_a_quadratic_and_its_inverse():
    lines = [122, 344, 779, 1112, 1408]

    def adc_of(kev):
        return 3 * kev * (1 - 0.03 * kev / 1408)

    adc = adc_of(toy(lines, 20_000, fwhm=2))
    with pytest.warns(NabvizWarning, match="misses a line .* try a quadratic"):
        straight = calibrate(adc, lines)
    assert straight.lines.residual.values == pytest.approx(
        straight(adc_of(np.array(lines))) - lines, abs=0.1
    )
    curved, kev = calibrate(adc, lines, degree=2), np.linspace(100, 1400, 9)
    assert curved(adc_of(kev)) == pytest.approx(kev, abs=0.3)
    assert curved(curved.to_adc(kev)) == pytest.approx(kev, abs=1e-9)
    with pytest.raises(AnalysisError, match="needs three lines, and only 2"):
        calibrate(toy("Co-60"), [1173.2, 1332.5, 2505.7], degree=2)


@pytest.mark.parametrize(
    ("energies", "lines", "why"),
    [
        (
            toy([200, 400, 800]),
            [500, 1000],
            r"ambiguous: either 500.0 keV is at .*, or .*add another line",
        ),
        (np.r_[toy("Bi-207"), 1.1 * toy("Bi-207", seed=1)], "Bi-207", "ambiguous"),
        (toy("Co-60"), "Cs-137", "ambiguous: 661.657 keV could be any"),
        (toy("Bi-207"), "Th-228", "do not match"),
        (toy([661.7]), "Co-60", "Only one peak"),
        (np.r_[toy([20]), np.linspace(0, 780, 20_000)], "Cs-137", "Too many events lie above"),
        (np.random.default_rng(0).exponential(100, 5000), "Cs-137", "No peak"),
        (-toy("Co-60"), "Co-60", "No peak"),
        ([], "Co-60", "No peak"),
        ([np.nan, np.inf, 5.0], "Co-60", "No peak"),
    ],
)
def test_what_cannot_be_known_is_refused(energies, lines, why):
    with pytest.raises(AnalysisError, match=why):
        calibrate(energies, lines)


@pytest.mark.parametrize(
    ("case", "least_right"),
    [("source", 10), ("list", 11), ("two lines", 9), ("shifted", 13)],
)
def test_random_spectra_are_right_or_refused(case, least_right):
    outcomes = rates(case, range(16))
    assert outcomes["right"] >= least_right
    assert outcomes["wrong"] == 0


def test_a_wrong_source_is_refused_for_spectra_that_the_right_source_calibrates():
    assert rates("wrong source", range(16)) == {"refused": 16}
    corrected = [outcome("wrong source", seed, corrected=True) for seed in range(16)]
    assert corrected.count("right") >= 10
    assert "wrong" not in corrected


@pytest.mark.parametrize("lines", [NAB_SOURCES, "Bi-207", [363.8, 975.7], [62.5, 481.7, 975.7]])
def test_simulated_gains_come_back(source, lines):
    calibration = calibrate(source, lines, channel=True)
    assert len(calibration.channels) == 7
    assert calibration.gain(source.channel) == pytest.approx(source.true_gain.values, rel=0.002)
    assert np.nanmedian(np.abs(calibration(source) - source.true_energy.values)) < 0.6
    assert calibration.settings == Settings.from_result(source)


def test_mixed_channels_give_the_dominant_curve(source):
    gain = calibrate(source, NAB_SOURCES).gain()
    assert gain == pytest.approx(source.true_gain.values[source.pixel == 64][0], rel=0.002)


def test_a_channel_that_fails_leaves_the_rest():
    adc = np.r_[toy("Bi-207") / 0.3, toy("Bi-207", seed=1) / 0.9, np.arange(50.0)]
    channel = np.repeat([12, -3, 7], [5000, 5000, 50])
    with pytest.warns(NabvizWarning, match="channel 7: No peak") as told:
        calibration = calibrate(adc, "Bi-207", channel=channel)
    assert (len(told), calibration.channels, list(calibration.failed)) == (1, (-3, 12), [7])
    expected = [300, 900, np.nan, np.nan]
    assert calibration(1000, [12, -3, 7, 99]) == pytest.approx(expected, abs=0.3, nan_ok=True)
    assert calibration.to_adc([300, 600], 12) == pytest.approx([1000, 2000], abs=1)
    assert set(calibration.lines.channel.values) == {-3, 12}
    assert "2 of 3 channels" in calibration._repr_html_()
    with pytest.raises(SettingsError, match="give channel="):
        calibration(1000)
    with pytest.raises(AnalysisError, match="No channel can be calibrated"):
        calibrate(adc, "Cs-137", channel=channel)
    for bad in (True, channel[1:], channel + 0.5, 12):
        with pytest.raises(InputError, match=r"(?i)channel"):
            calibrate(adc, "Bi-207", channel=bad)


@pytest.mark.parametrize("fields", [{}, {"pedestal": None}, {"pedestal": 8145}])
def test_real_germanium(real, fields):
    usual = {"rise": 250, "flat_top": 125, "decay": 5158, "baseline_length": 700} if fields else {}
    result = nabviz.process(real / "hpge_th228.lh5", Settings(**usual | fields), device="cpu")
    trusted = result.energy[result.flags & nabviz.Flag.UNTRUSTED == 0]
    line = np.median(trusted[abs(trusted - 8930) < 30])
    for energies in (result, trusted, result.energy.values):
        for lines in ([238.6, 2614.5], [583.2, 2614.5], [238.6, 583.2, 2614.5], "Th-228"):
            assert calibrate(energies, lines)(line) == pytest.approx(583.2, abs=1)
    for wrong in ("Co-60", "Cs-137", NAB_SOURCES):
        with pytest.raises(AnalysisError, match=r"do not match|ambiguous"):
            calibrate(result, wrong)


@pytest.mark.parametrize("channel", [None, True])
def test_saved_and_loaded(source, tmp_path, channel):
    made, file = calibrate(source, NAB_SOURCES, channel=channel, degree=2), tmp_path / "c.toml"
    made.save(file)
    with pytest.raises(OutputError, match="exists"):
        made.save(file)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    loaded = Calibration.load(file)
    np.testing.assert_array_equal(loaded(source), made(source))
    assert loaded.lines.identical(made.lines)
    assert loaded.settings == made.settings


def test_format_version_1_still_loads():
    calibration = Calibration.load(FIXTURE)
    assert calibration(1000, [3, 12, 7]) == pytest.approx([251, 501, np.nan], nan_ok=True)
    assert calibration.settings == Settings(rise=500, flat_top=25, channels={12: {"decay": 1300}})
    assert "<b>" not in calibration._repr_html_().partition("</table>")[2]
    assert calibration.lines.energy.values.tolist() == [363.758, 975.651, 363.758, 481.694, 975.651]
    assert calibration.lines["shift"].values.tolist() == [0] * 5


def test_format_version_2_still_loads():
    calibration = Calibration.load(FIXTURE.with_name("calibration_v2.toml"))
    assert calibration(1000, [3, 12, 7]) == pytest.approx([251, 500, np.nan], nan_ok=True)
    assert calibration.lines["shift"].values.tolist() == [0, -31.6, -31.6, -3.3, -3.3]
    assert calibration.settings == Settings(rise=500, flat_top=25)


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("format_version = 1", "format_version = 3", "newer nabviz"),
        ("format_version = 1", "format_version = 2", "it has no 'shift'"),
        ("[curves.", "[curve.", "it has no 'curves'"),
        ("0.25,", "nan,", "finite numbers"),
        ("0.25,", "", "three coefficients"),
        ("[curves.3]", "[curves.all]", "one for each channel"),
        ("[failed]", "[failed", "Cannot load"),
    ],
)
def test_a_damaged_file(tmp_path, old, new, why):
    (tmp_path / "c.toml").write_text(FIXTURE.read_text().replace(old, new))
    with pytest.raises(InputError, match=why):
        Calibration.load(tmp_path / "c.toml")


def test_the_tab(tune, waves, source):
    tuner = tune(waves, Settings.from_result(source), device="cpu")
    tuner.tab("Calibrate")
    tuner["calibrate-lines"].value = "Th-228"
    tuner["calibrate-go"].click()
    assert "do not match" in tuner.text("calibrate-caption")
    assert re.search(r"would suit Bi-207[^T]*$", tuner.text("calibrate-caption"))
    assert tuner.tuner.calibration is None

    tuner["calibrate-lines"].value = "363.8"
    tuner["calibrate-sources"].value = "Bi-207"
    tuner["calibrate-go"].click()
    assert "7 of 7 channels" in tuner.text("calibrate-caption")
    made = tuner.tuner.calibration
    assert made.gain(source.channel) == pytest.approx(source.true_gain.values, rel=0.002)
    assert tuner.shown("calibrate_x_axis")["axis_label"] == "Energy (keV)"
    assert {"363.8", "975.7"} <= set(tuner.plotted("calibrate_marks", "text"))
    assert tuner.plotted("calibrate_residuals", "residual") == pytest.approx(
        made.lines.residual.values
    )

    tuner["calibrate-save"].click()
    tuner["calibrate-save"].click()
    assert "exists" in tuner.text("notice")
    tuner.tuner.calibration = None
    tuner["calibrate-load"].click()
    assert tuner.tuner.calibration.lines.identical(made.lines)
