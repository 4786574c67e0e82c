"""Running one launch with the program that `building` made. `runtime.cpp` is the other side."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.course.checker.cpu.building import BuildError
from nabviz.course.checker.guards import Trial

_SCALAR, _INPUT, _OUTPUT, _UNSET_OUTPUT = range(4)
#: What shared memory holds before it is written. It is NaN as a float, and huge as an integer.
_UNSET = 0x7FF9_7FF9_7FF9_7FF9
#: What a thread did to an element. An update is a read and then a write, as in `+=`.
NOTHING, READ, WRITE, UPDATE, ATOMIC = range(5)


class Access(NamedTuple):
    """Something that a thread did. The thread's number counts through the whole grid."""

    thread: int
    line: int
    how: int


class Array(NamedTuple):
    """An argument or a shared variable. The sizes are in bytes, and `row` is 0 unless it is 2-D."""

    name: str
    size: int
    element: int
    row: int
    is_shared: bool


class Finding(NamedTuple):
    """Something that the runtime noticed. It reports only the first finding of each kind."""

    kind: str
    access: Access
    other: Access
    array: Array
    #: The offset into the array in bytes. With no array, its meaning depends on the kind.
    number: int


@dataclass(frozen=True)
class Outcome:
    """What a launch did, up to its end or up to the finding that stopped it."""

    findings: list[Finding]
    #: Each array with its guard zones, by name.
    wholes: dict[str, NDArray[Any]]
    #: For each element of the outputs in `wholes`, the last thread that wrote it, or −1.
    writers: dict[str, NDArray[Any]]
    #: For each of those elements, whether more than one thread wrote it.
    several: dict[str, NDArray[Any]]
    printed: str
    used_atomics: bool
    used_fence: bool

    def first(self, *kinds: str) -> Finding | None:
        return next((each for each in self.findings if each.kind in kinds), None)


def run(
    program: Path, trial: Trial, seconds: float, *, backwards: bool = False, zeroed: bool = False
) -> Outcome:
    """Run a launch for at most `seconds` of processor time.

    With `backwards`, the last block and the last thread go first. With `zeroed`, shared memory
    starts with zeros.
    """
    launch = trial.launch
    sizes = [(*np.atleast_1d(size), 1, 1)[:3] for size in (launch.blocks, launch.threads)]
    options = backwards, 0 if zeroed else _UNSET, max(1, round(seconds * 1e6))
    parts = [_numbers(*sizes[0], *sizes[1], *options, len(launch.arguments))]
    for name, value in launch.arguments.items():
        if name not in trial.arrays:
            parts += [_numbers(_SCALAR), value.tobytes().ljust(8, b"\0")]
            continue
        role = _OUTPUT if name in launch.expected else _INPUT
        role = _UNSET_OUTPUT if name in trial.poisoned else role
        array, element = trial.arrays[name], value.itemsize
        parts += [_numbers(role, value.nbytes, element, array.margin * element)]
        parts += [array.before.tobytes()]
    try:
        ended = subprocess.run(
            [program], input=b"".join(parts), capture_output=True, timeout=60 + 20 * seconds
        )
    except PermissionError:
        advice = "set TMPDIR to a folder in which programs may run"
        raise BuildError(f"no program may run in {program.parents[1]}; {advice}") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(str(error)) from None
    if ended.returncode or not ended.stdout:
        said = ended.stderr.decode(errors="replace").strip()
        raise BuildError(said or f"the program ended with status {ended.returncode}")
    return _outcome(ended.stdout, trial)


def _numbers(*numbers: int) -> bytes:
    return np.array(numbers, np.int64).tobytes()


def _outcome(output: bytes, trial: Trial) -> Outcome:
    line, _, rest = output.partition(b"\n")
    report, names = json.loads(line), iter(trial.arrays)
    arrays = []
    for shared_name, size, element, row in report["arrays"]:
        name = shared_name or next(names)
        width = 1 if shared_name else trial.widths[name]
        arrays.append(Array(name, size, element * width, row, bool(shared_name)))
    arrays.append(Array("", 0, 1, 0, False))  # A finding with no array has the index −1.
    findings = [
        Finding(kind, Access(*access), Access(*other), arrays[array], number)
        for kind, access, other, array, number in report["findings"]
    ]
    at = report["printed"]
    printed = rest[:at].decode(errors="replace")
    if report["cut"]:
        printed += '\n(The rest is left out. Let fewer threads print, as with "if (i < 4)".)'
    wholes, writers, several = {name: each.before for name, each in trial.arrays.items()}, {}, {}
    for name, before in wholes.items():
        if name in trial.launch.expected and at < len(rest):
            wholes[name] = np.frombuffer(rest, before.dtype, before.size, at)
            marks = np.frombuffer(rest, np.int32, before.size, at + before.nbytes)
            writers[name], several[name] = (marks & 0x7FFF_FFFF) - 1, marks < 0
            at += before.nbytes + marks.nbytes
    return Outcome(findings, wholes, writers, several, printed, report["atomics"], report["fence"])
