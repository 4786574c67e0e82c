"""Many files into a folder: bad ones, resuming, and sharing the folder."""

import json
import os
import random
import shutil
import signal
import struct
import time

import numpy as np
import pytest
import xarray as xr

import nabviz
from nabviz import InputError, NabvizWarning, OutputError, Settings, SettingsError
from nabviz.runs.executors import LocalExecutor
from nabviz.runs.progress import Progress
from nabviz.runs.store import FolderStore
from tests.support.makers import DATA, SETTINGS, assert_same, write_lh5
from tests.support.runs import (
    SAMPLES,
    assert_is_the_run,
    command,
    identities,
    make_run,
    records,
    until,
    without_flag_advice,
)

COUNTS = [30, 1, 45, 17, 60]


@pytest.fixture
def paths(tmp_path):
    return make_run(tmp_path / "in", COUNTS)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def flags(tmp_path, out):
    SETTINGS.save(tmp_path / "s.toml")
    return tmp_path / "in", "--settings", tmp_path / "s.toml", "--device", "cpu", "-o", out


def run(source, out, settings=SETTINGS, **options):
    started = nabviz.start(source, settings, output=out, **{"device": "cpu", **options})
    started.wait()
    return started


def test_each_file_gets_a_result_and_they_join_in_order(paths, out, device):
    ended = run(paths[0].parent, out, device=device)
    assert_is_the_run(ended.result(), COUNTS, device)
    assert_is_the_run(nabviz.load(out), COUNTS, device)
    assert set(identities(out)) == {f"{path.stem}.nc" for path in paths}
    now = ended.progress
    assert (now.done, now.total, now.files_done, now.files_total) == (153, 153, 5, 5)
    assert now.bytes_per_second == pytest.approx(2000 * now.waveforms_per_second)
    recent = ended.recent()
    assert sorted(recent.timestamp.values) == list(range(0, 153 * 4000, 4000))


@pytest.mark.parametrize("files", [1, 5])
def test_several_devices_give_the_same_and_each_has_a_rate(paths, out, device, files):
    name = "cuda:0" if device == "cuda" else device
    ended = run(paths[:files], out, device=[name, name], batch_size=2)
    assert_is_the_run(ended.result(), COUNTS[:files], device)
    rates = ended.progress.devices
    assert [label[-2:] for label in rates] == ["#1", "#2"]
    assert sum(rates.values()) == pytest.approx(ended.progress.waveforms_per_second)


def test_two_devices_share_the_batches_of_an_array(device):
    samples = np.tile(SAMPLES, (40, 1))
    started = nabviz.start(samples, SETTINGS, device=f"{device},{device}", batch_size=7)
    assert_same(started.result(), nabviz.process(samples, SETTINGS, device=device))
    assert all(rate > 0 for rate in started.progress.devices.values())


@pytest.mark.gpu
def test_all_cards_and_compressed_files(out):
    nabviz.simulate("beta", 3000, length=2500, output=out / "a.h5", compress=True)
    one = nabviz.process(out / "a.h5", device="cuda")
    for devices in "cuda:all", ["cuda:0", "cuda:0"]:
        assert_same(nabviz.process(out / "a.h5", device=devices, batch_size=700), one)
    with pytest.raises(SettingsError, match="cannot share"):
        nabviz.start(SAMPLES, device=["cpu", "cuda"])


@pytest.mark.parametrize("device_list", [[], ["cpu", "tpu"], ["cpu"] * 65])
def test_a_bad_list_of_devices(device_list):
    with pytest.raises(SettingsError, match="device"):
        nabviz.start(SAMPLES, SETTINGS, device=device_list)


def test_a_bad_file_is_reported_and_the_rest_go_on(paths, out):
    (bad := paths[0].with_name("Run7_0RIO0.wave")).write_bytes(b"\xff" * 9)
    ended = run(bad.parent, out)
    assert list(ended.failures) == [str(bad)]
    with pytest.warns(NabvizWarning, match="1 of 6 files failed.*Run7_0RIO0"):
        assert not ended.result().complete
    with pytest.warns(NabvizWarning, match="Run7_0RIO0.nc missing"):
        assert not nabviz.load(out).complete
    bad.unlink()
    assert run(bad.parent, out).progress.files_reused == 5
    assert_is_the_run(nabviz.load(out), COUNTS)


