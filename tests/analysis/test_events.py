"""Events, and pairs by any time, channel or event number, against the simulator and plain loops."""

import numpy as np
import pytest
import xarray as xr

import nabviz
from nabviz import AnalysisError, NabvizWarning, SettingsError
from nabviz.analysis import coincidences, events
from nabviz.analysis.detector.pairs import flight_histograms
from nabviz.simulation.events import GAINS
from tests.analysis.test_detector import result_of, waveforms_of
from tests.support.makers import known_calibration

SETTINGS = nabviz.Settings(
    rise=500, flat_top=25, decay=1250, polarity="positive", trigger_rise=210, trigger_flat_top=8,
    threshold=15, baseline_length=700,
)  # fmt: skip
ANY = {"window": ("-50 ns", "50 ns"), "proton": "any", "electron_channels": 0, "proton_channels": 1}


@pytest.fixture(scope="module")
def decay():
    return nabviz.process(nabviz.simulate("decay", 4000, length=3500), SETTINGS, device="cpu")


def with_fit(result, times):
    return result.assign(fit_time=("waveform", times, {"units": "samples", "timing": "template"}))


def test_backscattered_electrons_get_their_whole_energy(decay):
    found = events(decay, calibration=known_calibration(dict(enumerate(GAINS))))
    hits = decay.drop_dims("pulse").to_dataframe().query("true_particle == 11")
    scattered = hits.query("true_electron_hits == 2").groupby("daq_eventid")
    wanted = scattered.true_electron_energy.first()[scattered.pulse_count.min() > 0]
    number = decay.daq_eventid.sel(waveform=found.first_waveform).to_series()
    energy = found.energy.to_series().groupby(number).first().reindex(wanted.index)
    assert len(wanted) > 200
    assert (abs(energy / wanted - 1) < 0.02).mean() > 0.95


def test_events_are_those_of_a_plain_loop_whatever_the_order_of_the_rows():
    rng = np.random.default_rng(1)
    stamps, time, energy = rng.integers(0, 60_000, 300), rng.uniform(0, 500, 300), rng.random(300)
    result = result_of(stamps + 1_700_000_000 * 10**9, energy, time, pixel=np.arange(300) + 5)
    result["pulse_flags"][:] = flags = rng.choice([0, 4, 8], 300)
    t, wanted = stamps + 4 * time - 7.5 * (np.arange(300) == 9), []
    for k in np.argsort(t):
        if not wanted or t[k] - t[wanted[-1][0]] > 300:
            wanted.append([])
        wanted[-1].append(k)
    found = events(result, window="0.3 us", offsets={9: "7.5 ns"})
    first = np.array([each[0] for each in wanted])
    assert found.hits.values.tolist() == [len(each) for each in wanted]
    assert found.flags.values.tolist() == [np.bitwise_or.reduce(flags[each]) for each in wanted]
    np.testing.assert_allclose(found.energy, [energy[each].sum() for each in wanted])
    np.testing.assert_array_equal([found.channel, found.pixel - 5, found.first_pulse], [first] * 3)
    np.testing.assert_allclose(found.timestamp % 10**9 + found.delay, t[first])
    np.testing.assert_allclose(found.time, (t[first] - stamps.min()) / 1e9)
    assert [set(np.flatnonzero(found.pulse_event == k)) for k in found.event] == [*map(set, wanted)]


def test_no_event_spans_a_restart_of_the_clock():
    result = result_of([0, 1000, 0, 1000], 1.0, [0, 245, 0, 0], file=[0, 0, 1, 1])
    # With the files laid end to end, the second pulse is 20 ns before the third.
    assert events(result, restarts=True).hits.values.tolist() == [1, 1, 1, 1]
    assert events(result, restarts=False).hits.values.tolist() == [2, 1, 1]


def test_no_pulses_give_no_events_and_a_clipped_hit_gives_no_energy():
    result = result_of([0, 20, 20_000], [np.nan, 500, 60])
    result["pulse_flags"][0] = nabviz.Flag.SATURATED
    np.testing.assert_array_equal(events(result).energy, [np.nan, 60])
    assert coincidences(events(result), electron_min=1000).sizes["pair"] == 1
    assert coincidences(events(result.isel(pulse=[]))).sizes["pair"] == 0


