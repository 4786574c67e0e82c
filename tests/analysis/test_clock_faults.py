"""Rates and pairs when a clock is reset or a timestamp is wrong, in runs of a known rate."""

import h5py
import numpy as np
import pytest
import xarray as xr

import nabviz
from nabviz import NabvizWarning
from nabviz.analysis import by_channel, coincidences, energy_history, rate_history
from nabviz.analysis.detector.channels import channel_rates
from nabviz.cli.info import info
from tests.analysis.test_detector import ideal_run, result_of, waveforms_of

HOUR = 3600


def arrivals(seconds, start=0, seed=0):
    """Timestamps in ns of exactly 100 waveforms a second, at random times."""
    times = np.random.default_rng(seed).uniform(start, start + seconds, round(100 * seconds))
    return (1e9 * np.sort(times)).astype(np.int64)


def run_of(*parts, channels=4, **headers):
    stamps = np.concatenate(parts)
    channel = np.random.default_rng(0).integers(channels, size=len(stamps))
    return result_of(stamps, 500.0, **{"channel": channel} | headers)


def changed(stamps, rows, value):
    stamps = stamps.copy()
    stamps[rows] = value
    return stamps


def reset(first=0, seed=0):
    return np.r_[arrivals(10, first, seed), arrivals(10, 0, seed + 1)]


FAULTS = {
    "reset": (reset(), "jumps back 1 time "),
    "reset after an hour": (reset(HOUR), "jumps back 1 time "),
    "early reset": (np.r_[arrivals(2), arrivals(18)], "jumps back 1 time "),
    "counter that rolls over": (arrivals(20) % (2 * 10**9), "jumps back 9 times"),
    "zero": (changed(arrivals(20, HOUR), 700, 0), "in 1 waveform;"),
    "zero first": (changed(arrivals(20, 5), 0, 0), "in 1 waveform;"),
    "zero last": (changed(arrivals(20, HOUR), -1, 0), "in 1 waveform;"),
    "zero in a run from zero": (changed(arrivals(20), 700, 0), "in 1 waveform;"),
    "zero beside Unix time": (changed(arrivals(20) + 17 * 10**17, 700, 0), "in 1 waveform;"),
    "many zeros": (changed(arrivals(20, HOUR), slice(700, 750), 0), "in 50 waveforms"),
    "huge": (changed(arrivals(20), [700, 701], 2**62), "in 2 waveforms"),
    "huge last": (changed(arrivals(20), -1, 2**62), "in 1 waveform;"),
    "small first": (changed(arrivals(20, HOUR), 0, 8), "in 1 waveform;"),
    "zero and reset": (changed(reset(HOUR), 300, 0), "1 time .* 1 waveform"),
}


@pytest.mark.parametrize("channels", [1, 4, 250])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_clock_gives_the_true_rate_and_a_warning(fault, channels):
    stamps, words = FAULTS[fault]
    result = run_of(stamps, channels=channels)
    with pytest.warns(NabvizWarning, match=words):
        history = rate_history(result, 4)
    assert history.mean_rate == pytest.approx(100, rel=0.01)
    np.testing.assert_allclose(history.rate, 100, rtol=0.15)
    with pytest.warns(NabvizWarning, match=words):
        assert by_channel(result).rate.sum() == pytest.approx(100, rel=0.01)
    with pytest.warns(NabvizWarning, match=words):
        assert energy_history(result).time.limits[1] == pytest.approx(20, rel=0.01)
    with pytest.warns(NabvizWarning, match=words):
        assert coincidences(result).live_time == pytest.approx(20, rel=0.01)
    if channels < 250:
        rates = channel_rates(result)
        assert rates.rate.sum() == pytest.approx(100, rel=0.05)
        assert rates.caution


