"""The short programs that the lessons teach with, taken from the notebooks' own text."""

import itertools
import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from nabviz.course import matrices
from nabviz.course.convolution import cpu as convolution
from nabviz.course.lessons import LESSONS
from nabviz.course.nbody import cpu as nbody
from tests.conftest import need
from tests.support import reference
from tests.support.course import about, recorded

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def cells(lesson):
    (path,) = NOTEBOOKS.glob(f"??_{lesson}.ipynb")
    found = json.loads(path.read_text("utf-8"))["cells"]
    return [(cell["cell_type"], "".join(cell["source"])) for cell in found]


@cache
def variables(lesson):
    """Run the cells that are plain Python, and return what they define."""
    names = {}
    for kind, source in cells(lesson):
        if kind == "code" and not source.startswith("%%") and "course" not in source:
            exec(source, names)
    return names


def printed_in_the_text(language):
    """The programs in one language that the lessons show before their exercises."""
    texts = ("\n".join(source for _, source in cells(lesson)) for lesson in LESSONS)
    before = "\n".join(text.partition("## Exercises")[0] for text in texts)
    return re.findall(rf"(?s)```{re.escape(language)}\n(.*?)```", before)


KERNELS = {re.search(r"void (\w+)", text)[1]: text for text in printed_in_the_text("c++")}
CUPY_PROGRAMS = printed_in_the_text("python")

_A = np.random.default_rng(0).normal(size=256).astype("f4")
_INTS = np.arange(32, dtype="i4") ** 2
#: For each kernel: blocks, threads, bytes of shared memory, arguments with None for the output, and
#: what the output must be.
LAUNCHES = {
    "add": (3, 100, 0, (_A, 2 * _A, None, np.int32(256)), _A + 2 * _A),
    "reverse": (1, 256, 0, (_A, None), _A[::-1]),
    "reverse_any": (1, 100, 400, (_A[:100], None), _A[:100][::-1]),
    "count_above": (3, 100, 0, (_A, None, np.float32(0.5), np.int32(256)), [(_A > 0.5).sum()]),
    "scan_32": (1, 32, 0, (_INTS, None), np.cumsum(_INTS)),
}


@pytest.mark.parametrize("name", sorted(KERNELS | LAUNCHES))
def test_a_kernel_in_the_text_compiles_without_a_warning(name):
    need("nvrtc", find_spec("cuda") and find_spec("cuda.bindings"), "needs the nvrtc extra")
    from cuda.bindings import nvrtc

    assert name in LAUNCHES, "Add a launch, so that a GPU runs this kernel."
    _, program = nvrtc.nvrtcCreateProgram(KERNELS[name].encode(), b"k.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=compute_75"])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (status, log.strip(b" \0").decode()) == (nvrtc.nvrtcResult.NVRTC_SUCCESS, "")


@pytest.mark.gpu
@pytest.mark.parametrize("name", LAUNCHES)
def test_a_kernel_in_the_text_does_what_the_text_says(name):
    import cupy

    blocks, threads, shared, arguments, right = LAUNCHES[name]
    out = cupy.zeros(len(right), "f4" if np.asarray(right).dtype.kind == "f" else "i4")
    given = tuple(out if a is None else cupy.asarray(a) if a.ndim else a for a in arguments)
    cupy.RawKernel(KERNELS[name], name)((blocks,), (threads,), given, shared_mem=shared)
    np.testing.assert_array_equal(out.get(), right)


@pytest.mark.gpu
@pytest.mark.parametrize("program", CUPY_PROGRAMS, ids=["launch", "two streams"])
def test_a_cupy_program_prints_what_its_last_comment_says(program, capsys):
    exec(program, {})
    assert capsys.readouterr().out == program.rpartition("  # ")[2]


