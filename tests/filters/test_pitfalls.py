"""Inputs that have made other tools give a wrong answer in silence."""

import math

import numpy as np
import pytest

import nabviz
from nabviz import Flag, InputError, NabvizWarning, SettingsError
from tests.support import reference
from tests.support.makers import SETTINGS, assert_same, mixed, noisy, record, write_lh5


def test_negative_pulses_are_flagged_with_one_warning(device):
    samples = noisy([record((1200, -h)) for h in (100, 500, 3000)] + [record((1200, 500))])
    with pytest.warns(NabvizWarning, match='3 of 4 .* polarity="negative"') as caught:
        result = nabviz.process(samples, SETTINGS, device=device)
    assert len(caught) == 1
    assert result.flags.values.tolist() == [Flag.WRONG_POLARITY | Flag.NO_PULSE] * 3 + [0]
    assert nabviz.suggest(samples).polarity == "negative"


def test_a_small_pulse_on_a_steep_tail_has_the_right_polarity(device):
    result = nabviz.process(noisy(record((-10, 7000), (900, 60))), SETTINGS, device=device)
    assert result.flags[0] == Flag.TILTED_BASELINE


@pytest.mark.parametrize(("level", "dtype"), [(65520, "u2"), (15991, "i2"), (-15991, "i2")])
def test_clipping_below_full_scale(device, level, dtype):
    heights = np.array([1.3, 0.8]) * level
    samples = noisy([record((1200, h), baseline=100) for h in heights], dtype="f8")
    samples = samples.clip(-abs(level), abs(level)).round().astype(dtype)
    settings = SETTINGS.replace(polarity="positive" if level > 0 else "negative")
    result = nabviz.process(samples, settings, device=device)
    assert (result.flags.values & Flag.SATURATED).tolist() == [Flag.SATURATED, 0]
    assert np.isnan(result.pulse_energy[0])
    assert result.pulse_flags[0] & Flag.SATURATED
    assert result.pulse_energy[-1] == pytest.approx(abs(heights[1]), rel=1e-3)


@pytest.mark.parametrize("start", range(1200, 1208))
def test_eight_equal_peak_samples_are_clipping_and_seven_are_not(device, start):
    samples = noisy([record((start, 900))] * 2)
    samples[0, start : start + 8] = samples[1, start : start + 7] = samples[1, start + 8] = 930
    flags = nabviz.process(samples, SETTINGS, device=device).flags.values
    assert (flags & Flag.SATURATED).tolist() == [Flag.SATURATED, 0]


def test_one_sample_at_the_limit_saturates(device):
    samples = noisy([record((1200, 900))] * 3)
    samples[0, 1200], samples[1, 1200] = 32767, 1000
    for level, expected in (None, [2, 0, 0]), (1000, [2, 2, 0]):
        result = nabviz.process(samples, SETTINGS.replace(saturation=level), device=device)
        assert (result.flags.values & Flag.SATURATED).tolist() == expected


def test_a_noiseless_plateau_is_not_clipping(device):
    step = record((1200, 900), decay=math.inf).astype("i2")
    assert nabviz.process(step, SETTINGS.replace(decay="inf"), device=device).flags[0] == 0


def test_a_pulse_before_a_clipped_one_keeps_its_energy(device):
    w = noisy(record((700, 400), (1700, 9000))).clip(max=5000)
    result = nabviz.process(w, SETTINGS, device=device)
    assert result.pulse_energy[0] == pytest.approx(400, abs=2)
    assert np.isnan(result.pulse_energy[1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"decay": 0}, "decay must be above zero"),
        ({"decay": "-5 us"}, "decay must be above zero"),
        ({"decay": 5e-6}, "under half a sample; give a unit"),
        ({"rise": 0}, "rise must be above zero"),
        ({"rise": 0.2}, "rise must be at least one sample"),
        ({"rise": 1226}, "the largest rise that fits is 1225"),
        ({"rise": 1, "flat_top": 2600}, "the largest flat_top that fits is 2498"),
        ({"trigger_rise": 900}, "the largest trigger_rise that fits is 820"),
        ({"baseline_length": 2501}, "the largest baseline_length that fits is 2500"),
        ({"rise": "5 us"}, "sample_period="),
        ({"channels": {3: {"rise": 2000}}}, "Channel 3: .* the largest rise that fits is 1225"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, message):
    with pytest.raises(SettingsError, match=message):
        nabviz.process(mixed(1), SETTINGS.replace(**changes))


def test_a_refusal_quotes_only_the_lengths_that_were_given():
    with pytest.raises(SettingsError, match="^rise 2000 is too long.*1250, .*no room for flat_top"):
        nabviz.process(mixed(1), nabviz.Settings(rise=2000))


