"""Peak fits, against toy spectra whose truth is known."""

import numpy as np
import pytest
import xarray as xr
from scipy.stats import exponnorm, norm

import nabviz
from nabviz.analysis import fit_peak
from nabviz.analysis.peaks.batched_fits import fit_lines
from nabviz.analysis.spectra import followed
from nabviz.wording import rounded, with_error

FWHM = 2 * np.sqrt(2 * np.log(2))


def toy(seed, counts=1000, background=1000, centre=100.0, sigma=1.0, window=(90, 110)):
    """A Gaussian on a background that falls to half across the window."""
    rng = np.random.default_rng(seed)
    sloping = 2 - np.sqrt(4 - 3 * rng.random(rng.poisson(background)))
    line = rng.normal(centre, sigma, rng.poisson(counts))
    return np.concatenate([line, window[0] + sloping * (window[1] - window[0])])


def test_pulls_have_no_bias_and_unit_width():
    pulls = []
    for seed in range(200):
        rng = np.random.default_rng([seed, 1])
        counts, background = rng.integers(300, 5000, 2)
        centre, sigma = rng.uniform(97, 103), rng.uniform(0.4, 1.6)
        fit = fit_peak(toy(seed, counts, background, centre, sigma), (90, 110))
        truth = {"centre": centre, "fwhm": FWHM * sigma, "counts": counts}
        pulls.append([(getattr(fit, k) - v) / getattr(fit, f"{k}_error") for k, v in truth.items()])
    assert np.abs(np.mean(pulls, axis=0)).max() < 0.2
    assert np.abs(np.std(pulls, axis=0) - 1).max() < 0.2


@pytest.mark.parametrize(
    ("counts", "background", "centre", "sigma", "window"),
    [
        (25, 0, 100, 1, (90, 110)),
        (2000, 300, 3660, 1, (0, 5000)),
        (600, 30_000, 100, 1, (80, 120)),
        (200_000, 0, 100, 1, (97.5, 102.5)),
        (1000, 100, 2e-3, 1e-5, (1.9e-3, 2.1e-3)),
        (1000, 100, -300, 5, (-350, -250)),
        (1000, 100, 1e7, 2, (1e7 - 30, 1e7 + 30)),
    ],
)
def test_any_scale_and_window(counts, background, centre, sigma, window):
    fit = fit_peak(toy(0, counts, background, centre, sigma, window), window)
    assert abs(fit.centre - centre) < 3 * fit.centre_error < 0.9 * sigma
    assert abs(fit.fwhm - FWHM * sigma) < 3 * fit.fwhm_error < 1.5 * sigma


def test_a_wide_window_over_a_bent_continuum_does_not_widen_the_line():
    rng = np.random.default_rng(0)
    energies = np.concatenate([rng.normal(240, 0.4, 3000), 100 + rng.exponential(60, 100_000)])
    fit = fit_peak(energies, (100, 450))
    assert abs(fit.fwhm - 0.4 * FWHM) < 3 * fit.fwhm_error < 0.1
    assert abs(fit.counts - 3000) < 3 * fit.counts_error


def test_whole_numbers_make_no_comb():
    fit = fit_peak(toy(0, 5000, 500, sigma=2, window=(80, 120)).round().astype("u2"), (80.3, 120))
    assert fit.centre == pytest.approx(100, abs=0.1)
    assert fit.fwhm == pytest.approx(2 * FWHM, rel=0.04)
    assert fit.chi2_per_dof < 2


