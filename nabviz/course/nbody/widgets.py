"""Lesson 4's widgets."""

import uuid
from pathlib import Path
from typing import Any, ClassVar

import anywidget
import numpy as np
import traitlets

from nabviz.arrays import Floats
from nabviz.course import nbody
from nabviz.course.demo import Demo, Drawn, Values
from nabviz.course.nbody import ATTEMPTS, INTEGRATORS, plots
from nabviz.course.nbody.cpu import RIMS, unpack_tracks
from nabviz.ui.plots.curves import curves_figure, curves_frame
from nabviz.ui.plots.frames import labels
from nabviz.ui.widgets.explorer import At, Control
from nabviz.ui.widgets.parts import styled

_KERNELS = ("plain", "tiled")
_BODIES = Control("bodies", "Bodies", 32768)
_RATE = Control("rate", "Count", "pairs", ("pairs", "frames"))
_KERNEL = Control("kernel", "Show source of", "tiled", _KERNELS)


class Film(anywidget.AnyWidget):
    """An animation with a pane for each integrator. The browser plays it without Python."""

    _esm = Path(__file__).with_name("film.js").read_text(encoding="utf-8")

    names = traitlets.List(list(INTEGRATORS)).tag(sync=True)
    #: The name of a Bokeh span that follows the film's time.
    cursor = traitlets.Unicode().tag(sync=True)
    film = traitlets.Dict().tag(sync=True)

    def show(self, values: dict[str, Any]) -> None:
        places = np.array([unpack_tracks(track) for track in values["tracks"]], "<f4")
        self.film = {
            "places": places.tobytes(),
            "pictures": places.shape[1],
            "bodies": places.shape[2],
            "duration": float(values["times"][-1]),
            "drift": values["drift"].tolist(),
            "rims": RIMS,
        }


class Orbits(Demo):
    experiment = nbody.ORBITS
    controls = (
        Control("steps", "Steps", 1200),
        Control("code", "Show source of", "forces", ("forces", "integrators")),
    )

    def __init__(self, device: str) -> None:
        self._film = styled(Film(cursor=f"cursor_{uuid.uuid4().hex}"), "film")
        super().__init__(device, self._film)

    def figures(self) -> list[Any]:
        return [plots.drift_figure(self._film.cursor)]

    def draw(self, values: Values, at: At) -> Drawn:
        self._film.show(values)
        frame = plots.drift_frame(values["times"], values["drift"])
        euler, leapfrog = values["drift"]
        return frame, (
            f"A simulated star and disc, in steps of {values['times'][-1] / at.steps:g}. "
            f"Euler's energy ends {euler[-1]:+.0%} off. Leapfrog's stays within "
            f"{abs(leapfrog).max() * 1e6:.2g} parts in a million."
        )

    @classmethod
    def source(cls, at: At) -> str:
        if at.code == "forces":
            return cls.kernels("gravity.cu", "pull", "forces_plain")
        return cls.kernels("steps.cu")


class _Sweep(Demo):
    x_label: ClassVar[str]
    ticks: ClassVar[list[int]]
    log: ClassVar[str] = "x"

    def figures(self) -> list[Any]:
        return [
            curves_figure(self.name, _KERNELS, (self.x_label, " "), ticks=self.ticks, log=self.log)
        ]

    def draw(self, values: Values, at: At) -> Drawn:
        scale, unit = (1, "Frames") if at.rate == "frames" else (1e9, "Billion pairs")
        rates = values[at.rate] / scale
        curves = {v: (values["x"], y) for v, y in zip(_KERNELS, rates, strict=True)}
        frame = curves_frame(self.name, curves, self.log)
        frame |= labels(self.name, y=f"{unit} a second")
        return frame, self.caption(values, rates, f"{unit.lower()} a second")

    def caption(self, values: Values, rates: Floats, unit: str) -> str:
        """Describe the two curves that are plotted, `rates`, which are in `unit`."""
        raise NotImplementedError

    @classmethod
    def source(cls, at: At) -> str:
        return cls.kernels("gravity.cu", f"forces_{at.kernel}")


