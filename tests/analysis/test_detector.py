"""Pixels, the channels' summary and electron-proton pairs, against the simulator's truth."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import nabviz
from nabviz import AnalysisError, InputError, NabvizWarning, SettingsError
from nabviz.analysis import Calibration, by_channel, calibrate, coincidences
from nabviz.analysis.detector.pixels import pixel_layout
from nabviz.simulation.events import PIXEL_MAP, make_events
from tests.analysis.test_noise import with_channels


@pytest.fixture(scope="module")
def beta():
    return nabviz.process(nabviz.simulate("beta", 2000), device="cpu")


@pytest.fixture(scope="module")
def nominal():
    """0.33 keV per ADC, for every channel."""
    heights = np.random.default_rng(0).normal([[1000], [3000]], 5, (2, 500)).ravel()
    return calibrate(heights, [330, 990])


def result_of(timestamp, energy, time=0.0, **headers):
    """One pulse to a waveform. Timestamps are in ns, and times in samples of 4 ns."""
    count = len(timestamp)
    columns = {"timestamp": np.asarray(timestamp, np.int64), "energy": energy, "noise": 1.0}
    columns |= {"flags": 0, "channel": np.arange(count)} | headers
    pulses = {"waveform": np.arange(count), "time": time, "energy": energy, "flags": 0}
    return xr.Dataset(
        {name: ("waveform", np.full(count, values)) for name, values in columns.items()}
        | {f"pulse_{name}": ("pulse", np.full(count, values)) for name, values in pulses.items()},
        {"waveform": np.arange(count)},
        {"sample_period": 4.0, "trigger_rise": 200},
    )


def ideal_run(count, seed, start=0, file=0):
    headers, truth = make_events("beta", count, 7000, seed)
    stamps = start + 4 * headers["timestamp"].astype(np.int64)
    own = {"channel": headers["bc"], "event": headers["eventid"], "file": file}
    return result_of(stamps, truth["height"], truth["time"], **own)


def joined(*runs):
    whole = {name: np.concatenate([run[name] for run in runs]) for name in runs[0].data_vars}
    headers = {name: whole[name] for name in ("channel", "event", "file")}
    return result_of(whole["timestamp"], whole["energy"], whole["pulse_time"], **headers)


def waveforms_of(pairs):
    return set(zip(pairs.electron_waveform.values, pairs.proton_waveform.values, strict=True))


def test_the_pixels_tile_two_mirrored_hexagons():
    layout = pixel_layout()
    place = layout.x + 1j * layout.y
    upper, lower = place.sel(pixel=range(1, 128)), place.sel(pixel=range(1001, 1128))
    assert upper.sel(pixel=64) == 0
    assert upper.pixel[np.isclose(abs(upper), 3**0.5)].values.tolist() == [51, 52, 63, 65, 76, 77]
    assert upper.sel(pixel=1) == pytest.approx(-9 + 3j * 3**0.5)
    np.testing.assert_allclose(lower, -upper.values.conj())
    neighbours = np.isclose(abs(upper.values[:, None] - upper.values), 3**0.5).sum(axis=1)
    assert np.bincount(neighbours).tolist() == [0, 0, 0, 6, 30, 0, 91]


def test_every_pixel_of_a_real_map_has_a_place(real):
    pixels = pd.read_csv(real / "nab_pixel_map.csv").pixel
    assert set(pixels[pixels > 0]) <= set(pixel_layout().pixel.values)


def test_each_channel_has_its_pixel_count_rate_and_noise(beta):
    summary = by_channel(beta)
    channels, counts = np.unique(beta.channel, return_counts=True)
    assert summary.channel.values.tolist() == channels.tolist()
    assert summary["count"].values.tolist() == counts.tolist()
    assert summary.pixel.values.tolist() == [dict(PIXEL_MAP)[channel] for channel in channels]
    assert summary.rate.sum() == pytest.approx(5000 * 1.8, rel=0.08)
    np.testing.assert_allclose(summary.noise, 23.8, rtol=0.05)
    assert summary.gain.isnull().all()
    assert summary.resolution.isnull().all()


def test_gains_and_widths_come_back_and_a_bare_channel_has_none():
    rng, channel = np.random.default_rng(3), np.repeat([4, 9, 11], [4000, 4000, 5])
    gain, sigma = np.where(channel == 4, 0.30, 0.33), np.where(channel == 4, 2, 4)
    energy = rng.normal(rng.choice([400, 1000], len(channel)), sigma) / gain
    flagged = np.arange(len(channel)) % 4 == 0
    energy[flagged] = 1003 / gain[flagged]  # They would narrow the line, if they were let in.
    result = result_of(np.arange(len(channel)), energy, channel=channel, flags=4 * flagged)
    with pytest.warns(NabvizWarning):
        calibration = calibrate(result, [400, 1000], channel=channel)
    in_kev = by_channel(result, calibration=calibration, peak=(970, 1030))
    np.testing.assert_allclose(in_kev.gain, [0.30, 0.33, np.nan], rtol=0.002)
    np.testing.assert_allclose(in_kev.resolution, [4.71, 9.42, np.nan], rtol=0.06)
    in_adc = by_channel(result, peak=(2900, 3400))
    np.testing.assert_allclose(in_adc.resolution, [4.71 / 0.3, 9.42 / 0.33, np.nan], rtol=0.06)
    assert (in_kev.resolution.units, in_adc.resolution.units) == ("keV", "ADC")


def test_a_summary_of_bare_or_no_waveforms(beta):
    bare = by_channel(beta.drop_vars(["channel", "pixel", "timestamp"]))
    assert bare["count"].values.tolist() == [2000]
    assert bare.pixel == -1
    assert bare.rate.isnull().all()
    assert by_channel(beta.isel(waveform=[]), peak=(1, 2)).sizes["channel"] == 0


@pytest.mark.parametrize("in_kev", [False, True])
def test_true_pairs_are_paired_and_the_rest_are_accidentals(beta, nominal, in_kev):
    blind = beta.drop_vars([name for name in beta if name.startswith(("true_", "daq_"))])
    pairs = coincidences(blind, calibration=nominal if in_kev else None)
    event, found = beta.daq_eventid.values, beta.pulse_count.values > 0
    electrons = np.flatnonzero((event[1:] == event[:-1]) & found[1:] & found[:-1])
    made = waveforms_of(pairs)
    paired = np.array([(e, e + 1) in made for e in electrons])
    assert len(paired) > 800
    assert paired.mean() > 0.99
    small = beta.true_energy.values[electrons] < 30
    assert paired[small].sum() == small.sum() > 5

    e, p = (beta.sel(waveform=pairs[f"{name}_waveform"]) for name in ("electron", "proton"))
    clean = (e.flags.values == 0) & (p.flags.values == 0)
    flight = ((p.timestamp - e.timestamp) + 4 * (p.true_time - e.true_time)) / 1e3
    assert np.quantile(abs(pairs.time_of_flight - flight)[clean], 0.95) < 0.1
    for name, own in ("electron", e), ("proton", p):
        true = own.true_energy if in_kev else own.true_height
        assert abs(pairs[f"{name}_energy"] / true - 1).median() < 0.03
    by_chance = (e.daq_eventid.values != p.daq_eventid.values).sum()
    assert pairs.accidentals == pytest.approx(by_chance, abs=3 * (2 * by_chance) ** 0.5)


def test_the_accidental_estimate_is_unbiased_and_its_error_is_its_scatter():
    by_chance, estimates, pulls = 0, 0, []
    for seed in range(60):
        run = ideal_run(4000, seed)
        pairs, event = coincidences(run), run.event.values
        by_chance += (event[pairs.electron_waveform] != event[pairs.proton_waveform]).sum()
        estimates += pairs.accidentals.item()
        rate = pairs.electrons * pairs.protons * 40e-6 / pairs.live_time**2
        pulls.append((pairs.accidental_rate - rate) / pairs.accidental_rate_error)
    assert estimates == pytest.approx(by_chance, rel=0.02)
    assert np.std(pulls) == pytest.approx(1, abs=0.25)


def test_pairs_are_those_of_a_search_of_all_whatever_the_order_or_epoch():
    rng = np.random.default_rng(4)
    stamps, energy = rng.integers(0, 3_000_000, 400), rng.uniform(0, 300, 400)
    time = rng.uniform(0, 7000, 400)
    t = (stamps + 4 * time) / 1e3
    flight = t - t[:, None]
    wanted = (flight >= -5) & (flight <= 30) & (energy[:, None] >= 50) & (energy <= 100)
    np.fill_diagonal(wanted, False)
    result = result_of(stamps + 1_700_000_000 * 10**9, energy, time)
    options = {"window": ("-5000 ns", "0,03 MS"), "proton": (0, 100), "electron_min": 50}
    pairs = coincidences(result, **options)
    assert waveforms_of(pairs) == set(zip(*np.nonzero(wanted), strict=True))
    true = flight[pairs.electron_waveform, pairs.proton_waveform]
    np.testing.assert_allclose(pairs.time_of_flight, true, atol=1e-6)
    some = coincidences(result.isel(waveform=slice(100, None)), **options)
    assert waveforms_of(some) == {pair for pair in waveforms_of(pairs) if min(pair) >= 100}


def test_a_pulse_in_two_overlapping_records_counts_once():
    # The proton is at the very end of its electron's record, and in the middle of its own.
    result = result_of([0, 0, 13_000], [900, np.nan, 60], [3500, 6752, 3500], channel=7)
    result["pulse_waveform"][1], result["pulse_flags"][1] = 0, 8
    for first_copy in np.nan, 70:
        result["pulse_energy"][1] = first_copy
        pairs = coincidences(result)
        assert pairs.proton_energy.values.tolist() == [60]
        assert pairs.time_of_flight.values.tolist() == [pytest.approx(13)]
    result["channel"][2] = 8
    assert coincidences(result).sizes["pair"] == 2


@pytest.mark.parametrize("second_start", [0, 3600 * 10**9])
def test_files_with_their_own_clocks_or_a_pause_between_are_not_mixed(second_start):
    runs = ideal_run(3000, 1), ideal_run(3000, 2, second_start, file=1)
    pairs, apart = coincidences(joined(*runs)), [coincidences(run) for run in runs]
    assert pairs.sizes["pair"] == sum(each.sizes["pair"] for each in apart)
    for name in "accidentals", "live_time":
        assert pairs[name] == pytest.approx(sum(each[name].item() for each in apart), rel=0.01)


def test_files_of_different_channels_share_a_clock():
    run = ideal_run(1000, 1)
    split = run.assign(file=run.channel % 2)
    assert waveforms_of(coincidences(split)) == waveforms_of(coincidences(run))


def test_what_cannot_be_known_is_said(nominal):
    short = result_of([0, 20_000], [900, 60])
    assert coincidences(short).sizes["pair"] == 1
    assert np.isnan(coincidences(short).accidental_rate)
    partial = Calibration({0: nominal.curves[None]}, {1: "no peaks"})
    with pytest.warns(NabvizWarning, match="no calibration"):
        assert coincidences(short, calibration=partial).sizes["pair"] == 0


@pytest.mark.parametrize(
    ("change", "options", "error", "words"),
    [
        (lambda r: r.drop_vars("timestamp"), {}, AnalysisError, "no timestamps"),
        (lambda r: r.assign(timestamp=0 * r.timestamp), {}, AnalysisError, "span no time"),
        (lambda r: r.drop_attrs(), {}, AnalysisError, "sample period"),
        (lambda r: r.energy, {}, InputError, "result"),
        (None, {"window": (10, 50)}, SettingsError, "with units"),
        (None, {"window": "10 us"}, SettingsError, "two times"),
        (None, {"window": ("0 s", "10 s")}, AnalysisError, "narrow it"),
        (None, {"off_time": ("40 us", "90 us")}, SettingsError, "clear of the window"),
        (None, {"proton": (5, 5)}, SettingsError, "proton must"),
        (None, {"electron_min": "some"}, SettingsError, "electron_min"),
        (None, {"calibration": 0.33}, SettingsError, "calibrate"),
    ],
)
def test_refusals(change, options, error, words):
    run = ideal_run(4000, 0)
    with pytest.raises(error, match=words):
        coincidences(change(run) if change else run, **options)


def test_the_map_shows_each_pixel_and_a_click_picks_it_then_lets_go(tune, nominal):
    waves = nabviz.simulate("source", 400, length=1000)
    ui = tune(waves, device="cpu")
    ui.tab("Detector")
    x, y, pixel, rate = (ui.plotted("detector_pixels", c) for c in ("x", "y", "pixel", "value"))
    pixels, counts = np.unique(waves.headers.pixel, return_counts=True)
    assert pixel[rate > 0].tolist() == pixels.tolist()
    np.testing.assert_allclose(rate[rate > 0] / np.nansum(rate), counts / 400)

    place = x[pixel == 52].item() + 0.4, y[pixel == 52].item() - 0.4
    ui.gesture("tap", "detector_plot", *place)
    assert f"Channel {PIXEL_MAP[51, 0]} is picked" in ui.text("detector-caption")
    assert ui.plotted("detector_chosen", "y") == y[pixel == 52]
    np.testing.assert_array_equal(ui.plotted("detector_pixels", "value"), rate)
    ui.gesture("tap", "detector_plot", *place)
    assert not len(ui.plotted("detector_chosen", "y"))

    for quantity, words in ("Resolution", "needs a line"), ("Gain", "needs a calibration"):
        ui["detector-quantity"].value = quantity
        assert words in ui.text("detector-caption")
    ui.tuner.calibration = nominal
    np.testing.assert_allclose(ui.plotted("detector_pixels", "value")[rate > 0], 0.33, rtol=0.01)


def test_with_no_pixel_map_or_timestamps_there_are_bars_and_no_flight(tune):
    samples = nabviz.simulate("source", 30, length=1000).samples
    ui = tune(with_channels(samples, np.repeat([40, 7], [10, 20])), device="cpu")
    ui.tab("Detector")
    assert ui.plotted("detector_bars", "channel") == ["7", "40"]
    assert ui.plotted("detector_bars", "value").tolist() == [20, 10]
    ui.gesture("tap", "channels_plot", 1.5, 3)
    assert "Channel 40 is picked" in ui.text("detector-caption")
    ui.tab("Flight")
    assert "no timestamps" in ui.text("flight-caption")


def test_the_flight_tab_follows_its_entries_and_the_unit(tune, nominal):
    ui = tune(nabviz.simulate("beta", 400, length=2000), device="cpu")
    result = nabviz.process(ui.tuner.waves, ui.tuner.settings, device="cpu")
    ui.tab("Flight")
    ui["flight-to"].value, ui["flight-electron"].value = "20,5", "500"
    pairs = coincidences(result, window=("10 us", "20.5 us"), electron_min=500)
    counts = ui.plotted("flight_spectrum", "counts")
    assert counts.sum() == pairs.sizes["pair"] > 50
    assert ui.plotted("flight_level", "y") * len(counts) == pytest.approx(pairs.accidentals.item())
    ui.tuner.calibration = nominal
    assert ui.shown("flight_density_x_axis")["axis_label"] == "Electron energy (keV)"
    assert ui["flight-electron"].value == ""
    assert "Your limits in ADC do not apply in keV" in ui.text("flight-scope")
    ui["flight-electron"].value = "160"
    assert "Your limits" not in ui.text("flight-scope")
    ui["flight-from"].value = "soon"
    assert "two times" in ui.text("flight-caption")


@pytest.mark.parametrize(
    ("name", "limits", "words"),
    [
        ("window", ("10 us", "50 us"), "window limits .* 10 to 50 µs"),
        ("off_time", ("200 us", "1 ms"), "off time limits .* 200 to 1000 µs"),
        ("proton", (15, 120), "proton limits .* 15 to 120"),
    ],
)
def test_reversed_limits_are_put_in_order_with_a_warning(name, limits, words):
    run = ideal_run(500, 0)
    with pytest.warns(NabvizWarning, match=words):
        pairs = coincidences(run, **{name: limits[::-1]})
    xr.testing.assert_equal(pairs, coincidences(run, **{name: limits}))
