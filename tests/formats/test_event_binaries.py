"""DRS4, WaveDump 2, the x742 and `tick=`."""

import struct
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nabviz
from nabviz import Flag, InputError, NabvizError, NabvizWarning, SettingsError
from nabviz.cli import main
from nabviz.formats.opening import open_quietly
from tests.support import binaries
from tests.support.makers import mixed

CUBE = mixed(15, 1024, baseline=3000, dtype="uint16").reshape(5, 3, 1024)
ROWS = CUBE.reshape(15, 1024)
SETTINGS = nabviz.Settings(rise=50, flat_top=20, decay=1250, polarity="positive", threshold=20)
EVENTS = {
    "drs4": lambda: binaries.drs4(CUBE, [[1, 4], [2]], [0.2, 0.2]),
    "wavedump2": lambda: binaries.wavedump2(CUBE),
}


def saved(path, *pieces):
    path.write_bytes(b"".join(pieces))
    return path


@pytest.mark.parametrize("scalers", [True, False])
def test_drs4_with_two_boards(tmp_path, scalers):
    pieces = binaries.drs4(CUBE, [[1, 4], [2]], [0.2, 0.2], scalers)
    waves = nabviz.open(saved(tmp_path / "a.dat", *pieces))
    assert_array_equal(waves.samples, ROWS, strict=True)
    assert (waves.sample_period, waves.full_scale) == (0.2, (0, 65535))
    headers = waves[4:].headers
    assert headers.channel.values.tolist() == ([1, 4, 6] * 5)[4:]
    assert_array_equal(headers.daq_event, np.repeat(7 + np.arange(5), 3)[4:])
    assert_array_equal(headers.daq_board, ([2900, 2900, 2901] * 5)[4:])
    assert headers.timestamp[-1] == np.datetime64("2024-03-01T00:00:00.2", "ns").astype(int)


def test_drs4_boards_at_different_rates_are_different_tables(tmp_path):
    path = saved(tmp_path / "a.dat", *binaries.drs4(CUBE, [[1, 4], [2]], [0.2, 0.5]))
    with pytest.raises(InputError, match="several tables.*0.2ns.*0.5ns"):
        nabviz.open(path)
    waves = nabviz.open(path, table="0.5ns")
    assert_array_equal(waves.samples, CUBE[:, 2])
    assert set(waves.headers.channel.values) == {6}


def test_info_says_that_the_period_is_a_mean(tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["info", str(saved(tmp_path / "a.dat", *EVENTS["drs4"]()))])
    assert "mean width" in capsys.readouterr().out


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("events", [1, 5])
def test_wavedump2(tmp_path, channels, events):
    cube = CUBE[:events, :channels].astype("f4") - CUBE[0, 0, 0]  # The first sample is 0.
    waves = nabviz.open(saved(tmp_path / "a.bin", *binaries.wavedump2(cube)), tick="8 ns")
    assert_array_equal(waves.samples, cube.reshape(-1, 1024), strict=True)
    assert waves.sample_period == 8
    numbers = np.arange(events).repeat(channels)
    assert_array_equal(waves.headers.channel, np.tile(range(channels), events))
    assert_array_equal(waves.headers.daq_event, numbers)
    assert_array_equal(waves.headers.timestamp, 8 * binaries.ticks_of(numbers))


def test_wavedump2_with_two_lengths(tmp_path):
    path = saved(tmp_path / "a.bin", *binaries.wavedump2([*CUBE[:3], *CUBE[3:, :, :500]]))
    assert_array_equal(nabviz.open(path, table="500").samples, ROWS[9:, :500])


@pytest.mark.parametrize("kind", EVENTS)
def test_a_cut_last_event_is_left_out_whole(tmp_path, kind):
    with pytest.warns(NabvizWarning, match="12 whole records.*cut short"):
        waves = nabviz.open(saved(tmp_path / "a.bin", b"".join(EVENTS[kind]())[:-100]))
    assert_array_equal(waves.samples, ROWS[:12])
    with pytest.raises(InputError, match="cut short") as caught:
        nabviz.open(saved(tmp_path / "a.bin", b"".join(EVENTS[kind]()[:-4])[:-100]))
    assert "length=" not in str(caught.value)


