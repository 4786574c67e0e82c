"""Runs benchmarks. Each figure is printed when it is known, and all again in a table."""

import argparse
import inspect
import shutil
import tempfile
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from benchmarks import common
from benchmarks.steps import run_steps
from nabviz.gpu import CPU, choose_device

#: Each function takes those of `folder`, `gigabytes`, `device` and `nabpy` that it names.
NEED_A_GPU = {
    "device": "on_device:run",
    "primitives": "primitives:run",
    "sparse": "sparse:run",
    "fft3d": "volume:run",
    "map": "maps:on_gpu",
    "rates": "from_files:rates",
    "streams": "from_files:streams",
    "scaling": "from_files:scaling",
    "records": "whole_runs:records",
    "many": "whole_runs:many",
    "follow": "whole_runs:follow",
    "daq_folder": "nab_files:daq_folder",
}
ANYWHERE = {
    "cpu": "on_cpu:run",
    "measurements": "measurements:run",
    "tiles": "nab_files:tiles",
    "opening": "opening:run",
    "memory": "whole_runs:memory",
    "cpu_map": "maps:on_one_core",
    "cuts": "cuts:run",
    "timing": "timing:run",
    "spectrum": "spectrum:run",
    "events": "events:run",
    "first": "first_result:run",
    "small": "small_files:run",
    "headline": "headline:run",
    "disk": "headline:disk",
    "shape": "shape:run",
    "long_day": "long_day:run",
    "slider": "slider:run",
}
PARTS = NEED_A_GPU | ANYWHERE
#: What runs if no part is named, in this order. It takes five to six minutes with a GPU.
DEFAULT = (
    "device", "spectrum", "measurements", "shape", "first", "small", "cpu", "rates", "disk",
    "headline",
)  # fmt: skip
#: These use the files of the part before. Any other starts with an empty folder, for the room.
SHARING_FILES = ("headline",)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(PARTS)}; if none, {', '.join(DEFAULT)}"
    )
    parser.add_argument("--gigabytes", type=float, default=8, help="the size of the large files")
    parser.add_argument("--folder", type=Path, help="where the files are made")
    parser.add_argument("--nabpy", metavar="PYTHON", help="a Python that has nabPy installed")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    device = choose_device("cuda" if set(options.parts) & set(NEED_A_GPU) else "auto")
    scratch = tempfile.TemporaryDirectory(dir=options.folder)
    offered = vars(options) | {"folder": Path(scratch.name), "device": device.name}

    def run_part(part: str) -> None:
        if part not in SHARING_FILES:
            shutil.rmtree(scratch.name)
            Path(scratch.name).mkdir()
        run = resolve_name(f"benchmarks.{PARTS[part]}")
        run(**{k: v for k, v in offered.items() if k in inspect.signature(run).parameters})

    parts = options.parts or [part for part in DEFAULT if device.is_gpu or part in ANYWHERE]
    try:
        with scratch:
            run_steps(**{part: partial(run_part, part) for part in parts})
    finally:  # If one failed, the others are still worth having.
        print(f"\n{', '.join(dict.fromkeys([str(device), str(CPU)]))}\n\n{common.table()}")


main()