def test_with_no_good_file_the_cause_is_raised(tmp_path, out):
    (tmp_path / "a.h5").write_bytes(b"")
    with pytest.raises(InputError, match="a.h5: the file is empty"):
        nabviz.start(tmp_path, output=out)
    assert not out.exists()


def test_a_file_removed_mid_run(paths, out, monkeypatch):
    filter_rows = LocalExecutor.filter_rows

    def removing(self, waves, *rest):
        if str(paths[2]) in waves.inputs:
            paths[2].unlink()
        return filter_rows(self, waves, *rest)

    monkeypatch.setattr(LocalExecutor, "filter_rows", removing)
    ended = run(paths, out)
    assert "No such file" in ended.failures[str(paths[2])]
    with pytest.warns(NabvizWarning, match="Run7_10RIO0.nc missing"):
        assert nabviz.load(out).sizes["waveform"] == 153 - 45


def test_an_empty_subrun_gives_an_empty_result(tmp_path, out):
    import h5py

    for name in "a.h5", "b.h5":
        shutil.copy(DATA / "Run1_0.h5", tmp_path / name)
    with h5py.File(tmp_path / "b.h5", "r+") as root:
        for name, node in list(root["waveforms/singles"].items()):
            del root["waveforms/singles"][name]
            root["waveforms/singles"][name] = h5py.Empty(node.dtype)
    result = run(tmp_path, out).result()
    assert (result.complete, result.sizes["waveform"], len(result.inputs)) == (1, 7, 2)


@pytest.mark.parametrize("follow", [{}, {"follow": True, "until_quiet": 0.1}])
@pytest.mark.parametrize("empty", "ab")
def test_an_empty_file_needs_no_sample_period(tmp_path, out, empty, follow):
    rows = nabviz.simulate("beta", 5, length=2500).samples
    for name in "abc":
        table = rows[: 0 if name == empty else 5] + np.int16(ord(name)), 16, {}
        write_lh5(tmp_path / f"{name}.lh5", {"raw/waveform": table})
    made = run(tmp_path, out, **follow).result()
    for result in made, nabviz.load(out):
        assert (result.complete, result.sizes["waveform"], result.sample_period) == (1, 10, 16)


@pytest.mark.parametrize("follow", [{}, {"follow": True, "until_quiet": 0.1}])
def test_nab_s_binaries_of_other_tables_are_left_alone(tmp_path, follow):
    (folder := tmp_path / "in").mkdir()
    header = struct.Struct("<BIBBBQQi")
    for suffix, count in (".singl", 12), (".coinc", 9):
        rows = [
            header.pack(1, k, 0, 0, 3, 99 * k, 99 * k, 1000) + (row & 0x3FFF).tobytes()
            for k, row in enumerate(SAMPLES[:count])
        ]
        (folder / f"Run1_0{suffix}").write_bytes(struct.pack("<II", 3, 0) + b"".join(rows))
    for table, count in (None, 12), ("Coincidences", 9):
        result = run(folder, tmp_path / str(table), table=table, **follow).result()
        assert_same(result, nabviz.process(SAMPLES[:count], SETTINGS, device="cpu"))


