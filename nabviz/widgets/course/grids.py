"""Lesson 1's widgets."""

import math
from pathlib import Path
from typing import Any, ClassVar

from nabviz.lessons import grids
from nabviz.lessons.listings import listing
from nabviz.plots.course import grids as plots
from nabviz.plots.course.curves import curves_frame
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.course.demo import Demo

_KERNELS = Path(grids.__file__).parent
_Controls = dict[str, tuple[Any, ...]]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (int(number) != 1)}"


class Card(Demo):
    name, experiment = "card", grids.CARD
    controls: ClassVar[_Controls] = {"blocks": ("Blocks", 20)}

    def build(self) -> list[Any]:
        self._view = BokehView(plots.cells_figure("card", 270, "blocks"))
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        self._view.show(plots.card_frame(values["blocks_run"]))
        count, each, seconds = values["multiprocessors"], values["cores_each"], values["seconds"]
        cores = f"{each} float32 cores ({count * each:,} in all)" if each else "its own cores"
        unknown = " nabviz does not know how many cores that means." * (not each)
        return (
            f"{_count(positions['blocks'], 'block')} of {values['threads']:,} threads used "
            f"{(values['blocks_run'] > 0).sum()} of the {count} multiprocessors and took "
            f"{seconds * 1e3:.2f} ms, {seconds / values['one_block_seconds']:.1f}"
            f" times as long as one block. Each multiprocessor has {cores}, "
            f"{values['shared_bytes_each'] / 2**10:.0f} KiB of shared memory and room for "
            f"{values['threads_each']:,} threads. They share {values['memory_bytes'] / 2**30:.0f} "
            f"GiB of memory behind {values['cache_bytes'] / 2**20:.3g} MiB of cache. The compute "
            f"capability is {values['capability']}.{unknown}"
        )

    def source(self, **positions: Any) -> str:
        return listing(_KERNELS / "card.cu")


class Addition(Demo):
    name, experiment = "addition", grids.ADDITION
    controls: ClassVar[_Controls] = {
        "blocks": ("Blocks", 5),
        "threads": ("Threads", 10),
        "variant": ("Kernel", "No check"),
    }

    def build(self) -> list[Any]:
        self._view = BokehView(plots.cells_figure("addition", 300, "element", "block", "thread"))
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        n, written = values["n"], values["block"] >= 0
        self._view.show(plots.addition_frame(n, values["block"], values["thread"]))
        blocks, threads = positions["blocks"], positions["threads"]
        done, beyond, launched = written[:n].sum(), written[n:].sum(), blocks * threads
        said = f"{_count(blocks, 'block')} of {_count(threads, 'thread')} wrote "
        if done < n:
            return f"{said}{done} of the {n} elements. From element {done} on, c is untouched."
        said += f"all {n} elements"
        if beyond:
            return (
                f"{said}, and {beyond} more past the end. That memory was set aside here; in a "
                "real program it could be another array."
            )
        if launched < n:
            return f"{said}, in strides of {launched}: up to {math.ceil(n / launched)} a thread."
        spare = f", and {_count(launched - n, 'thread')} did nothing" if launched > n else ""
        return f"{said}{spare}."

    def source(self, **positions: Any) -> str:
        return listing(_KERNELS / "addition.cu", grids.ADDERS[positions["variant"]])


class GridSize(Demo):
    name, experiment = "grid_size", grids.GRID_SIZE
    _LABELS = tuple(f"Blocks of {threads:,}" for threads in grids.BLOCK_SIZES)

    def build(self) -> list[Any]:
        axes = "Threads in the grid", "Read and written (GB/s)"
        ticks = [1024 * 16**k for k in range(5)]
        self._view = BokehView(plots.sweep_figure("grid_size", self._LABELS, axes, ticks))
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        rates, n = values["bytes_per_second"] / 1e9, values["n"]
        curves = {
            text: (threads * values["blocks"], rate)
            for text, threads, rate in zip(self._LABELS, values["threads"], rates, strict=True)
        }
        self._view.show(curves_frame("grid_size", curves))
        if math.isnan(rates.max()):
            return f"Three arrays of {n:,} floats do not fit in the card's free memory."
        return (
            f"The same {n:,} additions run at anything from {rates.min():,.0f} to "
            f"{rates.max():,.0f} GB/s. The card holds {values['resident_threads']:,} threads at "
            "once."
        )

    def source(self, **positions: Any) -> str:
        return listing(_KERNELS / "addition.cu", "add")


class Warps(Demo):
    name, experiment = "warps", grids.WARPS
    controls: ClassVar[_Controls] = {"run": ("Run of threads", 64, grids.RUNS)}

    def build(self) -> list[Any]:
        self._lanes = BokehView(plots.cells_figure("warps", 250, "thread", "active"))
        axes, labels = ("Run of threads", "Time (ms)"), ["Measured", "Shown above"]
        self._times = BokehView(
            plots.sweep_figure("warps", labels, axes, grids.RUNS, log="x", height=190)
        )
        return [self._lanes, self._times]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        k, times = grids.RUNS.index(positions["run"]), values["seconds"] * 1e3
        self._lanes.show(plots.warps_frame(values["side"][k], values["together"][k]))
        curves = {"Measured": (grids.RUNS, times), "Shown above": ([grids.RUNS[k]], [times[k]])}
        self._times.show(curves_frame("warps", curves, log="x"))
        split = values["together"][k][::32] != 2**32 - 1
        return (
            f"The branch splits {split.sum()} of a block's {len(split)} warps. The kernel took "
            f"{times[k]:.2f} ms, {times[k] / times[-1]:.2f} times as long as with a run of "
            f"{grids.RUNS[-1]}."
        )

    def source(self, **positions: Any) -> str:
        return listing(_KERNELS / "warps.cu")


class Dimensions(Demo):
    name, experiment = "dimensions", grids.DIMENSIONS
    controls: ClassVar[_Controls] = {"shape": ("Threads in a block", "8 × 8")}

    def build(self) -> list[Any]:
        self._view = BokehView(plots.cells_figure("dimensions", 330, "block", "thread", font=10))
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        block, grid = values["block"], values["grid"]
        self._view.show(plots.dimensions_frame(block, values["thread"]))
        size, blocks = (
            " × ".join(map(str, each)) for each in (block.shape[::-1][: len(grid)], grid)
        )
        launched = grid.prod() * values["threads"].prod()
        return (
            f"{'An image' if len(grid) == 2 else 'A volume'} of {size} needs a grid of {blocks} "
            f"blocks. Of its {launched:,} threads, {launched - (block >= 0).sum()} fall outside "
            "and do nothing."
        )

    def source(self, **positions: Any) -> str:
        name = "sign_image" if positions["shape"].count("×") == 1 else "sign_volume"
        return listing(_KERNELS / "dimensions.cu", name)


DEMOS = (Card, Addition, GridSize, Warps, Dimensions)
