"""An installation and a home folder that cannot be written, even by root."""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import nabviz
from nabviz.caches import private_folder
from tests.support.makers import DATA, SETTINGS
from tests.support.runs import assert_is_the_run, make_run

PRIVATE = f"nabviz-{os.getuid()}"


@pytest.fixture
def python(tmp_path):
    """Runs a copy of nabviz. A file stands wherever a cache's folder would be made."""
    package = tmp_path / "site/nabviz"
    shutil.copytree(
        Path(nabviz.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "tmp").mkdir()
    unset = ("NUMBA_CACHE", "CUPY_CACHE", "XDG_", "JUPYTER")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
    places = {"HOME": tmp_path / "home", "TMPDIR": tmp_path / "tmp", "PYTHONPATH": package.parent}
    if "PYTHONPATH" in kept:
        places["PYTHONPATH"] = f"{package.parent}{os.pathsep}{kept['PYTHONPATH']}"

    def run(*arguments):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, env=kept | places, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_a_run_keeps_its_compiled_code_in_a_private_folder(python, tmp_path, device):
    make_run(tmp_path / "in", [20])
    SETTINGS.save(tmp_path / "s.toml")
    python("-m", "nabviz", "run", "in", "--settings", "s.toml", "--device", device, "-o", "out")
    assert_is_the_run(nabviz.load(tmp_path / "out"), [20], device)
    private = tmp_path / "tmp" / PRIVATE
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    assert list(private.glob("numba/*/*.nbc" if device == "cpu" else "cupy/*.cubin"))


def test_with_no_private_folder_nothing_is_cached(python, tmp_path, device):
    (shared := tmp_path / "tmp" / PRIVATE).mkdir()
    shared.chmod(0o777)
    script = f"""
from nabviz.cli import main
from nabviz.gpu import choose_device
print(choose_device({device!r}))  # On a GPU this compiles a kernel.
main(["info", {str(DATA / "Run1_0.h5")!r}])
"""
    assert "singles" in python("-c", script)
    assert list(shared.iterdir()) == []


def test_jupyterlab_is_given_folders_that_it_can_write_in(python, tmp_path):
    pytest.importorskip("jupyterlab")
    (tmp_path / "site/nabviz/notebooks").symlink_to(Path(__file__).parents[1] / "notebooks")
    script = """
import os
from jupyter_core import paths
from nabviz.cli import main
os.execv = lambda *_: print(paths.jupyter_runtime_dir(), paths.jupyter_config_dir(), sep="\\n")
main(["lab"])
"""
    folders = python("-c", script).splitlines()
    assert [Path(each).is_relative_to(tmp_path / "tmp" / PRIVATE) for each in folders] == [True] * 2


@pytest.mark.parametrize("flaw", ["a link", "another user's"])
def test_a_folder_that_others_could_fill_is_not_used(tmp_path, monkeypatch, flaw):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert private_folder("numba") == tmp_path / PRIVATE / "numba"
    if flaw == "a link":
        (tmp_path / PRIVATE).symlink_to((tmp_path / PRIVATE).rename(tmp_path / "target"))
    else:
        monkeypatch.setattr(os, "getuid", lambda other=os.getuid() + 1: other)  # noqa: B008
    assert private_folder("numba") is None
