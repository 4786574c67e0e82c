"""Lesson 1's widgets."""

import math
from typing import Any

from nabviz.course import grids
from nabviz.course.demo import Demo, Drawn, Values
from nabviz.course.grids import plots
from nabviz.ui.plots.curves import curves_figure, curves_frame, ring
from nabviz.ui.plots.frames import data
from nabviz.ui.widgets.explorer import At, Control
from nabviz.wording import counted


class Card(Demo):
    experiment, controls = grids.CARD, (Control("blocks", "Blocks", 20),)

    def figures(self) -> list[Any]:
        return [plots.cells_figure("card", 240)]

    def draw(self, values: Values, at: At) -> Drawn:
        count, each, seconds = values["multiprocessors"], values["cores_each"], values["seconds"]
        cores = f"{each} float32 cores ({count * each:,} in all)" if each else "its own cores"
        unknown = "" if each else " nabviz does not know how many cores that means."
        return plots.card_frame(values["blocks_run"]), (
            f"{counted(at.blocks, 'block')} of {values['threads']:,} threads used "
            f"{(values['blocks_run'] > 0).sum()} of the {count} multiprocessors and took "
            f"{seconds * 1e3:.2f} ms, {seconds / values['one_block_seconds']:.1f}"
            f" times as long as one block. Each multiprocessor has {cores}, room for "
            f"{values['threads_each']:,} threads and {values['shared_bytes_each'] / 2**10:.0f} KiB "
            f"of fast “shared” memory. The card has {values['memory_bytes'] / 2**30:.0f} GiB of "
            f"memory behind {values['cache_bytes'] / 2**20:.3g} MiB of cache. Its design's "
            f"version, or compute capability, is {values['capability']}.{unknown}"
        )

    @classmethod
    def source(cls, at: At) -> str:
        return cls.kernels("card.cu", "work")


class Addition(Demo):
    experiment = grids.ADDITION
    controls = (
        Control("blocks", "Blocks", 5),
        Control("threads", "Threads", 10),
        Control("variant", "Kernel", "No check"),
    )

    def figures(self) -> list[Any]:
        return [plots.cells_figure("addition", 280)]

    def draw(self, values: Values, at: At) -> Drawn:
        n, written = values["n"], values["block"] >= 0
        done, beyond, launched = written[:n].sum(), written[n:].sum(), at.blocks * at.threads
        wrote = f"all {n} elements"
        if done < n:
            wrote = f"{done} of the {n} elements. From element {done} on, c is untouched"
        elif beyond:
            wrote += f", and {beyond} more past the end, where another array could be"
        elif launched < n:
            wrote += f", in strides of {launched}: up to {math.ceil(n / launched)} a thread"
        elif launched > n:
            wrote += f", and {counted(launched - n, 'thread')} did nothing"
        said = f"{counted(at.blocks, 'block')} of {counted(at.threads, 'thread')} wrote {wrote}."
        return plots.addition_frame(n, values["block"], values["thread"]), said

    @classmethod
    def source(cls, at: At) -> str:
        return cls.kernels("addition.cu", grids.ADDERS[at.variant])


class GridSize(Demo):
    experiment = grids.GRID_SIZE
    _LABELS = tuple(f"Blocks of {threads:,}" for threads in grids.BLOCK_SIZES)

    def figures(self) -> list[Any]:
        axes, ticks = (
            ("Threads in the grid", "Read and written (GB/s)"),
            [2**10, 2**14, 2**18, 2**24],
        )
        return [curves_figure(self.name, self._LABELS, axes, ticks=ticks)]

    def draw(self, values: Values, at: At) -> Drawn:
        rates, n = values["bytes_per_second"] / 1e9, values["n"]
        curves = {
            text: (threads * values["blocks"], rate)
            for text, threads, rate in zip(self._LABELS, values["threads"], rates, strict=True)
        }
        frame = curves_frame(self.name, curves)
        if math.isnan(rates.max()):
            return frame, f"Three arrays of {n:,} floats do not fit in the card's free memory."
        return frame, (
            f"The same {n:,} additions run at anything from {rates.min():,.0f} to "
            f"{rates.max():,.0f} GB/s. The card holds {values['resident_threads']:,} threads at "
            "once."
        )

    @classmethod
    def source(cls, at: At) -> str:
        return cls.kernels("addition.cu", "add")


class Warps(Demo):
    experiment, controls = grids.WARPS, (Control("run", "Run of threads", 64, grids.RUNS),)

    def figures(self) -> list[Any]:
        axes, ticks = ("Run of threads", "Time (ms)"), [2**k for k in range(8)]
        times = curves_figure("runs", ["Time"], axes, ticks=ticks, log="x", height=170)
        ring(times, "runs")
        return [plots.cells_figure("warps", 250), times]

    def draw(self, values: Values, at: At) -> Drawn:
        k, times = grids.RUNS.index(at.run), values["seconds"] * 1e3
        frame = plots.warps_frame(values["side"][k], values["together"][k])
        frame |= curves_frame("runs", {"Time": (grids.RUNS, times)}, log="x")
        split = values["together"][k][::32] != 2**32 - 1
        return frame | {"runs_chosen": data(x=[at.run], y=times[[k]])}, (
            f"The branch splits {split.sum()} of a block's {len(split)} warps. The kernel took "
            f"{times[k]:.2f} ms, {times[k] / times[-1]:.2f} times as long as with a run of "
            f"{grids.RUNS[-1]}."
        )

    @classmethod
    def source(cls, at: At) -> str:
        return cls.kernels("warps.cu")


class Dimensions(Demo):
    experiment, controls = grids.DIMENSIONS, (Control("shape", "Threads in a block", "8 × 8"),)

    def figures(self) -> list[Any]:
        return [plots.cells_figure("dimensions", 300)]

    def draw(self, values: Values, at: At) -> Drawn:
        block, grid = values["block"], values["grid"]
        size, blocks = (
            " × ".join(map(str, each)) for each in (block.shape[::-1][: len(grid)], grid)
        )
        launched = grid.prod() * values["threads"].prod()
        return plots.dimensions_frame(block, values["thread"]), (
            f"{'An image' if len(grid) == 2 else 'A volume'} of {size} needs a grid of {blocks} "
            f"blocks. Of its {launched:,} threads, {launched - (block >= 0).sum()} fall outside "
            "and do nothing."
        )

    @classmethod
    def source(cls, at: At) -> str:
        is_flat = at.shape.count("×") == 1
        return cls.kernels("dimensions.cu", "sign_image" if is_flat else "sign_volume")


DEMOS = (Card, Addition, GridSize, Warps, Dimensions)
