"""Checking a student's kernel: compile it, run it between guard zones, and say what is wrong."""

import re
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from nabviz.course.checker import compiling, cuda
from nabviz.course.checker.child import Child, ChildError
from nabviz.course.checker.compiling import Declaration, kernels_in
from nabviz.course.checker.cpu import advice, building, explaining, running
from nabviz.course.checker.guards import Trial
from nabviz.course.checker.picture import picture
from nabviz.course.lessons import Exercise, Launch, gathered
from nabviz.errors import SettingsError, one_of
from nabviz.gpu import Device, choose_device

_WORDS = {True: "passed", False: "not yet", None: "not run"}
_COLOURS = {True: "#009E73", False: "#D55E00", None: "#888888"}


@dataclass(frozen=True, repr=False)
class Verdict:
    """What a check found. It prints as text, and shows as HTML in Jupyter."""

    #: The name of the exercise.
    exercise: str
    #: True or False. It is None if the kernel could not be run and no fault was found in it.
    passed: bool | None
    #: What happened, and on further lines what may have caused it.
    message: str
    #: The compiler's messages, a declaration to copy, or what the kernel printed.
    verbatim: str = ""
    #: HTML that shows which thread wrote which element. Only a run on the CPU can tell that.
    picture: str = ""

    def __bool__(self) -> bool:
        return bool(self.passed)

    def __repr__(self) -> str:
        return f"{self.exercise}: {_WORDS[self.passed]}. {self.message}\n{self.verbatim}".rstrip()

    def _repr_html_(self) -> str:
        box = f"border-left: 4px solid {_COLOURS[self.passed]}; padding: 4px 10px; line-height: 1.5"
        code = "margin: 6px 0 0; white-space: pre; overflow: auto; max-height: 24em"
        verbatim = f'<pre style="{code}">{escape(self.verbatim)}</pre>' if self.verbatim else ""
        # The classes keep MathJax from taking a pair of dollar signs for a formula.
        return (
            f'<div class="nabviz-verdict tex2jax_ignore mathjax_ignore" style="{box}">'
            f"<b>{escape(self.exercise)}: {_WORDS[self.passed]}.</b> "
            + "<br>".join(map(escape, self.message.splitlines()))
            + f"{self.picture}{verbatim}</div>"
        )


MOST_CHARACTERS = 50_000
#: The time limit for starting CUDA and for compiling, which can be slow on a cluster's file system.
_SETUP_SECONDS = 120
#: The usual cause of a crash, by the words in CUDA's name for the error.
_CAUSES = {
    "illegaladdress": "It used an address far outside its arrays. Check every index, also those "
    "into shared memory. Is one unset, unsigned and below zero, or multiplied by the wrong size?",
    "misaligned": "It cast a pointer to a wider type, at an address not aligned for that type.",
    "assert": "An assert in the kernel failed.",
    "outofresources": "It needs more registers or shared memory than such a block can have.",
}
#: What CUDA has and the CPU does not imitate.
_ONLY_ON_A_GPU = re.compile(
    r"\b(?:asm|__asm__|cooperative_groups|cub|thrust|nvcuda|__half2?|cuda_\w+16|cuda(?=::|/))\b"
)


def check(exercise: str, source: str, *, device: str = "auto") -> Verdict:
    """Check a CUDA kernel that answers one of the course's exercises.

    The kernel is compiled, launched on several sizes, and compared with NumPy. It runs in a
    separate process, so a crash or an endless loop does no harm. Without a GPU it runs on the CPU,
    which needs a C++ compiler. There the checker also watches every read and write, and so finds a
    missing barrier or atomic even if the result happens to be right.

    Parameters
    ----------
    exercise : str
        The exercise's name, which is also the name of its kernel, such as "slope".
    source : str
        CUDA source of at most 50,000 characters. The kernel must be declared `extern "C"`.
    device : str, default "auto"
        "auto", "cpu", "cuda" or "cuda:N". With "cpu" the kernel runs on the CPU even if there is a
        GPU.

    Returns
    -------
    Verdict
        Its attribute `passed` is True or False, or None if the kernel could not be run and no
        fault was found in it. Print the verdict to read the reasons.

    Examples
    --------
    >>> from nabviz import course
    >>> source = '''
    ... extern "C" __global__ void slope(const float* x, float* dx, int n) {
    ...     int first = blockIdx.x * blockDim.x + threadIdx.x;
    ...     for (int i = first; i < n; i += gridDim.x * blockDim.x)
    ...         dx[i] = i > 0 ? x[i] - x[i - 1] : 0.0f;
    ... }'''
    >>> verdict = course.check("slope", source, device="cpu")
    >>> print(verdict.passed)
    True
    """
    return check_many([(exercise, source)], device=device)[0]


