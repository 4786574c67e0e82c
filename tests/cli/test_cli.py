import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import nabviz
from nabviz import NabvizWarning
from nabviz.cli import main
from nabviz.cli.terminal import in_shell_words, speaking_for
from tests.support.makers import DATA, SETTINGS, assert_same

NAB = str(DATA / "Run1_0.h5")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(list(arguments))
        return ended.value.code, *capsys.readouterr()

    return call


def test_run_with_flags_over_a_settings_file(cli, device):
    SETTINGS.save("s.toml")
    status, out, _ = cli(
        "run", NAB, "--settings", "s.toml", "--rise", "5us", "--pickoff", "MAX", "--device", device,
        "--table", "coincidences", "-o", "out.nc",
    )  # fmt: skip
    assert status == 0
    assert "4 of 4 waveforms" in out
    assert f"on {device}" in out
    waves, settings = (
        nabviz.open(NAB, table="coincidences"),
        SETTINGS.replace(rise=1250, pickoff="max"),
    )
    assert_same(nabviz.load("out.nc"), nabviz.process(waves, settings, device=device))


def test_run_with_a_kernel_into_a_folder(cli, tmp_path):
    (tmp_path / "k.txt").write_text("0.5\n0.5\n")
    assert cli("run", NAB, "--kernel", "k.txt", "-o", "out")[0] == 0
    assert nabviz.Settings.from_result(nabviz.load("out/Run1_0.nc")).kernel == (0.5, 0.5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "gone.h5", "-o", "a.nc"], "No file named gone.h5"),
        (["run", NAB, "--rise", "50us", "-o", "a.nc"], "the largest rise that fits"),
        (["run", NAB, "--threshold", "high", "-o", "a.nc"], "threshold must be a number"),
        (["run", NAB, "--device", "cuda:99", "-o", "a.nc"], "GPU"),
        (["run", NAB, "--settings", "~nobody-here/s", "-o", "a.nc"], "No such file"),
        (["run", NAB, "--length", "9", "-o", "a.nc"], " --length 9 was given"),
        (["run", NAB, "--table", "none", "-o", "out"], "choose with --table from"),
        (["info", __file__], "not a waveform file"),
        (["info", "a\nb\x1b[2J"], r"a\nb\x1b[2J"),
        (["simulate", "gamma", "-o", "a.h5"], "beta, decay, source"),
    ],
)
def test_an_error_is_one_line(cli, tmp_path, arguments, cause):
    status, _, error = cli(*arguments)
    assert status == 1
    assert cause in error
    assert error.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("default::nabviz.NabvizWarning")
def test_a_warning_is_one_line(cli):
    status, _, error = cli("run", NAB, "--polarity", "negative", "--threshold", "25", "-o", "a.nc")
    assert (status, error.count("\n")) == (0, 1)
    assert "step the wrong way" in error
    assert '--polarity "positive"' in error


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ("it exists; pass overwrite=True", "it exists; add --overwrite"),
        ('Pass sample_period="4 ns".', 'Add --sample-period "4 ns".'),
        ("pass sample_period=...", "add --sample-period ..."),
        ('give table="rows" or length=7', 'give --table "rows" or --length 7'),
        ("pass channel=True", "add --per-channel"),
        ("pass restarts=True", "pass restarts=True"),  # The command has no such flag.
        ("length=9.nc exists", "length=9.nc exists"),  # The user named this file.
    ],
)  # fmt: skip
def test_messages_are_translated_for_the_shell(python, shell):
    flags = ["--overwrite", "--sample-period", "--table", "--length", "--per-channel"]
    with speaking_for(flags, ["-o", "length=9.nc", "--length=7"]):
        assert in_shell_words(python) == shell


def test_an_existing_output_asks_for_the_flag(cli, tmp_path):
    (tmp_path / "seed=1.h5").touch()
    error = cli("simulate", "--count", "1", "-o", "seed=1.h5")[2]
    assert error == "nabviz: error: seed=1.h5 exists; choose another name, or add --overwrite\n"


def test_help_starts_without_numpy():
    script = "import sys, nabviz.cli; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_info(cli):
    status, out, _ = cli("info", NAB)
    assert status == 0
    for text in "singles (default): 7 × 7000 int16, 4 ns, delta-Rice", "cosmics: empty", "pixel":
        assert text in out


def test_doctor(cli, device):
    status, out, _ = cli("doctor")
    assert status == 0
    assert any(line.startswith(device) and ": works" in line for line in out.splitlines())
    assert "exercises on the CPU: they run" in out or "no C++ compiler" in out
    assert "ROOT files: uproot" in out
    assert "Parquet files: pyarrow" in out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_what_was_finished(tmp_path, number):
    nabviz.simulate("beta", 1000, output=tmp_path / "a.h5", compress=True)
    # The run reports its first batches on a pipe, so that the signal comes while it is under way.
    script = (
        "from nabviz.runs.progress import Meter; from nabviz.cli import main; add = Meter.add\n"
        "said = iter(range(9))\n"
        "Meter.add = lambda *a: (add(*a), next(said, 0) and print('going', flush=True)); main()"
    )
    arguments = [
        "run",
        *[str(tmp_path / "a.h5")] * 200,
        "--device",
        "cpu",
        "-o",
        tmp_path / "a.nc",
    ]
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        next(line for line in child.stdout if "going" in line)
        next(line for line in child.stdout if "going" in line)
        os.kill(child.pid, number)
        child.communicate(timeout=120)
    assert child.returncode == 130
    with pytest.warns(NabvizWarning, match="Incomplete"):
        result = nabviz.load(tmp_path / "a.nc")
    assert result.sizes["waveform"] >= 1000
    assert np.isfinite(result.energy).all()