@pytest.mark.parametrize("kind", EVENTS)
def test_a_damaged_event_is_flagged_and_the_rest_are_filtered(tmp_path, kind, device):
    pieces = EVENTS[kind]()
    pieces[-2] = b"\1" * 12 + pieces[-2][12:16] + b"\1" * 8 + pieces[-2][24:]
    waves, chosen = nabviz.open(saved(tmp_path / "a.bin", *pieces)), np.r_[1:8, 10:14]
    with pytest.warns(NabvizWarning, match="10 to 11"):
        result = nabviz.process(waves[chosen], SETTINGS, device=device)
    is_bad = chosen // 3 == 3
    assert_array_equal(result.flags & Flag.BAD_SAMPLES != 0, is_bad)
    truth = nabviz.process(ROWS[chosen], SETTINGS, device="cpu").energy
    assert_allclose(result.energy[~is_bad], truth[~is_bad], atol=0.01)


@pytest.mark.parametrize("kind", EVENTS)
def test_mangled_headers_are_survived(tmp_path, kind):
    rng, pieces = np.random.default_rng(0), EVENTS[kind]()
    starts, opened = np.cumsum([0, *map(len, pieces[:-1])]), 0
    for _ in range(40):
        stored = bytearray(b"".join(pieces))
        stored[rng.choice(starts) + rng.integers(40)] = rng.integers(256)
        with suppress(NabvizError):
            waves = open_quietly(saved(tmp_path / "a.bin", stored))
            waves.read_into(np.empty((len(waves), waves.length), waves.dtype))
            opened += len(waves.columns()["channel"]) == len(waves)
    assert opened > 20


def test_a_drs4_file_is_followed_as_it_grows(folder, follow):
    stored = b"".join(EVENTS["drs4"]())
    path = saved(folder / "a.dat", stored[:-9000])
    run = follow(SETTINGS, until_quiet=1)
    with path.open("ab") as file:
        file.write(stored[-9000:])
    run.wait()
    assert_array_equal(nabviz.load(folder.parent / "out").daq_event, np.repeat(7 + np.arange(5), 3))


@pytest.mark.parametrize("counted", [32, 24])
def test_an_x742_s_folder(tmp_path, counted):
    files = {"TR_0_0": 8, "TR_0_1": 8, "wave_1": 1, "wave_8": 0, "wave_9": 1}
    for rows, (name, channel) in zip(CUBE, files.items(), strict=True):
        saved(tmp_path / f"{name}.dat", binaries.x742(rows, channel, counted))
    waves = nabviz.open(tmp_path)
    assert_array_equal(waves.samples, ROWS.astype("f4"), strict=True)
    assert_array_equal(waves.headers.channel, np.repeat([32, 33, 1, 8, 9], 3))
    assert_array_equal(waves.headers.daq_start_cell, [0, 37, 74] * 5)


def test_six_words_and_two_zero_samples_are_not_eight_words(tmp_path):
    rows = ROWS.astype("f4")
    rows[:, :2] = 0
    waves = nabviz.open(binaries.write(tmp_path, "wavedump", rows, "TR_1_3.dat"))
    assert_array_equal(waves.samples, rows)
    assert set(waves.headers.channel.values) == {35}


def test_an_x742_s_trigger_as_text(tmp_path):
    text = binaries.wavedump_ascii(CUBE[0, :2] / 8).replace("Channel: 8", "Channel: 16")
    path = saved(tmp_path / "a.txt", text.replace("Channel: 3", "Channel: TR_0_1").encode())
    waves = nabviz.open(path)
    assert_array_equal(waves.samples, CUBE[0, :2] / 8)
    assert waves.headers.channel.values.tolist() == [33, 33]


