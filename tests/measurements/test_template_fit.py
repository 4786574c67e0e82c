import numpy as np
import pytest
import xarray as xr
from scipy.linalg import cholesky, solve_triangular, toeplitz
from scipy.optimize import least_squares

import nabviz
from nabviz import AnalysisError, Settings, SettingsError, analysis
from nabviz.measurements import TemplateFit
from nabviz.measurements.batch import filtered_batch
from nabviz.pipeline.job import plan_for
from tests.support.detectors import fast, slow_noise
from tests.support.makers import SETTINGS, noisy, record


@pytest.fixture(scope="module")
def beta():
    waves = nabviz.simulate("beta", 2500, length=3500, seed=3)
    settings = nabviz.suggest(waves)
    return waves, settings, analysis.average_pulse(waves, settings)


def fitted(waves, settings, template, device="cpu", stretch=False, **options):
    settings = settings.replace(measurements={"fit": TemplateFit(template, stretch)})
    return nabviz.process(waves, settings, device=device, **options)


def test_beta_pulses_are_timed_as_well_as_the_noise_allows(beta, device):
    result = fitted(*beta, device, stretch=True)
    is_single = np.isnan(result.true_second_time)
    groups = {
        2.2: is_single & (result.daq_hit_type == 0),
        0.15: is_single & (result.true_height > 1000) & (result.true_height < 2500),
    }
    means = []
    for most, rows in groups.items():
        own = result.isel(waveform=rows.values)
        error = own.fit_time - own.true_time
        assert np.isfinite(error).mean() >= 0.98
        assert 4 * error.std() < most
        assert 0.8 < ((error - error.mean()) / own.fit_time_error).std() < 1.25
        assert abs(own.fit_height - own.true_height).median() < 4
        assert np.corrcoef(own.fit_stretch, own.true_rise)[0, 1] > (0.99 if most < 1 else 0.7)
        means.append(4 * error.mean())
    assert abs(means[0] - means[1]) < 0.3
    assert np.isnan(result.fit_time[result.flags & nabviz.Flag.SATURATED != 0]).all()


def test_the_batch_size_does_not_matter(beta, device):
    waves, settings, template = beta
    whole = fitted(waves[:50], settings, template, device, stretch=True)
    assert fitted(waves[:50], settings, template, device, True, batch_size=7).equals(whole)


def edge(t, duration=12):
    """A pulse that starts at time zero."""
    u = np.clip(t / duration, 0, 1)
    return u * u * (3 - 2 * u) * np.exp(-np.maximum(t, 0) / 1250)


def template_of(shape, autocovariance=()):
    times = np.arange(-50, 600, 0.25)
    return xr.DataArray(shape(times), {"time": times}, attrs={"autocovariance": autocovariance})


def test_a_trigger_on_noise_gets_no_time(device):
    samples, template = noisy(np.zeros((200, 2500))), template_of(edge, [9] + [0] * 100)
    result = fitted(samples, SETTINGS.replace(threshold=1), template, device)
    assert (result.pulse_count > 0).mean() > 0.9
    assert np.isfinite(result.fit_time).mean() < 0.25


def test_it_is_the_generalised_least_squares_fit(device):
    rng, n = np.random.default_rng(0), np.arange(2500)
    onsets, lags = rng.uniform(1200, 1210, 12), np.arange(600)
    samples = 400 * edge(n - onsets[:, None]) + 0.01 * n + rng.normal(0, 3, (12, 2500))
    samples += slow_noise(rng, samples.shape, 6, 20)
    covariance = 36 * np.exp(-lags / 20) + 9 * (lags == 0)
    result = fitted(samples, SETTINGS, template_of(edge, covariance[:257]), device)
    root, window = cholesky(toeplitz(covariance), lower=True), np.arange(900, 1500)
    for k, w in enumerate(samples):

        def residuals(p, w=w):
            model = p[0] * edge(window - p[1]) + p[2] + p[3] * (window - 1200)
            return solve_triangular(root, w[window] - model, lower=True)

        best = least_squares(residuals, [400, onsets[k], 0, 0])
        errors = np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)))
        got = result.isel(waveform=k)
        assert got.fit_time == pytest.approx(best.x[1], abs=0.2 * errors[1])
        assert got.fit_height == pytest.approx(best.x[0], abs=0.5 * errors[0])
        assert got.fit_time_error == pytest.approx(errors[1], rel=0.2)
        assert got.fit_height_error == pytest.approx(errors[0], rel=0.25)
    assert result.fit_chi2.mean() == pytest.approx(1, abs=0.1)


