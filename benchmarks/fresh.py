"""One `process` in a new interpreter, for the memory that it takes."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import nabviz


class Fresh(NamedTuple):
    peak_bytes: float
    result_bytes: float


def peak_bytes() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def in_new_process(path: Path, device: str, settings: nabviz.Settings) -> Fresh:
    saved = path.with_suffix(".toml")
    settings.save(saved, overwrite=True)
    command = [sys.executable, "-m", "benchmarks.fresh", str(path), device, str(saved)]
    return Fresh(*map(float, subprocess.check_output(command, text=True).split()))


if __name__ == "__main__":
    result = nabviz.process(sys.argv[1], nabviz.Settings.load(sys.argv[3]), device=sys.argv[2])
    assert result.complete
    print(peak_bytes(), result.nbytes)
