"""The marked regions of source that the lessons quote."""

import itertools
from importlib import import_module

import pytest

from nabviz.course import listings
from nabviz.course.demo import Demo
from nabviz.course.lessons import LESSONS
from nabviz.course.listings import PACKAGE, RegionError, listing, regions_in
from nabviz.ui.widgets.explorer import At

SOURCES = [path for suffix in ("py", "cu", "cuh") for path in PACKAGE.rglob(f"*.{suffix}")]


def every_position(demo):
    positions = {c.key: c.positions or demo.experiment.knobs[c.key] for c in demo.controls}
    for values in itertools.product(*positions.values()):
        yield At(**dict(zip(positions, values, strict=True)))


def test_the_regions_that_are_marked_are_those_that_the_lessons_quote(monkeypatch):
    """`regions_in` names a region whose markers are unbalanced, and `listing` a missing one."""
    marked = {
        (path.relative_to(PACKAGE).as_posix(), name)
        for path in SOURCES
        for name in regions_in(path)
    }
    quoted = set()

    def noting(file, *names):
        quoted.update((file, name) for name in names)
        return listing(file, *names)

    monkeypatch.setattr("nabviz.course.demo.listing", noting)
    for lesson in LESSONS:
        widgets = import_module(f"nabviz.course.{lesson}.widgets")
        monkeypatch.setattr(widgets, "listing", noting, raising=False)
        for demo in (each for each in widgets.DEMOS if issubclass(each, Demo)):
            for at in every_position(demo):
                assert "endregion" not in demo.source(at)
    assert marked - quoted == set(), "No lesson quotes these regions. Remove their markers."


def test_a_marked_file_outside_the_course_says_that_a_lesson_quotes_it():
    outside = [p for p in SOURCES if not p.is_relative_to(PACKAGE / "course") and regions_in(p)]
    assert outside
    assert [path for path in outside if "course quotes" not in path.read_text("utf-8")] == []


@pytest.mark.parametrize("comment", ["#", "//"])
def test_regions_come_in_the_order_asked_without_markers_or_indent(comment, tmp_path, monkeypatch):
    lines = ["top", "  # region a", "  if x:", "    y", "  # endregion", "# region of interest"]
    lines += ["# region b-2", "z", "", "# endregion"]
    (tmp_path / "file").write_text("\n".join(lines).replace("#", comment))
    monkeypatch.setattr(listings, "PACKAGE", tmp_path)
    assert listing("file", "b-2", "a") == "z\n\nif x:\n  y"
    with pytest.raises(RegionError, match="region 'c' of file"):
        listing("file", "a", "c")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x\n# region a\ny", "line 2: the region 'a' has no endregion"),
        ("x\n# endregion", "line 2: this endregion closes no region"),
        ("# region a\nx\n# region b\ny\n# endregion", "line 3: the region 'a' needs an endregion"),
        ("# region a\nx\n# endregion\n" * 2, "line 4: the file already has a region 'a'"),
        ("# region a\n\n# endregion", "line 3: the region 'a' is empty"),
    ],
)
def test_bad_markers_are_named(text, words, tmp_path):
    (tmp_path / "file.py").write_text(text)
    with pytest.raises(RegionError, match=rf"file\.py, {words}"):
        regions_in(tmp_path / "file.py")
