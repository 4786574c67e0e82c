"""Lesson 3's widgets."""

from typing import Any

import numpy as np

from nabviz.course import matrices
from nabviz.course.demo import Demo, Drawn, Values
from nabviz.course.matrices import COPIES, SECTOR_FLOATS, WIDTHS, crossover, plots
from nabviz.ui.plots.curves import curves_figure, curves_frame, ring
from nabviz.ui.plots.frames import data
from nabviz.ui.widgets.explorer import At, Control
from nabviz.wording import duration

_VARIANTS = ("plain", "tiled", "cuBLAS", "NumPy")
_OPERATION = Control("operation", "Operation", "add")
_KERNEL = Control("kernel", "Show source of", "plain", _VARIANTS[:2])


def _numpy(operation: str, cores: int) -> str:
    """Say how many cores NumPy uses. Only products go to BLAS, which uses several."""
    return f"NumPy, with {cores} cores," if operation == "multiply" else "NumPy, on one core,"


class Blocks(Demo):
    experiment, controls = matrices.BLOCKS, (_OPERATION, Control("size", "n", 4096), _KERNEL)

    def figures(self) -> list[Any]:
        axes, ticks = ("Threads in a square block", "Time (µs)"), [4, 16, 64, 256, 1024]
        return [curves_figure(self.name, _VARIANTS, axes, ticks=ticks, dashed=_VARIANTS[2:])]

    def draw(self, values: Values, at: At) -> Drawn:
        frame = curves_frame(
            self.name, {v: (values["threads"], 1e6 * values[v]) for v in _VARIANTS}
        )
        plain, tiled = (
            f"{duration(values[v].min())} ({values['threads'][values[v].argmin()]} threads)"
            for v in _VARIANTS[:2]
        )
        return frame, (
            f"At best, plain takes {plain} and tiled {tiled}. cuBLAS, which picks its own blocks, "
            f"takes {duration(values['cuBLAS'])}. {_numpy(at.operation, values['cores'])} "
            f"takes {duration(values['NumPy'])}."
        )

    @classmethod
    def source(cls, at: At) -> str:
        return cls.kernels(f"{at.kernel}.cu", f"{at.operation}_{at.kernel}")


class Shapes(Demo):
    experiment = matrices.SHAPES
    controls = (Control("width", "Block width", 2, WIDTHS),)

    def figures(self) -> list[Any]:
        axes = ("Width of a block of 256 threads", "Useful rate (GB/s)")
        rates = curves_figure("shapes", ["add"], axes, ticks=WIDTHS, log="x", height=190)
        ring(rates, "shapes")
        return [rates, plots.warp_figure()]

    def draw(self, values: Values, at: At) -> Drawn:
        k, n, rates = WIDTHS.index(at.width), values["size"], values["bytes_per_second"] / 1e9
        frame = curves_frame("shapes", {"add": (WIDTHS, rates)}, log="x")
        frame["shapes_chosen"] = data(x=[at.width], y=rates[[k]])
        frame |= plots.warp_frame(values["rows"][k], values["columns"][k])
        sectors = values["sectors"][k]
        return frame, (
            f"Blocks {at.width} wide and {256 // at.width} high add {n} × {n} matrices at "
            f"{rates[k]:,.0f} GB/s. Going by its indices, a warp touches {sectors} sectors of each "
            f"and uses {32 / (SECTOR_FLOATS * sectors):.0%} of their bytes."
        )

    @classmethod
    def source(cls, at: At) -> str:
        return cls.kernels("plain.cu", "add_plain")


class Sizes(Demo):
    experiment = matrices.SIZES
    controls = (_OPERATION, Control("copies", "Copies", "none", COPIES), _KERNEL)

    def figures(self) -> list[Any]:
        axes, ticks = ("n, of n × n", "Time (µs)"), [16, 64, 256, 1024, 4096]
        return [curves_figure(self.name, _VARIANTS, axes, ticks=ticks, dashed=["NumPy"])]

    def draw(self, values: Values, at: At) -> Drawn:
        copies, sizes = at.copies, values["sizes"]
        on_gpu = {v: values[v][COPIES.index(copies)] for v in _VARIANTS[:3]}
        frame = curves_frame(self.name, {v: (sizes, 1e6 * (values | on_gpu)[v]) for v in _VARIANTS})
        starts = {v: crossover(sizes, values["NumPy"], seconds) for v, seconds in on_gpu.items()}
        wins = [f"{v} wins from n = {n}" if n else f"{v} loses" for v, n in starts.items()]
        where = "the matrices on the card" if copies == "none" else f"{copies} copies both ways"
        return frame, (
            f"Against {_numpy(at.operation, values['cores'])} and with {where}: "
            f"{', '.join(wins)}. Each time is what Python waits, launch included."
        )

    @classmethod
    def source(cls, at: At) -> str:
        return cls.kernels(f"{at.kernel}.cu", f"{at.operation}_{at.kernel}")


class Roofline(Demo):
    experiment = matrices.ROOFLINE
    controls = (
        Control("counted", "Bytes", "each matrix once", ("each matrix once", "every load")),
        Control("kernel", "Kernel", "add", ("add", "plain", "tiled", "patches", "cuBLAS", "probe")),
    )

    def figures(self) -> list[Any]:
        return [plots.roofline_figure()]

    def draw(self, values: Values, at: At) -> Drawn:
        counted = "asked" if at.counted == "every load" else "least"
        frame = plots.roofline_frame(values, counted, at.kernel)
        bandwidth, peak = values["bandwidth"], values["peak"]
        kernel = at.kernel
        if kernel == "probe":
            return frame, (
                "The roofs are the probe's highest rates, in bytes and in operations a second. "
                f"They meet at {peak / bandwidth:.0f} operations per byte."
            )
        k = list(values["kernels"]).index(kernel)
        rate, per_byte = values["rates"][k], values[counted][k]
        said = f"{kernel} runs at {rate / 1e12:.3g} TFLOP/s."
        if np.isnan(per_byte):
            return frame, f"{said} Its source is closed, so its loads cannot be counted."
        assumed = {
            "least": "each matrix went to or from memory once",
            "asked": "every load and store in its source went to memory",
        }
        return frame, (
            f"{said} If {assumed[counted]}, it would do {per_byte:.3g} operations per byte, and be "
            f"at {rate / min(per_byte * bandwidth, peak):.0%} of the roof there."
        )

    @classmethod
    def source(cls, at: At) -> str:
        kernel = at.kernel
        if kernel == "probe":
            return cls.kernels("probes.cu", "churn")
        if kernel == "cuBLAS":
            return "// cuBLAS's sgemm, in true float32. Its source is not published."
        if kernel == "add":
            return cls.kernels("plain.cu", "add_plain")
        return cls.kernels(f"{kernel}.cu", f"multiply_{kernel}")


DEMOS = (Blocks, Shapes, Sizes, Roofline)
