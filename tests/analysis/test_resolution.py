"""The sweep, the resolution map and Optimise."""

import dataclasses

import numpy as np
import pytest

import nabviz
from nabviz.analysis import calibrate, fit_peak, optimise, resolution_map
from nabviz.analysis.resolution.cell_choice import best_cell
from nabviz.filters.sweep import Sweep
from nabviz.pipeline.batches import run_batches, workers_for
from nabviz.pipeline.job import make_job
from tests.support import reference
from tests.support.makers import SETTINGS, known_calibration, mixed

LINE = (2850, 3100)  # Bi-207's 975.7 keV, in every channel.
CENTRE_PIXEL = 25


@pytest.fixture(scope="module")
def source():
    waves = nabviz.simulate("source", 4000, length=3000)
    return waves, nabviz.suggest(waves)


@pytest.mark.parametrize(
    ("changes", "dtype", "sign"),
    [
        ({}, "i2", 1),
        ({"pedestal": 290.5}, "u2", 1),
        ({"filter": "double_trapezoid", "polarity": "negative", "pedestal": -295}, "f4", -1),
        ({"filter": "cusp"}, "i2", 1),
        ({"filter": "cusp", "pedestal": 310, "decay": "inf"}, "i2", 1),
    ],
)
def test_the_sweep_reads_what_the_reference_does(changes, dtype, sign, device):
    samples, settings = mixed(40, 1201, dtype=dtype) * sign, SETTINGS.replace(**changes)
    cells = np.array([(1, 0), (7, 3), (100, 51), (333, 0), (500, 201), (600, 2)], np.int32)
    sweep = Sweep(cells, lambda start, records: (start + np.arange(len(records))) % 5 > 0)
    job = make_job(samples, settings, device=device, engine="auto", batch_size=17)
    seen = []
    for batch in run_batches(workers_for(dataclasses.replace(job, sweep=sweep))):
        for row, energies in zip(batch.start + batch.swept.rows, batch.swept.energies, strict=True):
            seen.append(row)
            expected = [
                reference.analyse(
                    samples[row], settings.replace(rise=r, flat_top=f, pickoff="fixed")
                )
                for r, f in cells[:-1]
            ]
            np.testing.assert_allclose(
                energies, [e["energy"] for e in expected] + [np.nan], atol=0.01
            )
    single = [len(reference.analyse(each, settings)["pulse_time"]) == 1 for each in samples]
    assert seen == [row for row in np.flatnonzero(single) if row % 5]
    assert len(seen) > 10


def test_cells_equal_a_run_and_a_fit(source, device):
    waves, settings = source
    settings = settings.replace(channels={CENTRE_PIXEL: {"decay": 1300, "rise": 200}})
    widths = resolution_map(
        waves, settings, LINE, [150, "1.6 us", 900, 1499], [12, 60], device=device
    )
    first = nabviz.process(waves, settings, device=device)
    events = waves[(first.flags & 31 == 0) & (first.energy >= LINE[0]) & (first.energy <= LINE[1])]
    assert widths.events == len(events)
    assert widths.device.startswith(device)
    assert widths.fwhm.sel(rise=1499).isnull().all()
    for rise in 150, 400, 900:
        for flat_top in 12, 60:
            cell = widths.sel(rise=rise, flat_top=flat_top)
            own = {CENTRE_PIXEL: {"decay": 1300}}
            fixed = settings.replace(rise=rise, flat_top=flat_top, pickoff="fixed", channels=own)
            fit = fit_peak(
                nabviz.process(events, fixed, device=device).energy, (cell.low, cell.high)
            )
            assert abs(cell.centre - fit.centre) < 0.3 * fit.centre_error
            assert abs(cell.fwhm - fit.fwhm) < 0.4 * fit.fwhm_error
            assert cell.counts == pytest.approx(fit.counts, rel=0.005)


def test_the_best_cell_is_inside_the_grid(source, device):
    widths = resolution_map(*source, LINE, device=device)
    best = best_cell(widths)
    assert all(widths[name][0] < value < widths[name][-1] for name, value in best.items())
    assert widths.resolution.sel(best) == widths.resolution.min() < widths.resolution.max() / 2
    assert widths.fwhm.notnull().mean() > 0.98


