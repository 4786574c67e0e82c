"""What a nabPy user runs: `python with_nabpy.py FILE OUTPUT RISE FLAT_TOP DECAY BASELINE`.

This script needs only nabPy, so it can run in an environment of its own.
"""

import sys
import types
from importlib.util import find_spec

import h5py

if __name__ == "__main__":
    # nabPy imports its delta-Rice plugin even for uncompressed files, and PyPI does not have it.
    if not find_spec("deltaRice"):
        sys.modules |= {name: types.ModuleType(name) for name in ("deltaRice", "deltaRice.h5")}
    import nabPy

    path, output, *numbers = sys.argv[1:]
    *lengths, baseline = map(int, numbers)
    with h5py.File(path) as root:
        waves = nabPy.wf.waveformFile([root["waveforms/singles"]])
        result = waves.determineEnergyTiming("trap", lengths, pretrig=baseline)
    with h5py.File(output, "w") as root:
        root["result"] = result.data().to_records(index=False)
