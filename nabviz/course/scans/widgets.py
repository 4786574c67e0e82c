"""Lesson 5's widgets: scans and a sort step by step, and the timings of every variant."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from nabviz.course import scans
from nabviz.course.demo import Demo, Drawn, Values
from nabviz.course.listings import listing
from nabviz.course.scans import BUSY, IDLE, METHODS, NAIVE, WAYS, plots
from nabviz.course.scans.plots import Row
from nabviz.ui.plots.curves import curves_figure, curves_frame
from nabviz.ui.plots.frames import labels
from nabviz.ui.plots.style import BLUE, GREY, VERMILION
from nabviz.ui.widgets.explorer import At, Control
from nabviz.wording import duration, two_to

_SWEEPS = {NAIVE: ["naive_step"], IDLE: ["up_idle", "down_idle"], BUSY: ["up_busy", "down_busy"]}
#: The lengths that are timed near each power of two, in the order of the timings' columns.
_OFFSETS = ("2ᵏ − 1", "2ᵏ", "2ᵏ + 1")
_LARGEST = Control("largest", "Up to 2 to the", 24)
_LENGTHS = Control("lengths", "Lengths", "2ᵏ", (*_OFFSETS[:2], "All"))
_SHOW = Control("show", "Time", "In all", ("In all", "Per element"))
_NO_ROOM = "This card has too little free memory for that length."


class ScanSteps(Demo):
    experiment = scans.SCAN_STEPS
    controls = (
        Control("method", "Method", NAIVE),
        Control("length", "Length", 16),
        Control("launches", "Launches so far", 1, range(10)),
    )

    def figures(self) -> list[Any]:
        return [plots.rows_figure(self.name, 440)]

    def draw(self, values: Values, at: At) -> Drawn:
        given, start, titles = values["input"], values["start"], values["titles"]
        rows = [
            Row("input", given, [GREY] * len(given)),
            Row("moved" if at.method == NAIVE else "padded", start, [GREY] * len(start)),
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
        done = min(at.launches, len(titles))
        frame = plots.rows_frame(self.name, rows, 2 + done)
        additions = sum(list(row.colours).count(BLUE) for row in rows[: 2 + done])
        threads = [works for row in rows[: 2 + done] for works in row.working]
        return frame, (
            f"After {done} of {len(titles)} launches: {additions} additions (blue; orange is only "
            f"stored), and {len(threads)} threads, of which {threads.count(False)} idle (hollow)."
        )

    @classmethod
    def source(cls, at: At) -> str:
        return cls.kernels("sweeps.cu", *_SWEEPS[at.method])


class ScanLaunches(Demo):
    experiment = scans.SCAN_LAUNCHES
    controls = (Control("power", "Length: 2 to the", 24),)

    def figures(self) -> list[Any]:
        return [curves_figure(self.name, METHODS, ("Launch", "Time of that launch (µs)"), log="")]

    def draw(self, values: Values, at: At) -> Drawn:
        curves = {each: (np.arange(len(values[each])) + 1, values[each] * 1e6) for each in METHODS}
        totals = [
            f"{m}: {duration(values[m].sum())} in {len(values[m])} launches." for m in METHODS
        ]
        said = _NO_ROOM if np.isnan(values[NAIVE]).any() else " ".join(totals)
        return curves_frame(self.name, curves, log=""), said

    @classmethod
    def source(cls, at: At) -> str:
        return cls.kernels("sweeps.cu", "naive_step", "up_idle", "up_busy")


class ScanPowers(Demo):
    experiment = scans.SCAN_POWERS

    def figures(self) -> list[Any]:
        return plots.powers_figures(WAYS)

    def draw(self, values: Values, at: At) -> Drawn:
        frame = plots.powers_frame(WAYS, values["cut"], values["error"], values["seconds"])
        wrong = [
            f"{n:,} with {way}" for way, n in zip(WAYS, values["wrong_sums"], strict=True) if n
        ]
        return frame, (
            f"Wrong sums in a scan of {values['length']:,} elements: {'; '.join(wrong) or 'none'}."
        )

    @classmethod
    def source(cls, at: At) -> str:
        return cls.kernels("powers.cu", "two_to", "power_step")


class SplitSteps(Demo):
    experiment = scans.SPLIT_STEPS
    controls = (Control("passes", "Passes so far", 1, range(4)),)

    def figures(self) -> list[Any]:
        return [plots.rows_figure(self.name, 340)]

    def draw(self, values: Values, at: At) -> Drawn:
        def in_binary(keys: Sequence[int]) -> list[str]:
            return [f"{key}\n{key:03b}" for key in keys]

        rows = [Row("input", in_binary(values["input"]), [GREY] * len(values["input"]))]
        for bit, keys in enumerate(values["states"].tolist()):
            colours = [VERMILION if key >> bit & 1 else BLUE for key in keys]
            arrows = [(j, i, colours[i]) for i, j in enumerate(values["sources"][bit].tolist())]
            rows.append(Row(f"bit {bit}", in_binary(keys), colours, arrows))
        done = at.passes
        frame = plots.rows_frame(self.name, rows, 1 + done)
        if not done:
            return frame, "Keys of three bits, each in decimal and in binary."
        order = "their lowest bit", "their lowest two bits", "all three bits"
        return frame, (
            f"Keys with a 0 in bit {done - 1} (blue) went before those with a 1 (orange). "
            f"They are now in order of {order[done - 1]}."
        )

    @classmethod
    def source(cls, at: At) -> str:
        return cls.kernels("split.cu", "in_order", "mark_zeros", "split")


class _Timings(Demo):
    """Plots each variant's time against length. Those that are not nabviz's own are dashed."""

    variants: ClassVar[Sequence[str]]
    #: How many of the first variants are nabviz's own kernels.
    own: ClassVar[int] = 2
    controls: Sequence[Control] = (_LARGEST, _LENGTHS, _SHOW)

    def figures(self) -> list[Any]:
        return [plots.lengths_figure(self.name, self.variants, self.variants[self.own :])]

    def _knobs(self, at: At) -> dict[str, Any]:
        """Choose the longest measurement that there is, of which `draw` shows the first part.

        Python's overhead changes from one measurement to the next. With a measurement for each
        position of the slider, the same length would show a different time at each position.
        """
        if self._is_live:
            return {"largest": max([at.largest, *(key[0] for key in list(self._outcomes))])}
        return {"largest": max(self.experiment.knobs["largest"])}

    def draw(self, values: Values, at: At) -> Drawn:
        is_shown = values["lengths"][:, 0] < 1 << at.largest
        values = {name: table[is_shown] for name, table in values.items()}
        chosen = at.lengths
        columns = slice(None) if chosen == "All" else _OFFSETS.index(chosen)
        lengths = values["lengths"][:, columns].ravel()
        prefix = "graph " if vars(at).get("launched") == "A CUDA graph" else ""
        seconds = {
            each: values[prefix + each if prefix + each in values else each][:, columns].ravel()
            for each in self.variants
        }
        in_all = at.show == "In all"
        scale, unit = (1e6, "Time (µs)") if in_all else (1e9 / lengths, "Time per element (ns)")
        frame = curves_frame(self.name, {k: (lengths, v * scale) for k, v in seconds.items()})
        frame |= labels(self.name, y=unit)
        measured = np.flatnonzero(np.isfinite(seconds[self.variants[0]]))
        if not measured.size:
            return frame, _NO_ROOM
        last = int(lengths[measured[-1]])
        power = round(np.log2(last))
        length = two_to(power) + _OFFSETS[last - (1 << power) + 1].removeprefix("2ᵏ")
        times = " · ".join(f"{k}: {duration(v[measured[-1]])}" for k, v in seconds.items())
        return frame, f"{length} int32 elements. {times}"


class ScanTimes(_Timings):
    experiment, variants, own = scans.SCAN_TIMES, scans.SCANS, 5
    controls = (
        _LARGEST,
        _LENGTHS._replace(positions=(*_OFFSETS, "All")),
        _SHOW,
        Control("launched", "Launched by", "Python", ("Python", "A CUDA graph")),
        Control(
            "kernel", "Show source of", "Shared memory", ("Shared memory", "Look-back", "None")
        ),
    )

    def is_wide(self, at: At) -> bool:
        return bool(at.kernel == "Look-back")

    @classmethod
    def source(cls, at: At) -> str:
        if at.kernel == "Shared memory":
            return cls.kernels("tiles.cu", "scan_tiles", "add_earlier_tiles")
        return listing("primitives/scan.cu", "scan") if at.kernel == "Look-back" else ""


class CompactTimes(_Timings):
    experiment, variants = scans.COMPACT_TIMES, scans.COMPACTIONS

    @classmethod
    def source(cls, at: At) -> str:
        return cls.kernels("scatter.cu", "mark_kept", "scatter_kept")


class SortTimes(_Timings):
    experiment, variants = scans.SORT_TIMES, scans.SORTS
    controls = (*_Timings.controls, Control("kernel", "Show source of", "None", ("None", "nabviz")))

    def is_wide(self, at: At) -> bool:
        return True

    @classmethod
    def source(cls, at: At) -> str:
        return listing("primitives/radix_sort.cu", "sort") if at.kernel == "nabviz" else ""


DEMOS = (ScanSteps, ScanLaunches, ScanPowers, ScanTimes, CompactTimes, SplitSteps, SortTimes)
