"""The ways to install agree with each other, and `nabviz lab` starts where it should.

.ci/wheel tries the wheel itself.
"""

import os
import re
import subprocess
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from nabviz.cli import lab, main

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NOTEBOOKS = sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb"))


def ranges(lines):
    return {each.name: each.specifier for each in map(Requirement, lines)}


def declared(*extras):
    optional = [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return ranges(PROJECT["dependencies"] + optional)


def conda(name):
    """conda's `=` is read as pip's `==`."""
    listed = (ROOT / name).read_text().partition("dependencies:")[2]
    lines = re.findall(r"(?m)^  - ([\w<>=,.-]+)", listed)
    lines.remove("cxx-compiler")  # Both files need it, and pip has no such package.
    return ranges(re.sub(r"\b=\b", "==", line) for line in lines if line != "pip")


def test_conda_gets_what_pip_gets():
    wanted, found = declared("lab", "cluster", "root", "cuda12"), conda("environment.yml")
    wanted["cupy"] = wanted.pop("cupy-cuda12x")
    assert found == wanted | {"python": PROJECT["requires-python"]}
    assert declared("cuda13")["cupy-cuda13x"] == wanted["cupy"]


def test_binder_gets_that_without_a_gpu():
    found = conda("binder/environment.yml")
    (python,) = found.pop("python")
    assert found == declared("lab", "cluster")
    assert python.operator == "=="
    assert python.version in Requirement("python" + PROJECT["requires-python"]).specifier


def test_each_dependency_is_pinned_within_its_range():
    pins = dict(re.findall(r"(?m)^(\S+)==(\S+)", (ROOT / "constraints.txt").read_text()))
    wanted = declared("test", "lab", "cluster", "mpi", "root")
    assert set(pins) == set(wanted) | {"ipykernel"}
    assert [name for name in wanted if pins[name] not in wanted[name]] == []


@pytest.mark.parametrize(
    ("banner", "cards", "extras"),
    [
        ("NVIDIA-SMI has failed", "", "lab,test"),
        ("| Driver Version: 550.54   CUDA Version: 12.4 |", "9.0", "lab,test,cuda12"),
        ("| Driver Version: 580.65   CUDA Version: 13.0 |", "7.5 12.0", "lab,test,cuda13"),
        ("| Driver Version: 580.65   CUDA Version: 13.0 |", "9.0 7.0", "lab,test,cuda12"),
    ],
)
def test_make_chooses_the_cupy_that_suits_the_driver_and_cards(tmp_path, banner, cards, extras):
    smi = tmp_path / "nvidia-smi"
    smi.write_text(f"#!/bin/sh\n[ $# = 0 ] && echo '{banner}' || printf '%s\\n' {cards}\n")
    smi.chmod(0o755)
    commands = subprocess.check_output(
        ["make", "--dry-run", "--always-make", "lab"],
        cwd=ROOT,
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        text=True,
    )
    assert f"'.[{extras}]'" in commands


@pytest.fixture
def start_lab(tmp_path, monkeypatch):
    """Runs `nabviz lab` as a wheel has it, up to JupyterLab. Gives its root and first page."""
    if find_spec("jupyterlab") is None:
        pytest.skip("needs the lab extra")
    (tmp_path / "package").mkdir()
    (tmp_path / "package/notebooks").symlink_to(ROOT / "notebooks")
    (tmp_path / "home/work").mkdir(parents=True)
    monkeypatch.setattr(lab, "_PACKAGE", tmp_path / "package")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", os.environ["PATH"])  # To be put back afterwards.
    monkeypatch.chdir(tmp_path / "home/work")
    words = []
    monkeypatch.setattr(os, "execv", lambda _, command: words.extend(command))

    def start(*arguments):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["lab", *arguments])
        options = dict(word.split("=", 1) for word in words if "=" in word)
        return Path(options["--ServerApp.root_dir"]), options["--LabApp.default_url"]

    return start


@pytest.mark.parametrize(
    ("arguments", "copies", "root", "page"),
    [
        ([], "work/nabviz-notebooks", "work", "nabviz-notebooks/"),
        (["--folder", "my run"], "work/my run", "work", "my%20run/"),
        (["--folder", "../mine"], "mine", "mine", ""),
        (["--folder=~/mine"], "mine", "mine", ""),
    ],
)
def test_lab_opens_the_first_of_its_copies(start_lab, arguments, copies, root, page):
    assert start_lab(*arguments) == (Path.home() / root, f"/lab/tree/{page}{NOTEBOOKS[0]}")
    assert sorted(path.name for path in (Path.home() / copies).iterdir()) == NOTEBOOKS


def test_lab_goes_back_to_its_copies_and_replaces_none(start_lab, monkeypatch):
    start_lab()
    folder = Path("nabviz-notebooks").absolute()
    (folder / NOTEBOOKS[0]).write_text("my notes")
    (folder / NOTEBOOKS[1]).unlink()
    monkeypatch.chdir(folder)
    assert start_lab() == (folder, f"/lab/tree/{NOTEBOOKS[0]}")
    assert sorted(path.name for path in folder.iterdir()) == NOTEBOOKS
    assert (folder / NOTEBOOKS[0]).read_text() == "my notes"
