"""The course's widgets in JupyterLab, playing their recordings."""

import re
import shutil
import tomllib
from importlib.util import find_spec

import pytest

from nabviz.course.checker.cpu.building import find_compiler
from tests.conftest import need
from tests.course.attempts import edited, model
from tests.support import lab

pytestmark = pytest.mark.browser
KERNEL = "%%kernel to_kev\n" + edited(
    model("to_kev"), "if (i < n)", 'printf("<img>"); // for you\n'
)


def install_the_extension(folder):
    """Copy it as pip would, so that the tests do not rely on how nabviz was installed."""
    root = lab.NOTEBOOK.parents[1]
    build = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    ((source, target),) = build["targets"]["wheel"]["shared-data"].items()
    shutil.copytree(root / source, folder / ".jupyter" / target.removeprefix("share/jupyter/"))


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    """One page and one kernel for all the widgets, since starting them is the slow part."""
    need("browser", lab.chromium() and find_spec("playwright"), "needs Chromium and playwright")
    folder = tmp_path_factory.mktemp("course")
    install_the_extension(folder)
    show = "from nabviz import course\ncourse.show({!r}, device='cpu')".format
    with lab.jupyter_lab(folder) as url, lab.browser_page(1280, 1600) as page:
        cells = map(show, ("addition", "timeline", "grid_size"))
        lab.write_notebook(folder / "course.ipynb", *cells, KERNEL)
        lab.open_notebook(page, url("course.ipynb"))
        lab.command(page, "notebook:run-all-cells")
        yield page
        page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")


@pytest.fixture
def page(notebook):
    yield notebook
    assert [e.stack for e in notebook.page_errors() if re.search("Bokeh|blob:", e.stack)] == []


def says(page, name, pattern):
    line = page.locator(f".nabviz-{name}", has_text=re.compile(pattern))
    return re.search(pattern, line.text_content())


def press(page, name, text):
    page.locator(f".nabviz-{name} button", has_text=text).click()


def drawn(page, source, condition):
    """Wait until a plot's `data` meets a condition in JavaScript."""
    page.wait_for_function(f"(data => data && {condition})({lab.MODEL}({source!r})?.data)")


def test_the_grid_widget(page):
    says(page, "addition-finding", "5 blocks of 10 threads.*From element 50 on, c is untouched")
    says(page, "addition-origin", "Recorded on an NVIDIA .*needs a GPU")
    assert lab.column(page, "addition_cells", "block") == sorted([*range(5)] * 10) + [-1] * 150
    assert lab.column(page, "addition_cells", "thread") == [*range(10)] * 5 + [-1] * 150
    page.mouse.move(*lab.on_screen(page, "addition_plot", 0, 3))  # Where the prompt would be.
    page.get_by_text("c[60]: untouched").wait_for()

    picture, code = (
        page.locator(f".nabviz-addition-demo .nabviz-{part}").bounding_box()
        for part in ("picture", "listing")
    )
    assert code["x"] >= picture["x"] + picture["width"]
    assert page.locator(".nabviz-addition-source pre").evaluate(
        "pre => pre.scrollWidth <= pre.clientWidth"
    )

    lab.drag(page, "addition-blocks", 1)
    lab.drag(page, "addition-threads", 1)
    says(page, "addition-finding", "all 100 elements, and 100 more past the end")
    drawn(page, "addition_cells", "data.block.every(block => block >= 0)")
    press(page, "addition-variant", "Bounds check")
    says(page, "addition-finding", "all 100 elements, and 100 threads did nothing")
    says(page, "addition-source", r"if \(i < n\)")
    drawn(page, "addition_cells", "data.block.indexOf(-1) === 100")


def test_the_stream_widget(page):
    def overlaps():
        """How many of the batches are uploaded while another is computed."""
        columns = (lab.column(page, "timeline_bars", name) for name in ("stage", "turn", "end"))
        bars = list(zip(*columns, strict=True))
        computes = [bar[1:] for bar in bars if bar[0] == "compute"]
        uploads = [bar[1:] for bar in bars if bar[0] == "upload"]
        return sum(any(min(b, d) - max(a, c) > 0.1 for c, d in computes) for a, b in uploads)

    def with_streams(count):
        lab.drag(page, "timeline-streams", (count - 1) / 3)
        drawn(page, "timeline_bars", f"new Set(data.stream).size === {count}")
        return float(says(page, "timeline-finding", rf"(\S+) times the rate with {count - 1}")[1])

    alone = float(says(page, "timeline-finding", r"(\S+) GB/s of simulated")[1])
    says(page, "timeline-origin", "Recorded on an NVIDIA ")
    assert {"read", "upload", "compute", "download"} <= set(
        lab.column(page, "timeline_bars", "stage")
    )
    assert lab.column(page, "rate_Measured")[0] == pytest.approx(alone, abs=0.05)
    assert overlaps() == 0
    assert with_streams(2) > 1.5
    assert overlaps() >= 10
    assert with_streams(3) < 1.05

    corners = [lab.on_screen(page, "timeline_plot", *at) for at in [(10, 0.6), (30, 2.4)]]
    page.mouse.move(*corners[0])
    page.mouse.down()
    page.mouse.move(*corners[1], steps=3)
    page.mouse.up()
    page.wait_for_function(f"{lab.MODEL}('timeline_x').start > 5")
    lanes = page.evaluate(f"(y => [y.start, y.end])({lab.MODEL}('timeline_plot').y_range)")
    assert lanes == pytest.approx([4.5, -0.5])

    press(page, "timeline-memory", "staged")
    says(page, "timeline-finding", "The slowest stage, read,")
    lab.drag(page, "timeline-batch", 0)
    drawn(page, "timeline_bars", "data.stage.filter(s => s === 'upload').length === 12 * 6")
    press(page, "timeline-memory", "pageable")
    assert float(says(page, "timeline-finding", r"(\S+) GB/s of.*stage, upload")[1]) < alone / 3


@pytest.mark.parametrize(
    ("start", "end", "ticks"),
    [
        (6, 340, [10, 20, 50, 100, 200]),
        (90, 400, [100, 150, 200, 300]),
        (103, 129, [105, 110, 115, 120, 125]),
        (0.5, 4000, [1, 10, 100, 1000]),
        (0.05, 2e9, [1, 100, 1e4, 1e6, 1e8]),
    ],
)
def test_a_log_axis_is_labelled_down_to_its_foot_at_any_zoom(page, start, end, ticks):
    page.locator(".nabviz-grid_size-demo").scroll_into_view_if_needed()
    says(page, "grid_size-finding", "The same")
    lab.on_screen(page, "grid_size_plot", 1, 1)
    page.evaluate(f"{lab.MODEL}('grid_size_y').setv({{start: {start}, end: {end}}})")
    axis = f"Bokeh.index.find_one({lab.MODEL}('grid_size_y_axis'))"
    assert page.evaluate(f"Array.from({axis}.tick_coords.major[1])") == ticks


def test_a_kernel_cell_is_coloured_as_cpp_and_shows_its_verdict(page):
    need("c++", find_compiler(), "needs a C++ compiler")
    cell = lab.scroll_to_cell(page, 3)
    verdict, editor = cell.locator(".nabviz-verdict"), cell.locator(".cm-content")
    assert re.search("not yet.*<img>", verdict.text_content(), re.DOTALL)
    assert verdict.locator("img").count() == 0

    editor.get_by_text("// for you", exact=True).wait_for()  # In Python, "for" would stand alone.
    for text, language in ("x = 1", "python"), ("%%kernel slope", "cpp"):
        editor.fill(text)
        cell.locator(f".cm-content[data-language={language}]").wait_for()
