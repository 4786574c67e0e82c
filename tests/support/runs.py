"""Helpers for tests of runs: folders of input files, and `nabviz run` in its own process."""

import signal
import struct
import subprocess
import sys
import time

import numpy as np

import nabviz
from tests.support.makers import SETTINGS, mixed

LENGTH = 1000
SAMPLES = mixed(120, LENGTH).clip(-8000, 8000)


def records(first, count):
    """Return rows of SAMPLES, repeated as needed, as Nab's records with event ids from `first`."""
    return b"".join(
        struct.pack("<HBBQQBBHI", LENGTH + 13, 1, k % 5, 1000 * k, 1000 * k + 9, 0, 0, 0, k)
        + (SAMPLES[k % len(SAMPLES)] & 0x3FFF).astype("<u2").tobytes()
        for k in range(first, first + count)
    )


def make_run(folder, counts):
    """Write a file for each count. The names sort differently as text and by number."""
    folder.mkdir(exist_ok=True)
    paths = [folder / f"Run7_{8 + k}RIO0.wave" for k in range(len(counts))]
    for path, first, count in zip(paths, np.cumsum([0, *counts]), counts, strict=False):
        path.write_bytes(records(first, count))
    return paths


def assert_is_the_run(result, counts, device="cpu"):
    """Check that every waveform is there once and in order, with the values that an array gives."""
    total = sum(counts)
    expected = nabviz.process(SAMPLES[np.arange(total) % len(SAMPLES)], SETTINGS, device=device)
    assert result.attrs["complete"] == 1
    np.testing.assert_array_equal(result.daq_eventid, range(total))
    np.testing.assert_array_equal(result.file, np.repeat(range(len(counts)), counts))
    np.testing.assert_array_equal(result.row, np.concatenate([range(n) for n in counts]))
    for name in "energy", "t0", "pulse_count", "pulse_waveform", "pulse_time", "pulse_energy":
        np.testing.assert_array_equal(result[name], expected[name])


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def command(*arguments, first=""):
    """Start `nabviz run` in a new process, which first runs the Python code in `first`."""
    return subprocess.Popen(
        [sys.executable, "-c", f"{first}\nfrom nabviz.cli import main; main()", "run"]
        + [str(each) for each in arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def identities(folder):
    """Return each result's inode and time, which change if the result is written again."""
    return {p.name: (p.stat().st_ino, p.stat().st_mtime_ns) for p in folder.glob("*.nc")}


def add(path, data):
    with path.open("ab") as file:
        file.write(data)


def reach(run, count):
    until(lambda: run.wait(0) or (run.progress.done >= count and not run.progress.inflow.lag))
    assert run.error is None
    assert run.progress.done == count


def without_flag_advice(messages):
    """The made-up records are mostly flagged, which a run rightly warns of."""
    return [each for each in map(str, messages) if "waveforms are flagged" not in each]
