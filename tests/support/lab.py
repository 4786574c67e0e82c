"""A real JupyterLab on loopback, and a real Chromium to drive it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "01_tune.ipynb"
#: A JavaScript function that returns the newest Bokeh model with a given name.
MODEL = (
    "(name => window.Bokeh?.documents.map(d => d.get_model_by_name(name)).filter(Boolean).at(-1))"
)


def chromium():
    return (
        os.environ.get("NABVIZ_CHROMIUM")
        or shutil.which("chromium")
        or shutil.which("chromium-browser")
    )


@contextmanager
def jupyter_lab(folder):
    """Starts `nabviz lab` in `folder`. Yields a function from a notebook's name to its URL."""
    home, token = folder / ".jupyter", secrets.token_hex()
    names = ("CONFIG_DIR", "DATA_DIR", "RUNTIME_DIR")
    environment = os.environ | {f"JUPYTER_{name}": str(home) for name in names}
    environment |= {
        "IPYTHONDIR": str(home / "ipython"),
        "PYTHONPATH": os.pathsep.join(
            filter(None, [str(NOTEBOOK.parents[1]), os.environ.get("PYTHONPATH")])
        ),
    }
    quiet = home / "lab/user-settings/@jupyterlab/apputils-extension"
    quiet.mkdir(parents=True)
    (quiet / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    command = [
        sys.executable, "-m", "nabviz", "lab", "--folder", ".", "--no-browser", "--ip=127.0.0.1",
        "--port=0", f"--IdentityProvider.token={token}", "--expose-app-in-browser",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]  # fmt: skip
    with (home / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while not (info := "".join(p.read_text() for p in home.glob("jpserver-*.json"))).endswith(
            "}"
        ):
            assert server.poll() is None, (home / "log").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.1)
        port = json.loads(info)["port"]
        yield (
            lambda name: (
                f"http://127.0.0.1:{port}/lab/workspaces/{Path(name).stem}/tree/{name}?token={token}"
            )
        )
    finally:
        server.terminate()
        server.wait(60)


@contextmanager
def browser_page(width=1440, height=900):
    """Yield a browser page that can reach only this machine."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        arguments = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-gpu",
            # Playwright's own routing would pass every request through Python, with no cache.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--no-proxy-server",
        ]
        browser = playwright.chromium.launch(executable_path=chromium(), args=arguments)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def write_notebook(path, *cells):
    import nbformat

    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
    nbformat.write(notebook, path)


def reload(page):
    """Save the notebook and load the page again, with its first cell on the screen."""
    page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex = 0")
    command(page, "docmanager:save")
    open_notebook(page, page.url)


def scroll_to_cell(page, index):
    """Scroll to a cell, and return its Playwright locator."""
    page.evaluate(
        """async k => {
            const notebook = jupyterapp.shell.currentWidget.content;
            notebook.widgets[k].node.dataset.index = k;
            await notebook.scrollToItem(k, "start");
        }""",
        index,
    )
    return page.locator(f".jp-Cell[data-index='{index}']")


def command(page, name, arguments=None):
    page.evaluate(
        "([name, a]) => jupyterapp.commands.execute(name, a).then(() => 0)", [name, arguments or {}]
    )


def open_notebook(page, url):
    page.goto(url)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )


def run_cell(page, index):
    page.evaluate("k => jupyterapp.shell.currentWidget.content.activeCellIndex = k", index)
    command(page, "notebook:run-cell")


def column(page, source, name="y"):
    """Wait until a column of a plot's data is not empty, and return it."""
    page.wait_for_function(f"{MODEL}({source!r})?.data[{name!r}].length > 0")
    return page.evaluate(f"Array.from({MODEL}({source!r}).data[{name!r}])")


def drag(page, field, share):
    """Drag a slider's handle to the fraction `share` of the slider's length."""
    slider = page.locator(f".nabviz-{field}-slider").last
    slider.locator(".noUi-handle").hover()
    track = slider.locator(".noUi-base").bounding_box()
    page.mouse.down()
    page.mouse.move(track["x"] + share * track["width"], track["y"], steps=5)
    page.mouse.up()


def type_in(page, name, text):
    box = page.locator(f".nabviz-{name} input").last
    box.fill(text)
    box.press("Enter")


def tab(page, title):
    page.locator(".nabviz-tabs .lm-TabBar-tab", has_text=title).last.click()


def on_screen(page, plot, x, y):
    """Wait until a plot is laid out, and return where a point of its data is on the page."""
    place = """([name, x, y]) => {
        const view = [...Bokeh.index.all_views()].findLast(v => v.model.name === name);
        const box = view?.canvas_view.el.getBoundingClientRect();
        if (!(view?.frame.bbox.width > 100)) return null;
        return [box.x + view.frame.x_scale.compute(x), box.y + view.frame.y_scale.compute(y)];
    }"""
    return page.wait_for_function(place, arg=[plot, x, y]).json_value()


def tap(page, plot, x, y, hold=0):
    page.mouse.click(*on_screen(page, plot, x, y), delay=hold)


def select(page, spectrum, low, high, hold=0):
    """Hold the button for `hold` ms, then drag across a spectrum from `low` to `high`."""
    page.mouse.move(*on_screen(page, f"{spectrum}_plot", low, 2))
    page.mouse.down()
    page.wait_for_timeout(hold)
    page.mouse.move(*on_screen(page, f"{spectrum}_plot", high, 2), steps=5)
    page.mouse.up()


def labels(page, plot):
    """Return the labels that a plot paints, and those of them that are cut off or covered."""
    on_screen(page, plot, 1, 1)
    script = Path(__file__).with_name("painted_labels.js").read_text()
    frame, painted = page.evaluate(script, plot)

    def common(a, b):
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        return max(across, 0), max(min(a["bottom"], b["bottom"]) - max(a["top"], b["top"]), 0)

    def is_spoilt(box):
        width, height = common(box, frame)
        is_covered = any(all(common(box, other)) for _, other in painted if other is not box)
        return is_covered or width < box["width"] - 2 or height < box["height"] - 2

    return [text for text, _ in painted], [text for text, box in painted if is_spoilt(box)]