def test_only_what_is_missing_changed_or_broken_is_done_again(paths, out):
    run(paths, out)
    names = [f"{path.stem}.nc" for path in paths]
    (out / names[0]).unlink()
    (out / names[1]).write_bytes((out / names[1]).read_bytes()[:-500])
    before, status = identities(out), paths[4].stat()
    paths[4].write_bytes(records(0, 60))
    os.utime(paths[4], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run(paths, out).progress.files_reused == 2
    assert {n for n, same in identities(out).items() if before.get(n) == same} == set(names[2:4])
    assert nabviz.load(out / names[4]).daq_eventid.values.tolist() == list(range(60))


def test_inputs_that_were_moved_are_not_done_again(paths, out, tmp_path):
    run(paths, out)
    assert run(paths[0].parent.rename(tmp_path / "moved"), out).progress.files_reused == 5


def test_a_renamed_or_linked_input_is_not_counted_twice(paths, out):
    run(paths[0].parent, out)
    paths[4].rename(paths[4].with_name("Run7_50RIO0.wave"))
    paths[0].with_name("latest.wave").symlink_to(paths[0].name)
    assert run(paths[0].parent, out).progress.files_reused == 5
    assert_is_the_run(nabviz.load(out), COUNTS)
    with pytest.warns(NabvizWarning, match="also has results of other inputs.*Run7_50"):
        run(paths[:4], out, overwrite=True).result()


def test_a_stale_result_is_not_taken_for_complete(paths, out):
    run(paths, out)
    paths[1].write_bytes(b"junk")
    assert run(paths, out).failures
    nabviz.process(nabviz.open(paths[2])[:3], SETTINGS, output=out, overwrite=True)
    with pytest.warns(NabvizWarning, match="Run7_9RIO0.nc, Run7_10RIO0.nc out of date"):
        assert not nabviz.load(out).complete


def test_relative_paths_outlast_a_change_of_folder(paths, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    started = nabviz.start("in", SETTINGS, device="cpu", output="out")
    monkeypatch.chdir("in")
    assert_is_the_run(started.result(), COUNTS)
    paths[4].write_bytes(records(93, 61))
    assert_is_the_run(run("../in", "../out").result(), [*COUNTS[:4], 61])


def test_results_beside_their_text_files_do_not_hide_them(tmp_path):
    np.savetxt(tmp_path / "a.csv", SAMPLES[:3], "%d", ",")
    assert [run(tmp_path, tmp_path).progress.files_reused for _ in range(2)] == [0, 1]


def test_other_settings_are_refused_unless_overwriting(paths, out):
    run(paths, out)
    before, other = identities(out), SETTINGS.replace(rise=77)
    with pytest.raises(OutputError, match=rf"rise is {SETTINGS.rise} there, and 77 here"):
        run(paths, out, other)
    with pytest.raises(OutputError, match="sample_period"):
        run(paths, out, sample_period="5 ns")
    with pytest.raises(OutputError, match="format"):
        run(paths, out, format="wave")
    assert identities(out) == before
    assert run(paths, out, SETTINGS.replace(rise=f"{4 * SETTINGS.rise} ns")).progress.files_reused

    run(paths[:2], out, other, overwrite=True)
    with pytest.raises(InputError, match="settings differ"):
        nabviz.load(out)
    with pytest.raises(OutputError, match="not this run's result"):
        run(paths, out, other)
    assert run(paths, out, other, overwrite=True).progress.files_reused == 2
    assert nabviz.load(out).rise == 77


def test_a_stranger_s_file_is_not_replaced(paths, out, tmp_path):
    run(paths[:1], out)
    with pytest.raises(OutputError, match="not this run's result"):
        run(make_run(tmp_path / "other", [3]), out)
    (out / f"{paths[1].stem}.nc").write_text("precious")
    with pytest.raises(OutputError, match="not this run's result"):
        run(paths, out)
    assert (out / f"{paths[1].stem}.nc").read_text() == "precious"


def test_measured_settings_hold_for_a_resumed_run(paths, out):
    first = run(paths[:1], out, None).settings
    assert nabviz.process(paths[2]).threshold != first.threshold
    assert run(paths[2:], out, None).settings == first
    assert Settings.from_result(nabviz.load(out)) == first


def test_open_files_and_their_options_carry_over(tmp_path, out):
    for k in range(2):
        np.save(tmp_path / f"{k}.npy", SAMPLES[5 * k : 5 * k + 5].ravel())
    waves = nabviz.open(tmp_path, length=1000, sample_period="2 ns")
    result = run(waves, out).result()
    assert_same(result, nabviz.process(SAMPLES[:10], SETTINGS, device="cpu"))
    assert result.sample_period == 2
    assert run(waves, out).progress.files_reused == 2


def test_a_run_with_other_settings_cannot_take_a_folder_in_use(paths, out, monkeypatch):
    put, refusals = FolderStore.put, []

    def interfering(*arguments):
        with pytest.raises(OutputError, match="Another run") as refusal:
            nabviz.start(paths, SETTINGS.replace(rise=77), output=out, overwrite=True)
        refusals.append(refusal)
        put(*arguments)

    monkeypatch.setattr(FolderStore, "put", interfering)
    assert_is_the_run(run(paths, out).result(), COUNTS)
    assert len(refusals) == 5


def test_format_version_1_of_a_folder_opens():
    with pytest.warns(NabvizWarning, match="Run1_1.nc missing"):
        result = nabviz.load(DATA / "folder_v1")
    assert result.pixel.values.tolist() == [64, 63, 65, 51, 52, 1064, 1063]
    np.testing.assert_allclose(result.pulse_energy, [35, 100, 600, 2400, 35, 100], atol=15)


def test_a_newer_folder_is_refused(paths, out):
    run(paths[:1], out)
    fields = json.loads((out / ".nabviz/run.json").read_text())
    (out / ".nabviz/run.json").write_text(json.dumps(fields | {"format_version": 2}))
    with pytest.raises(InputError, match="newer nabviz"):
        nabviz.load(out)


MANY = [40] * 60


def finished_in(out):
    """Every file there must open whole, in plain h5py."""
    import h5py

    whole = {}
    for name, identity in identities(out).items():
        with h5py.File(out / name) as root:
            if root.attrs["complete"]:
                assert len(root["energy"][()]) == 40
                whole[name] = identity
    return whole


def test_kills_at_random_moments_then_ctrl_c_then_the_rest(tmp_path, out, flags):
    make_run(tmp_path / "in", MANY)
    rng, kept = random.Random(7), {}
    for number in [signal.SIGKILL] * 3 + [signal.SIGINT]:
        count = len(identities(out))
        with command(*flags) as child:
            until(lambda: len(identities(out)) > count)  # noqa: B023
            time.sleep(rng.uniform(0, 0.05))
            child.send_signal(number)
            _, said = child.communicate(timeout=120)
        assert child.returncode == (130 if number == signal.SIGINT else -9)
        assert kept.items() <= (kept := finished_in(out)).items()
        with pytest.warns(NabvizWarning, match="Incomplete"):
            assert not nabviz.load(out).complete
    assert "the same command does the rest" in said
    assert run(tmp_path / "in", out).progress.files_reused == len(kept)
    assert kept.items() <= finished_in(out).items()
    assert_is_the_run(nabviz.load(out), MANY)
    assert {p.name for p in (out / ".nabviz").iterdir()} == {"run.json"}


def test_a_full_disk(tmp_path, out, flags):
    """A limit on a file's size fails a write part of the way through, as a full disk does."""
    counts = [10] * 6 + [3000, 10]
    make_run(tmp_path / "in", counts)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))"
    run(tmp_path / "in", tmp_path / "warm")  # Or numba might be the one to write a large file.
    with command(*flags, first=limit) as child:
        _, said = child.communicate(timeout=120)
    assert (child.returncode, len(without_flag_advice(said.splitlines()))) == (1, 1)
    assert "Cannot write" in said
    assert "Run7_14RIO0.nc" not in identities(out)
    assert run(tmp_path / "in", out).progress.files_reused >= 2
    assert_is_the_run(nabviz.load(out), counts)