def check_many(
    attempts: Iterable[tuple[str, str]], *, device: str = "auto", seconds: float = 10
) -> list[Verdict]:
    """Check each pair of (exercise, source), and return a verdict for each.

    On a GPU all checks share one child process, which is replaced if a kernel crashes it. `seconds`
    is the time limit for each launch.
    """
    exercises = gathered(Exercise)
    work = [(exercises[one_of("exercise", name, exercises)], _text(s)) for name, s in attempts]
    chosen = choose_device(device)
    if not chosen.is_gpu:
        return [_run_on_cpu(*each, seconds) for each in work]
    with closing(Child()) as child:
        return [_run_on_gpu(*each, child, chosen, seconds) for each in work]


def state_on_the_cpu() -> str:
    """Say whether kernels can run on this CPU, by trying one. That also compiles the runtime."""
    compiler = building.find_compiler()
    if compiler is None:
        return f"no C++ compiler is installed; to add one, {building.how_to_get_a_compiler()}"
    source = gathered(Exercise)["block_sum"].answers.read_text(encoding="utf-8")
    verdict = check("block_sum", source, device="cpu")
    return f"they run, with {compiler[0]}" if verdict else f"FAILED: {verdict!r}"


def _text(source: str) -> str:
    if not isinstance(source, str):
        raise SettingsError(f"The kernel's source must be text, not {type(source).__name__}")
    if len(source) > MOST_CHARACTERS:
        raise SettingsError(f"The kernel's source is over {MOST_CHARACTERS:,} characters long")
    if "\0" in source:
        raise SettingsError("The kernel's source holds a NUL character; was it saved as UTF-16?")
    # Remove the invisible characters that editors and web pages add.
    text = source.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    return text.encode(errors="replace").decode()


def _answer(exercise: Exercise) -> Declaration:
    return kernels_in(exercise.answers.read_text(encoding="utf-8"))[exercise.name]


def _which(number: int, launches: list[Launch], where: str = "") -> str:
    passed = " The earlier ones were right." if number > 1 else ""
    return f"This was launch {number} of {len(launches)}{where}: {launches[number - 1]}.{passed}"


def _not_run(exercise: Exercise, source: str, reason: str, details: str = "") -> Verdict:
    """Give the verdict on a kernel that cannot run. CUDA's own compiler may still find a fault."""
    if compiling.has_nvrtc():
        problem = compiling.find_problem(source, _answer(exercise), compiling.nvrtc_errors)
        if problem:
            return Verdict(exercise.name, False, *problem)
    return Verdict(exercise.name, None, reason, details)


def _run_on_cpu(exercise: Exercise, source: str, seconds: float) -> Verdict:
    compiler, answer = building.find_compiler(), _answer(exercise)
    if compiler is None:
        remedy = building.how_to_get_a_compiler()
        reason = f"Running a kernel on the CPU needs a C++ compiler; to get one, {remedy}."
        return _not_run(exercise, source, reason)
    try:
        with TemporaryDirectory(prefix="nabviz-kernel-") as scratch:
            builder = building.Builder(compiler, Path(scratch), source, len(answer.names))
            problem = compiling.find_problem(source, answer, builder.errors)
            program = problem or builder.link()
            if isinstance(program, Path):
                return _launch_on_cpu(exercise, source, program, builder.warnings, seconds)
    except (building.BuildError, OSError) as error:
        reason = f"The checker could not run it on the CPU with {compiler[0]}:"
        return _not_run(exercise, source, reason, str(error))
    if special := _ONLY_ON_A_GPU.search(compiling.without_comments(source)):
        return Verdict(exercise.name, None, f"It uses {special[0]}, which runs only on a GPU.")
    if isinstance(program, str):
        return _not_run(exercise, source, "It could not be linked for the CPU:", program)
    message, log = program
    if compiling.has_nvrtc() and not compiling.find_problem(source, answer, compiling.nvrtc_errors):
        reason = "It compiles for a GPU, but it uses something that the CPU does not imitate:"
        return Verdict(exercise.name, None, reason, log)
    return Verdict(exercise.name, False, f"{message}\n{advice.on_errors(log, source)}".strip(), log)


