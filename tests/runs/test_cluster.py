"""A Dask cluster of real worker processes, on loopback."""

import importlib
import os
import signal
import socket
import threading

import numpy as np
import pytest

import nabviz
from nabviz import NabvizWarning, SettingsError
from nabviz.cli import main
from tests.support.makers import SETTINGS, assert_same
from tests.support.runs import SAMPLES, assert_is_the_run, identities, make_run, until

distributed = pytest.importorskip("distributed")
COUNTS = [30, 1, 45, 17, 60, 9]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


def test_it_gives_what_one_process_gives(client, tmp_path, device):
    make_run(tmp_path / "in", COUNTS)
    options = {"client": client, "device": device, "output": tmp_path / "out"}
    run = nabviz.start(tmp_path / "in", SETTINGS, **options)
    assert_is_the_run(run.result(), COUNTS, device)
    assert_is_the_run(nabviz.load(tmp_path / "out"), COUNTS, device)
    assert run.progress.done == sum(COUNTS)
    assert sorted(name.partition(" (")[0] for name in run.progress.devices) == [
        f"worker {k}: {'cuda:0' if device == 'cuda' else device}" for k in range(2)
    ]


def test_measured_settings_and_no_folder(client, tmp_path):
    make_run(tmp_path / "in", COUNTS)
    given = nabviz.Settings(channels={2: {"rise": 33}})
    here = nabviz.process(tmp_path / "in", given)
    assert_same(nabviz.process(tmp_path / "in", given, client=client), here)
    nabviz.process(nabviz.open(tmp_path / "in"), given, client=client, output=tmp_path / "a.nc")
    assert_same(nabviz.load(tmp_path / "a.nc"), here)


def test_a_function_travels_from_a_module_that_the_workers_lack(client, tmp_path, monkeypatch):
    make_run(tmp_path / "in", COUNTS)
    (tmp_path / "only_here.py").write_text(
        "def twice(values): return 2 * values\n"
        "def doubled(batch): return twice(batch.energy)\n"
        "def broken(batch): return batch.signal\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    mine = importlib.import_module("only_here")
    own = {"doubled": mine.doubled, "height": nabviz.measurements.Height()}
    settings = SETTINGS.replace(measurements=own)
    result = nabviz.process(tmp_path / "in", settings, client=client, output=tmp_path / "out")
    np.testing.assert_array_equal(result.doubled, 2 * result.energy)
    assert_same(result, nabviz.process(tmp_path / "in", settings))
    lock = threading.Lock()
    for function, message in [
        (mine.broken, "the function broken must return an array"),
        (lambda batch: lock, "cannot be sent to the workers"),
    ]:
        with pytest.raises(nabviz.AnalysisError, match=f"Measurement mine: .*{message}"):
            nabviz.process(
                tmp_path / "in", SETTINGS.replace(measurements={"mine": function}), client=client
            )


def test_a_bad_file_and_a_missing_gpu(client, tmp_path):
    make_run(tmp_path / "in", COUNTS)[1].write_bytes(b"")
    with pytest.warns(NabvizWarning, match="1 of 6 files failed.*the file is empty"):
        nabviz.process(tmp_path / "in", SETTINGS, client=client)
    with pytest.raises(nabviz.DeviceError, match="Worker .*(No GPU|no cuda:99)"):
        nabviz.process(tmp_path / "in", SETTINGS, client=client, device="cuda:99")


def test_what_a_cluster_refuses(client, tmp_path):
    paths = make_run(tmp_path / "in", COUNTS)
    for source, options in [
        (SAMPLES, {"client": client}),
        (nabviz.open(paths)[3:], {"client": client}),
        (paths, {"client": "tcp://127.0.0.1:1"}),
        (paths[0].parent, {"client": client, "follow": True}),
    ]:
        with pytest.raises(SettingsError, match="cluster|Client"):
            nabviz.start(source, SETTINGS, **options)


def test_the_command(client, tmp_path, capsys, monkeypatch):
    make_run(tmp_path / "in", COUNTS)
    SETTINGS.save(tmp_path / "s.toml")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nabviz.runs.cluster._CONNECT_SECONDS", 1)
    arguments = ["run", "in", "--settings", "s.toml", "--device", "cpu", "-o", "out", "--scheduler"]
    with socket.socket() as unheard, pytest.raises(SystemExit, match="1"):  # noqa: PT012
        unheard.bind(("127.0.0.1", 0))
        main([*arguments, f"127.0.0.1:{unheard.getsockname()[1]}"])
    assert "No scheduler answers" in capsys.readouterr().err
    monkeypatch.setattr("nabviz.runs.cluster._CONNECT_SECONDS", 60)
    with pytest.raises(SystemExit, match="0"):
        main([*arguments, client.scheduler.address])
    assert "  worker 1: cpu" in capsys.readouterr().out
    assert_is_the_run(nabviz.load("out"), COUNTS)


def test_a_killed_worker_s_files_are_done_again(client, tmp_path):
    counts = [200] * 30
    make_run(tmp_path / "in", counts)
    victim = next(iter(client.run(os.getpid).values()))
    out = tmp_path / "out"
    run = nabviz.start(tmp_path / "in", SETTINGS, client=client, device="cpu", output=out)
    until(lambda: identities(out))
    os.kill(victim, signal.SIGKILL)
    assert run.progress.files_done < len(counts) - 6
    assert_is_the_run(run.result(), counts)
    assert run.progress.done == sum(counts)