def test_a_stretched_edge_keeps_its_onset_and_is_drawn(device):
    durations, n = np.array([7, 12, 17, 25]), np.arange(2500)
    clean = 2000 * edge(n - 1200.3, durations[:, None])
    samples, template = noisy(-clean, 1), template_of(edge)
    settings = SETTINGS.replace(polarity="negative")
    result = fitted(samples, settings, template, device, stretch=True)
    np.testing.assert_allclose(result.fit_time, 1200.3, atol=0.05)
    np.testing.assert_allclose(result.fit_stretch, durations / 12, rtol=0.01)
    plan = plan_for(nabviz.open(samples), Settings.from_result(result), "auto")
    fit = plan.settings.measurements["fit"]
    at, model = fit.fitted(filtered_batch(plan, None, samples[3:], None))
    assert at[0] < 1190 < 1400 < at[-1]
    np.testing.assert_allclose(model, clean[3, at], atol=8)


def test_the_time_of_flight_has_no_bias_at_any_energy_or_trigger(device):
    waves = nabviz.simulate("decay", 5000, length=3500)
    settings, templates = nabviz.suggest(waves), nabviz.decay_templates()
    means = []
    for trigger in {}, {"trigger_rise": 270, "trigger_flat_top": 30, "threshold": 15}:
        result = fitted(waves, settings.replace(**trigger), templates, device)
        error, is_proton = 4 * (result.fit_time - result.true_onset), result.daq_hit_type == 0
        assert result.fit_template.flag_meanings == "proton electron"
        assert (result.fit_template[is_proton] == 0).mean() > 0.98
        for low, high in (20, 100), (100, 300), (300, 800):
            band = ~is_proton & (result.true_energy > low) & (result.true_energy <= high)
            assert abs(error[is_proton].mean() - error[band].mean()) < 0.2  # Its error is 0.04 ns.
        means.append(error[is_proton].mean())
    assert abs(means[0] - means[1]) < 0.03


def test_each_channel_gets_its_own_template(tmp_path, device):
    rng, n = np.random.default_rng(0), np.arange(800)
    starts, rises = rng.uniform(300, 320, (60, 2, 1)), np.array([1.5, 6])[:, None]
    cube = 900 * fast((n - starts).clip(min=0), rises, 60) + rng.normal(0, 2, (60, 2, 800))
    templates = analysis.average_pulse(cube, per_channel=True)
    assert templates.channel.values.tolist() == [0, 1]
    np.testing.assert_allclose(templates.max("time"), 1)
    np.testing.assert_allclose(templates.sel(time=0), 0.5, atol=0.01)
    settings = Settings(measurements={"fit": TemplateFit(templates)})
    settings.save(tmp_path / "a.toml")
    assert Settings.load(tmp_path / "a.toml") == settings
    result = nabviz.process(cube, Settings.load(tmp_path / "a.toml"), device=device)
    assert ((result.fit_time.values.reshape(60, 2) - starts[..., 0]).std(axis=0) < 0.05).all()
    np.testing.assert_allclose(result.fit_height, 900, rtol=0.02)
    one = fitted(cube, Settings(), templates.sel(channel=[1]), device)
    assert np.isnan(one.fit_time).values.tolist() == [True, False] * 60


def test_a_pulse_at_either_end_or_none_gives_nan_or_a_fit(device):
    starts = [170, 262, 300, 2300, 2450, 2497, 9999]
    samples = noisy([900 * edge(np.arange(2500.0) - at) for at in starts])
    result = fitted(samples, SETTINGS, template_of(edge, [9] + [0] * 256), device)
    expected = [np.nan, 262, 300, 2300, 2450, np.nan, np.nan]
    np.testing.assert_allclose(result.fit_time, expected, atol=0.2)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ([0, 1, 1], "must be an xarray.DataArray"),
        (xr.DataArray([0, 1, 1]), "dimension of time with a coordinate"),
        (-template_of(edge), "must go upwards"),
        (template_of(edge).where(lambda x: x < 0.9), "not finite"),
        (template_of(edge).assign_coords(time=lambda x: x.time.assign_attrs(units="ns")), "period"),
    ],
)
def test_bad_templates_are_refused(template, message):
    with pytest.raises(SettingsError, match=message):
        fitted(noisy(record((1200, 500))), SETTINGS, template)


def test_there_must_be_a_clean_pulse():
    with pytest.raises(AnalysisError, match="nothing to average"):
        analysis.average_pulse(noisy([record()] * 3), SETTINGS)


def test_an_average_that_goes_downwards_names_the_polarity():
    dips = noisy([record((1200, 100))] * 3)
    dips[:, 1400:1402] -= 400
    with pytest.raises(AnalysisError, match="average of 2 pulses does not look.*polarity="):
        analysis.average_pulse(dips, SETTINGS.replace(threshold=50))