def _quoted(source: str, message: str) -> str:
    """Quote the lines that a message names, because a notebook's cells show no line numbers."""
    named = set(map(int, re.findall(r"\bline (\d+)", message)))
    lines = enumerate(source.split("\n"), 1)
    return "\n".join(f"line {number}: {line.strip()}" for number, line in lines if number in named)


def _shows_most(launch: Launch) -> tuple[bool, bool]:
    """Rank a launch for the picture: several blocks, and then more elements than threads."""
    blocks, elements = np.prod(launch.blocks), max(map(np.size, launch.expected.values()))
    return bool(blocks > 1), bool(elements > blocks * np.prod(launch.threads))


def _launch_on_cpu(
    exercise: Exercise, source: str, program: Path, warnings: str, seconds: float
) -> Verdict:
    launches, answer = list(exercise.launches()), _answer(exercise)
    drawn, slips = max(launches, key=_shows_most), advice.on_warnings(warnings)
    warned = warnings and f"The compiler warns:\n{warnings}"
    printed = remark = drawing = ""
    for number, launch in enumerate(launches, 1):
        trial = Trial(launch, answer)
        found = explaining.judge(trial, partial(running.run, program, trial, seconds), seconds)
        if found.remark and (launch is drawn or not remark):
            remark = found.remark
        if found.fault or not printed:
            printed = found.outcome.printed and f"Launch {number} printed:\n{found.outcome.printed}"
        if found.fault or launch is drawn:
            drawing = picture(trial, found.outcome)
        if found.fault:
            # A slip that the compiler saw is the likeliest cause, so it stands before the others.
            what, _, causes = found.fault.partition("\n")
            which = _which(number, launches, ", run on the CPU")
            message = "\n".join(filter(None, [what, slips, causes, which]))
            verbatim = "\n\n".join(filter(None, [_quoted(source, found.fault), warned, printed]))
            if found.is_only_slow:
                return Verdict(exercise.name, None, message, verbatim)
            return Verdict(exercise.name, False, message, verbatim, drawing)
    right = (
        f"Right in all {len(launches)} launches, run on the CPU, with no race between threads and "
        "nothing out of bounds."
    )
    message = "\n".join(filter(None, [right, remark, slips]))
    verbatim = "\n\n".join(filter(None, [slips and warned, printed]))
    caption = f'<div style="margin-top: 6px; font-size: 12px">The launch with {drawn}:</div>'
    return Verdict(exercise.name, True, message, verbatim, caption + drawing)


def _run_on_gpu(
    exercise: Exercise, source: str, child: Child, device: Device, seconds: float
) -> Verdict:
    verdict, answer = partial(Verdict, exercise.name), _answer(exercise)
    try:
        child.call(_SETUP_SECONDS, cuda.start, device.name)
        compiler = partial(child.call, _SETUP_SECONDS, cuda.errors)
        problem = compiling.find_problem(source, answer, compiler)
        if problem:
            return verdict(False, *problem)
    except (ChildError, OSError) as error:
        cause = str(error) or f"no answer in {_SETUP_SECONDS} s"
        return verdict(None, f"The checker's own process could not compile it on {device}: {cause}")
    launches, printed = list(exercise.launches()), ""
    for number, launch in enumerate(launches, 1):
        trial = Trial(launch, answer)
        try:
            call = cuda.run, exercise.name, launch.blocks, launch.threads, trial.arguments
            fault = trial.fault(child.call(seconds, *call, compiling.dynamic_bytes(source)))
        except TimeoutError:
            fault = (
                f"It was still running after {seconds:g} s, and was stopped.\nDoes every loop move "
                "towards its end, and does every thread of a block reach each __syncthreads()?"
            )
        except ChildError as error:
            words = str(error).lower().replace("_", "")
            causes = (cause for sign, cause in _CAUSES.items() if sign in words)
            fault = f"It crashed: {error}.\n{next(causes, '')}".strip()
        if fault or not printed:
            printed = child.printed and f"Launch {number} printed:\n{child.printed}"
        if fault:
            return verdict(False, f"{fault}\n{_which(number, launches)}", printed)
    return verdict(
        True,
        f"Right in all {len(launches)} launches on this {device.model}, with the inputs and the "
        "guard zones untouched.",
        printed,
    )
