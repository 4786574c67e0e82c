"""Lesson 5's widgets: scans and a sort step by step, and every variant against the clock."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from nabviz import primitives
from nabviz.lessons import scans
from nabviz.lessons.listings import listing
from nabviz.lessons.scans import BUSY, IDLE, METHODS, NAIVE, WAYS
from nabviz.plots.course import scans as pictures
from nabviz.plots.course.curves import curves_frame
from nabviz.plots.course.scans import Row, two_to
from nabviz.plots.style import BLUE, GREY, VERMILION
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.course.demo import Demo

_HERE, _PRIMITIVES = Path(scans.__file__).parent, Path(primitives.__file__).parent
_SWEEPS = {NAIVE: ["naive_step"], IDLE: ["up_idle", "down_idle"], BUSY: ["up_busy", "down_busy"]}
#: Of each power of two, in the order of a race's columns.
_OFFSETS = ("2ᵏ − 1", "2ᵏ", "2ᵏ + 1")
_NO_ROOM = "This card has too little free memory for that length."


def _time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g}\u00a0{unit}"


class ScanSteps(Demo):
    name, experiment = "scan_steps", scans.SCAN_STEPS
    controls: ClassVar = {
        "method": ("Method", NAIVE),
        "length": ("Length", 16),
        "launches": ("Launches so far", 1, range(10)),
    }

    def build(self) -> Sequence[Any]:
        self._view = BokehView(pictures.rows_figure(self.name, 440))
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        given, start, titles = values["input"], values["start"], values["titles"]
        rows = [
            Row("input", given, [GREY] * len(given)),
            Row("moved" if positions["method"] == NAIVE else "padded", start, [GREY] * len(start)),
        ]
        for k, title in enumerate(titles.tolist()):
            writers, sources = values["writers"][k].tolist(), values["sources"][k].tolist()
            colours = [
                GREY if writer < 0 else BLUE if min(pair) >= 0 else VERMILION
                for writer, pair in zip(writers, sources, strict=True)
            ]
            arrows = [(j, i, colours[i]) for i, pair in enumerate(sources) for j in pair if j >= 0]
            working = [thread in writers for thread in range(values["threads"][k])]
            rows.append(Row(title, values["states"][k], colours, arrows, working))
        done = min(positions["launches"], len(titles))
        self._view.show(pictures.rows_frame(self.name, rows, 2 + done))
        additions = sum(list(row.colours).count(BLUE) for row in rows[: 2 + done])
        threads = [works for row in rows[: 2 + done] for works in row.working]
        return (
            f"After {done} of {len(titles)} launches: {additions} additions (blue; orange is only "
            f"stored), and {len(threads)} threads, of which {threads.count(False)} idle (hollow)."
        )

    def source(self, **positions: Any) -> str:
        return listing(_HERE / "sweeps.cu", *_SWEEPS[positions["method"]])


class ScanLaunches(Demo):
    name, experiment = "scan_launches", scans.SCAN_LAUNCHES
    controls: ClassVar = {"power": ("Length: 2 to the", 24)}

    def build(self) -> Sequence[Any]:
        self._view = BokehView(pictures.launches_figure(self.name, METHODS))
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        curves = {each: (np.arange(len(values[each])) + 1, values[each] * 1e6) for each in METHODS}
        self._view.show(curves_frame(self.name, curves, log=""))
        if np.isnan(values[NAIVE]).any():
            return _NO_ROOM
        return " ".join(
            f"{each}: {_time(values[each].sum())} in {len(values[each])} launches."
            for each in METHODS
        )

    def source(self, **positions: Any) -> str:
        return listing(_HERE / "sweeps.cu", "naive_step", "up_idle", "up_busy")


class ScanPowers(Demo):
    name, experiment = "scan_powers", scans.SCAN_POWERS

    def build(self) -> Sequence[Any]:
        self._views = [BokehView(f(WAYS)) for f in (pictures.powers_figure, pictures.costs_figure)]
        return self._views

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        frame = pictures.powers_frame(WAYS, values["cut"], values["error"], values["seconds"])
        self._views[0].show({"powers_cells": frame.pop("powers_cells")})
        self._views[1].show(frame)
        wrong = [
            f"{n:,} with {way}" for way, n in zip(WAYS, values["wrong_sums"], strict=True) if n
        ]
        return f"Wrong sums in a scan of {values['length']:,}: {'; '.join(wrong) or 'none'}."

    def source(self, **positions: Any) -> str:
        return listing(_HERE / "powers.cu", "two_to", "power_step")


class SplitSteps(Demo):
    name, experiment = "split_steps", scans.SPLIT_STEPS
    controls: ClassVar = {"passes": ("Passes so far", 1, range(4))}

    def build(self) -> Sequence[Any]:
        self._view = BokehView(pictures.rows_figure(self.name, 340))
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        def in_binary(keys: Sequence[int]) -> list[str]:
            return [f"{key}\n{key:03b}" for key in keys]

        rows = [Row("input", in_binary(values["input"]), [GREY] * len(values["input"]))]
        for bit, keys in enumerate(values["states"].tolist()):
            colours = [VERMILION if key >> bit & 1 else BLUE for key in keys]
            arrows = [(j, i, colours[i]) for i, j in enumerate(values["sources"][bit].tolist())]
            rows.append(Row(f"bit {bit}", in_binary(keys), colours, arrows))
        done = positions["passes"]
        self._view.show(pictures.rows_frame(self.name, rows, 1 + done))
        if not done:
            return "Keys of three bits, each in decimal and in binary."
        order = "their lowest bit", "their lowest two bits", "all three bits"
        return (
            f"Keys with a 0 in bit {done - 1} (blue) went before those with a 1 (orange). "
            f"They are now in order of {order[done - 1]}."
        )

    def source(self, **positions: Any) -> str:
        return listing(_HERE / "split.cu", "in_order", "mark_zeros", "split")


class _Race(Demo):
    """Variants against length. Those that are not nabviz's own kernels are dashed."""

    variants: ClassVar[Sequence[str]]
    #: How many of the first variants are nabviz's own kernels.
    own: ClassVar[int] = 2
    controls: ClassVar[dict[str, tuple[Any, ...]]] = {
        "largest": ("Up to 2 to the", 24),
        "lengths": ("Lengths", "2ᵏ", (*_OFFSETS[:2], "All")),
        "show": ("Time", "In all", ("In all", "Per element")),
    }

    def build(self) -> Sequence[Any]:
        dashed = self.variants[self.own :]
        self._view = BokehView(pictures.lengths_figure(self.name, self.variants, dashed))
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        chosen = positions["lengths"]
        columns = slice(None) if chosen == "All" else _OFFSETS.index(chosen)
        lengths = values["lengths"][:, columns].ravel()
        prefix = "graph " * (positions.get("launched") == "A CUDA graph")
        seconds = {
            each: values.get(prefix + each, values[each])[:, columns].ravel()
            for each in self.variants
        }
        in_all = positions["show"] == "In all"
        scale, unit = (1e6, "Time (µs)") if in_all else (1e9 / lengths, "Time per element (ns)")
        frame = curves_frame(self.name, {k: (lengths, v * scale) for k, v in seconds.items()})
        self._view.show(frame | {f"{self.name}_axis": {"axis_label": unit}})
        if not (measured := np.flatnonzero(np.isfinite(seconds[self.variants[0]]))).size:
            return _NO_ROOM
        last = int(lengths[measured[-1]])
        power = round(np.log2(last))
        length = two_to(power) + _OFFSETS[last - (1 << power) + 1].removeprefix("2ᵏ")
        times = " · ".join(f"{k}: {_time(v[measured[-1]])}" for k, v in seconds.items())
        return f"{length} int32. {times}"