def test_a_tail_is_fitted_when_asked_for_and_there():
    rng = np.random.default_rng(0)
    tailed = rng.normal(100, 1, 20_000) - (rng.random(20_000) < 0.3) * rng.exponential(3, 20_000)
    tailed = np.concatenate([tailed, rng.uniform(75, 110, 1000)])
    x = np.linspace(75, 110, 35_001)
    truth = 0.7 * norm.pdf(x, 100) + 0.3 * exponnorm.pdf(-x, 3, -100)
    fit = fit_peak(tailed, (75, 110), tail=True)
    assert abs(fit.fwhm - (truth > truth.max() / 2).sum() * 1e-3) < 3 * fit.fwhm_error < 0.1
    assert abs(fit.centre - 100) < 3 * fit.centre_error
    assert fit.tail == pytest.approx(0.3, abs=0.03)
    np.testing.assert_allclose(fit.density(x), 20_000 * truth + 1000 / 35, rtol=0.15)
    assert fit.chi2_per_dof < 1.5 < 5 < fit_peak(tailed, (75, 110)).chi2_per_dof
    assert fit_peak(toy(0), (90, 110), tail=True) == fit_peak(toy(0), (90, 110))


def test_the_strongest_of_several_lines_is_taken_and_the_misfit_shows():
    others = [toy(k, 150, 0, centre) for k, centre in enumerate((70, 85, 92, 112))]
    fit = fit_peak(np.concatenate([toy(9, 1500, 0), *others]), (50, 130))
    assert (fit.centre, fit.fwhm) == pytest.approx((100, FWHM), abs=0.2)
    assert fit.chi2_per_dof > 3


@pytest.mark.parametrize(
    ("energies", "message"),
    [
        ([], "Too few counts to fit: 0 between"),
        ([100.0] * 9 + [np.nan] * 50, "Too few counts to fit: 9 between 90 and 110"),
        (toy(0, 0, 5000), "No peak"),
        (toy(0, 0, 15), "No peak|Too few"),
        (toy(0, 50_000, 0, 111, 2), "No peak|does not fit"),
        (toy(0, 500_000, 0, sigma=12), "does not fit"),
        (np.full(500, 100.25), "too narrow"),
    ],
)
def test_no_number_without_a_peak(energies, message):
    with pytest.raises(nabviz.AnalysisError, match=message):
        fit_peak(energies, (90, 110))


@pytest.mark.parametrize(
    ("energies", "window", "centre", "sigma"),
    [
        ([*norm.ppf((np.arange(14) + 0.5) / 14, 100), *[np.nan] * 50], (90, 110), 100, 1),
        (toy(0, 400, 5000), (90, 110), 100, 1),
        (toy(0, 50_000, 0, 111, 2), (90, 120), 111, 2),
        (toy(0, 50_000, 0, sigma=12), (50, 150), 100, 12),
        (toy(0, 500, 0, 100.25, 0.02), (90, 110), 100.25, 0.02),
    ],
    ids=["14 counts", "weak line", "edge moved", "window widened", "narrow line"],
)
def test_each_refused_case_is_fitted_once_its_cause_is_gone(energies, window, centre, sigma):
    fit = fit_peak(energies, window)
    assert abs(fit.centre - centre) < 3 * fit.centre_error < sigma
    assert fit.fwhm == pytest.approx(FWHM * sigma, rel=0.25)


@pytest.mark.parametrize("window", [(1, 1), (0, np.inf), (1,), 5, "12", None, ("a", 2)])
def test_a_bad_window_is_refused(window):
    with pytest.raises(nabviz.SettingsError, match="window must be"):
        fit_peak(toy(0), window)
    assert fit_peak(toy(0), ("90", 110)).centre == pytest.approx(100, abs=0.2)


def test_a_result_loses_its_flagged_waveforms():
    energy = np.concatenate([toy(0, 500, 0, 95), toy(1, 900, 0, 105)])
    flags = np.where(energy > 100, 4, 32).astype("u1")
    result = xr.Dataset({"energy": ("waveform", energy), "flags": ("waveform", flags)})
    assert fit_peak(result, (110, 90)).centre == pytest.approx(95, abs=0.2)
    assert fit_peak(result.energy, (90, 110)).centre == pytest.approx(105, abs=0.2)
    with pytest.raises(nabviz.InputError, match="no column of flags"):
        fit_peak(result[["energy"]], (90, 110))
    for bad in np.ones((20, 2)), ["a"] * 20:
        with pytest.raises(nabviz.InputError, match="flat array of numbers"):
            fit_peak(bad, (90, 110))