class Counts(_Sweep):
    experiment, log = nbody.COUNTS, "xy"
    x_label, ticks = "Bodies, in blocks and tiles of 256", [4**k for k in range(4, 10)]
    controls = (_RATE._replace(first="frames"), _KERNEL)

    def caption(self, values: Values, rates: Floats, unit: str) -> str:
        (plain, tiled), bodies = rates, values["x"]
        k = (tiled / plain).argmax()
        return (
            f"The tiled kernel does {tiled[0]:,.0f} {unit} with {bodies[0]:,} bodies, and "
            f"{tiled[-1]:,.0f} {unit} with {bodies[-1]:,} bodies. It gains most over the plain "
            f"kernel with {bodies[k]:,} bodies, where it is {tiled[k] / plain[k]:.1f} times "
            "as fast."
        )


class Blocks(_Sweep):
    experiment = nbody.BLOCKS
    x_label, ticks = "Threads in a block, with tiles of 256", [2**k for k in range(3, 11)]
    controls = (_BODIES, _RATE, _KERNEL)

    def caption(self, values: Values, rates: Floats, unit: str) -> str:
        plain, tiled = rates
        k = tiled.argmax()
        return (
            f"The tiled kernel is fastest with {values['x'][k]:,} threads a block: "
            f"{tiled[k]:,.0f} {unit}, from {values['blocks'][k]:,} blocks on "
            f"{values['multiprocessors']} multiprocessors. There the plain kernel does "
            f"{plain[k]:,.0f} {unit}."
        )


class Tiles(_Sweep):
    experiment, controls = nbody.TILES, Blocks.controls
    x_label, ticks = "Bodies in a tile, with blocks of 256", [4**k for k in range(6)]

    def caption(self, values: Values, rates: Floats, unit: str) -> str:
        (plain, tiled), sizes = rates, values["x"]
        losers = ", ".join(f"{size:,}" for size in sizes[tiled < plain]) or "none"
        return (
            f"The plain kernel does {plain[0]:,.0f} {unit}. The tiled kernel does up to "
            f"{tiled.max():,.0f} {unit}, and is slower than the plain kernel with these numbers of "
            f"bodies in a tile: {losers}."
        )


class Unchecked(Demo):
    experiment = nbody.UNCHECKED
    controls = (
        Control("threads", "Threads", 4096, ATTEMPTS),
        Control("checked", "Check the launch", "No", ("No", "Yes")),
    )

    def figures(self) -> list[Any]:
        rates = plots.attempts_figure("stopwatch", "“Frames” a second", 220)
        return [rates, plots.attempts_figure("moved", "Bodies moved", 160)]

    def draw(self, values: Values, at: At) -> Drawn:
        k, checked = ATTEMPTS.index(at.threads), at.checked == "Yes"
        failed = checked & (values["launch"] != "CUDA_SUCCESS")
        frame = plots.attempts_frame("stopwatch", values["frames"], failed, k)
        frame |= plots.attempts_frame("moved", values["moved"], failed, k)
        said = (
            f"The stopwatch says {values['frames'][k]:,.0f} frames a second, and "
            f"{values['moved'][k]:,} of {values['bodies']:,} bodies moved."
        )
        if not checked:
            return frame, f"{said} Waiting for the card returned {values['synchronize'][k]}."
        said += f" The launch returned {values['launch'][k]}"
        if not failed[k]:
            return frame, f"{said}."
        return frame, (
            f"{said}: a block holds at most {values['limit']:,} threads, so nothing ran. "
            f"CuPy checks, and raises “{values['raised'][k]}”."
        )

    @classmethod
    def source(cls, at: At) -> str:
        return cls.kernels("gravity.cu", "forces_plain")


DEMOS = (Orbits, Counts, Blocks, Tiles, Unchecked)
