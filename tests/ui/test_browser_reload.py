"""Each notebook's widgets are drawn when they are scrolled to after a reload of the page."""

import re
from importlib.util import find_spec

import pytest

from tests.conftest import need
from tests.support import lab

pytestmark = pytest.mark.browser

NAMES = sorted(path.name for path in lab.NOTEBOOK.parent.glob("[0-9][0-9]_*.ipynb"))
#: A reload is slow, so notebooks share one. With all of them at once, JupyterLab does not restore
#: the widgets.
GROUPS = [NAMES[start : start + 3] for start in range(0, len(NAMES), 3)]
CLEAN_UP = """
import ipywidgets
for name in "daq", "monitor":
    if name in globals():
        globals().pop(name).stop()
ipywidgets.Widget.close_all()
"""
#: For each visible plot in a cell: its error, or else whether it has been drawn.
PLOTS = """(cell => [...cell.querySelectorAll(".nabviz-plot")].filter(host => host.offsetWidth)
    .map(host => host.textContent || host.offsetHeight > 50))"""
#: The errors that the notebook's cells have raised.
ERRORS = """jupyterapp.shell.currentWidget.model.toJSON().cells
    .flatMap(cell => cell.outputs ?? []).filter(out => out.ename).map(out => out.evalue)"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """One page and one kernel for all the notebooks, since starting them is the slow part."""
    need("browser", lab.chromium() and find_spec("playwright"), "needs Chromium and playwright")
    folder = tmp_path_factory.mktemp("reload")
    lab.write_notebook(folder / "each.ipynb", "")
    with lab.jupyter_lab(folder) as url, lab.browser_page() as page:
        lab.open_notebook(page, url("each.ipynb"))
        yield page
        page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")


def has_widget(source):
    return bool(re.search(r"\.(tune|monitor|show)\(", source))


def code_up_to_the_last_widget(name):
    import nbformat

    cells = nbformat.read(lab.NOTEBOOK.with_name(name), 4).cells
    sources = [cell.source for cell in cells if cell.cell_type == "code"]
    return sources[: max(k for k, source in enumerate(sources) if has_widget(source)) + 1]


def reload_until_restored(page):
    """Reload, and wait until a view has been made while its cell is off the page.

    On a busy machine JupyterLab sometimes restores no widget at all. So it gets a second try.
    """
    from playwright.sync_api import TimeoutError

    lab.reload(page)
    try:
        page.wait_for_function("window.Bokeh", timeout=30_000)
    except TimeoutError:
        lab.reload(page)
        page.wait_for_function("window.Bokeh")


@pytest.mark.parametrize("names", GROUPS, ids=" ".join)
def test_plots_below_the_first_screen(page, names):
    # One long cell would not do: JupyterLab puts the first few cells on the page at once.
    sources = [CLEAN_UP, *["#\n" * 20] * 15]
    sources += [source for name in names for source in code_up_to_the_last_widget(name)]
    page.evaluate(
        """sources => {
            const notebook = jupyterapp.shell.currentWidget.model.sharedModel;
            const earlier = notebook.cells.length;
            notebook.insertCells(earlier, sources.map(source => ({ cell_type: "code", source })));
            notebook.deleteCellRange(0, earlier);
        }""",
        sources,
    )
    lab.command(page, "notebook:run-all-cells")
    assert page.evaluate(ERRORS) == []
    reload_until_restored(page)
    plots = []
    for index in (k for k, source in enumerate(sources) if has_widget(source)):
        cell = lab.scroll_to_cell(page, index)
        cell.locator(".nabviz").wait_for()
        page.wait_for_function(f"cell => {PLOTS}(cell).every(Boolean)", arg=cell.element_handle())
        plots += cell.evaluate(PLOTS)
    assert set(plots) == {True}
