"""The simulated decays, against kinematics and a numerical model of the electronics."""

import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

import nabviz
from nabviz.analysis.detector.pixels import pixel_layout


@pytest.fixture(scope="module")
def hits():
    """The headers of many short records, with each onset on the DAQ's clock in ns."""
    table = nabviz.simulate("decay", 200_000, length=16).headers.to_dataframe()
    table["hit"] = table.groupby("daq_eventid").cumcount()
    table["delay"] = table.timestamp - table.groupby("daq_eventid").timestamp.transform("first")
    table["delay"] += 4 * (
        table.true_onset - table.groupby("daq_eventid").true_onset.transform("first")
    )
    return table


@pytest.fixture(scope="module")
def templates():
    return nabviz.decay_templates()


def test_the_headers_give_the_time_of_flight_of_the_kinematics(hits):
    protons = hits[hits.true_particle == 2212]
    assert len(protons) / hits.daq_eventid.nunique() == pytest.approx(0.8, abs=0.01)
    assert len(protons) == hits[hits.hit == 0].true_time_of_flight.count()
    assert set(protons.daq_hit_type) == set(protons.pixel // 1000) == {0}
    np.testing.assert_allclose(protons.delay, 1e3 * protons.true_time_of_flight, atol=1e-6, rtol=0)

    kinetic = protons.true_electron_energy.to_numpy(float)
    electron, neutrino = np.sqrt(kinetic * (kinetic + 1022)), 782 - kinetic
    beta = electron / (kinetic + 511)
    lower = hits[hits.hit == 0].set_index("daq_eventid").pixel[protons.daq_eventid].values > 1000
    seconds = protons.delay.values / 1e9 + np.where(lower, 1, 5) / (beta * 299_792_458)
    momentum = 938_272 * 5 / seconds / 299_792_458
    np.testing.assert_allclose(
        momentum[kinetic > 1], protons.true_proton_momentum[kinetic > 1], 1e-5
    )
    cosine = (momentum**2 - electron**2 - neutrino**2) / (2 * electron * neutrino)
    assert 0.999 < abs(cosine[kinetic > 1]).max() < 1.001
    assert 3 * cosine.mean() / beta.mean() == pytest.approx(-0.106, abs=0.025)


def test_a_backscattered_electron_ends_nearby_with_the_rest_of_its_energy(hits):
    electrons = hits[hits.true_particle == 11].groupby("daq_eventid")
    first, last = electrons.first(), electrons.last()
    np.testing.assert_allclose(electrons.true_energy.sum(), first.true_electron_energy, rtol=1e-6)
    np.testing.assert_array_equal(electrons.size(), first.true_electron_hits)
    first, last = first[first.true_electron_hits == 2], last[last.true_electron_hits == 2]
    assert len(first) / len(electrons) == pytest.approx(0.12, abs=0.005)
    crosses = (abs(first.pixel - last.pixel) == 1000).values
    assert crosses.mean() == pytest.approx(0.5, abs=0.02)
    a, b = (pixel_layout().sel(pixel=each.pixel.values[~crosses]) for each in (first, last))
    np.testing.assert_allclose(np.hypot(a.x.values - b.x.values, a.y.values - b.y.values), 3**0.5)
    np.testing.assert_array_equal(a.lower, b.lower)
    assert 6 < last.delay.min() < last.delay.quantile(0.99) < 200


@pytest.mark.parametrize("count", range(1, 9))
def test_the_truth_of_a_last_decay_that_is_cut_short_agrees_with_its_records(count):
    h = nabviz.simulate("decay", count, length=16, seed=3).headers
    last = h.isel(waveform=h.daq_eventid == h.daq_eventid[-1])
    assert (last.true_particle == 11).sum() == last.true_electron_hits[0]
    assert (last.true_particle == 2212).any() == last.true_time_of_flight.notnull().all()


@pytest.mark.parametrize(("name", "code", "tilt"), [("proton", 2212, 0.2), ("electron", 11, 0.6)])
def test_a_template_is_a_drift_current_through_a_preamplifier(hits, templates, name, code, tilt):
    own = hits[hits.true_particle == code]
    assert 20 <= 4 * own.true_drift.min() < 0.6 * 4 * own.true_drift.max() <= 0.6 * 80
    hit, step = own.iloc[0], 0.01
    time = np.arange(0, 4001, step)
    share = np.clip(time / (4 * hit.true_drift), 0, 1)
    current = np.diff(share + tilt * share * (1 - share), prepend=0)
    current = lfilter([-np.expm1(-step / 7)], [1, -np.exp(-step / 7)], current)
    pulse = lfilter([1], [1, -np.exp(-step / (4 * float(hit.true_decay)))], current)
    template = templates.sel(template=name, channel=hit.channel)
    assert (template.dims, template.time.units) == (("time",), "ns")
    np.testing.assert_allclose(template, np.interp(template.time, time, pulse), atol=3e-4)
    half = np.interp(0.5, np.cumsum(current), time)
    assert 4 * (hit.true_time - hit.true_onset) == pytest.approx(half, abs=0.02)


def test_a_record_is_its_template_at_its_onset_plus_the_noise_of_beta(templates):
    waves = nabviz.simulate("decay", 3000, length=400)
    h, rest = waves.headers, waves.samples.astype(float)
    slopes = np.empty_like(rest)
    for k, (code, channel) in enumerate(zip(h.true_particle.values, h.channel.values, strict=True)):
        shape = h.true_height.values[k] * templates.values[int(code == 11), channel]
        pulse = np.interp(4 * (np.arange(400) - h.true_onset.values[k]), templates.time, shape)
        rest[k], slopes[k] = rest[k] - pulse, np.gradient(pulse, 4)
    noise = nabviz.simulate("noise", 3000, length=400).samples
    assert np.diff(rest).std() == pytest.approx(np.diff(noise).std(), rel=0.005)
    # The shift in ns that best explains what is left, for onsets early and late in a sample.
    for rows in h.true_onset.values % 1 < 0.5, h.true_onset.values % 1 >= 0.5:
        left, slope = np.diff(rest[rows]), np.diff(slopes[rows])
        assert abs((left * slope).sum() / (slope**2).sum()) < 0.02


def test_files_and_the_daq_hold_decays(tmp_path):
    held = nabviz.simulate("decay", 1010, length=64)
    stored = nabviz.simulate("decay", 1010, length=64, output=tmp_path / "a.h5")
    np.testing.assert_array_equal(stored.samples, held.samples)
    xr.testing.assert_identical(stored.headers, held.headers)
    daq = nabviz.simulate_daq(tmp_path / "in", "decay", rate=1e5, seconds=0.01, length=64, crates=2)
    daq.wait()
    assert daq.error is None
    pulsers = nabviz.open(tmp_path / "in", table="pulsers").samples
    assert np.median(pulsers[:, -1] - pulsers[:, 0]) == pytest.approx(1950, abs=50)
