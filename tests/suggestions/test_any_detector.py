"""With no settings, the first result is right for many kinds of detector, or it warns."""

import math

import numpy as np
import pytest

import nabviz
from nabviz import Flag, NabvizWarning, Settings, SettingsError
from tests.support import reference
from tests.support.detectors import KINDS, detector, fast, lagging, slow_noise
from tests.support.makers import SETTINGS, noisy, record

pytestmark = pytest.mark.filterwarnings("error::nabviz.NabvizWarning")


def is_single(result):
    return ((result.flags & Flag.UNTRUSTED == 0) & (result.pulse_count == 1)).values


def with_second_pulses(records, pulses, every=10):
    """Add another of the pulses to some records, 0.3 times as tall and 150 to 600 samples later."""
    rng, records = np.random.default_rng(1), records.astype(float)
    heights, rows = abs(pulses).max(axis=1), np.arange(0, len(records), every)
    for row in rows:
        other, delay = rng.integers(len(records)), rng.integers(150, 600)
        records[row, delay:] += 0.3 * heights[row] / heights[other] * pulses[other, :-delay]
    return records, rows


def assert_same_in_any_unit(samples, device):
    samples = np.asarray(samples)
    expected = nabviz.process(samples, device=device)
    for factor in 1e-3, 1e3, -1.0:
        result = nabviz.process(samples * factor, device=device)
        np.testing.assert_array_equal(result.flags, expected.flags)
        np.testing.assert_allclose(result.pulse_time, expected.pulse_time, atol=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_one_pulse_is_one_pulse_and_two_are_two(device, kind):
    records, pulses = detector(kind)
    assert is_single(nabviz.process(records.round().astype("i2"), device=device)).mean() >= 0.95
    records, rows = with_second_pulses(records, pulses)
    result = nabviz.process(records, device=device)
    assert (result.pulse_count[rows] > 1).mean() >= 0.9
    assert np.delete(is_single(result), rows).mean() >= 0.95


@pytest.mark.parametrize("kind", ["ragged", "only ringing", "glitches", "reflection"])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_the_rules_for_false_pulses_are_the_reference(device, kind, dtype):
    records = with_second_pulses(*detector(kind, 80), every=3)[0].round().astype(dtype)
    settings = nabviz.suggest(records)
    settings = settings.replace(threshold=settings.threshold * 0.61803)  # More lobes, and no ties.
    result = nabviz.shape(records, settings, device=device)
    plain = nabviz.shape(records, settings.replace(wake="off", min_step="off"), device=device)
    assert plain.sizes["pulse"] > 1.2 * result.sizes["pulse"]
    reference.check(result, records, settings, range(80), tolerance=0.05)


def test_ringing_before_a_pulse_is_its_precursor(device):
    records = np.array([record((1100, early), (1200, 1000)) for early in (60, 150)])
    result = nabviz.process(records, SETTINGS.replace(trigger_rise=25, wake=0.1), device=device)
    assert result.pulse_count.values.tolist() == [1, 2]
    assert result.pulse_time[0] == pytest.approx(1199, abs=3)


def test_a_wake_is_given_in_parts(device):
    records = np.array([record((500, 1000), (at, 200)) for at in (800, 1200, 1600)])
    for wake, length, counts in [
        ("0.3, 0.1", 1000, [1, 2, 2]),
        ("0,1; 0,3", 1000, [2, 1, 2]),
        (0.3, None, [1, 1, 1]),
        ("OFF", 1000, [2, 2, 2]),
    ]:
        settings = SETTINGS.replace(wake=wake, wake_length=length)
        assert (
            nabviz.process(records, settings, device=device).pulse_count.values.tolist() == counts
        )
    with pytest.raises(SettingsError, match="1 to 16 numbers"):
        Settings(wake=[0.1] * 17)


def test_a_tall_second_pulse_in_every_record_is_not_learnt():
    records = noisy([record((800, h), (1400, 0.6 * h)) for h in np.linspace(500, 3000, 60)])
    with pytest.warns(NabvizWarning, match="Most waveforms are flagged pile_up"):
        assert (nabviz.process(records).pulse_count == 2).all()


@pytest.mark.parametrize("kind", ["ragged", "glitches", "ringing"])
def test_the_unit_and_the_sign_do_not_matter(device, kind):
    assert_same_in_any_unit(detector(kind, 150)[0].round().clip(max=3600), device)


def riding(seed=0, levels=(2000,)):
    """Germanium at a high rate: a third of the pulses lie on a tail. Channels take turns."""
    rng = np.random.default_rng(seed)
    heights, tails = (
        rng.uniform(1000, 9000, 300),
        rng.uniform(0, 3000, 300) * (rng.random(300) < 0.3),
    )
    records = [
        record((0, tail), (900, height), length=1800, decay=5000, baseline=levels[k % len(levels)])
        for k, (height, tail) in enumerate(zip(heights, tails, strict=True))
    ]
    return noisy(records, 5), heights, tails


def test_a_pulse_on_a_tail_is_corrected_or_untrusted(device):
    records, heights, tails = riding()
    settings = nabviz.suggest(records)
    assert settings.pedestal == pytest.approx(2000, abs=1)
    result = nabviz.process(records, settings, device=device)
    assert is_single(result).all()
    np.testing.assert_allclose(result.energy, heights, atol=4)

    filter_given = Settings(rise=settings.rise, flat_top=settings.flat_top, decay=5000)
    for given in Settings(pedestal="off"), filter_given:
        result = nabviz.process(records, given, device=device)
        assert "pedestal" not in result.attrs
        assert is_single(result)[tails == 0].all()
        assert abs(result.energy - heights).max() > 100
        assert abs(result.energy - heights)[is_single(result)].max() < 30


def test_each_channel_gets_its_own_pedestal(tmp_path):
    records, heights, _ = riding(levels=(2000, 2600))
    np.save(tmp_path / "cube.npy", records.reshape(150, 2, -1))
    settings = nabviz.suggest(tmp_path / "cube.npy")
    assert settings.pedestal is None
    pedestals = [own["pedestal"] for own in settings.channels.values()]
    assert pedestals == pytest.approx([2000, 2600], abs=1)
    np.testing.assert_allclose(nabviz.process(tmp_path / "cube.npy").energy, heights, atol=4)
    # Where the channels are not known, no one pedestal is right.
    assert nabviz.suggest(records).pedestal is None


def test_a_wrong_pedestal_is_not_trusted():
    settings = nabviz.suggest(riding()[0])
    with pytest.warns(NabvizWarning, match="not level.*check pedestal="):
        nabviz.process(riding(levels=(2600,))[0], settings)


@pytest.mark.parametrize("length", [2500, 3500, 7000])
def test_protons_are_found_and_noise_is_not(length):
    result = nabviz.process(nabviz.simulate("beta", 1000, length=length), device="cpu")
    assert "pedestal" not in result.attrs  # Nab's baseline wanders.
    assert (result.pulse_count[result.daq_hit_type == 0] > 0).mean() >= 0.98
    with pytest.warns(NabvizWarning, match="flagged no_pulse.*lower threshold="):
        noise = nabviz.process(
            nabviz.simulate("noise", 500, length=length), Settings.from_result(result), device="cpu"
        )
    assert (noise.pulse_count > 0).mean() < 0.01


@pytest.mark.parametrize("count", [1, 12])
def test_the_decay_of_records_that_never_rest(count):
    rng = np.random.default_rng(2)
    charges = np.zeros((count, 23_000))
    for row in charges:
        row[rng.choice(23_000, 23, replace=False)] = rng.uniform(300, 2000, 23)
    signal = lagging(lagging(charges, 500) / -math.expm1(-1 / 500), 3)[:, 3000:]
    settings = nabviz.suggest(noisy(signal + 700))
    assert settings.decay == pytest.approx(500, rel=0.01)
    assert settings.pedestal == pytest.approx(700, abs=1)
    assert settings.wake is None


@pytest.mark.parametrize(
    ("length", "start", "decay"), [(12, 4, 3), (16, 3, 3), (16, 7, 6), (32, 8, 6)]
)
def test_very_short_records(device, length, start, decay):
    rng = np.random.default_rng(0)
    t = (np.arange(length) - start - rng.uniform(-0.5, 0.5, (200, 1))).clip(min=0)
    records = noisy(rng.uniform(100, 1000, (200, 1)) * fast(t, 0.6, decay) + 200, 2)
    assert is_single(nabviz.process(records, device=device)).mean() > 0.98


def test_a_slow_pulse_in_slow_noise_is_found_or_said_to_be_lost():
    rng = np.random.default_rng(0)
    pulse = fast((np.arange(1024) - 400 - rng.uniform(-20, 20, (400, 1))).clip(min=0), 25, 80)
    noise = slow_noise(rng, pulse.shape, 1, 200) + rng.normal(size=pulse.shape)
    result = nabviz.process(noise - 5 * pulse, device="cpu")
    assert is_single(result).mean() > 0.95
    assert result.decay == pytest.approx(80, rel=0.2)
    with pytest.warns(NabvizWarning, match="close to the noise.*lower threshold="):
        nabviz.suggest(noise - 2.5 * pulse)


@pytest.mark.parametrize("length", [8, 16, 130, 1000])
@pytest.mark.parametrize("kind", ["white", "slow", "spiky", "quiet volts"])
def test_noise_alone_gets_one_warning(length, kind):
    rng, shape = np.random.default_rng(length), (500, length)
    records = {
        "white": rng.normal(size=shape),
        "slow": slow_noise(rng, shape, 10, 20) + rng.normal(size=shape),
        "spiky": rng.laplace(size=shape),
        "quiet volts": 1e-3 * rng.normal(100, 0.3, shape).round(),
    }[kind]
    with pytest.warns(NabvizWarning, match="No clear pulses") as caught:
        assert nabviz.process(records, device="cpu").decay == math.inf
    assert len(caught) == 1


@pytest.mark.parametrize("factor", [1, 1e-3, -1e-6])
def test_a_held_peak_is_clipping_in_any_unit(device, factor):
    records = noisy([record((1200, h)) for h in (900, 2000)]).clip(max=1500) * factor
    polarity = "positive" if factor > 0 else "negative"
    settings = SETTINGS.replace(threshold=25 * abs(factor), polarity=polarity)
    result = nabviz.process(records.astype("f4"), settings, device=device)
    assert (result.flags.values & Flag.SATURATED).tolist() == [0, Flag.SATURATED]


@pytest.mark.parametrize(
    ("top", "clipped"), [(16383, True), (4095, True), (0, True), (16000, False)]
)
def test_two_samples_at_the_last_code_of_an_adc_are_clipping(device, top, clipped):
    sign = 1 if top else -1
    records = noisy([record((1200, sign * 2900), baseline=top - sign * 3000)] * 3, dtype="u2")
    records[0, 1200], records[1, 1200:1202], records[2, 1200:1203] = top, top, top
    settings = SETTINGS.replace(polarity="positive" if top else "negative")
    flags = nabviz.process(records, settings, device=device).flags.values & Flag.SATURATED
    assert (flags != 0).tolist() == [top == 0, clipped, clipped]  # 0 is the end of the type.


def test_brief_clipping_in_volts_is_measured(device):
    records, _ = detector("clean")
    result = nabviz.process(records.clip(max=3800) * 1e-3, device=device)
    assert result.saturation == pytest.approx(3.8)
    np.testing.assert_array_equal(result.flags & Flag.SATURATED != 0, records.max(axis=1) >= 3800)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"wake": "off", "min_step": "off"}, "flagged pile_up, and spectra leave them out.*wake="),
        ({"threshold": 1e5}, "Most waveforms are flagged no_pulse.*threshold="),
        ({"saturation": 1100}, "flagged saturated.*saturation="),
        ({"rise": 480, "flat_top": 60}, "flagged cut_off.*rise="),
    ],
)
def test_a_run_says_why_most_waveforms_are_lost(changes, message):
    records, _ = detector("ringing", 40, start=600)
    with pytest.warns(NabvizWarning, match=message):
        nabviz.process(records, nabviz.suggest(records).replace(**changes))