TICKS = 5 + 900_000_000 * np.arange(15)
COUNTERS = {
    "31 bits": TICKS % 2**31,
    "32 bits": TICKS % 2**32,
    "31 bits and a flag": TICKS % 2**31 + 2**31 * (TICKS >= 2**31),
}


def with_tags(path, tags):
    headers = (struct.pack("<6I", 24 + 2048, 0, 0, 2, k, tag) for k, tag in enumerate(tags))
    return saved(path, *(header + row.tobytes() for header, row in zip(headers, ROWS, strict=True)))


@pytest.mark.parametrize("counter", COUNTERS)
def test_tick_undoes_roll_overs_in_any_selection(tmp_path, counter):
    path = with_tags(tmp_path / "wave2.dat", COUNTERS[counter])
    assert "timestamp" not in nabviz.open(path).headers
    waves = nabviz.open(path, tick="8.5 ns")
    assert_allclose(waves[11:].headers.timestamp, TICKS[11:] * 8.5, rtol=0, atol=0.5)
    assert_array_equal(nabviz.open(waves, tick="1 us").headers.timestamp, TICKS * 1000)
    assert eval(waves.as_python()).headers.equals(waves.headers)


def test_tick_is_part_of_a_folder_s_recipe(folder, tmp_path):
    with_tags(folder / "wave2.dat", COUNTERS["31 bits"])
    SETTINGS.save(tmp_path / "s.toml")
    out, flags = tmp_path / "out", ["--settings", str(tmp_path / "s.toml"), "--device", "cpu"]
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(folder), "-o", str(out), "--tick", "8ns", *flags])
    again = nabviz.process(folder, SETTINGS, output=out, tick="0.008 us", device="cpu")
    assert_array_equal(again.timestamp, TICKS * 8)
    with pytest.raises(NabvizError, match="tick"):
        nabviz.process(folder, SETTINGS, output=out, tick="16 ns", device="cpu")


def test_a_tick_that_cannot_apply_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="tick must be a positive time with a unit"):
        nabviz.open(ROWS, tick=8)
    with pytest.raises(InputError, match="has no time tags"):
        nabviz.open(ROWS, tick="8 ns")
    with pytest.raises(InputError, match="states the unit"):
        nabviz.open(binaries.write(tmp_path, "compass2", ROWS), tick="8 ns")


def test_the_picker_takes_a_tick(tune, tmp_path):
    ui = tune(with_tags(tmp_path / "wave2.dat", COUNTERS["31 bits"]), SETTINGS)
    assert ui["tick"].layout.display != "none"
    ui["tick"].value = "8 ns"
    ui["period"].value = "2 ns"
    assert_array_equal(ui.tuner.waves.headers.timestamp, TICKS * 8)


@pytest.mark.parametrize(
    ("name", "shape", "period", "total"),
    [
        ("drs4_cebr3.bin", (1000, 1024), 0.19532, 32205955394),
        ("drs4_two_channels.bin", (1400, 1024), 0.50456, 46564750447),
        ("wavedump2_three_channels.bin", (246, 1000), 8, -6152.0),
    ],
)
def test_real_files(real, name, shape, period, total):
    waves = nabviz.open(real / name)
    assert (waves.samples.shape, waves.sample_period) == (shape, pytest.approx(period, abs=1e-5))
    assert waves.samples.sum(dtype=float) == pytest.approx(total, abs=0.05)


def test_a_real_pair_shares_its_events_and_times(real):
    headers = nabviz.open(real / "wavedump_pair", tick="8 ns").headers
    assert headers.channel.values.tolist() == [0] * 41 + [1] * 41
    assert_array_equal(headers.daq_event[:41], headers.daq_event[41:])
    assert_array_equal(headers.timestamp[:41], 8 * headers.daq_time_tag[41:].astype(int))
