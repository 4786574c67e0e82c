"""The stand-in for the DAQ."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import nabviz
from nabviz.cli import main
from nabviz.simulation import replay
from tests.support.runs import until

SHORT = {"length": 200, "seed": 3}


def finished(folder, **options):
    daq = nabviz.simulate_daq(folder, **SHORT | options)
    assert daq.wait(60)
    assert daq.error is None
    return daq


@pytest.mark.parametrize("form", [{}, {"hdf5": True}, {"hdf5": True, "compress": True}])
def test_a_pool_is_replayed_with_fresh_ids_and_times(tmp_path, monkeypatch, form):
    monkeypatch.setattr(replay, "_MOST_WAVEFORMS", 700)
    daq = finished(tmp_path, rate=25_000, seconds=0.1, per_file=1100, **form)
    assert [len(nabviz.open(path)) for path in daq.files] == [1100, 1100, 300]
    assert sorted(tmp_path.iterdir()) == daq.files
    assert daq.written == 2500
    assert 0 < daq.waveforms_per_second <= 25_001

    waves, pool = nabviz.open(tmp_path), nabviz.simulate("beta", 700, **SHORT)
    places, headers = np.arange(2500) % 700, waves.headers
    np.testing.assert_array_equal(waves.samples, pool.samples[places])
    for name in ["channel"] + ["pixel", "true_energy"] * bool(form):
        np.testing.assert_array_equal(headers[name], pool.headers[name][places])
    is_proton, times = headers["daq_hit_type"].values == 0, headers.timestamp.values
    np.testing.assert_array_equal(np.diff(headers.daq_eventid), ~is_proton[1:])
    assert (np.diff(times[~is_proton]) >= 0).all()
    assert times.max() == pytest.approx(0.1e9, rel=0.05)
    flights = np.diff(times)[is_proton[1:]]
    assert 11.9e3 < flights.min() < flights.max() < 40.1e3


def test_stop_leaves_whole_records(tmp_path):
    daq = nabviz.simulate_daq(tmp_path, rate=100, seconds=600, **SHORT)
    until(lambda: daq.written > 5)
    daq.stop()
    assert daq.written == len(nabviz.open(tmp_path)) < daq.total
    assert "ended" in repr(daq)


def test_overwriting_is_asked_for_and_takes_only_its_own_files(tmp_path):
    (tmp_path / "Run1_0.wave").write_bytes(b"real")
    first = nabviz.simulate_daq(tmp_path, rate=100, seconds=600, per_file=2, **SHORT)
    until(lambda: len(first.files) > 2)
    with pytest.raises(nabviz.OutputError, match="overwrite"):
        nabviz.simulate_daq(tmp_path, rate=100, **SHORT)
    finished(tmp_path, rate=1000, seconds=0.01, overwrite=True)
    assert first.wait(0)
    assert sorted(p.name for p in tmp_path.iterdir()) == ["Run1_0.wave", "Simulated_0.wave"]
    assert len(nabviz.open(tmp_path / "Simulated_0.wave")) == 10


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rate": 0}, "rate must"),
        ({"rate": float("nan")}, "rate must"),
        ({"seconds": "long"}, "seconds must"),
        ({"per_file": 0}, "per_file must"),
        ({"length": 70_000}, "length must"),
        ({"compress": True}, "Only HDF5"),
        ({"kind": "gamma"}, "Unknown kind"),
        ({"rate": 1e9, "seconds": 1e6}, "GB free"),
    ],
)
def test_what_cannot_be_done_is_refused_at_once(tmp_path, options, words):
    with pytest.raises(nabviz.NabvizError, match=words):
        nabviz.simulate_daq(tmp_path / "live", **{"rate": 10} | options)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_ends_it(tmp_path):
    daq = nabviz.simulate_daq(tmp_path / "live", rate=10, seconds=600, **SHORT)
    (tmp_path / "live").rename(tmp_path / "moved")
    assert daq.wait(60)
    assert isinstance(daq.error, nabviz.OutputError)


@pytest.mark.parametrize("flags", [["--seconds", "1"], ["--rate", "5", "--count", "5"]])
def test_flags_of_the_other_mode_are_refused(tmp_path, capsys, flags):
    with pytest.raises(SystemExit, match="1"):
        main(["simulate", "-o", str(tmp_path / "live"), *flags])
    assert "--rate" in capsys.readouterr().err


def test_ctrl_c_stops_the_command_cleanly(tmp_path):
    flags = ["--rate", "100", "--seconds", "600", "--length", "200", "-o", str(tmp_path)]
    with subprocess.Popen(
        [sys.executable, "-m", "nabviz", "simulate", *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "100 waveforms/s" in process.stdout.readline()
        until(lambda: any(path.stat().st_size for path in tmp_path.iterdir()))
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert (process.returncode, err) == (130, "")
    assert f"Wrote {len(nabviz.open(tmp_path)):,} of 60,000" in out