def test_the_best_time_is_a_templates_and_stays_exact_years_into_a_run(decay):
    later = decay.timestamp + 10**17 * (decay.waveform > 2000)
    result = with_fit(decay.assign(timestamp=later, file=later // 10**17), decay.true_onset.values)
    for source in result, events(result):
        pairs = coincidences(source, electron_min=120)
        e, p = (decay.sel(waveform=pairs[f"{name}_waveform"]) for name in ("electron", "proton"))
        true = (e.daq_eventid == p.daq_eventid) & (e.true_electron_hits == 1)
        assert pairs.time_column == "fit_time"
        assert true.values.sum() > 1200
        assert abs(pairs.time_of_flight - p.true_time_of_flight)[true].max() < 1e-8
    plain = coincidences(with_fit(decay, decay.true_onset.values), time="pulse_time")
    xr.testing.assert_identical(plain, coincidences(decay))


def test_pairs_of_events_count_a_scattered_electron_once(decay):
    found = events(decay)
    pairs, plain = coincidences(found, electron_min=120), coincidences(decay, electron_min=120)
    for each, most in (pairs, 1), (plain, 2):
        e, p = (
            decay.daq_eventid.values[each[f"{name}_waveform"]] for name in ("electron", "proton")
        )
        assert np.bincount(e[e == p]).max() == most
    np.testing.assert_array_equal(found.energy[pairs.electron_event], pairs.electron_energy)
    assert pairs.live_time == plain.live_time
    assert pairs.accidentals == pytest.approx(plain.accidentals.item(), rel=0.2)
    cut = coincidences(found.isel(event=found.hits == 1).isel(event=slice(None, None, -1)))
    single = coincidences(found)
    single = single.isel(
        pair=found.hits[single.electron_event] + found.hits[single.proton_event] == 2
    )
    assert cut.electron_event.values.tolist() == single.electron_event.values.tolist()


def test_a_waveforms_time_goes_to_its_nearest_pulse_and_the_rest_are_counted():
    result = result_of([0, 20_000, 20_000, 21_000], [900, 70, 60, 80], [100, 900, 100, 100])
    result["pulse_waveform"][1] = 2
    with pytest.warns(NabvizWarning, match="no time for 2 of 4 pulses"):
        pairs = coincidences(with_fit(result, [95, 0, 90.5, np.nan]))
    assert pairs.proton_energy.values.tolist() == [60]
    assert pairs.time_of_flight.item() == pytest.approx(20 - 0.018)


def two_tubes(numbers, channels, **headers):
    """Channel 1 is 12 ns after channel 0, and there is no clock."""
    time = 100 + 3 * np.array(channels) + np.array(numbers) % 5
    made = result_of(numbers, 5000.0, time, channel=channels, daq_event=numbers, **headers)
    return made.drop_vars("timestamp")


def test_two_tubes_pair_by_event_number_without_a_clock():
    result = two_tubes([1, 2, 3, 5, 2, 3, 4, 5], [0] * 4 + [1] * 4, file=[0] * 4 + [1] * 4)
    with pytest.raises(AnalysisError, match='pass by="daq_event"'):
        coincidences(result, **ANY)
    pairs = coincidences(result, by="daq_event", offsets={1: "11.75 ns"}, **ANY)
    assert waveforms_of(pairs) == {(1, 4), (2, 5), (3, 7)}
    np.testing.assert_allclose(pairs.time_of_flight, 0.25e-3)
    assert np.isnan(pairs.accidentals)
    assert not coincidences(result, by="daq_event", **ANY | {"window": ("0 ns", "11 ns")}).pair.size
    assert events(result, by="daq_event").hits.values.tolist() == [1, 2, 2, 1, 2]
    apart = events(result, by="daq_event", window="5 ns")
    assert waveforms_of(coincidences(apart, **ANY)) == waveforms_of(pairs)


def test_event_numbers_that_start_again_pair_only_within_a_file():
    result = two_tubes([1, 1, 2, 2] * 2, [0, 1] * 4, file=[0] * 4 + [1] * 4)
    pairs = coincidences(result, by="daq_event", **ANY)
    assert waveforms_of(pairs) == {(0, 1), (2, 3), (4, 5), (6, 7)}
    for file in 0 * result.file, 2 * result.file + result.channel:
        with pytest.raises(AnalysisError, match="starts again"):
            coincidences(result.assign(file=file), by="daq_event", **ANY)


def test_nabs_event_numbers_give_only_true_pairs(decay):
    pairs = coincidences(decay, by="daq_eventid", electron_min=120)
    number = decay.daq_eventid.values
    wanted = waveforms_of(coincidences(decay, electron_min=120))
    assert waveforms_of(pairs) == {(e, p) for e, p in wanted if number[e] == number[p]}


def test_two_real_channels_pair_by_event_number(real):
    waves = nabviz.open(real / "wavedump_pair", sample_period="1 ns")
    result = nabviz.process(waves, device="cpu")
    own = result.sel(waveform=result.pulse_waveform)
    t, number, channel = result.pulse_time.values, own.daq_event.values, own.channel.values
    wanted = (number == number[:, None]) & (channel > channel[:, None]) & (abs(t - t[:, None]) < 50)
    pairs = coincidences(result, by="daq_event", **ANY)
    assert pairs.sizes["pair"] == wanted.sum() > 10
    assert wanted[pairs.electron_pulse, pairs.proton_pulse].all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda r: events(r, window=200), "with a unit"),
        (lambda r: events(r, window="-1 ns"), "negative"),
        (lambda r: events(r, time="energy"), "times in samples.*t0"),
        (lambda r: events(r, time="timestamp"), "times in samples"),
        (lambda r: events(r, offsets={1: 3}), "channel 1 must be a time with a unit"),
        (lambda r: events(r, offsets={1064: "3 ns"}), "no channel of this result"),
        (lambda r: events(r, offsets=["3 ns"]), "for each channel"),
        (lambda r: events(r, by="event"), "event numbers.*daq_"),
        (lambda r: coincidences(r, by="daq_eventid", off_time=("1 ms", "2 ms")), "need a clock"),
        (lambda r: coincidences(r, proton_channels=[1064]), "none of the pulses"),
        (lambda r: coincidences(events(r), time="t0"), "give time= to `events`"),
    ],
)
def test_refusals(decay, call, words):
    with pytest.raises(SettingsError, match=words):
        call(decay)


