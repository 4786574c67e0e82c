"""The noise spectrum and the noise curve, against noise of a known make."""

import numpy as np
import pytest

import nabviz
from nabviz import AnalysisError, Settings, SettingsError
from nabviz.analysis import noise_curve, noise_spectrum
from nabviz.formats import Waveforms
from nabviz.formats.readers import ArrayReader
from nabviz.formats.table import Table
from nabviz.simulation.electronics import PICKUP, WHITE
from tests.support import reference

SETTINGS = Settings(
    rise=100, flat_top=10, decay=400, polarity="positive",
    trigger_rise=20, trigger_flat_top=4, threshold=5,
)  # fmt: skip


def white(count, length=1000, seed=0):
    return np.random.default_rng(seed).normal(100, 3, (count, length))


def with_channels(samples, channel):
    def headers(span):
        return {"channel": np.asarray(channel)[span]}

    return Waveforms([Table(name="", format="array", reader=ArrayReader(samples), headers=headers)])


def pulses(heights, times, length=1000):
    since = np.arange(length) - np.asarray(times)[:, None]
    return np.asarray(heights)[:, None] * np.exp(-since / 400) * (since >= 0)


def test_the_simulators_lines_and_floor_come_back_from_between_its_pulses():
    waves = nabviz.simulate("beta", 200)
    spectrum = noise_spectrum(waves, per_channel=False)
    frequencies, amplitudes = np.transpose(PICKUP)
    assert spectrum.frequency.units == spectrum.line_frequency.units == "MHz"
    np.testing.assert_allclose(spectrum.line_frequency, frequencies, atol=0.003)
    np.testing.assert_allclose(spectrum.line_amplitude, amplitudes, rtol=0.02)
    floor = spectrum.power.sel(frequency=slice(20, 120)).mean()
    assert floor == pytest.approx((WHITE**2 + 1 / 12) / 125, rel=0.01)
    # One record may miss the weakest line, but none makes one up.
    each = noise_spectrum(waves, nabviz.suggest(waves[:50]))
    assert (each.segments > 0).mean() > 0.95
    assert np.abs(each.line_frequency.values[:, None] - frequencies).min(axis=1).max() < 0.03
    found = np.bincount(each.line_channel)[each.channel[each.segments >= 3]]
    assert found.tolist() == [4] * max(len(found), 10)


