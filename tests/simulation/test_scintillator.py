"""The simulated scintillator, measured with plain sums of its samples."""

import numpy as np
import pytest
import xarray as xr

import nabviz


@pytest.fixture(scope="module")
def waves():
    return nabviz.simulate("scintillator", 6000, length=500)


def charge(waves, length):
    """The charge in a gate of `length` ns that opens 50 ns before the pulse."""
    signal = waves.samples[:, :200].mean() - waves.samples
    return signal[:, 227 : 227 + length // 2].sum(axis=1)


def test_two_bands_part_at_high_light_and_merge_at_low_light(waves):
    ratio, h = charge(waves, 80) / charge(waves, 300), waves.headers

    def figure_of_merit(low, high):
        inside = (h.true_energy > low) & (h.true_energy < high)
        gammas, neutrons = (ratio[inside & (h.true_particle == code)] for code in (22, 2112))
        return (gammas.mean() - neutrons.mean()) / (2.355 * (gammas.std() + neutrons.std()))

    assert figure_of_merit(1000, 3000) > 2
    assert 0.2 < figure_of_merit(20, 70) < 0.6


def test_the_charge_scatters_as_its_photoelectrons_do(waves):
    h = waves.headers
    chosen = ((h.true_particle == 22) & (h.true_energy > 200)).values
    gain = (charge(waves, 500) / h.true_energy.values)[chosen]
    pulls = (gain / gain.mean() - 1) * np.sqrt(1.2 * h.true_energy.values[chosen])
    assert pulls.std() == pytest.approx(np.hypot(1, 0.3), rel=0.1)


def test_the_filters_find_each_pulse_just_after_its_onset(waves):
    result = nabviz.process(waves[:1000], device="cpu")
    assert (result.polarity, result.sample_period) == ("negative", 2)
    assert (result.pulse_count > 0).mean() > 0.97
    assert 0 < (result.t0 - result.true_onset).median() < 4


def test_a_file_keeps_the_sample_period(tmp_path):
    held = nabviz.simulate("scintillator", 1010, length=64)
    stored = nabviz.simulate("scintillator", 1010, length=64, output=tmp_path / "a.h5")
    assert stored.sample_period == held.sample_period == 2
    np.testing.assert_array_equal(stored.samples, held.samples)
    xr.testing.assert_identical(stored.headers, held.headers)
    assert "pixel" not in stored.headers


def test_the_daq_refuses_it_as_its_files_would_have_the_wrong_period(tmp_path):
    with pytest.raises(nabviz.SettingsError, match="cannot record a scintillator"):
        nabviz.simulate_daq(tmp_path / "daq", "Scintillator", rate=10, seconds=0.1)
    assert not (tmp_path / "daq").exists()
