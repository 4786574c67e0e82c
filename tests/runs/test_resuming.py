"""Which results are reused, which inputs count once, and what an unfinished run may replace."""

import os
import shutil
import signal
import sys

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nabviz
from nabviz import NabvizError, NabvizWarning, OutputError
from nabviz.cli import main
from nabviz.pipeline.cpu import CpuWorkers
from tests.support.makers import DATA, SETTINGS, assert_same
from tests.support.runs import SAMPLES, assert_is_the_run, identities, make_run, records, until

OTHER = SETTINGS.replace(rise=77)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def run(source, out, settings=SETTINGS, **options):
    started = nabviz.start(source, settings, output=out, device="cpu", **options)
    started.wait()
    return started


def test_a_file_whose_name_gives_its_channel(folder, out):
    SAMPLES[:5].clip(0).astype("<u2").tofile(folder / "wave0.dat")
    run(folder, out, length=1000)
    (folder / "wave0.dat").rename(folder / "wave3.dat")
    run(folder, out, length=1000)
    assert nabviz.load(out).channel.values.tolist() == [3] * 5


def virtual(path, source):
    layout = h5py.VirtualLayout((5, 1000), "i2")
    layout[:] = h5py.VirtualSource(source, "data", (5, 1000))
    with h5py.File(path, "w") as root:
        root.create_virtual_dataset("data", layout)


@pytest.mark.parametrize("kind", ["virtual", "virtual twice", "external"])
def test_samples_that_lie_in_another_file(tmp_path, out, kind):
    path, source = tmp_path / "a.h5", tmp_path / "source"

    def fill(samples):
        if kind == "external":
            return samples.tofile(source)
        with h5py.File(source, "w") as root:
            root["data"] = samples
        return None

    fill(SAMPLES[:5])
    if kind == "external":
        with h5py.File(path, "w") as root:
            root.create_dataset("data", (5, 1000), "i2", external=[(source, 0, 10_000)])
    else:
        virtual(tmp_path / "middle.h5", "source")
        virtual(path, "source" if kind == "virtual" else "middle.h5")
    assert [run(path, out).progress.files_reused for _ in range(2)] == [0, 1]
    fill(SAMPLES[5:10])
    assert_same(run(path, out).result(), nabviz.process(SAMPLES[5:10], SETTINGS, device="cpu"))


def test_headers_that_are_linked_from_another_file(tmp_path, out):
    shutil.copy(DATA / "Run1_0.h5", path := tmp_path / "a.h5")
    shutil.copy(path, tmp_path / "b.h5")
    name = "waveforms/singles/headers"
    with h5py.File(path, "r+") as root:
        del root[name]
        root[name] = h5py.ExternalLink("b.h5", name)
    run(path, out)
    with h5py.File(tmp_path / "b.h5", "r+") as root:
        root[name]["eventid"] = np.arange(70, 77)
    assert_array_equal(run(path, out).result().daq_eventid, range(70, 77))


def test_the_period_in_compass_s_settings(tmp_path, out):
    paths = [tmp_path / name / f"Data_{name}.csv" for name in "ab"]
    xml = "<configuration><board><sampleTime>{}</sampleTime></board></configuration>"
    for path, row in zip(paths, SAMPLES.clip(0), strict=False):
        path.parent.mkdir()
        names = "BOARD;CHANNEL;TIMETAG;ENERGY;FLAGS;SAMPLES"
        path.write_text(f"{names}\n0;1;5000;9;0x0;{';'.join(map(str, row))}\n")
        path.with_name("settings.xml").write_text(xml.format(2000))
    assert [run(paths, out).progress.files_reused for _ in range(2)] == [0, 2]
    paths[1].with_name("settings.xml").write_text(xml.format(4000))
    assert "sample period (ns) is 4.0" in run(paths, out).failures[str(paths[1])]


@pytest.fixture
def released(tmp_path):
    """The folders that nabviz 0.1.0 wrote, with their inputs as they were then."""
    shutil.copytree(DATA / "released_folders", tmp_path, dirs_exist_ok=True)
    shutil.copy(DATA / "Run1_0.h5", tmp_path)
    samples = np.load(DATA / "delta_rice/nab_m8_L7000_fletcher.npy")
    samples[:3].clip(0).astype("<u2").tofile(tmp_path / "wave0.dat")
    for name in "Run1_0.h5", "wave0.dat":
        os.utime(tmp_path / name, ns=(10**18, 10**18))
    return tmp_path


def test_a_released_folder_resumes_joins_and_is_redone(released):
    out, asked = released / "nab", nabviz.Settings(rise=300)
    paths = [released / "Run1_0.h5", released / "Run1_1.h5"]
    with h5py.File(shutil.copy(paths[0], paths[1]), "r+") as root:
        root["Parameters/StartTime"] = 1.75e9
    old, before = nabviz.load(out), identities(out)
    resumed = run(paths[::-1], out, asked)
    assert resumed.progress.files_reused == 1
    assert resumed.settings == nabviz.Settings.from_result(old)
    assert before.items() < identities(out).items()
    joined = nabviz.load(out)
    assert_array_equal(joined.energy[:7], old.energy)
    assert np.isnat(joined.wall_time.values).tolist() == [True] * 7 + [False] * 7
    assert run(paths, out, asked, overwrite=True).progress.files_reused == 1
    assert (old.format_version, nabviz.load(out / "Run1_0.nc").format_version) == (1, 2)