@pytest.mark.parametrize("per_record", [1, 3, 100])
def test_white_noise_has_no_lines_and_keeps_its_variance(per_record):
    samples = white(300, seed=per_record)
    spectrum = noise_spectrum(with_channels(samples, np.arange(300) // per_record), SETTINGS)
    assert spectrum.sizes["line"] == 0
    assert spectrum.segment_length == 1000
    assert spectrum.frequency.units == "1/sample"
    assert spectrum.frequency[-1] == 0.5
    variance = spectrum.power.sum("frequency", skipna=False) * spectrum.frequency[1]
    assert variance.mean() == pytest.approx(samples.var(axis=1).mean(), rel=0.01)
    np.testing.assert_allclose(spectrum.rms**2, variance)


def test_a_steep_slope_and_one_loud_record_make_no_lines():
    assert noise_spectrum((white(300) - 100).cumsum(axis=1), SETTINGS).sizes["line"] == 0
    samples = white(300)
    samples[0] *= 300
    mean = noise_spectrum(with_channels(samples, np.arange(300) > 0), SETTINGS, per_channel=False)
    assert mean.segments >= 299
    assert mean.sizes["line"] == 0


def test_each_channel_has_its_own_noise_and_lines():
    n, channel = np.arange(1000), np.repeat([3, 7, 9, 12], 40)
    samples = white(160)
    samples[channel == 7] += 2 * np.sin(2 * np.pi * 0.1234 * n) + 1.5 * (-1) ** n
    samples[channel == 9] *= 50  # Far over the threshold.
    samples[channel == 12] = 0
    spectrum = noise_spectrum(with_channels(samples, channel), SETTINGS)
    assert spectrum.line_channel.values.tolist() == [7, 7]
    np.testing.assert_allclose(spectrum.line_frequency, [0.1234, 0.5], atol=1e-4)
    np.testing.assert_allclose(spectrum.line_amplitude, [2, 1.5], rtol=0.05)
    np.testing.assert_allclose(spectrum.rms, [3, (9 + 2 + 2.25) ** 0.5, 150, 0], rtol=0.02)


def test_pulses_of_either_sign_tails_and_damage_do_not_leak_in():
    rng, clean = np.random.default_rng(1), white(600)
    heights = rng.choice([0, 12, 3000, -12, -3000], 600)
    times = np.where(np.arange(600) % 10, rng.uniform(500, 990, 600), rng.uniform(-500, 400, 600))
    dirty = clean + pulses(heights, times)
    dirty[5, 17] = np.nan
    spectrum = noise_spectrum(dirty, SETTINGS.replace(threshold=10_000))
    assert spectrum.rms == pytest.approx(3, rel=0.01)
    assert spectrum.power[0, 1:5].max() < 1.3 * 2 * 9
    np.testing.assert_allclose(
        noise_curve(dirty, SETTINGS, [10, 60]).noise,
        noise_curve(clean, SETTINGS, [10, 60]).noise,
        rtol=0.06,
    )


def test_white_noise_falls_as_the_root_of_the_rise():
    curve = noise_curve(white(500), SETTINGS.replace(decay=np.inf))
    assert curve.rise[[0, -1]].values.tolist() == [2, 495]
    np.testing.assert_allclose(curve.noise[0], 3 * np.sqrt(2 / curve.rise), rtol=0.08)


@pytest.mark.parametrize(
    "changes", [{}, {"filter": "double_trapezoid"}, {"filter": "cusp"}, {"pedestal": 90}], ids=str
)
def test_the_curve_is_the_spread_of_the_reference_filter(changes):
    rng, settings = np.random.default_rng(2), SETTINGS.replace(**changes)
    samples = white(400) + rng.normal(0, 0.1, (400, 1000)).cumsum(1) + rng.normal(0, 5, (400, 1))
    curve = noise_curve(samples, settings, [8, 60])
    shape = getattr(reference, settings.filter)
    for rise in 8, 60:
        shaped = [shape(reference.corrected(w, settings)[1], rise, 10)[200:] for w in samples]
        assert curve.noise.sel(rise=rise) == pytest.approx(np.std(shaped), rel=0.04)


def test_the_curve_follows_channel_overrides_and_stops_at_the_pulses():
    samples = np.tile(white(100) + pulses(np.full(100, 500), np.full(100, 500)), (2, 1))
    waves = with_channels(samples, np.repeat([1, 2], 100))
    curve = noise_curve(waves, SETTINGS.replace(channels={2: {"decay": 20}}), [50, 300])
    for channel, decay in (1, 400), (2, 20):
        alone = noise_curve(samples[:100], SETTINGS.replace(decay=decay), 50)
        assert curve.noise.sel(channel=channel, rise=50) == pytest.approx(alone.noise.item())
    assert curve.noise.sel(rise=300).isnull().all()
    timed = noise_curve(nabviz.open(samples, sample_period="4 ns"), SETTINGS, ["0,4 µs", 50])
    assert timed.rise.values.tolist() == [50, 100]


def test_a_few_records_with_unseen_pulses_do_not_speak_for_long_rises():
    heights = np.where(np.arange(200) % 40, 500, 2)
    curve = noise_curve(white(200) + pulses(heights, np.full(200, 500)), SETTINGS, [50, 300])
    assert curve.noise.isnull().values.tolist() == [[False, True]]


def test_a_few_records_are_shared_between_channels_that_come_one_after_another():
    waves = with_channels(white(300), np.repeat([5, 2, 8], 100))
    spectrum = noise_spectrum(waves, SETTINGS, records=30)
    assert spectrum.records == noise_curve(waves, SETTINGS, [9], records=30).records == 30
    assert spectrum.segments.values.tolist() == [10, 10, 10]


def test_germanium_baselines_match_their_own_variance(real):
    waves = nabviz.open(real / "hpge_th228.lh5")
    spectrum = noise_spectrum(waves)
    # The median, because three records in ten ride on a tail.
    typical = np.median(waves.samples[:, : spectrum.segment_length].std(axis=1))
    assert spectrum.rms == pytest.approx(typical, rel=0.03)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: noise_spectrum(white(0), SETTINGS), AnalysisError, "no waveforms"),
        (lambda: noise_spectrum(white(3) * np.nan, SETTINGS), AnalysisError, "sound samples"),
        (lambda: noise_spectrum(white(3), SETTINGS, records=0), SettingsError, "records must"),
        (lambda: noise_spectrum(white(3), "fast"), SettingsError, "nabviz.Settings"),
        (lambda: noise_curve(white(3), SETTINGS, []), SettingsError, "rises must"),
        (lambda: noise_curve(white(3), SETTINGS, range(1, 10**12)), SettingsError, "1,000"),
        (lambda: noise_curve(white(3), SETTINGS, [600]), SettingsError, "largest rise"),
        (lambda: noise_curve(white(3), SETTINGS, ["1 us"]), SettingsError, "period is unknown"),
        (
            lambda: noise_curve(white(3), SETTINGS.replace(filter="fir", kernel=[1])),
            SettingsError,
            "no rise time",
        ),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_the_tab_marks_the_lines_and_follows_the_rise_and_the_filter(tune):
    ui = tune(nabviz.simulate("beta", 60), device="cpu")
    ui.tab("Noise")
    np.testing.assert_allclose(sorted(ui.plotted("noise_lines", "x")), np.array(PICKUP)[:, 0], 0.01)
    assert "Pickup at 6.1 MHz" in ui.text("noise-caption")
    ui.tuner.settings = settings = ui.tuner.settings.replace(rise=50)
    assert ui.plotted("noise_now", "x") == [0.2]
    shaped = nabviz.shape(ui.tuner.waves, settings).shaped[:, 200:3000]
    assert ui.plotted("noise_now", "y") == pytest.approx(float(shaped.std()), rel=0.05)
    ui.tuner.settings = settings.replace(rise=3000)
    assert "too short to measure this rise" in ui.text("noise-filter")