def test_two_processes_share_a_folder_and_say_what_failed(tmp_path, out, flags):
    make_run(tmp_path / "in", MANY)
    (tmp_path / "in/Run7_99RIO0.wave").write_bytes(b"")
    children = [command(*flags) for _ in range(2)]
    reused = 0
    for child in children:
        printed, said = child.communicate(timeout=120)
        assert child.returncode == 1
        assert "Run7_99RIO0.wave: the file is empty" in said
        assert "1 of 61 files failed" in said
        reused += int(printed.partition("Reused ")[2].partition(" ")[0] or 0)
    assert reused == len(MANY)  # So each file was done just once.
    assert_is_the_run(nabviz.load(sorted(out.glob("*.nc"), key=lambda p: (len(p.name), p))), MANY)


def test_plain_xarray_reads_what_load_reads(paths, out):
    run(paths[:1], out)
    (path,) = out.glob("*.nc")
    with xr.open_dataset(path, engine="h5netcdf") as plain:
        loaded = nabviz.load(path)
        xr.testing.assert_equal(plain, loaded)
        assert plain.attrs.keys() == loaded.attrs.keys()
        assert plain.flags.flag_meanings == loaded.flags.flag_meanings


def test_a_total_that_may_be_estimated_is_printed_as_such():
    def printed(done, files_done):
        return str(Progress(done, 90, 1, 0, 0, 0, "cpu", files_done=files_done, files_total=3))

    assert printed(30, 1).startswith("30 of about 90 waveforms")
    assert printed(90, 3).startswith("90 of 90 waveforms")
