"""What one more file costs a run, beside bare h5py doing only the reading and the writing."""

import shutil
import statistics
from pathlib import Path
from time import perf_counter

import h5py
import numpy as np
import xarray as xr

import nabviz
from benchmarks.common import check, report, standard_settings
from benchmarks.whole_runs import finish, linked, replayed

FILES = 50
#: The attributes that h5py writes by itself for dimension scales.
_OF_SCALES = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"}


class BareH5py:
    """Reads an input's headers, and writes a copy of a result that is already in memory."""

    def __init__(self, result: Path) -> None:
        with h5py.File(result) as root:
            self.attributes = dict(root.attrs)
            self.variables = {
                name: (each[()], {k: v for k, v in each.attrs.items() if k not in _OF_SCALES})
                for name, each in root.items()
            }
            self.titles = {k: v.attrs["NAME"].decode() for k, v in root.items() if v.is_scale}
            self.dimensions = {k: v.dims[0][0].name for k, v in root.items() if not v.is_scale}

    def __call__(self, source: Path, target: Path) -> None:
        with h5py.File(source) as root:
            root["waveforms/singles/headers"][()]
            root["Parameters/BoardChannelToPixelMap"][()]
            root["Parameters/StartTime"][()]
        with h5py.File(target, "w", track_order=True) as root:
            root.attrs.update(self.attributes)
            scales = {}
            for name, (values, attributes) in self.variables.items():
                stored = root.create_dataset(name, data=values)
                stored.attrs.update(attributes)
                if name in self.titles:
                    stored.make_scale(self.titles[name])
                    scales[stored.name] = stored
                else:
                    stored.dims[0].attach_scale(scales[self.dimensions[name]])


def run(folder: Path, device: str) -> None:
    """The files are so short that filtering one takes 1 or 2 ms. That time still counts."""
    length, count = (2500, 100) if device == "cpu" else (7000, 5000)
    settings = standard_settings(length)
    source = linked(replayed(folder, length, count, "contiguous"), FILES)
    paths, ours, theirs = sorted(source.iterdir()), folder / "ours", folder / "theirs"
    bare, seconds = None, []
    for _ in range(4):  # The two take turns, so that a busy machine slows both.
        for output in ours, theirs:
            shutil.rmtree(output, ignore_errors=True)
        theirs.mkdir()
        began = perf_counter()
        finish(nabviz.start(source, settings, device=device, output=ours))
        own = perf_counter() - began
        bare = bare or BareH5py(min(ours.glob("*.nc")))
        began = perf_counter()
        for path in paths:
            bare(path, theirs / f"{path.name}.nc")
        seconds.append((own, perf_counter() - began))
    result = nabviz.load(min(ours.glob("*.nc")))
    check(result, nabviz.open(paths[0]), settings)
    xr.testing.assert_identical(nabviz.load(min(theirs.iterdir())), result)
    own, other = (statistics.median(each) / FILES * 1e3 for each in np.transpose(seconds[1:]))
    against = f"{own / other:.2f} × bare h5py, {other:.1f} ms"
    report(f"The cost of a file of {count} × {length}, on {device}", f"{own:.1f} ms", against)
