"""Uses nabviz inside h5py's loops. It is a program of its own, so that a hang can be ended."""

import faulthandler
import sys
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np

import nabviz
from tests.support.makers import SETTINGS, assert_same, mixed, noisy, record

faulthandler.dump_traceback_later(150, exit=True)
folder, samples, options = Path(sys.argv[1]), mixed(40, 1000), {"device": "cpu", "batch_size": 7}
packed, nabs = folder / "packed.h5", [folder / f"Run1_{k}.h5" for k in range(2)]
with h5py.File(packed, "w") as root:
    root.create_dataset("data", data=samples, compression="gzip", chunks=(5, 1000))
with h5py.File(line := folder / "line.h5", "w") as root:
    pulses = noisy(np.tile(record((500, 1000), length=1000), (300, 1)))
    root.create_dataset("data", data=pulses, compression="gzip")
for seed, path in enumerate(nabs):
    nabviz.simulate("source", 150, length=2500, seed=seed, output=path)
expected = nabviz.process(samples, SETTINGS, **options)
of_both, times = nabviz.process(nabs, **options), nabviz.open(nabs).headers.timestamp


def or_refused(way, step):
    """Only a thread-safe HDF5 may refuse, and only in a visit."""
    try:
        step()
    except nabviz.NabvizError as error:
        if way != "visit" or "collect the names first" not in str(error):
            raise
        print("refused")


def use(way, dataset, earlier):
    out = folder / way
    or_refused(way, earlier.wait)
    assert_same(nabviz.process(packed, SETTINGS, table=dataset.name[1:], **options), expected)
    assert_same(nabviz.shape(packed, SETTINGS, device="cpu"), expected)
    np.testing.assert_array_equal(nabviz.open(nabs).headers.timestamp, times)
    runs = [nabviz.start(nabs, output=out / name, **options) for name in ("a", "a", "b.nc")]
    for run in runs:
        assert_same(run.result(), of_both)
    assert_same(nabviz.load(out / "a"), of_both)
    assert nabviz.analysis.summed_spectrum(out / "a").total == 300
    nabviz.analysis.resolution_map(line, SETTINGS, (900, 1100), [100], [20], device="cpu")
    nabviz.save_waveforms(nabs, out / "excerpt.h5")
    if find_spec("bokeh"):
        nabviz.report(of_both, out / "report.html")
    daq = {"rate": 1000, "seconds": 0.01, "length": 2500, "hdf5": True}
    or_refused(way, lambda: nabviz.simulate_daq(out / "daq", **daq).wait())
    follow = {"follow": True, "until_quiet": 0.01, "output": out / "live", **options}
    or_refused(way, lambda: nabviz.process(out / "daq", SETTINGS, **follow))
    np.testing.assert_array_equal(dataset, samples)
    print(way)


with h5py.File(packed) as root:
    for _, node in root.items():
        use("items", node, nabviz.start(packed, SETTINGS, **options))
    for _ in root.values():
        assert_same(nabviz.process(packed, SETTINGS, **options), expected)
        begun = nabviz.start(packed, SETTINGS, **options)
    root.visititems(lambda _, node: use("visit", node, begun))