@pytest.mark.parametrize("name", ["nab", "every_setting"])
def test_a_released_folder_resumes_with_the_settings_of_its_result(released, name):
    """These differ from what the first run was given, so only the stored `recipe` can match."""
    out, path = released / name, released / "Run1_0.h5"
    old, before = nabviz.load(out), identities(out)
    settings = nabviz.Settings.from_result(old)
    resumed = run(path, out, settings)
    assert resumed.progress.files_reused == 1
    assert identities(out) == before
    assert resumed.result().identical(old)
    with pytest.raises(OutputError, match="other settings .flat_top is.*pass overwrite=True"):
        run(path, out, settings.replace(flat_top=51))


def test_the_command_resumes_a_released_folder_with_a_released_settings_file(released):
    out, paths = released / "every_setting", [released / "Run1_0.h5", released / "Run1_1.h5"]
    with h5py.File(shutil.copy(paths[0], paths[1]), "r+") as root:
        root["Parameters/StartTime"] = 1.75e9
    old, before = nabviz.load(out), identities(out)
    flags = "--settings", DATA / "settings_v1.toml", "--device", "cpu", "-o", out
    with pytest.raises(SystemExit, match="0"):
        main(["run", *map(str, [*paths, *flags])])
    assert before.items() < identities(out).items()
    new = nabviz.load(out / "Run1_1.nc")
    assert (old.format_version, new.format_version, new.recipe) == (1, 2, old.recipe)
    assert nabviz.load(out).sizes["waveform"] == 14
    np.testing.assert_allclose(new.energy, old.energy, atol=1e-3)  # The samples are the same.


def test_a_released_result_is_not_reused_for_another_channel(released):
    out, asked = released / "wavedump", nabviz.Settings(rise=300)
    assert run(released / "wave0.dat", out, asked, length=7000).progress.files_reused == 1
    run((released / "wave0.dat").rename(released / "wave3.dat"), out, asked, length=7000)
    assert nabviz.load(out).channel.values.tolist() == [3] * 3


def test_a_folder_and_one_of_its_files_count_once(folder, out, tmp_path, monkeypatch):
    paths = make_run(folder, [3, 4])
    monkeypatch.chdir(folder)
    for given in [folder, paths[1]], [paths[1].name, folder], [folder, folder / "*.wave"]:
        assert_is_the_run(nabviz.process(given, SETTINGS, device="cpu"), [3, 4])
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(folder), str(paths[0]), "--device", "cpu", "-o", str(out)])
    assert nabviz.load([next(out.glob("*.nc")), out]).sizes["waveform"] == 7
    assert len(nabviz.open([paths[0], paths[0]])) == 6
    assert len(nabviz.open([folder, folder])) == 14
    (tmp_path / "linked.wave").hardlink_to(paths[0])
    assert len(nabviz.open([folder, tmp_path / "linked.wave"])) == 10


def test_results_of_an_input_and_of_its_copy_give_a_warning(folder, out):
    paths = make_run(folder, [3, 3])
    shutil.copy(paths[0], folder / "spare.wave")
    run(folder, out)
    with pytest.warns(NabvizWarning, match="count twice: spare.nc repeats Run7_8RIO0.nc. If"):
        assert nabviz.load(out).sizes["waveform"] == 9
    with pytest.warns(NabvizWarning, match="spare.nc repeats"):
        nabviz.analysis.summed_spectrum(out)


@pytest.mark.parametrize("pattern", ["run[1]/*.npy", "r*[1]/*.npy", "run[1]/[ab].npy"])
def test_a_folder_with_brackets_in_its_name(tmp_path, pattern):
    (tmp_path / "run[1]").mkdir()
    np.save(tmp_path / "run[1]/a.npy", SAMPLES[:2])
    assert_array_equal(nabviz.open(tmp_path / pattern).samples, SAMPLES[:2])


@pytest.mark.parametrize("suffix", [".root", ".H5", ".lh5", ".csv", ".parquet"])
def test_an_output_that_is_named_like_another_format(tmp_path, suffix):
    with pytest.warns(NabvizWarning, match="is a folder.*`nabviz export`"):
        run(make_run(tmp_path / "in", [3]), tmp_path / f"out{suffix}")


def test_windows_is_told_of_wsl(folder, out, monkeypatch, capsys):
    make_run(folder, [3])
    opening = nabviz.open
    with monkeypatch.context() as patch:
        patch.delattr(os, "pread")
        with pytest.raises(SystemExit, match="1"):
            main(["run", str(folder), "-o", str(out)])
    (line,) = capsys.readouterr().err.splitlines()
    assert "WSL" in line
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        with pytest.raises(NabvizError, match="WSL"):
            opening(folder)