@pytest.mark.parametrize("seed", range(5))
def test_sound_clocks_in_any_order_of_rows_give_no_warning(seed):
    rng, stamps = np.random.default_rng(seed), arrivals(20, seed % 2 * HOUR, seed)
    channel = rng.choice(4, len(stamps), p=[0.8, 0.15, 0.045, 0.005])
    result = run_of(stamps, channel=channel)
    orders = {
        "events": np.argsort(stamps + rng.uniform(0, 3e7, len(stamps))),
        "tables": np.argsort(channel, kind="stable"),
        "buffers": np.lexsort([channel, stamps // (3 * 10**9)]),
        "backwards": np.arange(len(stamps))[::-1],
        "shuffled": rng.permutation(len(stamps)),
    }
    for order in orders.values():
        history = rate_history(run_of(stamps[order], channel=channel[order]))
        assert history.mean_rate == pytest.approx(100, rel=0.01)
    sorted_by_user = result.isel(waveform=np.r_[0:2000:2, 1:2000:2])
    assert rate_history(sorted_by_user).mean_rate == pytest.approx(100, rel=0.01)


@pytest.mark.parametrize("start", [0, 10, HOUR])
@pytest.mark.parametrize("layout", ["channel", "file"])
def test_tables_and_crates_that_were_reset_together_still_add_up(layout, start):
    side = np.repeat([0, 1], 2000)
    result = run_of(reset(start), reset(start, 2), **{"channel": side, layout: side})
    with pytest.warns(NabvizWarning, match="jumps back") as caught:
        assert rate_history(result).mean_rate == pytest.approx(200, rel=0.01)
    assert len(caught) == 1
    assert "Not every" not in str(caught[0].message)


@pytest.mark.parametrize("crates", [[0, 1, 0, 1], [0, 0, 1, 1]])
def test_crates_whose_clocks_restart_with_each_file_add_up(crates):
    parts = [arrivals(10, seed=seed) for seed in range(4)]
    result = run_of(*parts, channel=np.repeat(crates, 1000), file=np.repeat(range(4), 1000))
    with pytest.warns(NabvizWarning, match="from file to file"):
        assert rate_history(result).mean_rate == pytest.approx(200, rel=0.01)


def test_the_file_after_a_reset_goes_on_with_the_new_clock():
    result = run_of(reset(), arrivals(10, 15), file=np.repeat([0, 1], [2000, 1000]))
    with pytest.warns(NabvizWarning, match="jumps back"):
        history = rate_history(result, 35)
    assert history.mean_rate == pytest.approx(100, rel=0.01)
    assert history.rate.sel(time=slice(21, 24)).isnull().all()


def test_what_cannot_be_repaired_is_said():
    with pytest.warns(NabvizWarning, match="no waveform for 3,590 s"):
        rate_history(run_of(arrivals(10), arrivals(10, HOUR)))
    one_board = np.repeat([0, 1], 2000), np.tile([0, 1], 2000)
    for channel in one_board:
        stamps = np.empty(4000, np.int64)
        stamps[channel == 0], stamps[channel == 1] = reset(), arrivals(20, seed=5)
        with pytest.warns(NabvizWarning, match="Not every channel"):
            rate_history(run_of(stamps, channel=channel))
    with pytest.warns(NabvizWarning, match="restarts=False treats the timestamps as one"):
        assert rate_history(run_of(reset()), restarts=False).mean_rate > 199


def test_no_pair_spans_a_reset_or_holds_a_wrong_timestamp():
    runs = ideal_run(2000, 1), ideal_run(2000, 2)
    whole = xr.concat([run[["timestamp", "energy", "channel"]] for run in runs], "waveform")
    times = np.concatenate([run.pulse_time for run in runs])
    result = result_of(whole.timestamp, whole.energy.values, times, channel=whole.channel.values)
    first, second = (waveforms_of(coincidences(run)) for run in runs)
    expected = first | {(e + 2000, p + 2000) for e, p in second}
    lost = sorted(first)[500][1]
    result["timestamp"][lost] = 0
    with pytest.warns(NabvizWarning, match="1 time .* in no pair"):
        assert waveforms_of(coincidences(result)) == {p for p in expected if lost not in p}


@pytest.mark.parametrize("fault", ["reset", "zero"])
def test_info_gives_the_time_that_was_recorded(fault, tmp_path, capsys):
    path = tmp_path / "run.h5"
    nabviz.simulate("noise", 2000, length=200, output=path)
    with h5py.File(path, "r+") as file:
        dataset = file["waveforms/singles/headers"]
        headers = dataset[:]
        headers["timestamp"] = FAULTS[fault][0] // 4
        dataset[:] = headers
    info([str(path)])
    covered, caution = capsys.readouterr().out.split("time covered: ")[1].splitlines()[:2]
    assert float(covered.removesuffix(" s")) == pytest.approx(20, rel=0.01)
    assert "caution" in caution


def test_real_clocks_are_sound_until_they_are_spoilt(real):
    for name in "compass", "hpge_th228.lh5":
        result = nabviz.process(real / name, device="cpu")
        sound = rate_history(result).mean_rate
        result["timestamp"] = result.timestamp.copy(data=changed(result.timestamp.values, 70, 0))
        with pytest.warns(NabvizWarning, match="in 1 waveform"):
            assert rate_history(result).mean_rate == pytest.approx(sound, rel=1e-3)
