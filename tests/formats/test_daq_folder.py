"""Nab's DAQ folder: `.wave` files of mixed event types, and the parameter file beside them."""

import shutil
import struct

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import nabviz
from nabviz import InputError, NabvizWarning
from nabviz.cli import main
from nabviz.formats import nab_daq
from tests.support.makers import DATA, SETTINGS, assert_same
from tests.support.runs import LENGTH, SAMPLES, add, identities, reach, until, without_flag_advice

START = np.datetime64("2025-06-15T15:06:40.25", "ns")
#: Not in the order of bc, with padding and an unplugged channel.
MAP = [(3, 13), (0, 64), (0, 0), (2, 1012), (1, 11), (4, -1)]
PIXELS = np.array([64, 11, 1012, 13, -1])
TYPES = np.array([0, 0, 1, 1, 0, 2, 0])


def records(numbers, types=TYPES, long=()):
    """Record k has event id k and channel k % 5. Those of the types in `long` are twice as long."""
    stored = b""
    for k in numbers:
        kind = types[k % len(types)]
        samples = np.tile(SAMPLES[k % len(SAMPLES)] & 0x3FFF, 1 + (kind in long)).astype("<u2")
        stored += struct.pack("<HBBQQBBHI", len(samples) + 13, 1, k % 5, 1000 * k, 0, kind, 0, 0, k)
        stored += samples.tobytes()
    return stored


def parameters(path, pixel_map=MAP, start=1750000000.25):
    with h5py.File(path, "a") as root:
        root.pop("Parameters", None)
        root["Parameters/BoardChannelToPixelMap"], root["Parameters/StartTime"] = pixel_map, start
        if "waveforms" not in root and "triggers" not in root:
            root["triggers"] = np.zeros(3, [("timestamp", "u8"), ("bc", "u1"), ("energy", "u2")])
            root["FPGATemperatures"] = np.zeros((4, 32))
            if "_1" in str(path)[-5:]:
                root["SlowControl/voltages"] = np.zeros((4, 32))


def subrun(where, number, **options):
    """Records 40 × number on, half in each crate."""
    parameters(where / f"Run7_{number}.h5")
    for crate in 0, 1:
        first = 40 * number + 20 * crate
        add(where / f"Run7_{number}RIO{crate}.wave", records(range(first, first + 20), **options))
    (where / f"Run7_{number}.end").touch()


def of_type(kind, count, types=TYPES):
    return np.flatnonzero(np.resize(types, count) == kind)


def assert_is(result, numbers, device="cpu"):
    numbers = np.asarray(numbers)
    assert result.complete
    assert_array_equal(result.daq_eventid, numbers)
    assert_array_equal(result.pixel, PIXELS[numbers % 5])
    assert_array_equal(result.wall_time, START + numbers * np.timedelta64(4, "us"))
    assert_same(result, nabviz.process(SAMPLES[numbers % len(SAMPLES)], SETTINGS, device=device))


def test_the_folder_opens_and_runs(folder, tmp_path, device):
    for number in 0, 1:
        subrun(folder, number)
    parameters(folder / "Run7_2.h5")  # Its first record has not come yet.
    for source in folder, folder / "*", sorted(folder.iterdir()):
        with pytest.warns(NabvizWarning, match="several event types.*table=") as said:
            assert_is(nabviz.process(source, SETTINGS, device=device), range(80), device)
        assert len(without_flag_advice(each.message for each in said)) == 1
        for kind, table in enumerate(["singles", "Coincidences", "pulsers"]):
            for output in None, tmp_path / table:
                result = nabviz.process(source, SETTINGS, device=device, table=table, output=output)
                assert_is(result, of_type(kind, 80), device)
    assert len(nabviz.open(folder, table="cosmics")) == 0
    with pytest.raises(InputError, match=r"no table 'muons'.*singles \(46 × 1000\)"):
        nabviz.open(folder, table="muons")
    with pytest.raises(InputError, match=r"no waveforms; open .*Run7_0RIO\*.wave"):
        nabviz.open(folder / "Run7_0.h5")


def test_a_converted_subrun_does_not_hide_the_others(folder):
    for number in 0, 1:
        subrun(folder, number)
    shutil.copy(DATA / "Run1_0.h5", folder / "Run7_0.h5")
    for source in folder, folder / "*":
        assert len(nabviz.open(source, table="singles")) == 46
    for crate in folder.glob("Run7_0RIO*"):
        crate.unlink()
    with pytest.warns(NabvizWarning, match=r"not for those like Run7_0.h5"):
        assert len(nabviz.open(folder, table="singles")) == 23


