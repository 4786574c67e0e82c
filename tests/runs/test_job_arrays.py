"""Tasks that share an output folder: the manual's Slurm scripts, and the locks beneath them."""

import errno
import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import nabviz
from nabviz import InputError, NabvizWarning, OutputError, Settings
from nabviz.hdf5_files import open_hdf5, open_source
from nabviz.runs import locks
from nabviz.runs.locks import Locks
from nabviz.runs.options import RunConfig, RunOptions
from nabviz.runs.stamps import stamp_of
from nabviz.runs.store import FolderStore
from tests.conftest import need
from tests.support.makers import DATA, SETTINGS, assert_same
from tests.support.runs import SAMPLES, assert_is_the_run, identities, make_run, until

ROOT = Path(__file__).parents[2]
ALL_FILES, ONE_SUBRUN = re.findall(
    r"```sh\n(#!/bin/bash\n.*?)```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL
)
COUNTS = [30, 12, 45]


@pytest.fixture(scope="session")
def no_flock_library(tmp_path_factory):
    need("gcc", shutil.which("gcc"), "gcc is needed to build a flock that fails")
    library = tmp_path_factory.mktemp("preload") / "no_flock.so"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-o", library, ROOT / "tests/support/no_flock.c"], check=True
    )
    return library


@pytest.fixture
def no_flock(no_flock_library, tmp_path, monkeypatch):
    """For the processes that a test starts, the working folder has no flock."""
    (tmp_path / "cluster").mkdir()
    monkeypatch.chdir(tmp_path / "cluster")
    monkeypatch.setenv("LD_PRELOAD", str(no_flock_library), prepend=":")
    monkeypatch.setenv("NO_FLOCK_FOLDER", str(Path.cwd()))
    monkeypatch.setenv("NO_FLOCK_ERRNO", "524")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)


