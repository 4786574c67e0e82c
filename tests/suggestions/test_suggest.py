import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter1d

import nabviz
from nabviz import Flag, NabvizWarning, Settings
from nabviz.settings import MEASURED
from tests.support.makers import mixed, noisy, record


@pytest.mark.parametrize(
    ("length", "start", "rise", "decay", "height", "sigma", "dtype"),
    [
        (7000, 3500, 15, 1250, 1000, 5, "i2"),
        (7000, 3500, 15, 1250, 100, 15, "i2"),
        (2000, 900, 80, 5000, 9000, 12, "u2"),
        (400, 60, 3, 25, -600, 2, "i2"),
        (10_000, 500, 40, 3000, 2000, 4, "i2"),
        (1250, 400, 6, 150, -0.3, 0.001, "f4"),
        (10_000, 5000, 100, math.inf, 500, 3, "i2"),
        (2500, 1200, 1, 1250, 500, 0, "f8"),
    ],
    ids=["silicon", "faint", "germanium", "fast", "early", "volts", "no decay", "noiseless"],
)
def test_an_unknown_detector_looks_right(length, start, rise, decay, height, sigma, dtype):
    heights = height * np.random.default_rng(0).uniform(0.5, 1.5, 150)
    pulse = uniform_filter1d(record((start, 1), length=length, decay=decay), rise)
    samples = noisy(heights[:, None] * pulse + 3 * abs(height), sigma, dtype)
    settings = nabviz.suggest(samples)
    assert settings.polarity == ("positive" if height > 0 else "negative")
    assert settings.decay == pytest.approx(decay, rel=0.05)
    assert rise <= settings.flat_top <= 4 * rise + 20
    result = nabviz.process(samples, settings)
    assert np.mean((result.flags & (Flag.UNTRUSTED | Flag.NO_PULSE)) == 0) > 0.97
    assert np.median(abs(result.energy / abs(heights) - 1)) < 0.02


def test_the_threshold_is_five_sigma_of_the_trigger():
    samples = noisy([record((3500, 900), length=7000)] * 200, sigma=10)
    settings = nabviz.suggest(samples, Settings(trigger_rise=60, trigger_flat_top=10))
    assert settings.threshold == pytest.approx(5 * 10 * math.sqrt(6 / 60), rel=0.06)


def test_white_noise_wants_a_long_rise_and_a_random_walk_a_short_one():
    pulses = np.array([record((3500, 3000), length=7000)] * 100)
    walk = np.random.default_rng(0).normal(0, 0.5, pulses.shape).cumsum(axis=1)
    assert (
        nabviz.suggest(noisy(pulses, 10)).rise > 4 * nabviz.suggest(noisy(pulses + walk, 10)).rise
    )


def test_given_fields_are_kept_and_fitted_around():
    waves = nabviz.open(mixed(30), sample_period="4 ns")
    given = Settings(rise="4.996 us", trigger_rise=833, pickoff="max")
    settings = nabviz.suggest(waves, given)
    assert (settings.rise, settings.trigger_rise, settings.pickoff) == ("4.996 us", 833, "max")
    assert (settings.flat_top, settings.trigger_flat_top) == (2, 0)


def test_noise_alone_says_that_the_decay_is_unknown():
    with pytest.warns(NabvizWarning, match="decay time is unknown"):
        result = nabviz.process(nabviz.simulate("noise", 300))
    assert result.decay == math.inf
    assert (result.pulse_count > 0).mean() < 0.01


@pytest.mark.filterwarnings("ignore::nabviz.NabvizWarning")
@given(
    count=st.integers(1, 5),
    length=st.integers(3, 300),
    kind=st.sampled_from(["zeros", "noise", "ramp", "spike", "pulses", "nan"]),
    given=st.sampled_from([{}, {"rise": 1}, {"flat_top": 1}, {"trigger_rise": 1}, {"pedestal": 5}]),
    seed=st.integers(0, 99),
)
def test_any_input_gets_settings_that_run(count, length, kind, given, seed):
    rng = np.random.default_rng(seed)
    samples = {
        "zeros": np.zeros((count, length)),
        "noise": rng.normal(size=(count, length)),
        "ramp": np.tile(np.arange(length, dtype=float), (count, 1)),
        "spike": 1000.0 * (np.arange(length) == rng.integers(length, size=(count, 1))),
        "pulses": mixed(count, length, seed, "f8"),
        "nan": np.full((count, length), np.nan),
    }[kind]
    settings = nabviz.suggest(samples, Settings(**given))
    assert None not in [getattr(settings, name) for name in MEASURED]
    assert nabviz.process(samples, settings, device="cpu").complete


def detector(heights, sigma=3.0):
    return noisy(
        np.outer(heights, record((2000, 1), length=4000, decay=1000)) + 1000, sigma, "f8"
    ).round()


HEIGHTS = np.random.default_rng(1).uniform(500, 3000, 300)


def test_clipped_pulses_do_not_set_the_decay():
    samples = detector(np.where(np.arange(300) % 4, HEIGHTS, 4e4)).clip(max=4095)
    assert nabviz.suggest(samples).decay == pytest.approx(1000, rel=0.02)


@pytest.mark.parametrize("sigma", [0.2, 0.5, 1.0, 1.6])
def test_quiet_integers_are_not_taken_for_pulses(sigma):
    with pytest.warns(NabvizWarning, match="decay time is unknown"):
        nabviz.suggest(detector(np.zeros(500), sigma))
    rare = nabviz.suggest(detector(500.0 * (np.arange(500) % 100 == 0), sigma))
    assert (rare.polarity, rare.decay) == ("positive", pytest.approx(1000, rel=0.05))


@pytest.mark.parametrize("odd", ["dead", "noisy"])
def test_unequal_channels_are_not_flagged_as_pile_up(odd):
    samples = detector(HEIGHTS)
    if odd == "dead":
        samples[::3] = 1000
    else:
        samples[::10] = detector(HEIGHTS[::10], 9)
    assert (nabviz.process(samples).pulse_count > 1).mean() < 0.01