def test_a_subrun_has_results_in_only_one_of_its_two_forms(folder, tmp_path):
    for number in 0, 1:
        subrun(folder, number)
    options = {"table": "singles", "output": tmp_path / "out"}
    nabviz.process(folder, SETTINGS, **options)
    (folder / "Run7_0.h5").unlink()
    shutil.copy(DATA / "Run1_0.h5", folder / "Run7_1.h5")
    assert len(nabviz.open(folder, table="singles").inputs) == 4
    with pytest.raises(nabviz.OutputError, match="Run7_1RIO.*would count twice"):
        nabviz.process(folder / "Run7_1.h5", SETTINGS, **options)
    assert_is(nabviz.load(tmp_path / "out"), of_type(0, 80))


def test_the_tables_are_those_that_nabpy_makes():
    for table in "singles", "coincidences", "pulsers":
        ours, theirs = (
            nabviz.open(DATA / n, table=table) for n in ("Run1_0RIO0.wave", "Run1_0.h5")
        )
        assert_array_equal(ours.samples, theirs.samples)
        assert ours.table == table
        for name in theirs.headers.keys() - {"daq_checksum"}:
            assert_array_equal(ours.headers[name], theirs.headers[name])


def test_event_types_of_other_lengths(folder, device):
    types = np.array([0] * 30 + [3, 1, 1, 3, 3, 2] + [0] * 300)
    parameters(folder / "Run7_0.h5")
    add(folder / "Run7_0RIO0.wave", records(range(1100), types, long=[3]))
    add(folder / "Run7_0RIO1.wave", records([1100, 1101], types))
    with pytest.raises(InputError, match=r"singles \(1,078 × 1000\).*baselines \(12 × 2000\)"):
        nabviz.open(folder)
    for kind, table in (0, "singles"), (2, "pulsers"):
        result = nabviz.process(folder, SETTINGS, table=table, device=device)
        assert_is(result, of_type(kind, 1102, types), device)
    waves = nabviz.open(folder, table="baselines")
    assert_array_equal(waves.samples[:, LENGTH:], SAMPLES[of_type(3, 1102, types) % len(SAMPLES)])


def test_a_rare_type_is_noticed_by_the_run_at_the_latest(folder, monkeypatch):
    monkeypatch.setattr(nab_daq, "_ALL_RECORDS_UP_TO", 0)
    monkeypatch.setattr(nab_daq, "_SAMPLED_RECORDS", 2)
    add(folder / "a.wave", records(range(9), [0, 0, 0, 2, 9, 0, 0, 0, 0]))
    waves = nabviz.open(folder)
    with pytest.warns(NabvizWarning, match="several event types"):
        nabviz.process(waves, SETTINGS)
    with pytest.warns(NabvizWarning, match="1 record of an unknown event type"):
        assert len(nabviz.open(folder, table="singles")) == 7


def test_a_selection_of_records(folder, device):
    subrun(folder, 0)
    waves = nabviz.open(folder, table="singles")
    late = waves.headers.wall_time > np.datetime64("2025-06-15T15:06:40.25005")
    waves.headers.wall_time.values[:] += np.timedelta64(1, "s")  # Only the user's own copy.
    result = nabviz.process(waves[late & (waves.headers.pixel == 64)], SETTINGS, device=device)
    assert_is(result, [k for k in of_type(0, 40) if k > 12 and k % 5 == 0], device)


def test_info_names_the_types_and_the_time(folder, capsys):
    subrun(folder, 0)
    with pytest.raises(SystemExit, match="0"):
        main(["info", str(folder)])
    out = capsys.readouterr().out
    assert "event types, for --table: singles 11, coincidences 6, pulsers 3" in out
    assert "wall time: 2025-06-15 15:06:40 to 2025-06-15 15:06:40 UTC" in out


def test_the_tuner_offers_the_event_types(folder, tune):
    subrun(folder, 0)
    driver = tune(folder)
    assert "several event types" in driver.text("cautions")
    assert driver["table"].label == "all event types (40)"
    driver["table"].value = "pulsers"
    assert len(driver.tuner.waves) == 5
    driver["table"].value = ""
    assert len(driver.tuner.waves) == 40