@pytest.fixture
def sbatch(no_flock):
    """Starts the tasks of a script's array all at once, or only those in `array`."""
    started = []

    def submit(script, array=None):
        first, last = map(int, re.search(r"#SBATCH --array=(\d+)-(\d+)", script).groups())
        tasks = [
            subprocess.Popen(
                ["bash", "-c", script],
                env=os.environ | {"SLURM_ARRAY_TASK_ID": str(number)},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            for number in array or range(first, last + 1)
        ]
        started.extend(tasks)
        return tasks

    yield submit
    for task in started:
        with task:
            task.kill()


def simulate_subruns(count):
    for k in range(count):
        nabviz.simulate("beta", 60, length=2500, seed=k, output=f"run/Run1_{k}.h5")


def logs_of(tasks):
    logs = [task.communicate(timeout=120)[0] for task in tasks]
    assert [task.returncode for task in tasks] == [0] * len(tasks), logs
    return logs


def assert_equals_a_single_run(settings):
    single = nabviz.process("run", settings, device="cpu")
    joined = nabviz.load("results")
    xr.testing.assert_equal(joined, single)
    assert joined.complete
    assert Settings.from_result(joined) == Settings.from_result(single)
    noted = json.loads(Path("results/.nabviz/run.json").read_text())["inputs"]
    assert set(noted) == {f"{path.stem}.nc" for path in Path("run").iterdir()}
    assert [path.name for path in Path("results/.nabviz").iterdir()] == ["run.json"]


def test_tasks_with_all_files_of_which_one_is_killed_and_requeued(sbatch):
    simulate_subruns(16)
    Settings(rise=300).save("settings.toml")
    (victim,) = sbatch(ALL_FILES, [0])

    def is_frozen_with_a_claim():
        victim.send_signal(signal.SIGSTOP)
        assert os.WIFSTOPPED(os.waitpid(victim.pid, os.WUNTRACED)[1])
        if identities(Path("results")) and list(Path("results").glob(".nabviz/*.lock/*")):
            return True
        victim.send_signal(signal.SIGCONT)
        return False

    until(lambda: identities(Path("results")))
    until(is_frozen_with_a_claim)
    victim.kill()  # It is not waited for, so it stays in the list of processes.
    kept = identities(Path("results"))
    with pytest.warns(NabvizWarning, match="missing"):
        assert not nabviz.load("results").complete
    logs = logs_of(sbatch(ALL_FILES))
    assert_equals_a_single_run(Settings(rise=300))
    assert kept.items() <= identities(Path("results")).items()
    reused = sum(int(count) for log in logs for count in re.findall(r"Reused (\d+)", log))
    assert 3 * 16 - reused == 16 - len(kept)  # So no file was done twice.


def test_tasks_with_a_subrun_each_agree_on_the_settings_left_unset(sbatch):
    simulate_subruns(3)
    Settings().save("settings.toml")
    alone = [Settings.from_result(nabviz.process(path)) for path in Path("run").iterdir()]
    assert alone[0] != alone[1] != alone[2] != alone[0]
    logs_of(sbatch(ONE_SUBRUN))
    agreed = Settings.from_result(nabviz.load("results"))
    assert agreed in alone
    assert_equals_a_single_run(agreed)
    # The manual's last task does the subrun whose task never started.
    nabviz.simulate("beta", 60, length=2500, seed=3, output="run/Run1_3.h5")
    assert "Reused 3 of 4" in logs_of(sbatch(ALL_FILES, [0]))[0]
    assert_equals_a_single_run(agreed)


def make_virtual(path, source):
    layout = h5py.VirtualLayout(SAMPLES.shape, SAMPLES.dtype)
    layout[:] = h5py.VirtualSource(source, "samples", SAMPLES.shape)
    with h5py.File(path, "w") as root:
        root.create_virtual_dataset("samples", layout)


def test_inputs_and_results_open_however_flock_fails(no_flock):
    with h5py.File("source.h5", "w") as root:
        root.create_dataset("samples", data=SAMPLES, compression="gzip")
    make_virtual("virtual.h5", "source.h5")
    make_virtual("../elsewhere.h5", str(Path("source.h5").absolute()))
    np.save("samples.npy", SAMPLES)
    nabviz.process(SAMPLES, SETTINGS, output="ours.nc").to_netcdf("xarray.nc", engine="h5netcdf")
    script = f"""
import fcntl, os, numpy, pytest, nabviz
for number in {524, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}:
    os.environ["NO_FLOCK_ERRNO"] = str(number)
    with open("source.h5") as file, pytest.raises(OSError, match=f"Errno {{number}}"):
        fcntl.flock(file, fcntl.LOCK_SH)
    for name in "source.h5", "virtual.h5":
        assert (numpy.asarray(nabviz.open(name)) == numpy.load("samples.npy")).all()
    assert nabviz.load("ours.nc").equals(nabviz.load("xarray.nc"))
with pytest.raises(nabviz.InputError, match="FILE_LOCKING=FALSE"):
    nabviz.open("../elsewhere.h5")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("locking", [None, False, True, "best-effort"])
def test_a_file_that_the_user_has_open_in_h5py(locking):
    with h5py.File(DATA / "Run1_0.h5", locking=locking) as theirs:
        assert len(nabviz.open(DATA / "Run1_0.h5")) == 7
        with open_hdf5(DATA / "Run1_0.h5") as ours:
            open_source(DATA / "Run1_0.h5", ours).close()
        assert theirs["waveforms/singles/waveforms"].shape[0] == 7


def test_a_file_that_a_writer_has_locked_is_refused(tmp_path):
    with Path(shutil.copy(DATA / "Run1_0.h5", tmp_path)).open("rb+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(InputError, match="unable to lock"):
            nabviz.open(file.name)


@pytest.fixture
def other_machines(monkeypatch):
    """Each run seems to be on a machine of its own, and shows no sign of life after its start."""
    names = (f"{k:016x}" for k in range(1000))
    monkeypatch.setattr(locks, "_machine", lambda: next(names))
    monkeypatch.setattr(locks, "_SECONDS_BETWEEN_RENEWALS", 3600)


def fall_silent(folder, seconds=locks.SECONDS_UNTIL_DEAD + 1):
    """As if the runs in `folder` had been killed or paused so long ago."""
    for run in folder.glob("**/*.run"):
        then = run.stat().st_mtime - seconds
        os.utime(run, (then, then))


def task(paths, out, settings=SETTINGS, overwrite=False):
    """A task that has reached the folder, and does nothing further by itself."""
    options = RunOptions(settings, {}, "cpu", "auto", None, None, out, overwrite)
    return FolderStore(out, RunConfig.from_first(options, options.open(paths[0])), paths)


def run(paths, out, settings=SETTINGS, **options):
    return nabviz.process(paths, settings, output=out, device="cpu", **options)


def test_one_at_a_time_holds_a_lock_even_as_all_take_it_from_the_dead(tmp_path, other_machines):
    count = tmp_path / "count"
    count.write_text("0")

    def add(run):
        for _ in range(25):
            with run.held("count"):
                count.write_text(str(int(count.read_text()) + 1))

    with Locks(tmp_path).held("count"), ThreadPoolExecutor(8) as pool:
        fall_silent(tmp_path)
        runs = [Locks(tmp_path) for _ in range(4)]
        list(pool.map(add, runs * 2))
    assert count.read_text() == "200"
    for each in runs:
        each.close()
    assert list(tmp_path.iterdir()) == [count]


def test_a_living_run_keeps_its_lock(tmp_path, other_machines, monkeypatch):
    monkeypatch.setattr(locks, "_SECONDS_BETWEEN_RENEWALS", 0.01)
    with (holder := Locks(tmp_path)).held("file"):
        began = holder.drafts.stat().st_mtime
        fall_silent(tmp_path)
        until(lambda: holder.drafts.stat().st_mtime >= began)
        with Locks(tmp_path).held("file", wait=False) as is_ours:
            assert not is_ours


def test_a_paused_run_on_this_machine_keeps_its_lock(tmp_path):
    with Locks(tmp_path).held("file"):
        fall_silent(tmp_path)
        with Locks(tmp_path).held("file", wait=False) as is_ours:
            assert not is_ours


def test_a_silent_task_on_another_machine_loses_its_file_and_cannot_write(tmp_path, other_machines):
    paths, out = make_run(tmp_path / "in", COUNTS), tmp_path / "out"
    other = SETTINGS.replace(rise=77)
    paused = task(paths[:1], out, other)
    with paused.claimed(paths[0]):
        (draft := next(out.glob(".nabviz/*.run")) / ".draft.part").touch()
        run(paths[1:], out, other)
        assert draft.exists()
        with pytest.warns(NabvizWarning, match="Run7_8RIO0.nc missing"):
            nabviz.load(out)
        fall_silent(out, locks.SECONDS_UNTIL_DEAD / 2)
        with pytest.raises(OutputError, match="Another run.*try again in 60 s"):
            run(paths, out, overwrite=True)
        fall_silent(out)
        run(paths, out, overwrite=True)
        with pytest.raises(OutputError, match="paused for more than 60 s"):
            paused.put(paths[0], stamp_of(paths[0]), nabviz.process(paths[0], other))
    with pytest.raises(OutputError, match="paused for more than 60 s"):
        paused.admit(paths)
    assert_is_the_run(nabviz.load(out), COUNTS)
    assert [path.name for path in (out / ".nabviz").iterdir()] == ["run.json"]


def test_tasks_that_start_together_can_all_overwrite(tmp_path, other_machines):
    paths, out = make_run(tmp_path / "in", COUNTS), tmp_path / "out"
    run(paths, out, SETTINGS.replace(rise=77))
    with ExitStack() as stack:
        stack.callback(Locks(out / ".nabviz").close)  # It has not yet read the folder's settings.
        assert_is_the_run(run(paths, out, overwrite=True), COUNTS)


def test_inputs_on_another_machine_s_own_disk_are_not_forgotten(tmp_path, other_machines):
    paths, out = make_run(tmp_path / "in", [20, 20, 20]), tmp_path / "out"
    for path in paths:  # Some file systems keep only whole seconds.
        os.utime(path, (1e9, 1e9))
    run(paths[:1], out)
    working = task(paths[1:2], out)
    for path in paths[:2]:
        path.unlink()
    run(paths[2:], out)
    working.close()
    with pytest.warns(NabvizWarning, match="Run7_9RIO0.nc missing"):
        assert nabviz.load(out).daq_eventid.values.tolist() == [*range(20), *range(40, 60)]


def test_an_empty_subrun_does_not_choose_the_settings_for_the_others(tmp_path):
    full, empty, out = DATA / "Run1_0.h5", tmp_path / "Run1_1.h5", tmp_path / "out"
    shutil.copy(full, empty)
    with h5py.File(empty, "r+") as root:
        for name, node in list(root["waveforms/singles"].items()):
            del root["waveforms/singles"][name]
            root["waveforms/singles"][name] = h5py.Empty(node.dtype)
    for path in empty, empty, full:
        assert run(path, out, None, table="singles").complete
    for _ in range(2):
        assert_same(whole := nabviz.load(out), nabviz.process(full, device="cpu"))
        assert whole.complete
        assert len(whole.inputs) == 2
        run(empty, out, None, table="singles")
    assert run(empty, tmp_path / "given", SETTINGS, table="singles").complete