@pytest.fixture
def interrupt(monkeypatch):
    """Makes runs stop, or fail, in the middle of the file that has 40 waveforms."""

    def arrange(way):
        start, worker, runs = nabviz.Run.__init__, CpuWorkers.worker, []

        def noting(self, *arguments):
            runs.append(self)
            start(self, *arguments)

        def interrupting(self, index):
            work = worker(self, index)

            def working(first, stop):
                if len(self._job.waves) >= 40 and first >= 20:
                    way(runs[-1])
                return work(first, stop)

            return working

        monkeypatch.setattr(nabviz.Run, "__init__", noting)
        monkeypatch.setattr(CpuWorkers, "worker", interrupting)

    return arrange


def fail(_):
    raise OutputError("The disk is away")


SLOWLY = {"overwrite": True, "batch_size": 2, "streams": 1}


@pytest.mark.parametrize("way", [nabviz.Run.stop, fail])
@pytest.mark.parametrize("name", ["out", "out.nc", "selection"])
def test_an_unfinished_run_spares_a_complete_result(
    folder, tmp_path, interrupt, monkeypatch, way, name
):
    make_run(folder, [3, 40])
    out, source = tmp_path / name, nabviz.open(folder)[:42] if name == "selection" else folder
    before = run(source, out).result()
    interrupt(way)
    ended = run(source, out, OTHER, **SLOWLY)
    assert 0 < ended.partial().sizes["waveform"] < 42
    assert ended.kept_earlier
    assert "complete result that was already in" in ended.cautions()[0]
    assert nabviz.load(out).complete
    assert_same(nabviz.load(out), before)
    monkeypatch.undo()
    finished = run(source, out, OTHER, overwrite=True)
    assert not finished.cautions()
    assert_same(nabviz.load(out), nabviz.process(source, OTHER, device="cpu"))
    assert not (out / ".nabviz/new").exists()


def test_a_bad_file_spares_the_folder_and_the_rest_is_not_done_again(folder, out):
    paths = make_run(folder, [3, 4])
    run(folder, out)
    paths[1].write_bytes(b"junk")
    assert run(folder, out, OTHER, overwrite=True).kept_earlier
    assert_is_the_run(nabviz.load(out), [3, 4])
    paths[1].write_bytes(records(3, 4))
    assert run(folder, out, OTHER, overwrite=True).progress.files_reused == 1
    assert nabviz.load(out).rise == 77


def test_opening_a_folder_of_results_says_what_it_is(folder, out):
    make_run(folder, [3, 4])
    run(folder, out)
    with pytest.raises(NabvizError, match="has nabviz results and no waveforms"):
        nabviz.open(out)


def test_overwriting_some_inputs_names_the_results_that_keep_the_old_settings(folder, out):
    paths = make_run(folder, [3, 4, 5])
    run(folder, out)
    (caution,) = run(paths[:2], out, OTHER, overwrite=True).cautions()
    assert "earlier settings" in caution
    assert [path.stem in caution for path in paths] == [False, False, True]
    with pytest.raises(NabvizError, match="run its input with that run's settings"):
        nabviz.load(out)
    assert "earlier settings" not in str(run(paths[2:], out, OTHER, overwrite=True).cautions())
    assert_same(nabviz.load(out), nabviz.process(folder, OTHER, device="cpu"))


def test_two_runs_overwrite_one_folder_together(folder, out):
    make_run(folder, [5] * 8)
    run(folder, out)
    both = [nabviz.start(folder, OTHER, device="cpu", output=out, overwrite=True) for _ in range(2)]
    expected = nabviz.process(folder, OTHER, device="cpu")
    for each in both:
        assert_same(each.result(), expected)
    assert_same(nabviz.load(out), expected)


def test_a_part_does_not_replace_the_result_of_a_changed_input(folder, out, interrupt):
    (path,) = make_run(folder, [40])
    run(folder, out)
    os.utime(path, ns=(0, 0))
    interrupt(nabviz.Run.stop)
    assert run(folder, out, **SLOWLY).kept_earlier
    assert_is_the_run(nabviz.load(out / "Run7_8RIO0.nc"), [40])


@pytest.mark.parametrize("name", ["out", "out.nc"])
def test_the_command_says_that_the_complete_result_is_kept(
    folder, tmp_path, interrupt, capsys, name
):
    make_run(folder, [40])
    run(folder, out := tmp_path / name)

    def terminate(run):
        until(lambda: callable(signal.getsignal(signal.SIGTERM)))
        os.kill(os.getpid(), signal.SIGTERM)
        run._work.stopping.wait(60)

    interrupt(terminate)
    flags = "--overwrite", "--batch-size", "2", "--streams", "1", "--device", "cpu"
    with pytest.raises(SystemExit, match="130"):
        main(["run", str(folder), "-o", str(out), *flags])
    assert "still has the earlier, complete result" in capsys.readouterr().err.splitlines()[-1]
    assert_is_the_run(nabviz.load(out), [40])