def test_resuming_goes_by_the_parameter_file(folder, tmp_path):
    subrun(folder, 0)
    out, away = tmp_path / "out", tmp_path / "Run7_0.h5"

    def run():
        return nabviz.process(folder, SETTINGS, table="singles", output=out, device="cpu")

    (folder / "Run7_0.h5").rename(away)
    assert "pixel" not in run()
    away.rename(folder / "Run7_0.h5")
    assert_is(run(), of_type(0, 40))
    before = identities(out)
    (folder / "Run7_0.h5").rename(away)  # As the converter does.
    assert_is(run(), of_type(0, 40))
    assert identities(out) == before
    add(folder / "Run7_0RIO1.wave", records(range(40, 50)))
    assert_is(run(), of_type(0, 50))
    parameters(folder / "Run7_0.h5", [(0, 99)])
    assert set(run().pixel.values) == {99, -1}


def test_files_with_and_without_parameters_keep_their_pixels(folder, tmp_path):
    for number in 0, 1:
        subrun(folder, number)
    (folder / "Run7_0.h5").unlink()
    numbers = of_type(0, 80)
    for output in None, tmp_path / "out":
        with pytest.warns(NabvizWarning, match="Only some of the inputs have a pixel map"):
            result = nabviz.process(folder, SETTINGS, table="singles", output=output)
        assert_array_equal(result.pixel, np.where(numbers < 40, -1, PIXELS[numbers % 5]))
        assert_array_equal(np.isnat(result.wall_time), numbers < 40)


@pytest.mark.parametrize("table", ["singles", "pulsers"])
def test_following_survives_the_converter(folder, follow, tmp_path, device, table):
    types = np.array([0, 0, 3, 1, 0, 0, 0, 3, 3, *[0] * 20, 2])
    kind, run = ["singles", 0, "pulsers"].index(table), follow(table=table, device=device)
    for number in 0, 1:
        parameters(folder / f"Run7_{number}.h5")
        path = folder / f"Run7_{number}RIO0.wave"
        for k in range(60 * number, 60 * number + 60, 10):
            add(path, records(range(k, k + 10), types, long=[3]))
            reach(run, len(of_type(kind, k + 10, types)))
            if k % 60 == 30:
                (folder / f"Run7_{number}.h5").unlink()
        path.unlink()
    run.stop()
    assert_is(run.result(), of_type(kind, 120, types), device)
    assert_is(nabviz.load(tmp_path / "out"), of_type(kind, 120, types), device)


