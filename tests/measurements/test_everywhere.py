"""Measurements go wherever settings go. tests/runs/test_cluster.py has those on Dask."""

import functools
import json
import sys

import numpy as np
import pandas as pd
import pytest

import nabviz
from nabviz import AnalysisError, InputError, NabvizWarning, OutputError, Settings
from nabviz import measurements as m
from nabviz.measurements.function import Function
from tests.cli.test_cli import cli  # noqa: F401
from tests.support import measurement_reference as plain
from tests.support.makers import SETTINGS
from tests.support.runs import SAMPLES, add, identities, make_run, reach, records

MINE = """
import numpy as np

LENGTH = 65

def cut(batch):
    return batch.window(batch.signal, 10, LENGTH)

def late_charge(batch):
    return np.sum(cut(batch), axis=1)
"""


def late_charge(batch):
    return batch.window(batch.signal, 10, 65).sum(axis=1)


def broken(batch):
    raise ValueError("no good")


MEASURING = SETTINGS.replace(measurements={"gate": m.Charge(-5, 20), "late": late_charge})


@functools.cache
def pulses():
    return [plain.pulse_of(w, SETTINGS) for w in SAMPLES[:30]]


def assert_measured(result, length=65):
    """Compare the columns of MEASURING with the reference, for the first rows of SAMPLES."""
    expected = {
        "gate": [plain.charge(p, -5, 20) for p in pulses()],
        "late": [plain.window(p, p.x, 10, length).sum() for p in pulses()],
    }
    for name, values in expected.items():
        assert np.isfinite(values).sum() > 10
        np.testing.assert_allclose(result[name], values, rtol=2e-5, atol=0.02)


