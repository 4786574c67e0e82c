"""The notebooks on whole runs and live data."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

import nabviz
from tests.test_notebooks import in_a_folder_of_its_own, run  # noqa: F401


def assert_leaves_nothing(found):
    found["scratch"].cleanup()
    assert [path.name for path in Path().iterdir()] in ([], ["ipython"])


def test_a_whole_run():
    found = run("05_whole_run.ipynb")
    found["tuner"].close()
    assert found["run"].progress.files_reused
    assert found["spectrum"].total == found["result"].sizes["waveform"] == 24_000
    assert abs(found["spectrum"].idxmax() - 975.7) < 2
    for name in ["on_two"] + ["on_cluster"] * bool(find_spec("distributed")):
        np.testing.assert_array_equal(found[name].energy, found["result"].energy)
    assert_leaves_nothing(found)


def test_live(monkeypatch):
    whole = nabviz.simulate_daq
    monkeypatch.setattr(nabviz, "simulate_daq", lambda *a, **k: whole(*a, **k | {"seconds": 1.5}))
    found = run("06_live.ipynb")
    found["monitor"].close()
    assert found["live"].sizes["waveform"] == 1500
    np.testing.assert_array_equal(found["live"].energy, found["offline"].energy)
    assert_leaves_nothing(found)
