"""Programs written against a release keep working: nothing in `data/public.txt` may go.

A new name, argument or flag must be added to that file, and so is made permanent on purpose.
Each public name also has a NumPy-style docstring, whose examples run.
"""

import dataclasses
import doctest
import inspect
import re
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import pytest
import typer

import nabviz
from nabviz.cli import app
from tests.support.makers import DATA

PACKAGES = ("analysis", "course", "fourier", "measurements", "primitives")
MEMBER_KINDS = (property, cached_property, classmethod, staticmethod)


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
        takes = (
            inspect.isfunction(value) or name.endswith("Plan") or name.startswith("measurements.")
        )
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


def documented():
    """Each public function and class, and their methods and properties that the manual names."""
    if not find_spec("ipywidgets"):
        return
    manual = " ".join(
        page.read_text() for page in (Path(__file__).parents[1] / "docs").glob("*.md")
    )
    in_manual = set(re.findall(r"[\w)`]\.([a-z]\w*)", manual))
    for name, value in names():
        if inspect.isfunction(value) or inspect.isclass(value):
            yield name, value
        for key, member in vars(value).items() if inspect.isclass(value) else ():
            is_code = inspect.isfunction(member) or isinstance(member, MEMBER_KINDS)
            if is_code and key in in_manual:
                yield f"{name}.{key}", getattr(value, key)


DOCUMENTED = dict(documented())


def section(docstring, title):
    """The text under a NumPy-style heading, or "" if there is no such heading."""
    parts = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", docstring)
    return dict(zip(parts[1::2], parts[2::2], strict=True)).get(title, "")


def parameters_of(name, value):
    if value is nabviz.Settings:
        return [field.name for field in dataclasses.fields(value)]
    is_function = inspect.isfunction(value) or inspect.ismethod(value)
    if is_function or name.endswith("Plan"):  # Users make no other object.
        return [each for each in inspect.signature(value).parameters if each != "self"]
    return []


@pytest.mark.parametrize("name", DOCUMENTED)
def test_the_docstring_is_a_manual(name):
    """Methods need no example of their own, and an error class needs only a summary."""
    value = DOCUMENTED[name]
    docstring = inspect.cleandoc(value.__doc__ or "")
    assert docstring.partition("\n\n")[0].endswith("."), "it needs a summary"
    entries = re.findall(r"(?m)^\S[^:\n]*", section(docstring, "Parameters"))
    listed = re.findall(r"\w+", " ".join(entries))
    assert [each for each in parameters_of(name, value) if each not in listed] == []
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    if name in dict(names()) and not is_error:
        assert ">>>" in section(docstring, "Examples")


@pytest.mark.parametrize(
    "name", [name for name, value in DOCUMENTED.items() if ">>>" in (value.__doc__ or "")]
)
def test_the_examples_of_the_docstring(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(DOCUMENTED[name].__doc__, {}, name, None, 0)
    report = []
    outcome = doctest.DocTestRunner(verbose=False).run(examples, out=report.append)
    assert not outcome.failed, "".join(report)
