"""Programs written against a release keep working: nothing in `data/public.txt` may go.

A new name, argument or flag must be added to that file, and so is made permanent on purpose.
"""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest
import typer

import nabviz
from nabviz.cli import app
from tests.support.makers import DATA

PACKAGES = ("analysis", "course", "fourier", "primitives")


def names():
    for name in nabviz.__all__:
        if name in PACKAGES:
            package = getattr(nabviz, name)
            yield from ((f"{name}.{each}", getattr(package, each)) for each in package.__all__)
        else:
            yield name, getattr(nabviz, name)


def interface():
    """Each name with its arguments, the positional ones numbered, and each command's flags."""
    found = {}
    for name, value in names():
        takes = inspect.isfunction(value) or name.endswith("Plan")  # Users make no other object.
        found[name] = [
            f"{k}:{each.name}" if each.kind is each.POSITIONAL_OR_KEYWORD else each.name
            for k, each in enumerate(inspect.signature(value).parameters.values() if takes else ())
        ]
    found["Settings"] = [field.name for field in dataclasses.fields(nabviz.Settings)]
    for name, command in typer.main.get_command(app).commands.items():
        flags = [flag for each in command.params for flag in each.opts if flag.startswith("-")]
        found[f"nabviz-{name}"] = flags
    return found


@pytest.fixture(autouse=True)
def with_the_notebook_packages():
    pytest.importorskip("ipywidgets")


def test_the_interface_is_the_one_promised():
    lines = map(str.split, (DATA / "public.txt").read_text().splitlines())
    promised = {name: set(words) for name, *words in lines}
    assert {name: set(words) for name, words in interface().items()} == promised


def test_the_manual_lists_every_public_name():
    page = (Path(__file__).parents[1] / "docs/api.md").read_text()
    assert [name for name, _ in names() if name.rpartition(".")[2] not in page] == []


def test_the_notebooks_import_only_what_is_public():
    """`nabviz lab` never replaces a user's copies, so they too must work with later releases."""
    public = {*PACKAGES, *(name for name, _ in names())}
    for path in (Path(__file__).parents[1] / "notebooks").glob("*.ipynb"):
        for module, listed in re.findall(
            r"from nabviz\.?([\w.]*) import ([\w, ]+)", path.read_text()
        ):
            assert {f"{module}.{name}".lstrip(".") for name in listed.split(", ")} <= public, (
                path.name
            )
