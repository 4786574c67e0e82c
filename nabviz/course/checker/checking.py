"""What a check found, as text and as HTML."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from html import escape

from nabviz.course.checker import compiling, cuda
from nabviz.course.checker.child import Child, ChildError
from nabviz.course.checker.compiling import Declaration, kernels_in
from nabviz.course.checker.guards import Trial
from nabviz.course.lessons import Exercise, gathered
from nabviz.errors import SettingsError, one_of
from nabviz.gpu import Device, choose_device

_WORDS = {True: "passed", False: "not yet", None: "not run"}
_COLOURS = {True: "#009E73", False: "#D55E00", None: "#888888"}


@dataclass(frozen=True, repr=False)
class Verdict:
    exercise: str
    #: None where the kernel could not be run, and nothing was found against it.
    passed: bool | None
    #: What happened, and on further lines what may have caused it.
    message: str
    #: The compiler's words, a declaration to copy, or what the kernel printed.
    verbatim: str = ""

    def __bool__(self) -> bool:
        return bool(self.passed)

    def __repr__(self) -> str:
        return f"{self.exercise}: {_WORDS[self.passed]}. {self.message}\n{self.verbatim}".rstrip()

    def _repr_html_(self) -> str:
        box = f"border-left: 4px solid {_COLOURS[self.passed]}; padding: 4px 10px; line-height: 1.5"
        code = "margin: 6px 0 0; white-space: pre; overflow: auto; max-height: 24em"
        # The classes keep MathJax from taking a pair of dollar signs for a formula.
        return (
            f'<div class="nabviz-verdict tex2jax_ignore mathjax_ignore" style="{box}">'
            f"<b>{escape(self.exercise)}: {_WORDS[self.passed]}.</b> "
            + "<br>".join(map(escape, self.message.splitlines()))
            + f'<pre style="{code}">{escape(self.verbatim)}</pre>' * bool(self.verbatim)
            + "</div>"
        )


MOST_CHARACTERS = 50_000
#: For starting CUDA, and for compiling. Either can be slow on a cluster's file system.
_PATIENCE = 120
#: By the words in CUDA's name for an error, its usual cause.
_CAUSES = {
    "illegaladdress": "It used an address far outside its arrays. Look at every index, shared "
    "memory's too: is one unset, unsigned and below zero, or multiplied by the wrong size?",
    "misaligned": "It cast a pointer to a wider type, at an address unfit for that type.",
    "assert": "An assert in the kernel failed.",
    "outofresources": "It needs more registers or shared memory than such a block can have.",
}


def check(exercise: str, source: str, *, device: str = "auto") -> Verdict:
    """Mark CUDA `source` as an answer to `exercise`.

    The verdict's `passed` is True, False, or None if there is no GPU to run it on.
    """
    return check_many([(exercise, source)], device=device)[0]


def check_many(
    attempts: Iterable[tuple[str, str]], *, device: str = "auto", seconds: float = 10
) -> list[Verdict]:
    """`check` for each (exercise, source), in one child process unless a kernel brings it down.

    Each launch may take `seconds`.
    """
    exercises = gathered(Exercise)
    work = [(exercises[one_of("exercise", name, exercises)], _text(s)) for name, s in attempts]
    if not (chosen := choose_device(device)).is_gpu:
        return [_compile_only(*each) for each in work]
    with closing(Child()) as child:
        return [_run(*each, child, chosen, seconds) for each in work]


def _text(source: str) -> str:
    if not isinstance(source, str):
        raise SettingsError(f"The kernel's source must be text, not {type(source).__name__}")
    if len(source) > MOST_CHARACTERS:
        raise SettingsError(f"The kernel's source is over {MOST_CHARACTERS:,} characters long")
    if "\0" in source:
        raise SettingsError("The kernel's source holds a NUL character; was it saved as UTF-16?")
    # What editors and web pages add unseen.
    text = source.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    return text.encode(errors="replace").decode()


def _answer(exercise: Exercise) -> Declaration:
    return kernels_in(exercise.answers.read_text(encoding="utf-8"))[exercise.name]


def _compile_only(exercise: Exercise, source: str) -> Verdict:
    if not compiling.has_nvrtc():
        found = (
            "Running a kernel needs a GPU. With nabviz's nvrtc extra it would still be compiled."
        )
    elif objection := compiling.objection(source, _answer(exercise), compiling.nvrtc_errors):
        return Verdict(exercise.name, False, *objection)
    else:
        found = "It compiles, but only a GPU can tell whether it is right."
    advice = "Follow its first and last threads through these launches, then open the answer:"
    launches = "\n".join(map(str, exercise.launches()))
    return Verdict(exercise.name, None, f"{found}\n{advice}", launches)


def _run(exercise: Exercise, source: str, child: Child, device: Device, seconds: float) -> Verdict:
    verdict, answer = partial(Verdict, exercise.name), _answer(exercise)
    try:
        child.call(_PATIENCE, cuda.start, device.name)
        if found := compiling.objection(
            source, answer, partial(child.call, _PATIENCE, cuda.errors)
        ):
            return verdict(False, *found)
    except (ChildError, OSError) as error:
        cause = str(error) or f"no answer in {_PATIENCE} s"
        return verdict(None, f"The checker's own process could not compile it on {device}: {cause}")
    launches, printed = list(exercise.launches()), ""
    for number, launch in enumerate(launches, 1):
        trial = Trial(launch, answer)
        try:
            call = cuda.run, exercise.name, launch.blocks, launch.threads, trial.arguments
            fault = trial.fault(child.call(seconds, *call))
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
            passed = " The earlier ones were right." * (number > 1)
            where = f"This was launch {number} of {len(launches)}: {launch}.{passed}"
            return verdict(False, f"{fault}\n{where}", printed)
    return verdict(
        True,
        f"Right in all {len(launches)} launches on this {device.model}, with the inputs and the "
        "guard zones untouched.",
        printed,
    )
