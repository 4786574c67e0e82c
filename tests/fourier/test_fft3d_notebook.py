"""The 3-D FFT's notebook runs, and its widget draws what was measured."""

import numpy as np
import pytest

from tests.test_notebooks import in_a_folder_of_its_own, run  # noqa: F401


def test_the_notebook(device, monkeypatch):
    pytest.importorskip("anywidget")
    from nabviz import course
    from nabviz.fourier.volume import trials

    show = course.show
    monkeypatch.setattr(course, "show", lambda name: show(name, device=device))
    monkeypatch.setattr(trials, "_REPEATS", 1)
    found = run("22_fft3d.ipynb")
    assert list(map(tuple, found["found"])) == found["waves"]
    by_hand = np.concatenate(found["slabs"], axis=1)
    np.testing.assert_allclose(by_hand, np.fft.fftn(found["small"]), atol=1e-12)
    view = found["view"]
    view.wait()
    assert f"Measured just now on {device}" in view._notice.widget.value
    assert "exchange" in {span.stage for span in view.trial.timelines[True]}
    view.inputs["chunks"].value = 1
    view.wait()
    assert "nothing to overlap" in view._finding.value
    view.inputs["workers"].value, view.inputs["chunks"].value = 1, 8
    view.wait()
    assert ("Chunks control has no effect" in view._finding.value) == (device == "cpu")
    assert "In one chunk" not in view._finding.value
    view.inputs["workers"].value, view.inputs["in_turn"].value = 3, True
    view.wait()
    assert view.trial.in_turn
    assert f"cut into {view.trial.chunks} chunks" in view._finding.value
    drawn = {name: entry["values"].get("data") for name, entry in view._views[0].frame.items()}
    assert drawn["stages_on"]["end"] == [1e3 * span.end for span in view.trial.timelines[True]]
    assert {"0→2", "2→1"} < set(drawn["slab_names"]["text"])
