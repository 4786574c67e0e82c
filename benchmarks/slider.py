"""Times a slider's move until the traces are repainted, in JupyterLab and Chromium, on the CPU."""

import statistics
from pathlib import Path

from benchmarks.common import STANDARD, report
from tests.support import lab

_MOVE = Path(__file__).with_suffix(".js").read_text()


def run(folder: Path) -> None:
    with lab.jupyter_lab(folder) as url, lab.browser_page() as page:
        for length, (rise, flat_top) in STANDARD.items():
            settings = f"nabviz.Settings(rise={rise}, flat_top={flat_top}, decay=1250)"
            waves = f"nabviz.simulate('beta', 20_000, length={length})"
            cell = f"import nabviz\nnabviz.tune({waves}, {settings}, device='cpu')"
            lab.write_notebook(folder / f"n{length}.ipynb", cell)
            lab.open_notebook(page, url(f"n{length}.ipynb"))
            lab.run_cell(page, 0)
            lab.column(page, "spectrum", "counts")
            times = []
            for _ in range(33):
                page.wait_for_timeout(300)
                times.append(page.evaluate(_MOVE))
            report(
                f"Slider to repainted traces on the CPU, {length} samples",
                f"{statistics.median(times[3:]):.0f} ms",
                f"slowest of 30: {max(times[3:]):.0f} ms",
            )
