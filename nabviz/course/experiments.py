"""A lesson's experiments, which are measured on a GPU or else read from a recording."""

import datetime
import gzip
import itertools
import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nabviz.errors import DeviceError, InputError, SettingsError, first_line
from nabviz.gpu import Device, choose_device
from nabviz.saving import whole_file

FORMAT_VERSION = 1
RECORDINGS = Path(__file__).with_name("recordings")
#: Two measurements at once would spoil each other's timings.
_MEASURING = threading.Lock()


class Outcome(NamedTuple):
    """What an experiment gave at one position of its knobs."""

    #: Numbers, text and arrays. Floats are rounded to six digits, whether live or recorded.
    values: dict[str, Any]
    #: The model of the GPU.
    card: str
    #: The day of the recording, or None for what was measured just now.
    recorded: str | None

    @property
    def origin(self) -> str:
        if self.recorded:
            return f"Recorded on an {self.card}, {self.recorded}"
        return f"Measured just now on this {self.card}"


@dataclass(frozen=True, eq=False)
class Experiment:
    """A measurement with a few parameters, called knobs.

    The function `nabviz.course.<lesson>.cuda.<name>` makes the measurement. It takes a value for
    each knob, and returns a dict. The recording is the file `recordings/<name>.json.gz`.
    """

    lesson: str
    name: str
    #: Each knob's positions. A recording holds every combination of them.
    knobs: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def run(self, device: str = "auto", **positions: Any) -> Outcome:
        """Measure on a GPU. If `device` selects the CPU, read the recording instead."""
        if positions.keys() != self.knobs.keys() or any(
            value not in self.knobs[knob] for knob, value in positions.items()
        ):
            raise SettingsError(f"{self.name} takes {dict(self.knobs)}, not {positions}")
        chosen = choose_device(device)
        if chosen.is_gpu:
            return Outcome(_arrays(self._measure(chosen, positions)), chosen.model, None)
        recording = _recording(RECORDINGS / f"{self.name}.json.gz")
        values = recording["outcomes"].get(self._key(positions))
        if values is None:
            raise InputError(
                f"The recording of {self.name} lacks {positions}; on a machine with a GPU, "
                f"run nabviz record {self.name} --overwrite"
            )
        return Outcome(_arrays(values), recording["card"], recording["date"])

    def every_position(self) -> list[dict[str, Any]]:
        combinations = itertools.product(*self.knobs.values())
        return [dict(zip(self.knobs, each, strict=True)) for each in combinations]

    def record(self, folder: Path, device: str, overwrite: bool) -> None:
        """Measure at every position of the knobs, and write the recording into `folder`."""
        chosen = choose_device(device)
        if not chosen.is_gpu:
            raise DeviceError("A recording needs a GPU")
        with whole_file(folder / f"{self.name}.json.gz", overwrite) as draft:
            outcomes = {self._key(at): self._measure(chosen, at) for at in self.every_position()}
            about = {"card": chosen.model, "date": datetime.date.today().isoformat()}
            whole = {"format_version": FORMAT_VERSION, **about, "outcomes": outcomes}
            draft.write_bytes(gzip.compress(json.dumps(whole, separators=",:").encode(), mtime=0))  # type: ignore[arg-type]
        _recording.cache_clear()

    def _key(self, positions: Mapping[str, Any]) -> str:
        return " ".join(f"{knob}={positions[knob]}" for knob in self.knobs)

    def _measure(self, device: Device, positions: Mapping[str, Any]) -> dict[str, Any]:
        from nabviz.gpu.memory import on_device, release_cached

        measure = getattr(import_module(f"nabviz.course.{self.lesson}.cuda"), self.name)
        with _MEASURING, on_device(device):
            try:
                return {name: _plain(value) for name, value in measure(**positions).items()}
            finally:
                release_cached(device.index)


def _plain(value: Any) -> Any:
    """Convert a value to the types that JSON can store, with floats rounded to six digits."""
    array = np.asarray(value)
    if array.dtype.kind == "f":
        array = np.reshape([float(f"{x:.6g}") for x in array.ravel().tolist()], array.shape)
    return array.tolist()


def _arrays(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.array(v) if isinstance(v, list) else v for name, v in values.items()}


@cache
def _recording(path: Path) -> dict[str, Any]:
    try:
        recording: dict[str, Any] = json.loads(gzip.decompress(path.read_bytes()))
        if recording["format_version"] != FORMAT_VERSION:
            raise ValueError(f"its format_version is {recording['format_version']}")
    except (OSError, ValueError, EOFError, KeyError) as error:
        raise InputError(f"Cannot read the recording {path}: {first_line(error)}") from error
    return recording