@pytest.mark.parametrize("lesson", LESSONS)
def test_each_prediction_has_its_answer_folded_away(lesson):
    """The answer opens the next cell of text, unless it stands right under the question."""
    texts = [source for kind, source in cells(lesson) if kind == "markdown"]
    questions = "\n\f".join(texts).split("**Predict:**")[1:]
    assert questions
    for question in questions:
        before, folded, _ = question.partition("<details><summary>Answer</summary>")
        assert folded, question
        assert "\n#" not in before, question
        assert not before.partition("\f")[2], question
    assert [text for text in texts if text.count("<details>") != text.count("</details>")] == []


def test_the_launch_in_python():
    assert variables("grids")["c"] == [11, 22, 33, 44, 55, 66]


def test_the_schedule_adds_the_stages_on_one_stream_and_hides_the_shorter_on_two():
    schedule = variables("streams")["schedule"]
    assert [schedule(streams) for streams in (1, 2, 3)] == [4 * (4 + 2), 4 * 4 + 2, 4 * 4 + 2]
    assert schedule(2, upload=1, compute=5) == 1 + 4 * 5


def test_tiles_sectors_and_the_roof():
    names, shapes = variables("matrices"), recorded(matrices.SHAPES)
    a, b = names["a"], names["b"]
    assert names["out"] == names["data"][::-1]
    for side in 1, 4, 16:
        product, reads = names["multiply"](a, b, side)
        np.testing.assert_allclose(product, a @ b)
        assert reads == 2 * 16**3 // side
    assert list(map(names["sectors"], matrices.WIDTHS)) == shapes["sectors"].tolist()
    roof = recorded(matrices.ROOFLINE)
    limits = [1e12 * names["speed_limit"](per_byte) for per_byte in (1, 1000)]
    assert limits == about([roof["bandwidth"], roof["peak"]], 0.02)


def test_gravity_and_the_integrators():
    names, bodies = variables("nbody"), nbody.cloud(5)[0].astype(float)
    found = names["accelerations"](bodies[:, :3], bodies[:, 3])
    np.testing.assert_allclose(found, nbody.accelerations(bodies, range(5)), rtol=1e-6)
    misses = {}
    for method, steps in itertools.product(("euler", "leapfrog"), (400, 800)):
        x, v = np.eye(2)
        for _ in range(steps):
            x, v = names[method](x, v, np.pi / steps)
        misses[method, steps] = np.hypot(*x - (-1, 0))  # Half of a circle takes a time of π.
    gains = [misses[method, 400] / misses[method, 800] for method in ("euler", "leapfrog")]
    assert gains == about([2, 4])


def test_the_sums_the_compaction_and_the_sort():
    names = variables("scans")
    for n in 1, 2, 8, 64:
        a = np.random.default_rng(n).integers(0, 8, n)
        keys = a.tolist()
        assert names["tree_sum"](keys) == a.sum()
        assert names["naive_scan"](keys) == np.cumsum(a).tolist()
        assert names["loop_scan"](keys) == names["sweep_scan"](keys) == (np.cumsum(a) - a).tolist()
        for bit in range(3):
            keys = names["split"](keys, bit)
        assert keys == sorted(a)
    digits = np.array(names["digits"])
    assert names["by_tiles"] == (np.cumsum(digits) - digits).tolist()
    assert [names["sums_so_far"][tile] for tile in range(4)] == np.cumsum(digits)[1::2].tolist()
    assert names["kept"] == digits[digits > 2].tolist()


def test_the_filter_in_every_way():
    names = variables("convolution")
    right = reference.double_trapezoid(names["y"], 100, 20)
    for way in "shaped", "direct", "by_fft", "by_sums":
        np.testing.assert_allclose(names[way], right, atol=1e-6)
    assert names["y"][800:].mean() == about(1000, 0.005)
    np.testing.assert_allclose(names["taps"], convolution.taps_for(100, 20), atol=1e-12)
    assert names["double_trapezoid"](np.arange(1000.0), 900) == pytest.approx(0)  # A slope.
