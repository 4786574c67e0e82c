"""A folder that is filled while it is followed."""

import random
import shutil
import signal
import sys
import threading
from concurrent.futures import Future

import h5py
import numpy as np
import pytest

import nabviz
from nabviz import InputError, NabvizWarning, OutputError, SettingsError
from nabviz.runs.executors import LocalExecutor
from tests.support.makers import DATA, SETTINGS, assert_same
from tests.support.runs import (
    SAMPLES,
    add,
    assert_is_the_run,
    command,
    identities,
    make_run,
    reach,
    records,
    until,
    without_flag_advice,
)

STRIDE = len(records(0, 1))


def test_growing_files_give_what_whole_ones_give(folder, follow, tmp_path, device):
    run, rng, counts = follow(device=device), random.Random(1), [40, 25]
    for k, count in enumerate(counts):
        data, sent = records(sum(counts[:k]), count), 0
        while sent < len(data):  # In pieces that end anywhere, inside headers too.
            size = rng.choice([7, STRIDE + 3, 9 * STRIDE - 1, 20 * STRIDE])
            add(folder / f"Run7_{9 + k}RIO0.wave", data[sent : sent + size])
            sent = min(sent + size, len(data))
            if sent > 8 * STRIDE:
                reach(run, sum(counts[:k]) + sent // STRIDE)
    assert run.recent().timestamp.values.tolist() == list(range(0, 65 * 4000, 4000))
    assert run.progress.inflow.backlog == 0
    assert run.progress.inflow.waveforms_per_second > 0
    run.stop()
    assert_is_the_run(run.result(), counts, device)
    again = nabviz.start(folder, SETTINGS, device=device, output=tmp_path / "out")
    assert_is_the_run(again.result(), counts, device)
    assert again.progress.files_reused == 2


def test_a_result_is_written_when_its_file_is_quiet_and_again_if_it_grows(folder, follow, tmp_path):
    (path,) = make_run(folder, [20])
    run = follow()
    until(lambda: identities(tmp_path / "out"))
    assert_is_the_run(nabviz.load(tmp_path / "out"), [20])
    add(path, records(20, 5))
    reach(run, 25)
    assert run.recent().sizes["waveform"] == 25
    run.stop()
    assert_is_the_run(run.result(), [25])


def test_a_second_follower_goes_on_from_the_first(folder, follow, tmp_path):
    paths = make_run(folder, [20, 10])
    follow(until_quiet=0.2).result()
    add(paths[1], records(30, 5))
    before, run = identities(tmp_path / "out"), follow(until_quiet=0.2)
    assert_is_the_run(run.result(), [20, 15])
    assert len(before.items() & identities(tmp_path / "out").items()) == 1


def test_a_renamed_file_is_not_counted_twice(folder, follow, tmp_path):
    (path,) = make_run(folder, [20])
    run = follow()
    until(lambda: identities(tmp_path / "out"))
    add(path.rename(folder / "Run7_done.wave"), records(20, 1))
    reach(run, 21)
    run.stop()
    assert run.wait(60)
    assert run.recent().sizes["waveform"] == 21
    assert_is_the_run(nabviz.load(tmp_path / "out"), [21])


def test_a_rotated_file_keeps_its_result_and_a_stray_one_changes_nothing(folder, follow, tmp_path):
    (path := folder / "Run7_now.wave").write_bytes(records(0, 20))
    reach(run := follow(), 20)
    np.save(folder / "pedestals.npy", np.zeros((2, 1000)))
    path.rename(folder / "Run7_1.wave")
    until(lambda: (tmp_path / "out/Run7_1.nc").exists())
    path.write_bytes(records(20, 9))
    reach(run, 29)
    run.stop()
    assert_is_the_run(run.result(), [20, 9])
    assert_is_the_run(nabviz.load(tmp_path / "out"), [20, 9])


def test_an_archived_file_s_inode_may_come_again(folder, follow, tmp_path):
    run, samples = follow(), nabviz.open(DATA / "Run1_0.h5").samples
    np.save(folder / "a.npy", samples[:3])
    until(lambda: identities(tmp_path / "out"))
    (folder / "a.npy").rename(tmp_path / "b.npy")
    np.save(tmp_path / "b.npy", samples[[0, 4, 5]])
    (tmp_path / "b.npy").rename(folder / "b.npy")
    reach(run, 6)
    run.stop()
    expected = nabviz.process(samples[[0, 1, 2, 0, 4, 5]], SETTINGS, device="cpu")
    assert_same(run.result(), expected)


def assert_keeps_all(run, out, counts):
    run.stop()
    with pytest.warns(NabvizWarning, match="earlier file is kept too.*-earlier-"):
        assert_is_the_run(run.result(), counts)
    assert_is_the_run(nabviz.load(out), counts)


def test_a_file_that_is_written_over_keeps_its_result(folder, follow, tmp_path):
    (path := folder / "cur.wave").write_bytes(records(0, 20))
    run = follow()
    until(lambda: identities(tmp_path / "out"))
    path.write_bytes(records(20, 30))
    reach(run, 50)
    assert_keeps_all(run, tmp_path / "out", [20, 30])


@pytest.mark.parametrize("way", ["moved", "deleted", "rotated"])
def test_a_daq_that_uses_one_name_loses_nothing(folder, follow, tmp_path, way):
    """The last records of each subrun are written just before it leaves."""
    run, path = follow(), folder / "cur.wave"
    for k in range(3):
        add(path, records(50 * k, 30))
        reach(run, 50 * k + 30)
        add(path, records(50 * k + 30, 20))
        if way == "deleted":
            path.unlink()
        else:
            path.replace(folder / "last.wave" if way == "rotated" else tmp_path / f"{k}.wave")
    reach(run, 150)
    assert run.progress.files_total == 3
    assert_keeps_all(run, tmp_path / "out", [50] * 3)


def test_subruns_that_come_and_go_while_the_follower_is_busy(folder, follow, tmp_path, monkeypatch):
    go_on, filter_rows = threading.Event(), LocalExecutor.filter_rows
    monkeypatch.setattr(
        LocalExecutor, "filter_rows", lambda *given: go_on.wait(60) and filter_rows(*given)
    )
    run, path = follow(), folder / "cur.wave"
    watcher = run._work._watcher
    for k in range(3):
        path.write_bytes(records(20 * k, 20))
        until(lambda: path in watcher.files)
        path.unlink()
        until(lambda: path not in watcher.files)
    go_on.set()
    reach(run, 60)
    assert_keeps_all(run, tmp_path / "out", [20] * 3)


def test_whole_files_under_one_name(folder, follow, tmp_path):
    run = follow()
    for k in range(2):
        np.save(folder / "cur.npy", SAMPLES[5 * k : 5 * k + 5])
        reach(run, 5 * k + 5)
    run.stop()
    run.wait()
    result = nabviz.load(tmp_path / "out")
    assert result.complete
    assert_same(result, nabviz.process(SAMPLES[:10], SETTINGS, device="cpu"))


def test_later_runs_on_a_followed_name_add_to_the_results(folder, follow, tmp_path):
    path, out = folder / "cur.wave", tmp_path / "out"
    path.write_bytes(records(0, 20))
    follow(until_quiet=0.1).wait()
    path.write_bytes(records(20, 20))
    (run := follow(until_quiet=0.1, overwrite=True)).wait()
    assert_keeps_all(run, out, [20, 20])
    path.write_bytes(records(40, 5))
    with pytest.warns(NabvizWarning, match="cur-earlier-2.nc"):
        assert nabviz.process(path, SETTINGS, device="cpu", output=out).sizes["waveform"] == 5
    add(path, records(45, 5))
    nabviz.process(path, SETTINGS, device="cpu", output=out)
    assert_is_the_run(nabviz.load(out), [20, 20, 10])


def test_a_file_that_grew_and_was_rotated_between_two_followers(folder, follow, tmp_path):
    (path := folder / "cur.wave").write_bytes(records(0, 20))
    follow(until_quiet=0.1).wait()
    add(path, records(20, 5))
    path.rename(folder / "a.wave")
    path.write_bytes(records(25, 9))
    assert_is_the_run(follow(until_quiet=0.1).result(), [25, 9])
    assert_is_the_run(nabviz.load(tmp_path / "out"), [25, 9])


@pytest.mark.parametrize("was_written", [False, True])
def test_a_followed_file_that_is_renamed_to_another_channel(folder, follow, tmp_path, was_written):
    SAMPLES[:5].clip(0).astype("<u2").tofile(folder / "wave0.dat")
    reach(run := follow(length=1000), 5)
    if was_written:
        until((tmp_path / "out/wave0.nc").exists)
    (folder / "wave0.dat").rename(folder / "wave3.dat")
    until((tmp_path / "out/wave3.nc").exists)
    assert nabviz.load(tmp_path / "out/wave3.nc").channel.values.tolist() == [3] * 5
    assert not (tmp_path / "out/wave0.nc").exists()
    run.stop()
    assert run.result().channel.values.tolist() == [3] * 5


def test_hdf5_is_taken_once_it_opens(folder, follow):
    run, whole = follow(), (DATA / "Run1_0.h5").read_bytes()
    add(folder / "Run1_0.h5", whole[:30_000])
    shutil.copy(DATA / "Run1_0.h5", folder / "Run1_1.h5")
    reach(run, 7)
    add(folder / "Run1_0.h5", whole[30_000:])
    reach(run, 14)
    run.stop()
    assert_same(run.result(), nabviz.process(folder, SETTINGS, device="cpu"))


def test_hdf5_that_is_added_to_counts_only_its_new_rows(folder, follow):
    samples = nabviz.open(DATA / "Run1_0.h5").samples
    run = follow(output=None)
    for count in 3, 7:
        with h5py.File(folder / ".draft", "w") as root:
            root["data"] = samples[:count]
        (folder / ".draft").replace(folder / "a.h5")
        reach(run, count)
    np.testing.assert_array_equal(
        run.recent().energy, nabviz.process(samples, SETTINGS, device="cpu").energy
    )
    run.stop()
    with pytest.raises(OutputError, match="only if it is given an output"):
        run.result()


def test_measured_settings_wait_for_the_records_that_a_whole_file_offers(folder, follow):
    run, path = follow(None), folder / "Run7_1RIO0.wave"
    add(path, records(0, 30))
    until(lambda: run.progress.files_total)
    add(path, records(30, 1070))
    reach(run, 1100)
    run.stop()
    assert_same(run.result(), nabviz.process(path, device="cpu"))


def test_what_never_opens_is_reported_at_the_end(folder, follow):
    make_run(folder, [20])
    add(folder / "Run7_8RIO0.wave", b"\0" * 5)
    (folder / "Run7_9RIO0.wave").write_bytes(b"")
    with pytest.warns(NabvizWarning) as caught:
        assert not follow(until_quiet=0.2).result().complete
    said = without_flag_advice(each.message for each in caught)
    assert "20 whole records" in said[0]
    assert "Run7_9RIO0.wave: the file is empty" in said[1]


def test_a_stranger_s_file_is_not_replaced(folder, follow, tmp_path):
    make_run(folder, [20])
    reach(run := follow(), 20)
    (tmp_path / "out/late.nc").write_text("precious")
    (folder / "late.wave").write_bytes(records(20, 20))
    until(lambda: run.progress.files_total == 2 and not run.progress.inflow.lag)
    run.stop()
    assert run.wait(60)
    assert "not this run's result" in run.failures[str(folder / "late.wave")]
    assert (tmp_path / "out/late.nc").read_text() == "precious"


def test_what_following_refuses(folder, follow, tmp_path):
    with pytest.raises(InputError, match="no folder"):
        nabviz.start(tmp_path / "typo", follow=True)
    for output in folder, tmp_path / "a.nc":
        with pytest.raises(OutputError, match="another folder"):
            follow(output=output)
    with pytest.raises(SettingsError, match="until_quiet"):
        follow(until_quiet=-1)
    make_run(folder, [20])
    follow(until_quiet=0.1).result()
    with pytest.raises(OutputError, match="other settings"):
        follow(SETTINGS.replace(rise=77))


def test_the_command_ends_well_on_ctrl_c(folder, tmp_path):
    SETTINGS.save(tmp_path / "s.toml")
    flags = "--follow", "--settings", tmp_path / "s.toml", "--device", "cpu", "-o", tmp_path / "out"
    with command(folder, *flags) as child:
        assert child.stdout.readline().startswith("Following")
        make_run(folder, [20, 10])
        until(lambda: len(identities(tmp_path / "out")) == 2)
        child.send_signal(signal.SIGINT)
        printed, said = child.communicate(timeout=120)
    assert (child.returncode, without_flag_advice(said.splitlines())) == (0, [])
    assert "30 of 30 waveforms in 2 of 2 files" in printed
    assert_is_the_run(nabviz.load(tmp_path / "out"), [20, 10])


@pytest.mark.parametrize("way", ["wait", "result"])
def test_an_interrupted_wait_leaves_nothing_running(tmp_path, way):
    """A follower never ends by itself."""
    make_run(tmp_path / "in", [5])
    options = {"follow": True, "output": tmp_path / "out", "device": "cpu"}
    run = nabviz.start(tmp_path / "in", SETTINGS, **options)
    until(lambda: run.progress.done == 5)
    main = threading.main_thread().ident

    def interrupt():
        until(lambda: sys._current_frames()[main].f_back.f_code is Future.result.__code__)
        signal.pthread_kill(main, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            getattr(run, way)()
        assert run.wait(0)
    finally:
        signal.signal(signal.SIGINT, before)
        run.stop()
    assert_is_the_run(nabviz.load(tmp_path / "out"), [5])
