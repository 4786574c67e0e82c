"""Each notebook's cells run, in order, without an error or a warning.

test_browser.py runs the tuner's notebook in JupyterLab itself.
"""

import io
import re
import warnings
from contextlib import redirect_stderr
from pathlib import Path

import pytest

import nabviz

FOLDER = Path(__file__).parents[1] / "notebooks"


def run(notebook):
    """The notebook's variables once it has run, in this process, as IPython would run it."""
    import nbformat
    from IPython.core.interactiveshell import InteractiveShell

    shell, complaints = InteractiveShell(), io.StringIO()
    if notebook.startswith("1"):  # `course` registers it only in the shell that first imports it.
        shell.register_magic_function(nabviz.course.kernel_magic, "cell", "kernel")
    cells = [c for c in nbformat.read(FOLDER / notebook, 4).cells if c.cell_type == "code"]
    with redirect_stderr(complaints), warnings.catch_warnings():
        warnings.simplefilter("error", nabviz.NabvizWarning)
        for cell in cells:
            assert not cell.outputs
            shell.run_cell(cell.source).raise_error()
    assert not complaints.getvalue()
    return shell.user_ns


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    pytest.importorskip("nbformat")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))


def test_optimise_and_calibrate():
    found = run("02_optimise.ipynb")
    found["tuner"].close()
    assert len(found["calibration"].channels) == 7
    assert found["error"] < 0.002


def test_a_beta_run():
    found = run("03_beta_run.ipynb")
    found["tuner"].close()
    assert found["found"].mean() > 0.9
    assert 14 < found["pairs"].time_of_flight.median() < 22


def test_sharing_twice():
    for _ in range(2):
        found = run("04_share.ipynb")
        found["tuner"].close()
    assert (found["again"].energy.values == found["result"].energy.values[found["piled_up"]]).all()
    assert [len(list(folder.iterdir())) for folder in Path().glob("to_share_*")] == [3, 3]


def test_pulse_shape():
    found = run("07_pulse_shape.ipynb")
    found["tuner"].close()
    assert min(found["purity"], found["efficiency"]) > 0.98
    assert min(found["merits"].values()) > 0.8


@pytest.mark.parametrize("notebook", sorted(path.name for path in FOLDER.glob("1?_*.ipynb")))
def test_a_lesson(notebook, device, monkeypatch):
    """From the recordings on the CPU, and live on a GPU."""
    from nabviz import course

    demos, show = [], course.show
    monkeypatch.setattr(
        course, "show", lambda name: demos.append(show(name, device=device)) or demos[-1]
    )
    run(notebook)
    assert demos
    for demo in demos:
        demo.wait()
        origin = "Recorded on" if device == "cpu" else "Measured just now"
        assert ("Simulated" if demo.name == "pulse" else origin) in demo._notice.widget.value


def test_none_refers_to_the_manual_which_a_wheel_lacks():
    assert [path.name for path in FOLDER.glob("*.ipynb") if "docs/" in path.read_text()] == []


def test_the_start_leads_to_every_other():
    run("00_start.ipynb")["tuner"].close()
    linked = re.findall(r"\]\((\w+\.ipynb)\)", (FOLDER / "00_start.ipynb").read_text())
    assert linked == sorted(path.name for path in FOLDER.glob("[0-9][0-9]_*.ipynb"))[1:]
