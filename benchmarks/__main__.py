"""Runs the benchmarks that this machine can, and prints one table."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks import common, fresh, maps, on_cpu, opening, whole_runs
from nabviz.gpu import CPU, choose_device

FROM_FILES = ("rates", "streams", "scaling", "cold_disk")
WHOLE_RUNS = ("records", "many", "memory", "follow")
#: Each is a module with a `run`.
ON_THEIR_OWN = {
    "device": "on_device",
    "primitives": "primitives",
    "sparse": "sparse",
    "fft3d": "volume",
}
GPU_PARTS = (*ON_THEIR_OWN, *FROM_FILES, "records", "many", "follow", "map")
CPU_PARTS = ("cpu", "opening", "memory", "analysis", "first")
PARTS = (*GPU_PARTS, *CPU_PARTS, "slider")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(PARTS)}; all but slider if none"
    )
    parser.add_argument(
        "--gigabytes", type=float, default=8, help="the plain file; all take 6 × this"
    )
    parser.add_argument("--folder", type=Path, help="where the files are made")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    device = choose_device("cuda" if set(options.parts) & set(GPU_PARTS) else "auto")
    parts = options.parts or [*GPU_PARTS * device.is_gpu, *CPU_PARTS]
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        for part in parts:
            if part in ON_THEIR_OWN:
                import_module(f"benchmarks.{ON_THEIR_OWN[part]}").run()
            elif part in WHOLE_RUNS:
                for earlier in folder.glob("beta_*.h5"):  # For the room.
                    earlier.unlink()
                getattr(whole_runs, part)(folder, options.gigabytes)
            elif part == "opening":
                opening.run(folder)
            elif part == "map":
                maps.on_gpu()
            elif part == "analysis":
                maps.on_one_core()
                import_module("benchmarks.cuts").run()
            elif part in FROM_FILES:
                getattr(import_module("benchmarks.from_files"), part)(folder, options.gigabytes)
            elif part == "cpu":
                on_cpu.run(folder)
            elif part == "first":
                for each in dict.fromkeys([device.name, "cpu"]):
                    fresh.first_result(folder, each)
            else:
                import_module("benchmarks.slider").run(folder)
    print(f"\n{', '.join(dict.fromkeys([str(device), str(CPU)]))}\n\n{common.table()}")


main()
