"""One `process` in a new interpreter: how long the user waits, and the memory that it takes."""

import subprocess
import sys
from pathlib import Path
from time import time
from typing import NamedTuple

import nabviz


class Fresh(NamedTuple):
    seconds: float
    peak_bytes: float
    result_bytes: float


def peak_bytes() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def in_new_process(path: Path, device: str, settings: nabviz.Settings) -> Fresh:
    saved = path.with_suffix(".toml")
    settings.save(saved, overwrite=True)
    command = [sys.executable, "-m", "benchmarks.fresh", str(path), device, str(saved)]
    began = time()
    ended, *sizes = map(float, subprocess.check_output(command, text=True).split())
    return Fresh(ended - began, *sizes)


def run(folder: Path, device: str) -> None:
    from benchmarks.common import median_seconds, report

    command = [sys.executable, "-c", "import nabviz"]
    seconds = median_seconds(lambda: subprocess.check_call(command))
    report("Starting Python and importing nabviz", f"{seconds * 1e3:.0f} ms")
    path = folder / "first.h5"
    nabviz.simulate("beta", 2000, output=path, compress=True, overwrite=True)
    for each in dict.fromkeys([device, "cpu"]):
        times = sorted(in_new_process(path, each, nabviz.Settings()).seconds for _ in range(3))
        report(f"First result in a new process on {each}, no settings given", f"{times[1]:.2f} s")


if __name__ == "__main__":
    result = nabviz.process(sys.argv[1], nabviz.Settings.load(sys.argv[3]), device=sys.argv[2])
    assert result.complete
    print(time(), peak_bytes(), result.nbytes)