class ScanTimes(_Race):
    name, experiment, variants, own = "scan_times", scans.SCAN_TIMES, scans.SCANS, 5
    controls: ClassVar = _Race.controls | {
        "lengths": ("Lengths", "2ᵏ", (*_OFFSETS, "All")),
        "launched": ("Launched by", "Python", ("Python", "A CUDA graph")),
        "kernel": ("Source", "Shared memory", ("Shared memory", "Look-back", "None")),
    }

    def source(self, **positions: Any) -> str:
        if positions["kernel"] == "Shared memory":
            return listing(_HERE / "tiles.cu", "scan_tiles", "add_earlier_tiles")
        return listing(_PRIMITIVES / "scan.cu") if positions["kernel"] == "Look-back" else ""


class CompactTimes(_Race):
    name, experiment, variants = "compact_times", scans.COMPACT_TIMES, scans.COMPACTIONS

    def source(self, **positions: Any) -> str:
        return listing(_HERE / "scatter.cu", "mark_kept", "scatter_kept")


class SortTimes(_Race):
    name, experiment, variants = "sort_times", scans.SORT_TIMES, scans.SORTS

    def source(self, **positions: Any) -> str:
        return listing(_PRIMITIVES / "radix_sort.cu")


DEMOS = (ScanSteps, ScanLaunches, ScanPowers, ScanTimes, CompactTimes, SplitSteps, SortTimes)