def test_a_real_scintillator(real, device):
    waves = nabviz.open(real / "drs4_cebr3.bin")
    assert is_single(nabviz.process(waves, device=device)).mean() >= 0.95
    pulses = waves.samples - np.median(waves.samples[:, 10:150], axis=1, keepdims=True)
    pulses[:, :10] = 0
    records, rows = with_second_pulses(waves.samples, pulses)
    assert (nabviz.process(records, device=device).flags[rows] & Flag.PILE_UP != 0).mean() >= 0.9
    assert_same_in_any_unit(waves, device)


def test_real_germanium_at_a_high_rate(real, device):
    waves = nabviz.open(real / "hpge_th228.lh5")
    result = nabviz.process(waves, device=device)
    known = nabviz.process(waves, Settings(pedestal=8145), device=device)
    trusted, kev = result.flags & Flag.UNTRUSTED == 0, 583.2 / 8941
    assert trusted.sum() >= 940
    assert (kev * abs(result.energy - known.energy)[trusted] > 3).sum() <= 10
    assert kev * nabviz.analysis.fit_peak(result, (8800, 9080)).fwhm <= 1.5
    assert result.pulse_count[379] == 1
    assert_same_in_any_unit(waves, device)


def test_ragged_real_pulses_have_a_decay(real):
    assert 300 < nabviz.suggest(real / "wavedump_pair").decay < 700


@pytest.mark.parametrize(("every", "least"), [(1, 0.96), (6, 0.88)])
def test_the_longer_tails_of_neutrons_are_no_pile_up(every, least):
    waves = nabviz.simulate("scintillator", 3000, length=500)
    is_neutron = waves.headers.true_particle.values == 2112
    result = nabviz.process(waves[~is_neutron | (np.arange(3000) % every == 0)])
    assert is_single(result)[result.true_particle == 2112].mean() > least
