"""One look for every figure, and the parts that figures are made of."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bokeh.models import (
    BasicTickFormatter,
    BoxZoomTool,
    ColumnDataSource,
    CustomJSTicker,
    HoverTool,
    Range1d,
)
from bokeh.models.annotations.legends import ColorBar
from bokeh.plotting import figure

# Okabe and Ito's colour-blind-safe set, with a blue that also shows on a dark theme.
BLUE, VERMILION, GREEN, PURPLE, GREY = "#2B8CCE", "#D55E00", "#009E73", "#CC79A7", "#888888"
FONT = "system-ui, sans-serif"
#: The style of text glyphs. Bokeh would read a bare font name as the name of a column.
TEXT: dict[str, Any] = {"text_font": {"value": FONT}, "text_font_size": "12px"}
#: The JavaScript that defines `adjustPlots`. Every page that shows the figures includes it.
ADJUSTMENTS = Path(__file__).with_name("adjust.js").read_text("utf-8")

#: How many characters fit in one row of a legend, when the plot is beside its source code. The
#: symbol of each entry counts as six characters.
_LEGEND_WIDTH = 60
#: The fraction of a lane's height that the bars of a timeline fill.
LANE_FILL = 0.84


def blank_figure(
    name: str,
    height: int,
    axes: tuple[str, str] = ("", ""),
    *,
    log: str = "",
    zooms: bool = True,
    **options: Any,
) -> Any:
    """Make an empty figure that is named `<name>_plot`.

    Its ranges are named `<name>_x` and `<name>_y`, and its axes `<name>_x_axis` and
    `<name>_y_axis`. `axes` are the labels, and `log` names the logarithmic axes. The view changes
    the colours of the background and of the axes' text to match the page.
    """
    for axis, text in zip("xy", axes, strict=True):
        low, high = (1, 10) if axis in log else (0, 1)
        options.setdefault(f"{axis}_range", Range1d(start=low, end=high, name=f"{name}_{axis}"))
        options[f"{axis}_axis_label"] = text or None
        options[f"{axis}_axis_type"] = "log" if axis in log else "auto"
    options.setdefault("min_border_left", 70)
    zoom = BoxZoomTool(dimensions="auto")
    plot: Any = figure(
        name=f"{name}_plot",
        height=height,
        sizing_mode="stretch_width",
        tools=[zoom, "xpan", "xwheel_zoom", "reset", "save"] if zooms else [],
        active_drag=zoom if zooms else None,
        toolbar_location="right" if zooms else None,
        outline_line_color=GREY,
        outline_line_alpha=0.5,
        **options,
    )
    plot.xaxis.name, plot.yaxis.name = f"{name}_x_axis", f"{name}_y_axis"
    for formatter in plot.select(BasicTickFormatter):
        formatter.power_limit_high = 10  # Otherwise 100,000 counts would be written as 1.000e+5.
        formatter.power_limit_low = -7  # And 0.0005 V would be 5.000e-4.
    plot.toolbar.logo = None
    plot.grid.grid_line_color, plot.grid.grid_line_alpha = GREY, 0.15
    plot.axis.axis_line_color = plot.axis.minor_tick_line_color = None
    plot.axis.major_tick_line_color = GREY
    plot.axis.major_tick_in, plot.axis.major_tick_out = 0, 4
    plot.axis.axis_label_text_font = plot.axis.major_label_text_font = FONT
    plot.axis.axis_label_text_font_style, plot.axis.axis_label_text_font_size = "normal", "12px"
    return plot


def diagram(name: str, height: int, **options: Any) -> Any:
    """Make a figure with no axes and no zoom."""
    options.setdefault("min_border_left", 2)
    plot = blank_figure(name, height, zooms=False, **options)
    plot.outline_line_color, plot.axis.visible, plot.grid.visible = None, False, False
    return plot


def lanes_figure(
    name: str, height: int, axes: tuple[str, str], lanes: Sequence[str], **options: Any
) -> Any:
    """Make a timeline. Lane k is centred on y = k, and lane 0 is at the top."""
    plot = blank_figure(name, height, axes, y_range=(len(lanes) - 0.5, -0.5), **options)
    plot.select(BoxZoomTool).dimensions = "width"  # A zoom in y would hide lanes.
    plot.yaxis.ticker = list(range(len(lanes)))
    plot.yaxis.major_label_overrides = dict(enumerate(lanes))
    plot.yaxis.major_tick_line_color = None
    plot.ygrid.ticker = [lane + 0.5 for lane in range(len(lanes) - 1)]
    plot.ygrid.grid_line_alpha = 0.4
    return plot


def log_ticker() -> CustomJSTicker:
    """Make ticks for a log axis. A report cannot use them, as its page forbids code from text."""
    return CustomJSTicker(major_code=Path(__file__).with_name("log_ticks.js").read_text("utf-8"))


def hover(plot: Any, tips: Any, *drawn: Any) -> None:
    plot.add_tools(
        HoverTool(renderers=list(drawn), tooltips=tips, point_policy="follow_mouse", visible=False)
    )


def write(plot: Any, data: Any, align: str, **options: Any) -> None:
    """Write the column "text" of `data` at its "x" and "y", in the text colour of the page."""
    look = TEXT | {"text_align": align, "text_baseline": "middle"} | options
    plot.text("x", "y", "text", source=data, **look).glyph.tags = ["ink"]


def annotate(
    plot: Any,
    data: Any,
    colour: str,
    text: Any = "text",
    at: Any = ("x", "y"),
    **options: Any,
) -> None:
    """Put labels beside the points in the columns `at`. List the most important first.

    The browser keeps each label inside the plot, and hides one that would cover an earlier one.
    """
    plot.text(*at, text, source=data, color=colour, **TEXT | options).glyph.tags = ["label"]


def legend_above(plot: Any, legend: Any) -> None:
    sizes = [len(item.label.value) + 6 for item in legend.items]
    fits_a_row = sum(sizes) <= _LEGEND_WIDTH
    columns = len(sizes) if fits_a_row else max(_LEGEND_WIDTH // max(sizes), 2)
    legend.update(ncols=columns, location="left", border_line_color=None, click_policy="hide")
    legend.update(label_text_font=FONT, label_text_font_size="11px")
    legend.update(padding=0, margin=2, label_standoff=4, glyph_height=16, label_height=16)
    legend.spacing = 10 if fits_a_row else 4  # This is also the space between rows.
    plot.min_border_top = 6 + 20 * -(-len(sizes) // columns)
    plot.add_layout(legend, "above")


def colour_bar(plot: Any, colours: Any, title: str, **options: Any) -> Any:
    fonts = {f"{part}_text_font": FONT for part in ("title", "major_label")}
    style: Any = {"title_text_font_style": "normal", "title_text_font_size": "12px"} | fonts
    bar = ColorBar(color_mapper=colours, title=title, width=10, padding=2, **style | options)
    plot.add_layout(bar, "right")
    return bar


def source(name: str, *columns: str) -> ColumnDataSource:
    return ColumnDataSource({column: [] for column in columns}, name=name)
