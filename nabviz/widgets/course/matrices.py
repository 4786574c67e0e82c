"""Lesson 3's widgets."""

from typing import Any

import numpy as np

from nabviz.lessons import matrices
from nabviz.lessons.listings import listing
from nabviz.lessons.matrices import COPIES, FOLDER, SECTOR_FLOATS, WIDTHS
from nabviz.lessons.matrices.readings import crossover, roof
from nabviz.plots.course import matrices as plots
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.course.demo import Demo

_KERNEL = ("Source", "plain", ("plain", "tiled"))


def _source(operation: str, kernel: str) -> str:
    return listing(FOLDER / f"{kernel}.cu", f"{operation}_{kernel}")


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def _numpy(operation: str, cores: int) -> str:
    """Only products go to BLAS, which has threads."""
    return f"NumPy, with {cores} cores," if operation == "multiply" else "NumPy, on one core,"


class Blocks(Demo):
    name, experiment = "matrix_blocks", matrices.BLOCKS
    controls = {"operation": ("Operation", "add"), "size": ("n", 4096), "kernel": _KERNEL}  # noqa: RUF012

    def build(self) -> list[BokehView]:
        label, ticks = "Threads in a square block", [4, 16, 64, 256, 1024]
        self._view = BokehView(plots.times_figure(self.name, label, ticks, ["cuBLAS", "NumPy"]))
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        self._view.show(plots.times_frame(self.name, values["threads"], values))
        plain, tiled = (
            f"{_time(values[kernel].min())} ({values['threads'][values[kernel].argmin()]} threads)"
            for kernel in ("plain", "tiled")
        )
        return (
            f"At best, plain takes {plain} and tiled {tiled}. cuBLAS, which picks its own blocks, "
            f"takes {_time(values['cuBLAS'])}. {_numpy(positions['operation'], values['cores'])} "
            f"takes {_time(values['NumPy'])}."
        )

    def source(self, **positions: Any) -> str:
        return _source(positions["operation"], positions["kernel"])


class Shapes(Demo):
    name, experiment = "matrix_shapes", matrices.SHAPES
    controls = {"width": ("Block width", 2, WIDTHS)}  # noqa: RUF012

    def build(self) -> list[BokehView]:
        self._rates, self._warp = BokehView(plots.shapes_figure()), BokehView(plots.warp_figure())
        return [self._rates, self._warp]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        k, n = WIDTHS.index(width := positions["width"]), values["size"]
        self._rates.show(plots.shapes_frame(values["bytes_per_second"], k))
        self._warp.show(plots.warp_frame(values["rows"][k], values["columns"][k]))
        sectors = values["sectors"][k]
        return (
            f"Blocks {width} wide and {256 // width} high add {n} × {n} matrices at "
            f"{values['bytes_per_second'][k] / 1e9:,.0f} GB/s. Going by its indices, a warp "
            f"touches {sectors} sectors of each and uses {32 / (SECTOR_FLOATS * sectors):.0%} of "
            "their bytes."
        )

    def source(self, **positions: Any) -> str:
        return _source("add", "plain")


class Sizes(Demo):
    name, experiment = "matrix_sizes", matrices.SIZES
    controls = {  # noqa: RUF012
        "operation": ("Operation", "add"),
        "copies": ("Copies", "none", COPIES),
        "kernel": _KERNEL,
    }

    def build(self) -> list[BokehView]:
        ticks = [16, 64, 256, 1024, 4096]
        self._view = BokehView(plots.times_figure(self.name, "n, of n × n", ticks, ["NumPy"]))
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        copies, sizes = positions["copies"], values["sizes"]
        on_gpu = {v: values[v][COPIES.index(copies)] for v in ("plain", "tiled", "cuBLAS")}
        self._view.show(plots.times_frame(self.name, sizes, values | on_gpu))
        starts = {v: crossover(sizes, values["NumPy"], seconds) for v, seconds in on_gpu.items()}
        wins = [f"{v} wins from n = {n}" if n else f"{v} loses" for v, n in starts.items()]
        where = "the matrices on the card" if copies == "none" else f"{copies} copies both ways"
        return (
            f"Against {_numpy(positions['operation'], values['cores'])} and with {where}: "
            f"{', '.join(wins)}. Each time is what Python waits, launch included."
        )

    def source(self, **positions: Any) -> str:
        return _source(positions["operation"], positions["kernel"])


class Roofline(Demo):
    name, experiment = "roofline", matrices.ROOFLINE
    controls = {  # noqa: RUF012
        "counted": ("Bytes", "each matrix once", ("each matrix once", "every load")),
        "kernel": ("Kernel", "add", ("add", "plain", "tiled", "patches", "cuBLAS", "probe")),
    }

    def build(self) -> list[BokehView]:
        self._view = BokehView(plots.roofline_figure())
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        counted = "asked" if positions["counted"] == "every load" else "least"
        self._view.show(plots.roofline_frame(values, counted, positions["kernel"]))
        roofs = values["bandwidth"], values["peak"]
        if (kernel := positions["kernel"]) == "probe":
            return (
                "The roofs are the probe's most bytes a second and its most operations a second. "
                f"They meet at {roofs[1] / roofs[0]:.0f} operations per byte."
            )
        k = list(values["kernels"]).index(kernel)
        rate, per_byte = values["rates"][k], values[counted][k]
        said = f"{kernel} runs at {rate / 1e12:.3g} TFLOP/s."
        if np.isnan(per_byte):
            return f"{said} Its source is closed, so its loads cannot be counted."
        assumed = {
            "least": "each matrix crossed the memory bus once",
            "asked": "every load and store in its source went to memory",
        }
        return (
            f"{said} If {assumed[counted]}, it would do {per_byte:.3g} operations per byte, and be "
            f"at {rate / roof(per_byte, *roofs):.0%} of the roof there."
        )

    def source(self, **positions: Any) -> str:
        if (kernel := positions["kernel"]) == "probe":
            return listing(FOLDER / "probes.cu", "churn")
        if kernel == "cuBLAS":
            return "// cuBLAS's sgemm, in true float32. Its source is not published."
        return _source("add", "plain") if kernel == "add" else _source("multiply", kernel)


DEMOS = (Blocks, Shapes, Sizes, Roofline)