@pytest.fixture
def run(cli, tmp_path, monkeypatch):  # noqa: F811
    """`nabviz run` on two files, in a folder that also has mine.py."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    make_run(tmp_path / "in", [12, 18])
    SETTINGS.save("s.toml")
    (tmp_path / "mine.py").write_text(MINE)

    def call(*measures, settings="s.toml", more=()):
        flags = [word for each in measures for word in ("--measure", each)]
        return cli("run", "in", "--settings", settings, "-o", "out", *flags, *more)

    return call


def test_a_settings_file_that_was_typed_loosely(tmp_path):
    (tmp_path / "s.txt").write_text(
        "Pulse shapes\n"
        "Rise = 5 us\n"
        "[Measurements.short]\n"
        "Kind: charge\n"
        "Start = -50 ns\n"
        "length: 0,08 us\n"
        "[Measurements.edge]\n"
        "kind = rise time\n"
        "low = 0,2\n"
        "of = Height\n"
        "[channels.3.measurements.short]\n"
        "kind = “Trapezoid”\n"
        "rise = 100\n"
        "Flat Top = 20\n"
    )
    loaded = Settings.load(tmp_path / "s.txt")
    assert loaded.measurements["short"].in_samples(1000, 4) == m.Charge(-12.5, 20)
    assert loaded.measurements["edge"] == m.RiseTime(0.2, 0.9, "height")
    assert loaded.channels[3]["measurements"] == {"short": m.Trapezoid(100, 20)}


@pytest.mark.parametrize(
    "text",
    [
        '[measurements]\nlate = "mine.py:late_charge"',
        '[measurements.late]\nkind = "function"\nfile = "mine.py"',
        '[measurements.late]\nkind = "mine.late_charge"',
        '[measurements.late]\nkind = "Function"\nname = "mine.late_charge"\nsource_hash = "0"',
    ],
)
def test_a_settings_file_runs_no_code(run, tmp_path, monkeypatch, text):
    (tmp_path / "mine.py").write_text(f"open('ran', 'w').close()\n{MINE}")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "other.toml").write_text(text)
    status, _, error = run(settings="other.toml")
    assert (status, error.count("\n")) == (1, 1)
    assert "late" in error
    assert not (tmp_path / "ran").exists()
    assert not (tmp_path / "out").exists()


def test_the_command_resumes_until_the_function_is_edited(run, tmp_path, device):
    both, more = (
        ("gate=Charge(-5, length='80 ns')", "late=mine.py:late_charge"),
        ["--device", device],
    )
    assert run(*both, more=more)[0] == 0
    assert_measured(nabviz.load("out"))
    before = identities(tmp_path / "out")
    (tmp_path / "mine.py").write_text(f"# A comment, and another function.\ndef f(): ...\n{MINE}")
    assert run(*both, more=more)[0] == 0
    assert identities(tmp_path / "out") == before
    (tmp_path / "mine.py").write_text(MINE.replace("65", "40"))
    status, _, error = run(*both, more=more)
    assert status == 1
    assert "late: late_charge, or something that it reads, has changed" in error
    assert identities(tmp_path / "out") == before
    assert run(*both, more=[*more, "--overwrite"])[0] == 0
    assert_measured(nabviz.load("out"), 40)


def test_the_report_command_measures(run, cli, tmp_path):  # noqa: F811
    pytest.importorskip("bokeh")
    flags = "--measure", "late=mine.py:late_charge", "-o", "r.html"
    assert cli("report", "in", "--settings", "s.toml", *flags)[0] == 0
    assert "<h3>late</h3>" in (tmp_path / "r.html").read_text()
    run()
    assert "--measure is for waveforms" in cli("report", "out", *flags, "--overwrite")[2]


def test_the_command_gives_a_saved_function_again_to_its_channel(run):
    SETTINGS.replace(channels={2: {"measurements": {"late": late_charge}}}).save("own.toml")
    assert "--measure late=file.py:late_charge" in run(settings="own.toml")[2]
    assert run("late=mine.py:late_charge", settings="own.toml")[0] == 0
    result = nabviz.load("out")
    assert set(result.channel[np.isfinite(result.late)].values) == {2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mine.py:late_charge", "write NAME=file.py:function"),
        ("a=mine.py", "write NAME=file.py:function"),
        ("a=gone.py:f", "cannot read"),
        ("a=mine.py:late_charg", "did you mean 'late_charge'"),
        ("a=mine.py:LENGTH", "must be a function"),
        ("a=bad.py:f", "raised ZeroDivisionError at line 2"),
        ("a=Charge(5)", "Charge takes start, length, at"),
        ("a=Charj(1, 2)", "did you mean 'charge'"),
        ("a=Charge(open('ran', 'w'), 2)", "cannot read"),
        ("energy=Height", "cannot be called 'energy'"),
    ],
)
def test_a_bad_flag_gives_one_line(run, tmp_path, text, message):
    (tmp_path / "bad.py").write_text("\n1 / 0")
    status, _, error = run(text)
    assert (status, error.count("\n")) == (1, 1)
    assert message in error
    assert not (tmp_path / "ran").exists()


def test_a_value_that_changed_after_the_settings_were_made_stops_reuse(tmp_path):
    gate = {"length": 65}

    def late(batch):
        return batch.window(batch.signal, 10, gate["length"]).sum(axis=1)

    settings = SETTINGS.replace(measurements={"late": late})
    paths = make_run(tmp_path / "in", [5])
    nabviz.process(paths, settings, output=tmp_path / "a")
    gate["length"] = 40
    with pytest.raises(OutputError, match="late, or something that it reads, has changed"):
        nabviz.process(paths, settings, output=tmp_path / "a")
    nabviz.process(paths, settings, output=tmp_path / "b")
    with pytest.raises(InputError, match="Cannot join .* has changed"):
        nabviz.load([tmp_path / "a", tmp_path / "b"])


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        ("def f(b): return b.time + 1", "+", "-"),
        ("def f(b, k=1): return b.time + k", "1", "2"),
        ("def g(): return 1\ndef f(b): return g()", "1", "2"),
        ("import numpy\nw = numpy.ones(5000)\nw[2500] = 3\ndef f(b): return w", "3", "4"),
        ("from numpy import sin as g\ndef f(b): return g(b)", "sin", "cos"),
        ("class C:\n def __call__(s, b): return s.k\nf = C()\nf.k = 1", "1", "2"),
        ("import functools\nf = functools.partial(lambda b, k: k, k=1)", "1", "2"),
    ],
)
def test_the_hash_covers_what_a_function_reads(source, old, new):
    def hashed(text):
        exec(text, names := {"__name__": "__main__"})
        return Function.of(names["f"]).source_hash

    assert hashed(source) == hashed(f"other = 7\n{source}") != hashed(source.replace(old, new))


def test_a_failure_in_a_folder_keeps_the_finished_files(tmp_path):
    def fragile(batch):
        return broken(batch) if len(batch) < 12 else late_charge(batch)

    settings = MEASURING.replace(measurements={**MEASURING.measurements, "late": fragile})
    paths = make_run(tmp_path / "in", [30, 5])
    options = {"output": tmp_path / "out", "device": "cpu", "batch_size": 15}
    nabviz.process(paths[:1], settings, **options)
    with pytest.raises(AnalysisError, match="late: the function fragile raised .*no good") as error:
        nabviz.process(paths, settings, **options)
    assert_measured(error.value.partial)
    with pytest.warns(NabvizWarning, match="Incomplete"):
        assert_measured(nabviz.load(tmp_path / "out"))


def test_a_file_with_no_waveforms_joins_the_others(tmp_path):
    def both(batch):
        return {"time": batch.time, "energy": batch.energy}

    (tmp_path / "in").mkdir()
    for name, count in ("a", 0), ("b", 10):
        np.save(tmp_path / "in" / f"{name}.npy", SAMPLES[:count])
    settings = SETTINGS.replace(measurements={"own": both})
    result = nabviz.process(tmp_path / "in", settings, output=tmp_path / "out")
    for each in result, nabviz.load(tmp_path / "out"):
        np.testing.assert_array_equal(each.own_energy, result.energy)
        assert "own" not in each


def test_following(follow, folder):
    path = folder / "Run7_0RIO0.wave"
    path.write_bytes(records(0, 12))
    run = follow(MEASURING)
    reach(run, 12)
    add(path, records(12, 18))
    reach(run, 30)
    assert_measured(run.recent())
    run.stop()
    assert_measured(run.result())


def test_a_failing_function_ends_the_following(follow, folder):
    (folder / "Run7_0RIO0.wave").write_bytes(records(0, 12))
    run = follow(SETTINGS.replace(measurements={"mine": broken}))
    assert run.wait(60)
    assert "Measurement mine: the function broken raised ValueError" in str(run.error)


def test_an_excerpt_keeps_the_built_ins(tmp_path):
    waves = nabviz.open(SAMPLES[:30])
    nabviz.save_waveforms(waves, tmp_path / "a.h5", MEASURING)
    received = nabviz.open(tmp_path / "a.h5")
    assert received.settings == SETTINGS.replace(measurements={"gate": m.Charge(-5, 20)})
    result = nabviz.process(received, received.settings)
    assert result.gate.equals(nabviz.shape(waves, MEASURING).gate)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "root"])
def test_exports_hold_any_column(tmp_path, suffix):
    result, path = nabviz.process(SAMPLES[:30], MEASURING), tmp_path / f"a.{suffix}"
    codes = {"flag_values": np.float32([0, 1]), "flag_meanings": "proton electron"}
    result["kind"] = "waveform", np.float32([0, 1, np.nan] * 10), codes
    library = pytest.importorskip({"csv": "pandas", "parquet": "pyarrow", "root": "uproot"}[suffix])
    nabviz.export_csv(result, path)
    if suffix == "root":
        with library.open(path) as file:
            table = pd.DataFrame(file["waveforms"].arrays(["gate", "late", "kind"], library="np"))
            assert json.loads(file["nabviz"])["columns"]["gate"]["units"] == "ADC samples"
    else:
        table = pd.read_csv(path) if suffix == "csv" else pd.read_parquet(path)
    assert_measured(table)
    assert list(table["kind"].fillna("")) == ["proton", "electron", ""] * 10


def test_analyses_leave_the_measurements_out(tmp_path):
    waves, analysis = nabviz.simulate("source", 600, length=2500), nabviz.analysis
    waves = waves[waves.headers.channel == np.bincount(waves.headers.channel).argmax()]
    channel = int(waves.headers.channel[0])
    own = {channel: {"measurements": {"other": broken}}}
    settings = Settings(measurements={"mine": broken}, channels=own)
    line, grid = (2850, 3100), ([100, 250], [25, 50])
    for work in (
        lambda s: analysis.resolution_map(waves, s, line, *grid),
        lambda s: analysis.noise_spectrum(waves, s),
        lambda s: analysis.noise_curve(waves, s, [50, 100]),
        lambda s: analysis.persistence(waves[:20], s),
        lambda s: analysis.average_pulse(waves[:100], s),
    ):
        assert work(settings).equals(work(None))
    best = analysis.optimise(waves, settings, line, *grid).settings
    assert best.measurements == settings.measurements
    assert best.channels[channel]["measurements"] == settings.channels[channel]["measurements"]


@pytest.mark.filterwarnings("error")
def test_a_calibration_holds_for_other_measurements():
    waves = nabviz.simulate("source", 1500, length=2500)
    settings = nabviz.suggest(waves)
    own = settings.replace(
        measurements={"a": m.Height()}, channels={1: {"measurements": {"b": m.Height()}}}
    )
    calibration = nabviz.analysis.calibrate(nabviz.process(waves, own), "Bi-207, Sn-113")
    assert not calibration.settings.measurements
    result = nabviz.process(waves, settings.replace(measurements={"c": late_charge}))
    assert len(nabviz.analysis.select(result, energy=(960, 990), calibration=calibration)) > 50