def test_the_batched_fit_agrees_with_iminuit():
    cases = [(n, b, s) for n in (0, 60, 3000) for b in (0, 40, 1500) for s in (0.8, 1.3, 2)]
    spectra = [toy(k, n, b * (n != 60 or b < 100), 100.4, s) for k, (n, b, s) in enumerate(cases)]
    counts = np.array([np.histogram(each, 80, (90, 110))[0] for each in spectra], float)
    lines = fit_lines(counts, 40, 5)
    for k, energies in enumerate(spectra):
        if not cases[k][0]:
            assert np.isnan([values[k] for values in lines]).all()
            continue
        fit = fit_peak(energies, (90, 110))
        assert abs(90 + lines.centre[k] / 4 - fit.centre) < 0.4 * fit.centre_error
        assert abs(lines.fwhm[k] / 4 - fit.fwhm) < 0.4 * fit.fwhm_error
        assert abs(lines.counts[k] - fit.counts) < 0.2 * fit.counts_error
        assert lines.fwhm_error[k] / 4 == pytest.approx(fit.fwhm_error, rel=0.4)


def test_a_window_follows_its_events():
    before = toy(0, 1000, 0)
    after = 0.8 * before + np.random.default_rng(1).normal(0, 5, len(before))
    low, high = followed((96, 104), before, after)
    assert (low + high) / 2 == pytest.approx(80, abs=0.5)
    assert np.mean((after > low) & (after < high)) > 0.99
    assert followed((96, 104), before, before) == (96, 104)
    assert followed((0, 1), before, after) is None


def test_a_weak_line_that_a_wide_window_shows_is_not_lost_by_narrowing():
    fits, refusals = [], []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        energies = np.r_[rng.normal(500, 2, 48), rng.uniform(300, 700, 2000)]
        try:
            fits.append(fit_peak(energies, (300, 700)))
        except nabviz.AnalysisError as error:
            refusals.append(str(error))
    # The line is about 6 σ above its background, so it is seldom under the limit of 4.5 σ.
    assert len(fits) >= 38
    assert all(abs(fit.centre - 500) < 2.5 for fit in fits)
    assert set(refusals) <= {"No peak stands clear of the background between 300 and 700"}
    # Some of these lines are significant only in the whole window.
    assert any(fit.window == (300, 700) for fit in fits)


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (0.0412, "901.543 ± 0.041"),
        (0.0997, "901.54 ± 0.10"),
        (9.97, "902 ± 10"),
        (123, "902 ± 123"),
    ],
)
def test_a_value_is_given_to_its_errors_second_digit(error, text):
    assert with_error(901.5432, error) == text


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.01234, "0.0123"), (999.4, "999"), (999.6, "1,000"), (1800.2, "1,800"), (np.inf, "inf")],
)
def test_a_large_figure_has_no_exponent(value, text):
    assert rounded(value) == text


@pytest.mark.parametrize(("share", "reach"), [(0, 1), (0.1, 1), (0.5, 0.7), (0.05, 3)])
def test_a_fit_with_a_tail_succeeds_in_every_window_of_a_clean_line(share, reach):
    x = np.linspace(-10, 5, 15_001)
    density = (1 - share) * norm.pdf(x) + share * exponnorm.pdf(-x, reach)
    truth = {"centre": 0, "fwhm": np.ptp(x[density >= density.max() / 2]), "counts": 4000}
    pulls = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        count = rng.poisson(4000)
        line = rng.normal(size=count) - (rng.random(count) < share) * rng.exponential(reach, count)
        fit = fit_peak(line, (-rng.uniform(3.5, 25), rng.uniform(3.5, 25)), tail=True)
        pulls.append([(getattr(fit, k) - v) / getattr(fit, f"{k}_error") for k, v in truth.items()])
    assert np.abs(np.mean(pulls, axis=0)).max() < 0.6
    assert np.abs(np.std(pulls, axis=0) - 1).max() < 0.5
    assert np.abs(pulls).max() < 5