def test_uint16_does_not_wrap(device):
    high = noisy(record((1200, 30000), baseline=33000), dtype="u2")
    dip = noisy(record((1200, -30000), baseline=33000), dtype="u2")
    for samples, polarity in (high, "positive"), (dip, "negative"):
        result = nabviz.process(samples, SETTINGS.replace(polarity=polarity), device=device)
        assert result.energy[0] == pytest.approx(30000, abs=2)


@pytest.mark.parametrize(
    ("length", "decay", "height", "dtype"),
    [(8192, 30000, 30000, "f4"), (8192, 30000, 30000, "i2"), (14000, math.inf, 65535, "u2")],
)
def test_the_top_stays_flat(device, length, decay, height, dtype):
    w = record((1500, height), length=length, decay=decay)
    w = (w if dtype == "f4" else w.round()).astype(dtype)
    settings = SETTINGS.replace(rise=length // 4, flat_top=length // 4, decay=decay)
    shaped = nabviz.shape(w, settings, device=device).shaped[0]
    np.testing.assert_allclose(shaped[1500 + length // 4 : 1500 + length // 2], height, atol=0.05)


def test_a_fractional_baseline_leaves_no_bias(device):
    w = np.tile([100, 101], 1250).astype("i2")
    result = nabviz.shape(w, SETTINGS, device=device)
    assert result.baseline[0] == 100.5
    assert abs(result.shaped).max() < 0.01


def test_a_fractional_flat_top_is_rounded_once(device):
    waves = nabviz.open(record((1200, 1000)), sample_period="16 ns")
    result = nabviz.process(waves, SETTINGS.replace(filter="cusp", flat_top="3 us"), device=device)
    assert result.attrs["flat_top"] == 188
    assert result.energy[0] == pytest.approx(1000, abs=0.01)


@pytest.mark.parametrize("dtype", ["i2", "f8"])
@pytest.mark.parametrize("trigger_rise", [40, 49])
def test_exactly_at_threshold_arms(device, dtype, trigger_rise):
    steps = np.array([record((1200, h), decay=math.inf, baseline=7) for h in (25, 24)], dtype)
    settings = SETTINGS.replace(decay="inf", trigger_rise=trigger_rise)
    assert nabviz.process(steps, settings, device=device).pulse_count.values.tolist() == [1, 0]


def test_overshoot_is_not_a_second_pulse_but_a_small_pulse_is(device):
    def big(*more):
        overshoot = record((900, 90), decay=100)
        return record((900, 30000), *more, decay=5158) + overshoot

    settings = SETTINGS.replace(decay=5158, trigger_rise=100, trigger_flat_top=40, threshold=10)
    result = nabviz.shape(
        np.array([big(), big((1400, 600)), big((2000, 100))]), settings, device=device
    )
    assert result.trigger[0, 1200:].max() > settings.threshold
    assert result.pulse_count.values.tolist() == [1, 2, 2]


@pytest.mark.parametrize("left", [1, 2, 5, 39, 70, 200])
def test_a_pulse_at_the_end_is_cut_off(device, left):
    result = nabviz.process(noisy(record((2500 - left, 3000))), SETTINGS, device=device)
    assert result.flags[0] == Flag.CUT_OFF
    assert result.pulse_flags.values.tolist() == [Flag.CUT_OFF]
    assert result.pulse_time[0] == pytest.approx(2499 - left, abs=2)
    if left > SETTINGS.flat_top / 2:
        assert result.pulse_energy[0] == pytest.approx(3000, rel=0.01)


@pytest.mark.parametrize("settings", [SETTINGS, None])
def test_zero_waveforms(device, settings):
    result = nabviz.shape(np.zeros((0, 2500), "i2"), settings, device=device)
    assert dict(result.sizes) == {"waveform": 0, "pulse": 0, "sample": 2500}
    assert nabviz.process(np.zeros((0, 2500), "i2"), settings, device=device).complete


def test_memory_order_does_not_matter(device):
    samples = mixed(9, 2501)
    expected = nabviz.process(samples, SETTINGS, device=device)
    strided = np.repeat(np.repeat(samples, 2, 0), 3, 1)[::2, ::3]
    for other in np.asfortranarray(samples), strided, samples.astype(">i2"):
        assert_same(nabviz.process(other, SETTINGS, device=device), expected)
    assert nabviz.process(samples[4], SETTINGS, device=device).energy[0] == expected.energy[4]


@pytest.mark.parametrize("engine", ["sums", "fft"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("where", [0, 1300, -1])
def test_a_sample_that_is_not_finite_spoils_only_its_waveform(device, engine, value, where):
    samples = mixed(3, dtype="f4")
    clean = nabviz.process(samples, SETTINGS, device=device, engine=engine)
    samples[1, where] = value
    with pytest.warns(NabvizWarning, match="Rows 1 of"):
        result = nabviz.process(samples, SETTINGS, device=device, engine=engine)
    assert result.flags[1] == Flag.BAD_SAMPLES
    assert np.isnan([result[name][1] for name in ("energy", "t0", "baseline", "noise")]).all()
    assert result.pulse_count[1] == 0
    np.testing.assert_array_equal(result.energy[::2], clean.energy[::2])


@pytest.mark.parametrize(("length", "kept"), [(40_000, 300), (14_000, 218)])
def test_hundreds_of_triggers(device, length, kept):
    starts = 2000 + 36 * np.arange(300)
    w = record(*((start, 100) for start in starts), length=length, decay=200)
    settings = SETTINGS.replace(
        rise=10, flat_top=4, decay=200, trigger_rise=6, trigger_flat_top=2, baseline_length=500
    )
    result = nabviz.process(np.array([w, w]), settings, device=device)
    np.testing.assert_allclose(result.pulse_time, np.tile(starts[:kept] - 1, 2), atol=1e-3)
    np.testing.assert_allclose(result.pulse_energy, 100, atol=1e-3)
    assert result.pulse_count.values.tolist() == [kept] * 2
    assert result.flags[0] == Flag.PILE_UP | Flag.PULSES_DROPPED * (kept < 300)


def test_rows_with_different_periods_become_tables(tmp_path):
    samples = mixed(5)
    path = write_lh5(tmp_path / "a.lh5", {"raw/waveform": (samples, [16, 4, 16, 4, 4], {})})
    with pytest.raises(InputError, match=r"raw/waveform@4ns \(3 .* raw/waveform@16ns \(2"):
        nabviz.open(path)
    slow = nabviz.open(path, table="16ns")
    assert slow.sample_period == 16
    assert slow.headers.row.values.tolist() == [0, 2]
    np.testing.assert_array_equal(slow.samples, samples[[0, 2]])


def test_a_counter_that_rolls_over_is_unwrapped(tmp_path):
    true = 2**32 + np.array([-900, -100, 50, -20, 700, 2**30])
    siblings = {"timestamp": (true.astype("u4"), "ns")}
    waves = nabviz.open(write_lh5(tmp_path / "a.lh5", {"raw/waveform": (mixed(6), 4, siblings)}))
    np.testing.assert_array_equal(waves.headers.timestamp, true)
    np.testing.assert_array_equal(waves[4:].headers.timestamp, true[4:])
    np.testing.assert_array_equal(waves.headers.daq_timestamp, true.astype("u4"))


#: A trapezoid of rise 301 and flat top 10 with its pole-zero correction, as a FIR kernel.
LONG_KERNEL = tuple(
    reference.trapezoid(1 - math.exp(-1 / 1250) + np.eye(612)[0] * math.exp(-1 / 1250), 301, 10)
)


@pytest.mark.filterwarnings("ignore:.*cut_off")
@pytest.mark.parametrize("pickoff", ["midpoint", "max", "fixed"])
@pytest.mark.parametrize(
    ("changes", "engine"),
    [
        ({}, "sums"),
        ({}, "fft"),
        ({"filter": "cusp"}, "sums"),
        ({"filter": "cusp"}, "fft"),
        ({"filter": "double_trapezoid"}, "sums"),
        ({"filter": "fir", "kernel": LONG_KERNEL, "rise": 20}, "fft"),
    ],
)
def test_a_late_pulse_is_right_or_flagged(device, changes, engine, pickoff):
    """The shaped pulse needs 306 samples to reach its middle, and 372 to fall to 80%."""
    starts = np.arange(2100, 2300)
    samples = np.array([record((start, 1000)) for start in starts], np.float32)
    settings = SETTINGS.replace(rise=301, flat_top=10, pickoff=pickoff).replace(**changes)
    result = nabviz.process(samples, settings, device=device, engine=engine)
    fits = starts - 1 + 306 < 2500
    assert result.flags.values.tolist() == np.where(fits, 0, Flag.CUT_OFF).tolist()
    np.testing.assert_allclose(result.energy[fits], 1000, atol=0.05)
    np.testing.assert_allclose(result.t0[fits], starts[fits] - 1, atol=0.01)


def test_a_second_trapezoid_that_does_not_fit_after_the_pulse_is_nan(device):
    starts = np.arange(2100, 2300)
    samples = np.array([record((start, 1000)) for start in starts], np.float32)
    longer = {"long": nabviz.measurements.Trapezoid(301, 10)}
    result = nabviz.process(samples, SETTINGS.replace(rise=20, measurements=longer), device=device)
    assert not result.flags.any()
    expected = np.where(starts - 1 + 306 < 2500, 1000, np.nan)
    np.testing.assert_allclose(result["long"], expected, atol=0.05)
