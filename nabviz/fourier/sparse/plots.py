"""Plots of a sparse FFT: its buckets, the tones found, its stage times, and time against k."""

from typing import Any

import numpy as np
from bokeh.layouts import row
from bokeh.models import FactorRange, NumeralTickFormatter
from bokeh.models.annotations.labels import Title

from nabviz.fourier.sparse.trials import Curves, Trial, no_curves
from nabviz.ui.plots.curves import curves_figure, curves_frame
from nabviz.ui.plots.frames import Frame, data, span
from nabviz.ui.plots.style import (
    BLUE,
    FONT,
    GREEN,
    GREY,
    VERMILION,
    blank_figure,
    legend_above,
    source,
)

_SHOWN_BUCKETS, _HEIGHT = 400, 255
_BUCKET_KINDS = {"No tone": GREY, "One tone": BLUE, "A collision": VERMILION}


def sparse_figures() -> list[Any]:
    curves = [_crossover("sparse_here"), _crossover("sparse_recorded")]
    rows = [_buckets(), _tones()], [_stages(), *curves]
    for plot in (plot for plots in rows for plot in plots):
        plot.toolbar.autohide, plot.toolbar_inner, plot.min_border_left = True, True, 55
        plot.min_border_right, plot.toolbar.styles = 20, {"background": "var(--jp-layout-color1)"}
    return [row(*plots, sizing_mode="stretch_width") for plots in rows]


def _titled(name: str, plot: Any) -> Any:
    plot.title = Title(text=" ", name=f"{name}_title", text_font=FONT, text_font_size="12px")
    return plot


def _panel(name: str, x_label: str, y_label: str) -> Any:
    plot = blank_figure(name, _HEIGHT, (x_label, y_label))
    plot.xaxis.formatter = NumeralTickFormatter(format="0,0")
    plot.xaxis.ticker.desired_num_ticks = 4
    return _titled(name, plot)


def _crossover(name: str) -> Any:
    plot = curves_figure(name, list(no_curves()), ("Tones, k", "Time (ms)"), height=_HEIGHT)
    # The plot is too narrow for the labels "10,000" and "100,000" side by side.
    plot.xaxis.formatter = NumeralTickFormatter(format="0.[0]a")
    return _titled(name, plot)


def _buckets() -> Any:
    plot = _panel("sparse_buckets", "Bucket", "Size")
    for text, colour in _BUCKET_KINDS.items():
        columns = source(f"sparse_{text}", "x", "y")
        plot.segment("x", 0, "x", "y", source=columns, color=colour, alpha=0.6)
        size = 2 if colour == GREY else 5
        plot.scatter("x", "y", source=columns, color=colour, size=size, legend_label=text)
    legend_above(plot, plot.legend[0])
    return plot


def _tones() -> Any:
    plot = _panel("sparse_tones", "Bin", "Amplitude")
    looks: dict[str, Any] = {
        "Put in": {"line_color": GREY, "fill_color": None, "size": 7, "line_alpha": 0.6},
        "Found": {"color": BLUE, "size": 3},
        "Missed": {"color": VERMILION, "size": 8, "marker": "x", "line_width": 1.5},
    }
    for text, look in looks.items():
        plot.scatter("x", "y", source=source(f"sparse_{text}", "x", "y"), legend_label=text, **look)
    legend_above(plot, plot.legend[0])
    return plot


def _stages() -> Any:
    stages = FactorRange(factors=[" "], name="sparse_stages_y")
    plot = blank_figure("sparse_stages", _HEIGHT, ("Time (ms)", ""), y_range=stages)
    columns = source("sparse_stages", "stage", "ms", "colour")
    plot.hbar(y="stage", right="ms", height=0.7, color="colour", source=columns)
    plot.ygrid.visible, plot.xaxis.ticker.desired_num_ticks = False, 3
    return _titled("sparse_stages", plot)


def trial_frame(trial: Trial) -> Frame:
    return _buckets_frame(trial) | _tones_frame(trial) | _stages_frame(trial)


def _points(x: Any, y: Any) -> dict[str, Any]:
    """Add a point far out of view, because a legend shows no marker for an empty data source."""
    return data(x=np.append(x, -1e12), y=np.append(y, 0))


def _buckets_frame(trial: Trial) -> Frame:
    """Show the buckets around the one that holds the most tones."""
    size = len(trial.buckets)
    count = min(size, _SHOWN_BUCKETS)
    shown = np.clip(trial.tone_counts.argmax() - count // 2, 0, size - count) + np.arange(count)
    frame: Frame = {
        "sparse_buckets_x": span(shown[0] - 3.0, shown[-1] + 3.0),
        "sparse_buckets_y": span(0, 1.08 * float(trial.buckets[shown].max())),
        "sparse_buckets_title": {"text": f"{count} of the first pass's {size:,} buckets"},
    }
    for crowd, text in enumerate(_BUCKET_KINDS):
        these = shown[np.minimum(trial.tone_counts[shown], 2) == crowd]
        frame[f"sparse_{text}"] = _points(these, trial.buckets[these])
    return frame


def _tones_frame(trial: Trial) -> Frame:
    groups = {"Put in": trial.truth, "Found": trial.found, "Missed": trial.truth[trial.is_missed]}
    low, high = map(float, trial.truth["bin"][[0, -1]])
    margin = 0.02 * (high - low) + 2
    return {
        f"sparse_{text}": _points(tones["bin"], abs(tones["amplitude"]))
        for text, tones in groups.items()
    } | {
        "sparse_tones_x": span(low - margin, high + margin),
        "sparse_tones_y": span(0, 1.08 * float(abs(trial.found["amplitude"]).max(initial=1))),
        "sparse_tones_title": {"text": "The tones"},
    }


def ms_text(ms: float) -> str:
    return f"{ms:,.0f}" if ms >= 10 else f"{ms:.2f}"


def _stages_frame(trial: Trial) -> Frame:
    stages = {**trial.result.seconds, "dense": sum(trial.dense.seconds.values())}
    seconds = {f"{stage} {ms_text(1e3 * each)}": each for stage, each in stages.items()}
    times, own = 1e3 * np.array(list(seconds.values())), len(seconds) - 1
    colours = [BLUE if trial.result.method == "sparse" else VERMILION] * own + [GREEN]
    return {
        "sparse_stages_y": {"factors": list(seconds)[::-1]},
        "sparse_stages": data(stage=list(seconds), ms=times, colour=colours),
        "sparse_stages_x": span(0, 1.05 * float(times.max())),
        "sparse_stages_title": {"text": f'The stages of "{trial.result.method}"'},
    }


def crossover_frame(where: str, title: str, curves: Curves) -> Frame:
    """`where` is "here" or "recorded"."""
    name = f"sparse_{where}"
    return curves_frame(name, curves) | {f"{name}_title": {"text": title}}