def test_a_parameter_file_that_becomes_readable_late(folder, follow, tmp_path):
    (folder / "Run7_0.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(40))
    add(path := folder / "Run7_0RIO0.wave", records(range(20), [0]))
    with pytest.warns(NabvizWarning, match="Run7_0.h5 cannot be read"):
        assert "pixel" not in nabviz.open(folder).headers
    reach(run := follow(), 20)
    add(path, records(range(20, 30), [0]))
    until(lambda: identities(tmp_path / "out"))
    before = identities(tmp_path / "out")
    parameters(tmp_path / "Run7_0.h5")
    (tmp_path / "Run7_0.h5").rename(folder / "Run7_0.h5")
    until(lambda: identities(tmp_path / "out") != before)
    run.stop()
    assert_is(run.result(), range(30))


@pytest.mark.parametrize("first", [[(0, 0)], [(0, 5), (1, 6)]])
@pytest.mark.parametrize("count", [20, 30])
def test_a_follower_takes_a_pixel_map_that_is_written_again(folder, follow, first, count):
    parameters(folder / "Run7_0.h5", first)
    add(path := folder / "Run7_0RIO0.wave", records(range(20), [0]))
    reach(run := follow(until_quiet=1), 20)
    parameters(folder / "Run7_0.h5")
    add(path, records(range(20, count), [0]))
    assert_is(run.result(), range(count))


def test_a_long_record_that_is_half_written_is_not_kept_as_a_short_one(folder, follow):
    parameters(folder / "Run7_0.h5")
    types = [0] * 10 + [1] + [0] * 9
    stored, run = records(range(20), types, long=[1]), follow(table="1000")
    add(path := folder / "Run7_0RIO0.wave", stored[: 11 * (2 * LENGTH + 28)])
    until(lambda: run.progress.done >= 10)
    add(path, stored[11 * (2 * LENGTH + 28) :])
    reach(run, 19)
    run.stop()
    assert_is(run.result(), of_type(0, 20, types))


def test_the_stand_in_is_followed_as_an_offline_run_reads_it(folder, follow, device):
    run = follow(device=device)
    daq = nabviz.simulate_daq(folder, rate=2000, seconds=0.5, length=1000, per_file=600, crates=2)
    assert daq.wait(60)
    reach(run, 1000)
    run.stop()
    names = [
        f"Simulated_{k}{end}" for k in (0, 1) for end in (".end", ".h5", "RIO0.wave", "RIO1.wave")
    ]
    assert sorted(path.name for path in folder.iterdir()) == names
    with pytest.warns(NabvizWarning, match="several event types"):
        live, offline = run.result(), nabviz.process(folder, SETTINGS, device=device)
    xr.testing.assert_equal(live, offline)
    assert live.simulated
    assert (live.pixel > 0).all()
    pulsers = nabviz.process(folder, SETTINGS, table="pulsers", device=device)
    assert pulsers.energy.median() == pytest.approx(2000, rel=0.02)


SHARED = [(0, 58), (1, 58), (9, 58), (2, 12), (8, 12), (3, 13)]


def test_a_pixel_that_several_channels_claim(tmp_path):
    parameters(path := shutil.copy(DATA / "Run1_0.h5", tmp_path), SHARED)
    with pytest.warns(NabvizWarning, match=r"pixel 58 to bc \[0, 1, 9\]\. ") as said:
        waves = nabviz.open([path, path])
    assert len(said) == 1
    assert waves[:1].headers.pixel.item() == -1
    assert nabviz.process(waves, SETTINGS).pixel.values.tolist() == [-1, -1, 12, 13, -1, -1, -1] * 2
    shutil.copy(path, second := tmp_path / "Run1_1.h5")
    with pytest.warns(NabvizWarning, match="pixel 58") as said:
        nabviz.process([path, second], SETTINGS, output=tmp_path / "out")
    assert len(said) == 1
    others = nabviz.open(path, table="coincidences")  # Its channels are 7 to 10.
    assert others.headers.pixel.values.tolist() == [-1, 12, 58, -1]


def test_a_second_claim_that_comes_late_counts_for_the_whole_file(folder, follow):
    parameters(folder / "Run7_0.h5", SHARED)
    add(path := folder / "Run7_0RIO0.wave", records(range(0, 50, 5), [0]))
    reach(run := follow(), 10)
    assert (run.recent().pixel == 58).all()
    add(path, records([51, 52], [0]))
    reach(run, 12)
    run.stop()
    with pytest.warns(NabvizWarning, match="pixel 58") as said:
        assert run.result().pixel.values.tolist() == [-1] * 11 + [12]
    assert len(said) == 1


@pytest.mark.parametrize("start", [1750000000.25, [1750000000.25]])
def test_wall_time_reaches_every_file_that_is_written(tmp_path, start):
    parameters(path := shutil.copy(DATA / "Run1_0.h5", tmp_path), start=start)
    with h5py.File(path) as root:
        ticks = root["waveforms/singles/headers"]["timestamp"].astype(int)
    expected = START + 4 * ticks.astype("m8[ns]")
    result = nabviz.process(path, SETTINGS, output=tmp_path / "a.nc")
    xr.testing.assert_identical(nabviz.load(tmp_path / "a.nc").wall_time, result.wall_time)
    nabviz.save_waveforms(path, tmp_path / "few.h5")
    nabviz.export_csv(result, tmp_path / "a.csv")
    with xr.open_dataset(tmp_path / "a.nc") as plain:
        for each in result, plain, nabviz.open(tmp_path / "few.h5").headers:
            assert each.wall_time.dtype == "M8[ns]"
            assert_array_equal(each.wall_time, expected)
    times = pd.to_datetime(pd.read_csv(tmp_path / "a.csv").wall_time)
    assert_array_equal(times.dt.tz_convert(None), expected)


@pytest.mark.parametrize("start", [0, np.nan, 1.75e12, "noon", [1e9, 2e9]])
def test_a_start_that_is_no_time_gives_none(tmp_path, start):
    parameters(path := shutil.copy(DATA / "Run1_0.h5", tmp_path), start=start)
    with pytest.warns(NabvizWarning, match="StartTime is not a time"):
        assert "wall_time" not in nabviz.open(path).headers


def test_legend_s_unix_time_is_a_wall_time(real):
    headers = nabviz.open(real / "hpge_th228.lh5").headers
    expected = pd.to_datetime(headers.daq_timestamp.values, unit="s").to_numpy()
    assert abs(headers.wall_time.values - expected).max() < np.timedelta64(1, "us")
    assert str(headers.wall_time.values[0]).startswith("2018-09-25")
