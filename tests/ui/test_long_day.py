"""Nothing that can be counted grows while a tuner is used, or is left after it is closed.

benchmarks/long_day.py measures memory, and test_browser.py interrupts and restarts a kernel.
"""

import gc
import os
import threading
import weakref
from types import SimpleNamespace

import pytest
import xarray as xr

import nabviz
from tests.support.driver import Driver

ipywidgets = pytest.importorskip("ipywidgets")


def census():
    gc.collect()
    kinds = nabviz.Run, nabviz.Waveforms, xr.Dataset
    found = [each for each in gc.get_objects() if type(each) in kinds]
    return {kind.__name__: sum(type(each) is kind for each in found) for kind in kinds} | {
        "threads": threading.active_count(),
        "files": len(os.listdir("/dev/fd")),  # noqa: PTH208
        "widgets": len(ipywidgets.widgets.widget._instances),
    }


def test_use_adds_nothing_and_closing_leaves_nothing(tmp_path, device):
    paths = [tmp_path / f"Run1_{k}.h5" for k in range(2)]
    for k, path in enumerate(paths):
        nabviz.simulate("source", 300, length=1000, output=path, compress=bool(k))
        nabviz.process(path, device=device)
    from nabviz.ui.plots.detector import _places

    _places()  # A constant, which is made once and kept.
    before = census()
    ui = Driver(nabviz.tune(paths[0], device=device))
    counts = []
    for _ in range(2):
        ui.work_on(paths[1], moves=4, runs=1, tabs=[])
        ui.work_on(paths[0], moves=4, runs=2, tabs=ui["tabs"].titles[1:])
        counts.append(census())
    ui.tuner.close()
    del ui
    after = census()
    if device == "cuda":  # The driver opens files of its own as it goes.
        for each in before, *counts, after:
            del each["files"]
    for early, late in counts, (before, after):
        assert {name: (n, late[name]) for name, n in early.items() if late[name] > n} == {}


def test_a_cell_that_is_run_again_lets_go_of_its_waveforms(monkeypatch):
    from IPython.core.interactiveshell import InteractiveShell

    shell, made = InteractiveShell(), []
    monkeypatch.setattr("nabviz.ui.widgets.cells.get_ipython", lambda: shell)
    monkeypatch.setattr("nabviz.ui.widgets.cells._BY_CELL", {})
    cell = "import nabviz\nnabviz.tune(nabviz.simulate('beta', 9, length=1000), device='cpu')"
    for k in range(5):
        request = {"metadata": {"cellId": "a"}, "header": {"msg_id": k}}
        shell.kernel = SimpleNamespace(get_parent=request.copy)
        made.append(weakref.ref(shell.run_cell(cell, store_history=True).result.waves))
    shell.last_execution_result.result.close()
    gc.collect()
    assert [waves() for waves in made[:2]] == [None, None]  # IPython's _, __ and ___ keep three.