def test_a_duration_is_not_taken_for_the_time_of_a_pulse():
    m = nabviz.measurements
    measured = {"edge": m.RiseTime(), "half": m.Crossing(0.5)}
    measured["fit"] = m.TemplateFit(nabviz.decay_templates())
    waves = nabviz.simulate("decay", 20, length=3500)
    result = nabviz.process(waves, SETTINGS.replace(measurements=measured), device="cpu")
    for column in "edge", "fit_time_error", "true_drift", "true_decay":
        with pytest.raises(SettingsError, match=f"from the record's start, not '{column}'"):
            events(result, time=column)
    for column in "half", "fit_time", "true_onset":
        assert events(result, time=column).time_column == column


def test_the_teardrop_lies_between_the_limits_of_the_kinematics(decay):
    found = events(decay, by="daq_eventid", calibration=known_calibration(dict(enumerate(GAINS))))
    flights = flight_histograms(coincidences(found, electron_min=40))
    rows, columns = flights.teardrop.shape
    inverse = (np.arange(rows)[:, None] + 0.5) / rows * flights.inverse_squares[1]
    kev = (np.arange(columns) + 0.5) / columns * flights.energies[1]
    proton, electron = 938_272 * 5 / 299.79 * inverse**0.5, np.sqrt(kev * (kev + 1022))
    allowed = abs(proton - electron) < 782 - kev + 50  # All in keV/c, with 50 for a bin's width.
    assert allowed.mean() < 0.7
    assert flights.teardrop[allowed].sum() > 0.98 * flights.counts.sum() > 1000


def test_the_flight_tab_joins_hits_names_its_time_and_draws_the_teardrop(tune):
    ui = tune(nabviz.simulate("decay", 600, length=3500), SETTINGS, device="cpu")
    result = nabviz.process(ui.tuner.waves, ui.tuner.settings, device="cpu")
    ui.tab("Flight")
    assert "timed by pulse_time" in ui.text("flight-scope")
    ui["flight-electron"].value, ui["flight-join"].value = "120", "200"
    ui["flight-time"].value = "true_onset"
    assert "timed by true_onset" in ui.text("flight-scope")
    pairs = coincidences(events(result, time="true_onset"), electron_min=120)
    assert ui.plotted("flight_spectrum", "counts").sum() == pairs.sizes["pair"] > 150
    # The fastest proton has 1187 keV/c, and flies 5 m.
    assert 1 < ui.shown("flight_teardrop_y")["end"] * 13.18**2 < 1.5
    ui["flight-time"].value = "energy"
    assert "times in samples" in ui.text("flight-caption")


def stamped(ticks):
    """Each event has a record in both channels, and its second pulse comes 2 samples later."""
    event, channel = np.divmod(np.arange(2 * len(ticks)), 2)
    headers = {"channel": channel, "daq_event": event, "noise": 1 + event / 1000}
    return result_of(10**6 * ticks[event], 5000.0, 100.0 + 2 * channel, **headers)


def test_a_clock_that_gives_several_events_one_timestamp_is_refused():
    coarse = stamped(np.arange(100) // 10 * 16)  # A DRS4 file has the computer's clock.
    for call in events, lambda result: coincidences(result, **ANY):
        with pytest.raises(AnalysisError, match='too coarse.* 90% .*by="daq_event"'):
            call(coarse)
    assert coincidences(coarse, by="daq_event", **ANY).sizes["pair"] == 100
    assert coincidences(stamped(np.arange(100)), **ANY).sizes["pair"] == 100
    # Records that were stored twice are not the clock's fault, and count once.
    twice = stamped(np.arange(100) // 2).assign(noise=lambda result: 0 * result.noise + 1)
    assert coincidences(twice, **ANY).sizes["pair"] == 50


def test_a_default_that_leaves_no_pairs_is_named():
    result, sides = stamped(np.arange(10)), {"electron_channels": 0, "proton_channels": 1}
    with pytest.warns(NabvizWarning, match='15 to 120 ADC, so .* pass proton="any"'):
        coincidences(result, window=ANY["window"], **sides)
    with pytest.warns(NabvizWarning, match="no pairs: the window is Nab's, 10 us to 50 us"):
        coincidences(result, by="daq_event", proton="any", **sides)
    assert not coincidences(result, window=ANY["window"], proton=(1, 2), **sides).sizes["pair"]
