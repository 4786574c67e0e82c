"""One look for every figure."""

from typing import Any

from bokeh.models import BoxZoomTool, ColumnDataSource
from bokeh.models.annotations.legends import ColorBar
from bokeh.plotting import figure

#: New property values by model name. A source's columns go under "data".
Frame = dict[str, dict[str, Any]]

# Okabe and Ito's colour-blind-safe set, with a blue that also shows on a dark theme.
BLUE, VERMILION, GREEN, PURPLE, GREY = "#2B8CCE", "#D55E00", "#009E73", "#CC79A7", "#888888"
FONT = "system-ui, sans-serif"
#: For text glyphs, which would take a bare font name for a column's.
TEXT: dict[str, Any] = {"text_font": {"value": FONT}, "text_font_size": "12px"}


def blank_figure(height: int, y_label: str, **options: Any) -> Any:
    """The view recolours its background and its axes' text to match the page."""
    zoom = BoxZoomTool(dimensions="auto")
    plot: Any = figure(
        height=height,
        sizing_mode="stretch_width",
        tools=[zoom, "xpan", "xwheel_zoom", "reset", "save"],
        active_drag=zoom,
        y_axis_label=y_label,
        outline_line_color=GREY,
        outline_line_alpha=0.5,
        min_border_left=70,
        **options,
    )
    plot.toolbar.logo = None
    plot.grid.grid_line_color, plot.grid.grid_line_alpha = GREY, 0.15
    plot.axis.axis_line_color = plot.axis.minor_tick_line_color = None
    plot.axis.major_tick_line_color = GREY
    plot.axis.major_tick_in, plot.axis.major_tick_out = 0, 4
    plot.axis.axis_label_text_font = plot.axis.major_label_text_font = FONT
    plot.axis.axis_label_text_font_style, plot.axis.axis_label_text_font_size = "normal", "12px"
    return plot


def colour_bar(plot: Any, colours: Any, title: str, **options: Any) -> Any:
    fonts = {f"{part}_text_font": FONT for part in ("title", "major_label")}
    style: Any = {"title_text_font_style": "normal", "title_text_font_size": "12px"} | fonts
    bar = ColorBar(color_mapper=colours, title=title, width=10, padding=2, **style | options)
    plot.add_layout(bar, "right")
    return bar


def source(name: str, *columns: str) -> ColumnDataSource:
    return ColumnDataSource({column: [] for column in columns}, name=name)


def span(low: float, high: float) -> dict[str, float]:
    """A range's properties, such that Reset returns to it."""
    return {"start": low, "end": high, "reset_start": low, "reset_end": high}
