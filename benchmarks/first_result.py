"""How long a user waits for a first result, beside the imports that any such program needs."""

import statistics
from pathlib import Path

import nabviz
from benchmarks.common import check, command_seconds, report


def run(folder: Path, device: str) -> None:
    """Each time is that of a whole process, from before Python starts until it has ended."""
    path, out = folder / "first.h5", folder / "first.nc"
    waves = nabviz.simulate("beta", 2000, output=path, compress=True, overwrite=True)
    libraries = "numpy, xarray, h5py" if device == "cpu" else "numpy, xarray, h5py, cupy"
    script = f"import nabviz; assert nabviz.process({str(path)!r}, device={device!r}).complete"
    commands = {
        "imports": ["-c", f"import {libraries}"],
        "nabviz run": ["-m", "nabviz", "run", path, "--device", device, "-o", out, "--overwrite"],
        "nabviz.process": ["-c", script],
    }
    command_seconds(*commands["nabviz run"])  # This fills the caches.
    rounds = [[command_seconds(*each) for each in commands.values()] for _ in range(3)]
    seconds = dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    imports = seconds.pop("imports")
    for name, each in seconds.items():
        against = f"{each / imports:.2f} × importing {libraries}, {imports:.2f} s"
        report(f"First result of {name} on {device}, caches warm", f"{each:.2f} s", against)
    caches = "NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"
    cold = command_seconds(*commands["nabviz run"], **{name: str(folder / name) for name in caches})
    report(f"First result of nabviz run on {device}, caches empty", f"{cold:.1f} s")
    result = nabviz.load(out)
    check(result, waves, nabviz.Settings.from_result(result))