def test_files_batches_and_devices_give_one_map(source, device, tmp_path, monkeypatch):
    grid = {"peak": LINE, "rises": range(100, 900, 200), "flat_tops": [20, 80]}
    expected = resolution_map(*source, **grid, device="cpu")
    monkeypatch.setattr("nabviz.analysis.resolution.maps._BATCH_BYTES", 4 * 8 * 300)
    for compress in False, True:
        file = nabviz.simulate(
            "source", 4000, length=3000, output=tmp_path / f"{compress}.h5", compress=compress
        )
        widths = resolution_map(file, source[1], **grid, device=device)
        np.testing.assert_allclose(widths.fwhm, expected.fwhm, rtol=0 if device == "cpu" else 2e-3)


def test_a_calibration_brings_the_channels_together(source):
    waves, settings = source
    calibration = calibrate(nabviz.process(waves, settings), "Bi-207, Sn-113, Cd-109", channel=True)
    cell = resolution_map(
        waves, settings, (960, 990), [400], [40], calibration=calibration
    ).squeeze()
    assert cell.fwhm.units == "keV"
    assert cell.centre == pytest.approx(975.7, abs=0.5)
    assert cell.counts > 0.95 * cell.events
    assert cell.fwhm < 2


def test_a_calibrations_offset_moves_a_line_and_does_not_widen_it(source):
    calibration = known_calibration({None: 0.5})
    calibration.curves[None].coefficients[0] = 500
    adc = resolution_map(*source, LINE, [400], [40])
    kev = resolution_map(*source, (1925, 2050), [400], [40], calibration=calibration)
    assert kev.fwhm.item() == pytest.approx(0.5 * adc.fwhm.item(), rel=0.01)
    assert kev.centre.item() == pytest.approx(500 + 0.5 * adc.centre.item(), abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"peak": (9000, 9100)}, "Too few events to map: 0"),
        ({"peak": 3000}, "peak must be"),
        ({"rises": []}, "rises must hold"),
        ({"rises": [0]}, "rise must be above zero"),
        ({"flat_tops": range(10**12)}, "flat_tops must hold"),
        ({"rises": range(1, 200), "flat_tops": range(200)}, "39,800 cells"),
        ({"settings": nabviz.Settings(filter="fir", kernel=[1, -1])}, "FIR"),
    ],
)
@pytest.mark.parametrize("function", [resolution_map, optimise])
def test_refusals(source, function, options, message):
    if "settings" in options:
        options = options | {"peak": (0, 9000)}
    with pytest.raises(nabviz.NabvizError, match=message.replace("map", "(map|tune on)")):
        function(source[0][:300], **{"settings": source[1], "peak": LINE} | options)


def test_optimise_by_channel_finds_each_decay_and_narrows_the_line(source, device):
    waves, settings = source
    poor = settings.replace(rise=60, decay=1400, baseline_length=300)
    with pytest.warns(nabviz.NabvizWarning, match="Could not tune channel 8;"):
        best = optimise(
            waves[(waves.headers.channel != 8) | (waves.headers.row < 500)],
            poor,
            LINE,
            per_channel=True,
            device=device,
        )
    assert list(best.failed) == [8]
    assert "Too few events" in best.failed[8]
    assert best.settings.replace(channels={}) == poor
    assert len(best.settings.channels) == 6
    for channel, own in best.settings.channels.items():
        events = waves[
            (waves.headers.channel == channel)
            & (waves.headers.true_energy > 975)
            & (waves.headers.true_energy < 976)
        ]
        assert own["decay"] == pytest.approx(events.headers.true_decay[0].item(), rel=0.004)
        assert "pedestal" not in own  # The simulated baseline wanders, and no pulse causes that.
        result = nabviz.process(events, best.settings)
        assert abs(result.energy - result.true_height).median() < 2


def test_a_weak_line_does_not_veto_a_filter_that_narrows_it_too():
    """Only a narrow valley of the map cancels the pickup. The highest line has 65 events."""
    waves = nabviz.sample("source")
    waves = waves[waves.headers.channel == CENTRE_PIXEL]
    given = nabviz.suggest(nabviz.sample("source"))
    results = [nabviz.process(waves, s) for s in (given, optimise(waves, given, LINE).settings)]
    for kev in 62.5, 363.8, 975.7, 1047.8:
        rows = (abs(waves.headers.true_energy - kev) < 1.5) & (results[0].flags == 0)
        before, after = (np.ptp(np.percentile(each.energy[rows], [12, 88])) for each in results)
        assert after < 0.85 * before


