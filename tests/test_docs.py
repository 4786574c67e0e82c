"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
from pathlib import Path

import pytest

from nabviz import Settings
from nabviz.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
#: A Slurm with one free node, which is this machine. The other jobs wait for ever.
SLURM = {
    "sbatch": """grep -q '^#SBATCH --gres=gpu:1' "$1" || exit 1
        if mkdir node 2>/dev/null; then
            bash -c "$(sed 's/^[^#]/exec &/' "$1")" >node/log 2>&1 &
            echo $! | tee node/job
        else echo 0; fi""",
    "scancel": 'if [ "$1" = "$(cat node/job)" ]; then kill "$1"; fi; true',
}


@pytest.fixture
def on_this_machine(tmp_path, monkeypatch):
    """Where the examples run: a folder of their own, and schedulers that listen on loopback."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(ROOT / "data")
    for name, script in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    loopback = {
        "scheduler-options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        "worker-extra-args": ["--host", "127.0.0.1", "--no-dashboard", "--no-nanny"],
    }
    with pytest.importorskip("dask").config.set(
        {f"jobqueue.slurm.{name}": value for name, value in loopback.items()}
    ):
        yield


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples(page, on_this_machine):
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
        assert language != "py", "call it python, so that it is run"
        if language == "python":
            exec(code, {})
        elif language == "toml":
            Path("s.toml").write_text(code)
            assert Settings.load("s.toml") != Settings()
        for line in re.findall(r"(?m)^nabviz ((?:run|info|simulate|report|export) .*)", code):
            with pytest.raises(SystemExit, match=r"^0$"):
                main(shlex.split(line, comments=True))


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("notebooks/[0-9]*.ipynb"))], ids=lambda page: page.name
)
def test_the_links(page):
    for name, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if page.suffix == ".ipynb":  # A wheel has the notebooks, and nothing around them.
            assert target.suffix == ".ipynb", name
        elif anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], name


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in PAGES[0].read_text()] == []


def test_the_engine_is_about_as_large_as_the_architecture_says():
    page = (ROOT / "docs/architecture.md").read_text()
    folders, stated = re.search(r"\*\*engine\*\* is (.*?)\. It has ([\d,]+) lines", page).groups()
    lines = sum(
        len(path.read_text().splitlines())
        for folder in re.findall(r"`(\w+)`", folders)
        for path in (ROOT / "nabviz" / folder).rglob("*")
        if path.suffix in (".py", ".cu", ".cuh")
    )
    assert int(stated.replace(",", "")) == pytest.approx(lines, rel=0.1)
