"""The checker of students' kernels, and every lesson's exercises through it."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from nabviz import SettingsError
from nabviz.course.checker.checking import check, check_many
from nabviz.course.checker.child import COMMAND, Child, ChildError
from nabviz.course.checker.compiling import kernels_in
from nabviz.course.checker.cpu.building import find_compiler
from nabviz.course.checker.guards import Trial
from nabviz.course.lessons import LESSONS, Exercise, Launch, gathered
from tests.conftest import need

EXERCISES = gathered(Exercise)
NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
HEAD = 'extern "C" __global__ void slope(const float* x, float* dx, int n)'
LOOP = "for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)"
STEP = "dx[i] = i ? x[i] - x[i - 1] : 0;"


def slope(step=STEP, loop=LOOP, head=HEAD):
    return f"{head}\n{{\n    {loop} {{\n        {step}\n    }}\n}}\n"


@pytest.fixture
def compiler(device):
    if device == "cpu":
        need("c++", find_compiler(), "needs a C++ compiler")
    return device


def cells(lesson, kind):
    found = (json.loads(path.read_text("utf-8")) for path in NOTEBOOKS.glob(f"1?_{lesson}.ipynb"))
    return ["".join(c["source"]) for each in found for c in each["cells"] if c["cell_type"] == kind]


def skeletons(lesson):
    magics = (re.fullmatch(r"%%kernel +(\w+)\n(.*)", c, re.DOTALL) for c in cells(lesson, "code"))
    return [match.groups() for match in magics if match]


def folded_answer(exercise):
    """The block of code, folded away in the notebook, that holds the function in answers.cu."""
    source = exercise.answers.read_text("utf-8")
    function = re.search(rf'(?ms)^extern "C" __global__ void {exercise.name}\(.*?^\}}', source)[0]
    folded = re.findall("<details>.*?</details>", "".join(cells(exercise.lesson, "markdown")), re.S)
    blocks = re.findall(r"```[\w+]*\n(.*?)```", "".join(folded), re.DOTALL)
    return next((block for block in blocks if function in block), None)


@pytest.mark.parametrize("lesson", LESSONS)
def test_each_exercise_has_a_skeleton_and_its_answer_word_for_word(lesson):
    names = [name for name, exercise in EXERCISES.items() if exercise.lesson == lesson]
    assert names
    assert sorted(name for name, _ in skeletons(lesson)) == sorted(names)
    assert [name for name in names if not folded_answer(EXERCISES[name])] == []


@pytest.mark.parametrize("lesson", LESSONS)
def test_answers_pass_and_skeletons_compile_but_fail(lesson, compiler):
    answers = [(e.name, folded_answer(e)) for e in EXERCISES.values() if e.lesson == lesson]
    assert [name for name, source in answers if not source] == [], "not in the notebook"
    verdicts = check_many(answers + skeletons(lesson), device=compiler)
    assert verdicts
    for k, verdict in enumerate(verdicts):
        assert verdict.passed is (k < len(answers)), verdict
        assert verdict.passed or "This was launch" in verdict.message, verdict


def test_each_lesson_leads_to_the_start_and_to_its_neighbours():
    names = [f"{11 + k}_{lesson}.ipynb" for k, lesson in enumerate(LESSONS)]
    chain = ["00_start.ipynb", *names, "01_tune.ipynb"]
    for k, lesson in enumerate(LESSONS):
        links = re.findall(r"\]\((\w+\.ipynb)\)", "".join(cells(lesson, "markdown")))
        assert set(links) == {chain[0], chain[k], chain[k + 2]}
        assert all((NOTEBOOKS / link).exists() for link in links)


def test_what_is_wrong_before_it_runs(compiler):
    cases = {
        slope("dx[i] = y;"): "line 4: error: .*['\"]y['\"]",
        "\ufeff\r\n" + slope("dx[i]\xa0= y;").replace("\n", "\r\n"): "line 5: error: .*['\"]y['\"]",
        slope()[:-2]: "expected .*}",
        "": "no __global__ function named slope.",
        slope().replace("slope", "Slope"): "named slope, only Slope.",
        slope().replace("__global__", "__device__"): "no __global__ function named slope.",
        slope().replace('extern "C"', '/* extern "C" */'): 'lacks extern "C"',
        slope().replace("int n", "int n, int m"): "it has 4, not 3",
        slope().replace("float* dx", "double* dx"): "their types differ",
        slope().replace("const float* x, float* dx", "float* dx, float* x"): "the wrong order",
    }
    verdicts = check_many([("slope", source) for source in cases], device=compiler)
    for verdict, words in zip(verdicts, cases.values(), strict=True):
        assert verdict.passed is False
        assert re.search(words, repr(verdict)), verdict
        assert "nabviz" not in repr(verdict)
        assert verdict.verbatim == HEAD or verdict.message.startswith("It does not compile.")


def test_other_ways_to_declare_it(compiler):
    bare = slope().removeprefix('extern "C"')
    sources = [
        f'#define T 4\nextern "C" {{\n__device__ void f() {{}}\n{bare}}} // no newline',
        slope().replace("void", "void __launch_bounds__(2 * (256))"),
        slope().replace("const float* x", "float *__restrict__ x").replace("int n", "const int n"),
        "typedef float real;\n" + re.sub(r"\bdx", "out", slope().replace("float", "real")),
    ]
    for verdict in check_many([(" Slope ", source) for source in sources], device=compiler):
        assert verdict.passed is True, verdict


def test_the_students_text_stays_text(compiler):
    verdict = check("slope", slope("<script>alert(1)</script>"), device=compiler)
    assert "<script>alert(1)" in repr(verdict)
    assert "&lt;script&gt;alert(1)" in verdict._repr_html_()
    assert "<script" not in verdict._repr_html_()


@pytest.mark.parametrize(
    ("exercise", "source", "words"),
    [
        ("slop", "", "did you mean 'slope'"),
        ("slope", None, "must be text"),
        ("slope", " " * 50_001, "over 50,000 characters"),
        ("slope", "e\0x\0", "NUL"),
    ],
    ids=range(4),
)
def test_bad_input(exercise, source, words):
    with pytest.raises(SettingsError, match=words):
        check(exercise, source, device="cpu")


def test_the_magic_counts_lines_as_the_cell_does(monkeypatch):
    from IPython.core.error import UsageError

    from nabviz import course

    need("c++", find_compiler(), "needs a C++ compiler")
    shown = []
    monkeypatch.setattr("IPython.display.display", shown.append)
    course.kernel_magic("slope", slope("dx[i] = y;"))
    assert "line 5: error" in shown[0].verbatim
    with pytest.raises(UsageError, match=r"choose from .*slope"):
        course.kernel_magic("", slope())


def doubled(dtype, act, body="y[i] = 2 * x[i];"):
    """The fault found when `act(x, y, start)` stands in for a kernel that doubles ten numbers."""
    x = np.arange(10, dtype=dtype)
    launch = Launch(2, 8, {"y": 2 * x}, x=x, y=np.zeros_like(x), n=10)
    trial = Trial(launch, kernels_in(f"__global__ void f(T* x, T* y, int n) {{ {body} }}")["f"])
    (x, start), (y, _), _ = trial.arguments
    wholes = [x.copy(), y.copy()]
    with np.errstate(all="ignore"):
        act(*(whole.view(dtype) for whole in wholes), start)
    return trial.fault(wholes)


def over(first, last, shift=0, then=None):
    def act(x, y, start):
        i = np.arange(first, last) + start
        y[i] = 2 * x[i + shift]
        if then:
            {"x": x, "y": y}[then[0]][start + then[1]] = then[2]

    return act


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "u8"])
def test_what_the_guards_and_the_poison_show(dtype):
    assert doubled(dtype, over(0, 10)) is None
    for act, pattern in [
        (over(0, 16), r"6 past the end of y: 6 elements from y\[10\] to y\[15\].*\n.*bounds check"),
        (over(0, 11), r"1 past the end of y: y\[10\],.*\n.*<="),
        (over(-2, 10), "2 before the start of y"),
        (over(1, 10), r"y\[0\] was never written; expected 0"),
        (
            over(0, 10, then=("y", 3, 0)),
            r"y\[3\] is wrong: expected 6(.0)?, found 0(.0)?\. 1 of .*r\.$",
        ),
        (over(0, 10, then=("x", 4, 7)), r"changed its input: x\[4\] was 4(.0)? and is now 7"),
        (over(0, 10, shift=-1), r"y\[0\] is wrong.*\n.*read outside an array"),
    ]:
        assert re.search(pattern, doubled(dtype, act))


def test_an_output_that_the_answer_reads_is_not_poisoned():
    def accumulate(x, y, start):
        y[start : start + 10] += 2 * x[start : start + 10]

    assert "read y before writing it" in doubled("f4", accumulate)
    for body in "y[i] += 2 * x[i];", "atomicAdd(&y[i], 2 * x[i]);", "if (y[i] == 0) y[i] = 1;":
        assert doubled("f4", accumulate, body) is None
        assert "y[5] is still 0.0" in doubled("f4", over(0, 5), body)


def test_the_child_is_replaced_after_any_failure():
    with closing(Child()) as child:
        first = child.call(60, os.getpid)
        assert child.call(60, os.write, 1, b"hello") == 5
        assert (child.printed, child.call(60, os.getpid), child.printed) == ("hello", first, "")
        for seconds, call, error, words in [
            (60, (int, "x"), ChildError, "invalid literal"),
            (60, (os._exit, 3), ChildError, "status 3"),
            (0.05, (time.sleep, 30), TimeoutError, None),
        ]:
            with pytest.raises(error, match=words):
                child.call(seconds, *call)
            assert child.process is None
        assert child.call(60, os.getpid) not in (first, os.getpid())


def test_the_child_starts_silently_and_loads_no_plotting_library():
    with closing(Child()) as child:
        child.call(60, os.getpid)
        assert child.printed == ""
        child.call(60, exec, "import nabviz.course.checker.cuda")
        loaded = child.call(60, eval, "list(__import__('sys').modules)")
    assert "nabviz.course.checker.cuda" in loaded
    assert not {"bokeh", "ipywidgets", "anywidget", "IPython", "cupy"} & set(loaded)


def test_an_interrupt_kills_the_child():
    child = Child()
    child.call(60, os.getpid)
    process, main = child.process, threading.main_thread().ident
    if threading.get_ident() != main:
        child.close()
        pytest.skip("signals reach only the main thread")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, signal.pthread_kill, [main, signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        child.call(60, time.sleep, 30)
    signal.signal(signal.SIGINT, before)
    assert process.returncode == -signal.SIGKILL


def test_a_busy_child_ends_when_its_parent_has_gone():
    import pickle

    ended = subprocess.run(COMMAND, input=pickle.dumps((time.sleep, (60,))), timeout=30)
    assert ended.returncode == 1


@pytest.mark.gpu
def test_what_is_wrong_when_it_runs():
    one_each = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
    cases = {
        slope(
            loop=f"{one_each} if (i < n)"
        ): r"dx\[50\] was never.*only 50 threads.*launch 2 of 5: "
        "5 blocks of 10 threads, n = 100",
        slope(loop=LOOP.replace("<", "<=")): r"1 past the end of dx: dx\[50\].*<=",
        slope(STEP + "dx[i - 1] += 0;"): "1 before the start of dx",
        slope(
            "dx[i] = x[i] - x[i - 1];"
        ): r"dx\[0\] is wrong: expected 0.0, found nan.*read outside",
        slope("if (i) dx[i] = x[i] - x[i - 1];"): r"dx\[0\] was never written",
        slope(STEP + "if (i == 7) dx[i] = 5;"): r"dx\[7\] is wrong: expected \S+, found 5.0",
        slope(STEP + "((float*)x)[3] = 1;"): r"changed its input: x\[3\]",
        slope(STEP + 'if (i == 2) printf("n is %d\\n", n);'): "passed.*printed:\nn is 50",
    }
    verdicts = check_many([("slope", source) for source in cases], device="cuda")
    for verdict, pattern in zip(verdicts, cases.values(), strict=True):
        assert re.search(pattern, repr(verdict), re.DOTALL), verdict
    assert [verdict.passed for verdict in verdicts] == [False] * 7 + [True]


@pytest.mark.gpu
def test_a_wild_pointer_or_a_long_loop_harms_nothing():
    import cupy

    # It ends by itself, after some four seconds, in case the time limit should fail.
    slow = "for (long long t = clock64(); n == 50 && clock64() - t < 8000000000;) {}"
    sources = [slope("dx[i + (1LL << 40)] = 1;"), slope(slow + STEP), slope()]
    wild, late, right = check_many([("slope", s) for s in sources], device="cuda", seconds=1.5)
    assert (wild.passed, late.passed, right.passed) == (False, False, True)
    assert "far outside its arrays" in wild.message
    assert "still running after 1.5 s" in late.message
    assert cupy.arange(5).sum() == 10
