"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from nabviz import Settings
from nabviz.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(ROOT / "data")
    text = page.read_text()
    for target in re.findall(r"\]\(([\w./]+)[#)]", text):
        assert (page.parent / target).exists(), target
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, {})
        elif language == "toml":
            Path("s.toml").write_text(code)
            assert Settings.load("s.toml") != Settings()
        for line in re.findall(r"(?m)^nabviz ((?:run|info|simulate|report|export) .*)", code):
            with pytest.raises(SystemExit, match=r"^0$"):
                main(shlex.split(line, comments=True))
