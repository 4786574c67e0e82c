"""The filters against their formulas, on every device and engine."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nabviz
from nabviz import Flag, Settings, SettingsError
from tests.support import reference
from tests.support.makers import SETTINGS, assert_same, mixed, noisy, record, write_lh5

engines = pytest.mark.parametrize("engine", ["sums", "fft"])


def agrees(samples, settings, tolerance=0.02, **options):
    result = nabviz.shape(samples, settings, **options)
    reference.check(result, samples, settings, range(len(samples)), tolerance)
    assert_same(nabviz.process(samples, settings, **options), result)  # It takes short cuts.
    return result


@engines
def test_a_unit_step(device, engine):
    settings = SETTINGS.replace(rise=3, flat_top=2, decay=math.inf)
    step = record((1000, 1), decay=math.inf)
    shaped = nabviz.shape(step, settings, device=device, engine=engine).shaped[0]
    np.testing.assert_allclose(shaped[999:1008] * 3, [0, 1, 2, 3, 3, 3, 2, 1, 0], atol=1e-4)


@engines
@pytest.mark.parametrize("pickoff", ["midpoint", "max", "fixed"])
@pytest.mark.parametrize("name", ["trapezoid", "double_trapezoid"])
@pytest.mark.parametrize("pedestal", [None, 290])
def test_trapezoids_match_the_reference(device, engine, name, pickoff, pedestal):
    settings = SETTINGS.replace(filter=name, pickoff=pickoff, pedestal=pedestal)
    samples = mixed(12)
    if engine == "fft":  # Float32 cannot place the maximum of pure noise, or of a flat top.
        samples = samples[np.ptp(samples, axis=1) > 100]
        settings = settings.replace(flat_top=0) if pickoff == "max" else settings
    agrees(samples, settings, device=device, engine=engine)


@pytest.mark.parametrize("pickoff", ["midpoint", "max", "fixed"])
@pytest.mark.parametrize("pedestal", [None, 290])
@pytest.mark.parametrize(("engine", "dtype"), [("auto", "i2"), ("auto", "f4"), ("fft", "i2")])
def test_the_cusp_matches_the_reference(device, pickoff, pedestal, engine, dtype):
    settings = SETTINGS.replace(filter="cusp", pickoff=pickoff, pedestal=pedestal)
    result = agrees(mixed(10, seed=1, dtype=dtype), settings, device=device, engine=engine)
    assert result.engine == engine.replace("auto", "sums")


@pytest.mark.parametrize(
    ("length", "rise", "flat_top", "decay"),
    [(14_000, 6000, 2000, 1250), (30_001, 900, 0, 30_000), (333, 1, 0, 40), (700, 150, 31, 9)],
)
@pytest.mark.parametrize("name", ["trapezoid", "cusp"])
def test_full_scale_pulses_do_not_overflow(device, name, length, rise, flat_top, decay):
    pulses = [((length // 2, 65_000),), ((length // 3, 30_000), (length // 2, 35_000))]
    samples = noisy(
        [record(*each, length=length, decay=decay, baseline=200) for each in pulses], 9, "u2"
    )
    settings = SETTINGS.replace(
        filter=name, rise=rise, flat_top=flat_top, decay=decay, threshold=900
    )
    agrees(samples, settings.replace(trigger_rise=12, trigger_flat_top=4), 0.07, device=device)


def test_a_fir_kernel_is_applied_as_given(device):
    kernel = np.random.default_rng(0).normal(0.01, 0.02, 101)
    agrees(
        mixed(8, seed=2), SETTINGS.replace(filter="fir", kernel=kernel, pedestal=250), device=device
    )


def test_the_sums_engine_refuses_a_fir_kernel():
    with pytest.raises(SettingsError, match='needs engine="fft"'):
        nabviz.process(mixed(1), SETTINGS.replace(filter="fir", kernel=[1]), engine="sums")


@pytest.mark.parametrize("length", [2500, 7000, 14000])
@pytest.mark.parametrize("name", ["trapezoid", "double_trapezoid"])
def test_the_engines_agree_on_14_bit_data(device, length, name):
    samples = noisy([record((length // 2, h), length=length, baseline=-8000) for h in (50, 16000)])
    settings = SETTINGS.replace(rise=length // 6, filter=name)
    sums, fft = (nabviz.shape(samples, settings, device=device, engine=e) for e in ("sums", "fft"))
    assert abs(sums.shaped - fft.shaped).max() < 0.05


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "f4", "f8"])
def test_sample_types(device, dtype):
    samples = mixed(8, seed=3, dtype="f8")
    agrees((samples / 30 if dtype == "u1" else samples).astype(dtype), SETTINGS, device=device)


@pytest.mark.parametrize("length", [1001, 2502, 7000, 14000, 30001, 200_003])
def test_record_lengths(device, length):
    agrees(mixed(3, length, seed=length), SETTINGS, device=device)


@pytest.mark.filterwarnings("ignore:.*wrong way")
@given(data=st.data())
def test_any_settings_match_the_reference(device, data):
    length = data.draw(st.integers(30, 1000))
    # Very short filters on integers have exact ties, which rounding may settle either way.
    dtype, least = data.draw(st.sampled_from([("f8", 1), ("i2", 8)]))
    rise = data.draw(st.integers(least, length // 2))
    trigger_rise = data.draw(st.integers(least, length // 3))
    settings = Settings(
        rise=rise,
        flat_top=data.draw(st.integers(0, length - 2 * rise)),
        trigger_rise=trigger_rise,
        trigger_flat_top=data.draw(st.integers(0, (length - 3 * trigger_rise) // 2)),
        decay=data.draw(st.sampled_from([3.3, 77.7, 1250, 1e6])),
        polarity=data.draw(st.sampled_from(["positive", "negative"])),
        threshold=data.draw(st.sampled_from([30.123, 300.123])),
        baseline_length=data.draw(st.integers(2, length)),
        pedestal=data.draw(st.sampled_from([None, 301.7])),
        filter=data.draw(st.sampled_from(["trapezoid", "double_trapezoid"])),
        pickoff=data.draw(st.sampled_from(["midpoint", "max", "fixed"])),
    )
    samples = mixed(2, length, seed=data.draw(st.integers(0, 999)), dtype=dtype)
    agrees(samples, settings, 0.05, device=device)


@pytest.mark.parametrize("pickoff", ["midpoint", "max", "fixed"])
@pytest.mark.parametrize("flat_top", [0, 1, 50])
def test_an_ideal_step_is_timed_at_the_sample_before_it(device, pickoff, flat_top):
    settings = SETTINGS.replace(pickoff=pickoff, flat_top=flat_top)
    result = nabviz.process(record((1200, 500)), settings, device=device)
    assert result.t0[0] == pytest.approx(1199, abs=1e-4)
    assert result.pulse_time.values == pytest.approx([1199], abs=1e-4)
    assert result.energy[0] == pytest.approx(500, abs=1e-3)
    assert result.pulse_energy.values == pytest.approx([500], abs=1e-3)
    assert result.flags[0] == 0


def test_a_pedestal_recovers_a_pulse_on_a_tail(device):
    w = record((-400, 4000), (1200, 500), baseline=1000)
    plain = nabviz.process(w, SETTINGS, device=device)
    fixed = nabviz.process(w, SETTINGS.replace(pedestal=1000), device=device)
    assert abs(plain.energy[0] - 500) > 100
    assert fixed.energy[0] == pytest.approx(500, abs=0.01)
    assert fixed.flags[0] == Flag.TILTED_BASELINE


def test_no_pulse_gives_no_fixed_energy(device):
    result = nabviz.process(noisy(record()), SETTINGS.replace(pickoff="fixed"), device=device)
    assert result.flags[0] == Flag.NO_PULSE
    assert np.isnan([result.energy[0], result.t0[0]]).all()


@engines
def test_each_channel_gets_its_own_settings(device, engine, tmp_path):
    decays, signs = [1250, 600, 1250, 3000], [1, 1, -1, 1]
    samples = np.array(
        [record((1200, 900 * s), decay=d) for d, s in zip(decays, signs, strict=True)]
    )
    path = write_lh5(
        tmp_path / "a.lh5", {"raw/waveform": (samples, 4, {"channel": [0, 12, 5, 40]})}
    )
    overrides = {12: {"decay": "2.4 us"}, 5: {"polarity": "negative", "rise": 500}, 99: {"rise": 9}}
    overrides[40] = {"decay": 3000, "pickoff": "fixed"}
    result = nabviz.process(
        path, SETTINGS.replace(channels=overrides), device=device, engine=engine
    )
    np.testing.assert_allclose(result.energy, 900, atol=0.01)
    np.testing.assert_allclose(result.t0, 1199, atol=0.51)
    assert Settings.from_result(result).channels[12] == {"decay": 600}


def test_overrides_need_channels():
    with pytest.raises(SettingsError, match="have none"):
        nabviz.process(mixed(1), SETTINGS.replace(channels={1: {"rise": 9}}))


def test_white_noise_efficiency_and_false_triggers(device):
    sigma, rise = 10, 50
    trigger_sigma = sigma * math.sqrt(6 / rise)
    settings = SETTINGS.replace(
        rise=1250, trigger_rise=rise, trigger_flat_top=10, threshold=5 * trigger_sigma
    )
    empty = noisy(np.zeros((1000, 7000)), sigma)
    assert (nabviz.process(empty, settings, device=device).pulse_count > 0).mean() < 0.01
    pulses = noisy(
        np.tile(record((3500, 8 * trigger_sigma), length=7000), (1000, 1)), sigma, seed=1
    )
    result = nabviz.process(pulses, settings, device=device)
    on_time = abs(result.pulse_time - 3499) < rise / 2
    assert len(set(result.pulse_waveform.values[on_time])) >= 990


@pytest.mark.parametrize("heights", [(2000, 300), (300, 2000)])
@pytest.mark.parametrize("settings", [SETTINGS, Settings(flat_top=50)], ids=["given", "suggested"])
def test_piled_up_pulses_get_their_own_heights(device, heights, settings):
    w = noisy(record((3500, heights[0]), (4000, heights[1]), length=7000), sigma=1)
    result = nabviz.process(w, settings.replace(rise=1250), device=device)
    np.testing.assert_allclose(result.pulse_energy, heights, rtol=0.01)
    np.testing.assert_allclose(result.pulse_time, [3499, 3999], atol=0.5)
    assert result.flags[0] == Flag.PILE_UP
    assert result.pulse_flags.values.tolist() == [Flag.PILE_UP] * 2


def test_distant_pulses_pile_up_the_waveform_but_not_each_other(device):
    result = nabviz.process(record((700, 400), (1700, 800)), SETTINGS, device=device)
    assert result.flags[0] == Flag.PILE_UP
    assert result.pulse_flags.values.tolist() == [0, 0]


def test_a_pulse_with_no_window_before_it_is_cut_off(device):
    settings = SETTINGS.replace(flat_top=900, baseline_length=100)
    result = nabviz.process(record((300, 400)), settings, device=device)
    assert result.pulse_flags.values.tolist() == [Flag.CUT_OFF]
    assert np.isnan(result.pulse_energy[0])
