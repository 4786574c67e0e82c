"""Against the answers of dspeed on real germanium data, and of nabPy."""

import numpy as np
import pytest
from scipy import optimize, stats

import nabviz
from nabviz import Flag, Settings
from tests.support.makers import DATA, SETTINGS, record

GERMANIUM = Settings(rise=250, flat_top=125, decay=5158, baseline_length=700, pickoff="max")
NABPY = dict(np.load(DATA / "nabpy_expected.npz"))


@pytest.mark.parametrize("engine", ["sums", "fft"])
def test_germanium_matches_dspeed(real, device, engine):
    expected = np.load(real / "hpge_th228_dspeed.npz")
    result = nabviz.shape(real / "hpge_th228.lh5", GERMANIUM, device=device, engine=engine)
    np.testing.assert_allclose(result.energy, expected["energy_max"], atol=0.05, rtol=0)
    np.testing.assert_allclose(result.shaped[:8], expected["first_traces"], atol=0.05, rtol=0)


def test_germanium_flags(real, device):
    waves = nabviz.open(real / "hpge_th228.lh5")
    settings = GERMANIUM.replace(trigger_rise=100, trigger_flat_top=40)
    result = nabviz.process(waves, settings, device=device)
    clipped = waves.samples.max(axis=1) == 65520
    assert clipped.sum() == 2
    np.testing.assert_array_equal(result.flags & Flag.SATURATED > 0, clipped)
    large = result.energy > 15000
    assert large.sum() == 169
    assert (result.pulse_count[large] > 1).sum() <= 4  # A plain trigger finds a ghost after 133.
    assert not (result.flags & Flag.WRONG_POLARITY).any()


def test_germanium_needs_no_settings(real, device):
    result = nabviz.process(real / "hpge_th228.lh5", device=device)
    assert result.decay == pytest.approx(5158, rel=0.05)
    kev = result.energy.values[result.flags & Flag.UNTRUSTED == 0] * 238.6 / 3660
    near = kev[abs(kev - 238.6) < 6]

    def cost(p):
        return -np.log(p[2] * stats.norm.pdf(near, p[0], p[1]) + (1 - p[2]) / 12).sum()

    fit = optimize.minimize(cost, [238.3, 1, 0.7], bounds=[(235, 242), (0.1, 5), (0.01, 0.99)])
    assert fit.x[2] * len(near) > 80
    assert 2.355 * fit.x[1] < 2


@pytest.mark.parametrize(("rise", "flat_top"), [(1250, 50), (100, 10)])
def test_trapezoid_matches_nabpy(device, rise, flat_top):
    key, first = f"trap_{rise}_{flat_top}_1250", 0
    for table in "singles", "coincidences":
        waves = nabviz.open(DATA / "Run1_0.h5", table=table)
        energy, t0 = (NABPY[f"{key}_{x}"][first : first + len(waves)] for x in ("energy", "t0"))
        for polarity, rows in ("positive", energy > 0), ("negative", energy < 0):
            settings = SETTINGS.replace(
                rise=rise, flat_top=flat_top, polarity=polarity, threshold=60
            )
            result = nabviz.process(waves[rows], settings, device=device)
            np.testing.assert_allclose(result.energy, abs(energy[rows]), atol=0.5, rtol=0)
            np.testing.assert_allclose(result.t0, t0[rows], atol=1, rtol=0)
        first += len(waves)
    assert first == 11


@pytest.mark.parametrize(("rise", "flat_top"), [(1250, 50), (100, 10)])
@pytest.mark.parametrize(
    ("name", "theirs", "sign"),
    [("trapezoid", "trap", 1), ("double_trapezoid", "doubletrap", -1), ("cusp", "cusp", 1)],
)
def test_response_has_nabpys_shape_and_unit_gain(device, name, theirs, sign, rise, flat_top):
    pulse = record((1000, 1), length=7000)
    settings = SETTINGS.replace(filter=name, rise=rise, flat_top=flat_top)
    ours = nabviz.shape(pulse, settings, device=device).shaped[0].values
    expected = sign * np.convolve(pulse, NABPY[f"{theirs}_{rise}_{flat_top}_1250_kernel"])[:7000]
    assert ours.max() == pytest.approx(1, abs=1e-5)
    # nabPy's flanks start a sample later, which at their steepest is 2 / rise.
    np.testing.assert_allclose(ours, expected / expected.max(), atol=2.5 / rise)