def test_the_width_is_reported_on_events_that_were_not_tuned_on(source):
    waves, settings = source
    first = nabviz.process(waves, settings)
    line = (first.channel == CENTRE_PIXEL) & (first.flags == 0) & (abs(first.energy - 3011) < 15)
    samples, grid = waves[line].samples * 1.0, (range(200, 800, 40), [20, 40, 60])
    clean = optimise(samples, settings.replace(rise=150), LINE, *grid)
    samples[1::2] *= np.random.default_rng(0).normal(1, 0.004, (len(samples) // 2, 1))
    spoilt = optimise(samples, settings.replace(rise=150), LINE, *grid)
    assert spoilt.settings == clean.settings
    assert clean.fit.fwhm < clean.before.fwhm / 2
    assert spoilt.fit.fwhm == pytest.approx(2.355 * 0.004 * spoilt.fit.centre, rel=0.1)


def test_a_coarse_grid_does_not_displace_better_settings(source):
    assert optimise(*source, LINE, [60], [20]).settings.rise == source[1].rise
    apart = optimise(*source, LINE, [100, 120], [20, 40], per_channel=True).settings
    assert {own.get("rise", apart.rise) for own in apart.channels.values()} == {source[1].rise}


def test_one_channels_levels_are_not_given_to_the_others(source):
    waves, settings = source
    best = optimise(
        waves[waves.headers.channel == CENTRE_PIXEL], settings.replace(decay=1400), LINE
    )
    assert (best.settings.decay, best.settings.pedestal) == (1400, None)
    assert best.settings.channels == {CENTRE_PIXEL: {"decay": pytest.approx(1262, abs=4)}}


@pytest.mark.parametrize("peak", [(3600, 3720), (3500, 3800)])
def test_germanium_from_no_settings(real, peak, device):
    waves = nabviz.open(real / "hpge_th228.lh5")
    best = optimise(waves, None, peak, device=device)
    assert best.settings.pedestal == pytest.approx(8145, abs=3)
    assert best.settings.decay == pytest.approx(5158, rel=0.02)
    energy = nabviz.process(waves, best.settings, device=device).energy
    fit = fit_peak(energy, peak)
    assert fit.fwhm * 238.6 / fit.centre <= 1.0
    assert (abs(energy / fit.centre - 1) * 238.6 < 2).sum() >= 115


#: The ranges in ADC of three lines of the germanium file, by their energy in keV.
THORIUM = {238.6: (3600, 3720), 583.2: (8800, 9080), 2614.5: (39800, 40400)}


def in_kev(result, kev):
    fit = fit_peak(result, THORIUM[kev])
    return fit.fwhm * kev / fit.centre, fit.fwhm_error * kev / fit.centre


@pytest.mark.parametrize(
    ("pedestal", "peak"),
    [
        (None, THORIUM[238.6]),
        (8145, THORIUM[238.6]),
        (None, [THORIUM[238.6], THORIUM[2614.5]]),
        (8145, "238.6, 2614.5"),
    ],
)
def test_germanium_keeps_all_its_lines(real, pedestal, peak):
    waves = nabviz.open(real / "hpge_th228.lh5")
    best = optimise(waves, nabviz.Settings(pedestal=pedestal), peak, device="cpu")
    result = nabviz.process(waves, best.settings, device="cpu")
    # The limits are the widths with only the pedestal given, plus their errors.
    for kev, limit in (238.6, 0.92), (583.2, 1.48), (2614.5, 3.77):
        assert in_kev(result, kev)[0] < limit


@pytest.mark.parametrize("pedestal", ["off", None])
def test_the_corrections_stay_as_given(real, pedestal):
    waves = nabviz.open(real / "hpge_th228.lh5")
    given = nabviz.Settings(pedestal=pedestal, wake=0.1, min_step=0.3, max_tilt=30)
    best = optimise(waves, given, THORIUM[238.6], device="cpu").settings
    assert (best.wake, best.min_step, best.max_tilt) == ((0.1,), 0.3, 30)
    assert best.pedestal == (pedestal or pytest.approx(8145, abs=3))
    assert best.decay == pytest.approx(5158, rel=0.02)
    assert in_kev(nabviz.process(waves, best, device="cpu"), 238.6)[0] < 1.1


def slow_pulses(heights):
    """Return steps that rise in 10 to 90 samples, in noise that favours a short flat top."""
    rng, n = np.random.default_rng(1), np.arange(900)
    rise_times = rng.uniform(10, 90, (len(heights), 1))
    steps = heights[:, None] * np.clip((n - 450) / rise_times + 0.5, 0, 1)
    drift = rng.normal(0, 0.1, steps.shape).cumsum(axis=1)
    return (steps + drift + rng.normal(0, 4, steps.shape)).astype(np.float32)


SLOW = nabviz.Settings(
    rise=25, flat_top=100, decay="inf", trigger_rise=60, trigger_flat_top=40, threshold=15,
    baseline_length=200, polarity="positive",
)  # fmt: skip
SLOW_GRID = [25, 50, 100], [10, 20, 40, 60, 80, 100, 140]
SMALL, TALL = (45, 75), (4900, 5100)


@pytest.mark.parametrize("spread", [0, 1000], ids=["line", "continuum"])
def test_a_small_line_alone_does_not_ruin_tall_pulses(spread, device):
    heights = np.r_[np.full(2000, 60.0), 5000 + spread * np.linspace(-1, 1, 400)]
    samples = slow_pulses(heights)

    def scatter(settings):
        errors = nabviz.process(samples, settings, device=device).energy.values / heights
        return errors[:2000].std(), errors[2000:].std()

    small, tall = scatter(SLOW)
    alone = optimise(samples[:2000], SLOW, SMALL, *SLOW_GRID, device=device)
    assert scatter(alone.settings)[1] > 2 * tall
    after = scatter(optimise(samples, SLOW, SMALL, *SLOW_GRID, device=device).settings)
    assert after[0] < 0.9 * small
    assert after[1] < 1.05 * tall
    short = optimise(samples, SLOW.replace(flat_top=40), SMALL, *SLOW_GRID, device=device)
    assert scatter(short.settings)[1] < 1.2 * tall


def test_several_lines_are_all_served_from_a_poor_start():
    heights = np.tile([60.0, 60, 5000], 600)
    samples, poor = slow_pulses(heights), SLOW.replace(flat_top=60)
    best = optimise(samples, poor, [(4000, 5100), SMALL], *SLOW_GRID)
    assert best.settings.flat_top >= 80
    errors = nabviz.process(samples, best.settings).energy.values - heights
    assert list(best.lines) == [SMALL, (4000, 5100)]
    assert best.lines[SMALL] == (best.fit, best.before)
    for (fit, _), height in zip(best.lines.values(), (60, 5000), strict=True):
        assert fit.fwhm == pytest.approx(2.355 * errors[heights == height].std(), rel=0.2)
        assert fit.fwhm < 4
    assert repr(best).count("Line at") == 2


def test_lines_are_named_as_for_calibrate(source):
    waves, settings = source
    grid = [200, 400], [40]
    best = optimise(waves, settings, "Bi-207, Sn-113, Cd-109", *grid)
    assert best.map.fwhm.units == "keV"
    centres = np.array([fit.centre for fit, _ in best.lines.values() if fit])
    assert all(abs(centres - kev).min() < 1 for kev in (62.5, 363.8, 481.7, 975.7))
    calibration = calibrate(nabviz.process(waves, settings), "Bi-207, Sn-113", channel=True)
    one = optimise(waves, settings, 975.7, *grid, calibration=calibration)
    assert (len(one.lines), one.fit.centre) == (1, pytest.approx(975.7, abs=1))
    with pytest.raises(nabviz.AnalysisError, match="no peak .* at 700 keV"):
        optimise(waves, settings, "975.7, 700", *grid, calibration=calibration)


def test_lines_that_cannot_be_used_are_named(source):
    waves, settings = source[0][:600], source[1]
    with pytest.raises(nabviz.AnalysisError, match="0 between 9000 and 9100, and at least 24"):
        optimise(waves, settings, [LINE, (9000, 9100)])
    with pytest.raises(nabviz.SettingsError, match="Each range in peak must be"):
        optimise(waves, settings, [LINE, 3000])
    with (
        pytest.warns(nabviz.NabvizWarning, match='one range.*"5000, 12000"'),
        pytest.raises(nabviz.AnalysisError, match="Too few"),
    ):
        optimise(waves, settings, [5000, 12000])
