"""Cuts, persistence images and histories, against plain NumPy and data with known contents."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr
from scipy.special import ndtr

import nabviz
from nabviz import Flag
from nabviz.analysis import energy_history, persistence, rate_history, select
from nabviz.analysis.selection import persistence as overlays
from nabviz.errors import AnalysisError, InputError, NabvizWarning, SettingsError
from tests.support import reference
from tests.support.makers import SETTINGS, known_calibration, mixed, noisy, record

EPOCH = 1_537_868_606_816_850_424


def table(count, **columns):
    columns = {"energy": np.ones(count, "f4"), "flags": np.zeros(count, "u1")} | columns
    variables = {name: ("waveform", values) for name, values in columns.items()}
    return xr.Dataset(variables, {"waveform": np.arange(count)})


def edges(coordinate):
    return np.linspace(*coordinate.limits, len(coordinate) + 1)


@pytest.fixture(scope="module")
def waves():
    return nabviz.simulate("source", 600, length=2500)


@pytest.fixture(scope="module")
def result(waves):
    return nabviz.process(waves, device="cpu")


def test_cuts_and_their_counts_are_those_of_a_loop():
    rng = np.random.default_rng(0)
    energy = rng.integers(0, 100, 3000).astype("f4")
    energy[::50] = np.nan
    flags, channel = rng.integers(0, 256, 3000).astype("u1"), rng.integers(0, 20, 3000)
    cuts = {"without": "saturated", "having": 4 | 64, "channels": "3, 7-12", "energy": (20, 60)}
    selection = select(table(3000, energy=energy, flags=flags, channel=channel), **cuts)
    fates = [
        "channels" if c != 3 and not 7 <= c <= 12 else "no energy in ADC" if e != e
        else "energy" if not 20 <= e < 60 else "having" if not f & 68
        else "without" if f & 2 else "kept"
        for e, f, c in zip(energy, flags, channel, strict=True)
    ]  # fmt: skip
    counts = selection.counts
    assert selection.mask.tolist() == [fate == "kept" for fate in fates]
    assert counts.removed | {"kept": len(selection)} == {x: fates.count(x) for x in set(fates)}
    reached = flags[np.isin(fates, ["having", "without", "kept"])]
    assert list(counts.flags.values()) == [(reached >> bit & 1).sum() for bit in range(8)]
    assert f"{len(selection)} of 3,000" in repr(selection)
    assert f"channels removes {fates.count('channels'):,};" in repr(selection)


def test_a_limit_is_not_rounded_to_float32():
    result = table(1, energy=np.array([0.1], "f4"))
    assert len(select(result, energy=(0.100000002, None))) == 0
    assert len(select(result, energy=("", "0,100000002"))) == 1


@pytest.mark.parametrize(
    "typed", ["Pile-up, SATURATED", "pileup|Flag.saturated", ["pile up", Flag.SATURATED], 6]
)
def test_flags_as_people_type_them(typed):
    result = table(256, flags=np.arange(256, dtype="u1"))
    assert select(result, without=typed).waveforms.tolist() == [k for k in range(256) if not k & 6]
    # What is asked for is not also thrown out by the default.
    expected = [k for k in range(256) if k & 6 and not k & 25]
    assert select(result, having=typed).waveforms.tolist() == expected


@pytest.mark.parametrize(
    "typed", ["3, 7-9", " 9 – 7;3,", "3 7 to 9", "[3, 7..9]", {3, 7, 8, 9}, np.array([9, 8, 7, 3])]
)
def test_channels_as_people_type_them(typed):
    selection = select(table(20, channel=np.arange(20, dtype="u1")), channels=typed)
    assert selection.waveforms.tolist() == [3, 7, 8, 9]


def test_a_range_of_channels_is_never_listed():
    result = table(20, channel=np.arange(20, dtype="u1"))
    for channels in "5-999999999999999", range(5, 10**15):
        assert len(select(result, channels=channels)) == 15
    assert len(select(result, channels=[])) == 0


@pytest.mark.parametrize(
    ("cuts", "cause"),
    [
        ({"without": "saturatd"}, "did you mean 'saturated'"),
        ({"having": 256}, "Flag values or names"),
        ({"channels": "3, x"}, "Cannot read 'x'"),
        ({"channels": "-3"}, "Cannot read '-3'"),
        ({"channels": [1.5]}, "whole numbers"),
        ({"channels": np.ones(600, bool)}, "whole numbers"),
        ({"energy": 5}, "pair"),
        ({"energy": (9, 2)}, "must be below"),
        ({"energy": (np.nan, 2)}, "must be a number"),
    ],
)
def test_a_bad_cut_is_refused(result, cuts, cause):
    with pytest.raises(SettingsError, match=cause):
        select(result, **cuts)


def test_what_cannot_be_cut_is_refused(waves):
    with pytest.raises(InputError, match="no channel header"):
        select(table(3), channels=1)
    with pytest.raises(InputError, match="a result from process"):
        select(waves)


def test_a_cut_of_a_cut_keeps_its_waveforms_and_pulses(waves, result):
    first = select(result, without=0, energy=(1000, None))
    second = select(first.result, having="pile_up", without=0)
    expected = (result.energy.values >= 1000) & (result.pulse_count.values > 1)
    assert second.waveforms.tolist() == np.flatnonzero(expected).tolist() != []
    assert len(waves[first.mask][second.mask]) == len(second)
    again = nabviz.process(
        waves[second.waveforms], nabviz.Settings.from_result(result), device="cpu"
    )
    for name in "energy", "row", "pulse_time", "pulse_energy":
        np.testing.assert_array_equal(second.result[name], again[name])
    nothing = select(select(result, energy=(1e9, None)).result, channels=1, energy=(0, 1))
    assert dict(nothing.result.sizes) == {"waveform": 0, "pulse": 0}


@pytest.mark.parametrize("trace", ["raw", "shaped"])
def test_persistence_counts_the_cells_that_each_line_crosses(trace, monkeypatch):
    monkeypatch.setattr(overlays, "_BATCH_SAMPLES", 5 * 2500)
    samples = mixed(12, dtype="float64")
    image = persistence(samples, SETTINGS, trace=trace, window=(700, 2400), bins=(60, 40))
    rows, columns = edges(image.amplitude), edges(image.time).round().astype(int)
    expected = np.zeros(image.shape, int)
    for w in samples:
        y = w - w[:250].mean() if trace == "raw" else reference.analyse(w, SETTINGS)["shaped"]
        for k, start in enumerate(columns[:-1]):
            part = np.append(y[start : min(columns[k + 1], 2400)], y[columns[k + 1]])
            expected[:, k] += (rows[1:] > min(part)) & (rows[:-1] <= max(part))
    np.testing.assert_array_equal(image, expected)
    assert image.sum("amplitude").min() >= 12


def test_a_step_is_drawn_all_the_way_up_and_scaled_to_one():
    samples = np.array([record((1000, height), baseline=500) for height in (50, 700, 9000)])
    samples = np.vstack([samples, np.full(2500, np.nan), np.zeros(2500)])
    image = persistence(samples, SETTINGS, normalise=True)
    assert (image.drawn, image.left_out) == (3, 2)
    assert (image.sel(time=998, method="nearest").sel(amplitude=slice(0, 1)) == 3).all()
    assert image.sel(time=2250, amplitude=np.exp(-1), method="nearest") == 3


def test_integer_samples_give_no_stripes():
    samples = noisy(np.zeros((400, 2500)), sigma=2)
    image = persistence(samples, SETTINGS, amplitude=(-4, 4), bins=(2500, 28))
    # The line between two samples misses a cell only if both are below it, or both above.
    below = ndtr(edges(image.amplitude) / np.hypot(2, 12**-0.5))
    expected = 1 - below[:-1] ** 2 - (1 - below[1:]) ** 2
    np.testing.assert_allclose(image.mean("time") / 400, expected, rtol=0.1)


def test_persistence_memory_does_not_grow_with_the_waveforms(waves, monkeypatch):
    monkeypatch.setattr(overlays, "_BATCH_SAMPLES", 100 * 2500)
    peaks = []
    for count in 200, 200, 1200:
        tracemalloc.start()
        persistence(waves[np.arange(count) % 600], SETTINGS, amplitude=(0, 1), bins=50)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"trace": "shapd"}, "did you mean"),
        ({"bins": (0, 5)}, "from 1 up"),
        ({"bins": 10**6}, "the limit"),
        ({"window": ("20 us", "30 us")}, "holds none"),
        ({"amplitude": (1, 1)}, "two different"),
    ],
)
def test_bad_persistence_options_are_refused(waves, options, cause):
    with pytest.raises(SettingsError, match=cause):
        persistence(waves, SETTINGS, **options)


def poisson(rate, seconds, seed):
    """Timestamps in ns from zero, shuffled."""
    rng = np.random.default_rng(seed)
    return rng.integers(0, int(seconds * 1e9), rng.poisson(rate * seconds))


def files(*stamps, channels=None):
    file = np.repeat(np.arange(len(stamps)), [len(s) for s in stamps])
    channel = np.take(channels or [0] * len(stamps), file)
    return table(len(file), timestamp=EPOCH + np.concatenate(stamps), file=file, channel=channel)


def test_the_rate_and_its_error_are_right_and_a_pause_is_not_a_low_rate():
    history = rate_history(files(poisson(2000, 10, 0) + 15 * 10**9, poisson(2000, 10, 1)), 333)
    pause = history.rate.isnull()
    assert 10 < history.time[pause].min() < 10.1 < 14.9 < history.time[pause].max() < 15
    pulls = ((history.rate - 2000) / history.rate_error)[~pause]
    assert abs(pulls.mean()) < 0.2
    assert pulls.std() == pytest.approx(1, abs=0.15)
    assert history.live_time.sum() == pytest.approx(20, abs=0.01)


def test_nanoseconds_survive_beside_the_epoch():
    history = rate_history(files(np.arange(100)[::-1] * 10), 4)
    np.testing.assert_allclose(history.rate, 1e8, rtol=0.05)
    assert history.start_timestamp == EPOCH


def test_a_clock_that_restarts_does_not_double_the_rate():
    stamps = poisson(1000, 10, 0), poisson(3000, 10, 1)
    with pytest.warns(NabvizWarning, match="end to end"):
        history = rate_history(files(*stamps), 2)
    np.testing.assert_allclose(history.rate, [1000, 3000], rtol=0.03)
    # Two digitizers that ran side by side do add up.
    for together in (
        rate_history(files(*stamps, channels=[1, 2]), 2),
        rate_history(files(*stamps), 2, restarts=False),
    ):
        np.testing.assert_allclose(together.rate, 4000, rtol=0.03)


def test_a_selection_keeps_the_live_time_of_the_whole_run():
    result = files(np.arange(1000) * 10**6)
    result["energy"][400:410] = 50
    history = rate_history(select(result, energy=(40, 60)), 3)
    np.testing.assert_allclose(history.rate, [0, 30, 0])


def test_energy_against_time_is_numpy_s_histogram(result):
    image = energy_history(result, (7, 30), energy=(0, 3000))
    kept = result.isel(waveform=result.flags.values & 31 == 0)
    seconds = (kept.timestamp.values - result.timestamp.values.min()) / 1e9
    expected, *_ = np.histogram2d(kept.energy, seconds, [edges(image.energy), edges(image.time)])
    np.testing.assert_array_equal(image, expected)
    assert image.left_out == kept.sizes["waveform"] - expected.sum() > 0


def test_without_timestamps_energy_goes_by_number_and_there_is_no_rate():
    result = table(1000, energy=np.arange(1000, dtype="f4")).isel(waveform=slice(100, None))
    image = energy_history(result, (400, 9), energy=(100, 1000))
    assert set(image.sum("energy").values) == {3}
    assert image.sel(waveform=950, method="nearest").idxmax() == 950
    with pytest.raises(AnalysisError, match="no timestamps"):
        rate_history(result)
    with pytest.raises(AnalysisError, match="span no time"):
        rate_history(files(np.zeros(5, int)))


def test_the_rate_of_a_real_run(real):
    result = nabviz.process(real / "hpge_th228.lh5", device="cpu")
    history = rate_history(result, 1)
    assert history.rate.item() == pytest.approx(999e9 / np.ptp(result.timestamp.values))


def test_kev_by_channel_with_one_channel_uncalibrated():
    calibration = known_calibration({1: 0.5, 2: 2.0})
    energy, channel = np.array([200, 50, 200, 100], "f4"), np.array([1, 2, 2, 3])
    result = table(4, energy=energy, channel=channel)
    selection = select(result, energy=(90, 110), calibration=calibration)
    assert selection.waveforms.tolist() == [0, 1]
    assert selection.counts.removed == {"no energy in keV": 1, "energy": 1, "without": 0}
    image = energy_history(result, (1, 5), energy=(0, 500), calibration=calibration)
    assert (image.values.ravel().tolist(), image.left_out) == ([0, 2, 0, 0, 1], 1)


def test_shaped_persistence_in_kev(waves, result):
    channel, settings = np.bincount(result.channel).argmax(), nabviz.Settings.from_result(result)
    calibration = known_calibration({channel: 0.5})
    image = persistence(waves[:40], settings, trace="shaped", calibration=calibration)
    adc = persistence(waves[:40][result.channel[:40] == channel], settings, trace="shaped")
    np.testing.assert_array_equal(image.values, adc.values)
    np.testing.assert_allclose(image.amplitude, adc.amplitude / 2)
    assert (image.amplitude.units, image.left_out) == ("keV", 40 - adc.drawn)


def test_the_tab_cuts_steps_and_hands_on_its_selection(tune, waves, result):
    ui = tune(waves, device="cpu")
    energy, flags, channel = (result[name].values for name in ("energy", "flags", "channel"))
    ui.tab("Inspect")
    first_tab = ui.plotted("spectrum", "counts")
    ui["inspect-only"].value = int(Flag.PILE_UP)
    piled = np.flatnonzero(flags & 4)
    assert ui.text("inspect-caption").startswith(f"{len(piled)} of 600 waveforms")
    assert ui["inspect-pile_up"].description == f"pile up ({len(piled)})"
    ui["inspect-previous"].click()
    assert ui.text("inspect-note") == f"Row {piled[-1]} of a simulated source run"
    assert "pile up" in ui.text("inspect-waveform")
    ui["inspect-only"].value, ui["inspect-pile_up"].value = 0, False

    busiest = np.bincount(channel).argmax()
    ui["channel"].value = busiest
    ui.gesture("selectiongeometry", "inspect_plot", 1000, 1300)
    passing = (flags & 27 == 0) & (channel == busiest)
    rows = np.flatnonzero(passing & (energy >= 1000) & (energy < 1300))
    assert ui.tuner._tabs._snapshot.picked.headers.row.values.tolist() == rows.tolist()
    left, right, counts = (ui.plotted("inspect", name) for name in ("left", "right", "counts"))
    assert counts.sum() == (passing & (energy >= left[0]) & (energy < right[-1])).sum()

    ui["inspect-page"].value = "Persistence"
    assert ui.text("inspect-note").startswith(f"All {len(rows)} selected")
    ui.gesture("zoom", "inspect_overlay_x", 4.9, 5.1)
    assert ui.plotted("inspect_overlay", "dw") == pytest.approx(0.2, abs=0.01)
    ui["inspect-page"].value = "Drift"
    assert np.nansum(np.frombuffer(ui.plotted("inspect_drift", "image")[0]["pixels"], "f4")) == len(
        rows
    )
    ui["inspect-page"].value = "Rate"
    seconds = np.ptp(result.timestamp.values[channel == busiest]) / 1e9
    assert ui.plotted("inspect_rate_mean", "y") == pytest.approx(len(rows) / seconds, rel=0.01)

    ui.tuner.calibration = known_calibration({busiest: 0.5})
    ui.settle()
    assert ui["inspect-low"].value == ""
    ui["inspect-low"].value, ui["inspect-high"].value = "500", "650"
    assert ui.text("inspect-caption").startswith(f"{len(rows)} of ")
    ui["inspect-channels"].value = "<b>"
    assert "Cannot read '<b>'" in ui.text("inspect-caption")
    ui["inspect-channels"].value = "999"
    assert ui.text("inspect-note") == "No waveform passes these cuts"
    ui.tuner.calibration, ui["channel"].index = None, 0
    np.testing.assert_array_equal(ui.plotted("spectrum", "counts"), first_tab)


def test_the_tab_on_a_bare_array(tune):
    ui = tune(mixed(30), SETTINGS, device="cpu")
    ui.tab("Inspect")
    assert ui["inspect-channels"].disabled
    ui["inspect-page"].value = "Drift"
    assert ui.shown("inspect_drift_x_axis") == {"axis_label": "Waveform number"}
    ui["inspect-page"].value = "Rate"
    assert "no timestamps" in ui.text("inspect-note")
