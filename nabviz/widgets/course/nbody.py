"""Lesson 4's widgets."""

import uuid
from pathlib import Path
from typing import Any, ClassVar

import anywidget
import numpy as np
import traitlets

from nabviz.lessons import nbody
from nabviz.lessons.listings import listing
from nabviz.lessons.nbody import ATTEMPTS, FOLDER, INTEGRATORS
from nabviz.lessons.nbody.physics import RIMS
from nabviz.lessons.nbody.tracks import unpacked
from nabviz.plots.course import nbody as plots
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.course.demo import Demo
from nabviz.widgets.parts import styled

_BODIES = ("Bodies", 32768)
_VIEWS = {
    "rate": ("Count", "pairs", ("pairs", "frames")),
    "kernel": ("Source", "plain", plots.KERNELS),
}


class Film(anywidget.AnyWidget):
    """A pane for each integrator, with play, pause and scrub, all of it in the browser."""

    _esm = Path(__file__).with_name("film.js").read_text(encoding="utf-8")

    names = traitlets.List(list(INTEGRATORS)).tag(sync=True)
    #: The name of a Bokeh span that follows the film's time.
    cursor = traitlets.Unicode().tag(sync=True)
    film = traitlets.Dict().tag(sync=True)

    def show(self, values: dict[str, Any]) -> None:
        places = np.array([unpacked(track) for track in values["tracks"]], "<f4")
        self.film = {
            "places": places.tobytes(),
            "pictures": places.shape[1],
            "bodies": places.shape[2],
            "duration": float(values["times"][-1]),
            "drift": values["drift"].tolist(),
            "rims": RIMS,
        }


class Orbits(Demo):
    name, experiment = "nbody_orbits", nbody.ORBITS
    controls = {  # noqa: RUF012
        "steps": ("Steps", 1200),
        "code": ("Source", "forces", ("forces", "integrators")),
    }

    def build(self) -> list[Any]:
        self._film = styled(Film(cursor=f"cursor_{uuid.uuid4().hex}"), "film")
        self._drift = BokehView(plots.drift_figure(self._film.cursor))
        return [self._film, self._drift]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        self._film.show(values)
        self._drift.show(plots.drift_frame(values["times"], values["drift"]))
        euler, leapfrog = values["drift"]
        return (
            f"A simulated star and disc, in steps of {values['times'][-1] / positions['steps']:g}. "
            f"Euler's energy ends {euler[-1]:+.0%} off. Leapfrog's stays within "
            f"{abs(leapfrog).max() * 1e6:.2g} parts in a million."
        )

    def source(self, **positions: Any) -> str:
        if positions["code"] == "forces":
            return listing(FOLDER / "gravity.cu", "pull", "forces_plain")
        return listing(FOLDER / "steps.cu")


class _Sweep(Demo):
    #: The x axis's label and ticks, and which axes are logarithmic.
    axes: ClassVar[tuple[str, list[int], str]]
    #: One of its positions, in words.
    position: ClassVar[str]

    def build(self) -> list[BokehView]:
        self._view = BokehView(plots.sweep_figure(self.name, *self.axes))
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        self._view.show(plots.sweep_frame(self.name, values, positions["rate"], self.axes[2]))
        plain, tiled = values["pairs"] / 1e9
        k = tiled.argmax()
        return (
            f"Tiled does most with {self.position.format(values['x'][k])}: {tiled[k]:,.0f} billion "
            f"pairs a second, or {values['frames'][1, k]:,.0f} frames, from "
            f"{values['blocks'][k]:,} blocks on {values['multiprocessors']} multiprocessors. "
            f"Plain does {plain[k]:,.0f} billion there."
        )

    def source(self, **positions: Any) -> str:
        return listing(FOLDER / "gravity.cu", f"forces_{positions['kernel']}")


class Counts(_Sweep):
    name, experiment, position = "nbody_counts", nbody.COUNTS, "{:,} bodies"
    axes = ("Bodies, in blocks and tiles of 256", [4**k for k in range(4, 10)], "xy")
    controls = _VIEWS | {"rate": ("Count", "frames", ("pairs", "frames"))}


class Blocks(_Sweep):
    name, experiment, position = "nbody_blocks", nbody.BLOCKS, "{:,} threads a block"
    axes = ("Threads in a block, with tiles of 256", [2**k for k in range(3, 11)], "x")
    controls = {"bodies": _BODIES, **_VIEWS}  # noqa: RUF012


class Tiles(_Sweep):
    name, experiment, position = "nbody_tiles", nbody.TILES, "tiles of {:,}"
    axes = ("Bodies in a tile, with blocks of 256", [4**k for k in range(6)], "x")
    controls = Blocks.controls | {"kernel": ("Source", "tiled", plots.KERNELS)}


class Unchecked(Demo):
    name, experiment = "nbody_unchecked", nbody.UNCHECKED
    controls = {  # noqa: RUF012
        "threads": ("Threads", 4096, ATTEMPTS),
        "checked": ("Check the launch", False, (False, True)),
    }

    def build(self) -> list[BokehView]:
        self._rates = BokehView(plots.attempts_figure("stopwatch", "“Frames” a second", 220))
        self._moved = BokehView(plots.attempts_figure("moved", "Bodies moved", 160))
        return [self._rates, self._moved]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        k, checked = ATTEMPTS.index(positions["threads"]), positions["checked"]
        failed = checked & (values["launch"] != "CUDA_SUCCESS")
        self._rates.show(plots.attempts_frame("stopwatch", values["frames"], failed, k))
        self._moved.show(plots.attempts_frame("moved", values["moved"], failed, k))
        said = (
            f"The stopwatch says {values['frames'][k]:,.0f} frames a second, and "
            f"{values['moved'][k]:,} of {values['bodies']:,} bodies moved."
        )
        if not checked:
            return f"{said} Waiting for the card returned {values['synchronize'][k]}."
        said += f" The launch returned {values['launch'][k]}"
        if not failed[k]:
            return f"{said}."
        return (
            f"{said}: a block holds at most {values['limit']:,} threads, so nothing ran. "
            f"CuPy checks, and raises “{values['raised'][k]}”."
        )

    def source(self, **positions: Any) -> str:
        return listing(FOLDER / "gravity.cu", "forces_plain")


DEMOS = (Orbits, Counts, Blocks, Tiles, Unchecked)
