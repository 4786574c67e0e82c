"""Checking that a student's source compiles, and declares the kernel that the exercise calls."""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from nabviz.gpu.sources import source_of

_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_BOUNDS = re.compile(r"__launch_bounds__\s*\((?:[^()]|\([^()]*\))*\)")
_KERNEL = re.compile(r"__global__[\w\s]{1,80}?\b(\w+)\s*\(([^(){};]*)\)\s*\{")


class Declaration(NamedTuple):
    """A kernel that was found in CUDA source."""

    name: str
    #: The list of parameters as it was written, joined into one line.
    parameters: str
    is_extern_c: bool
    body: str

    @property
    def names(self) -> list[str]:
        return re.findall(r"(\w+)\s*(?:\[\w*\]\s*)?(?:,|$)", self.parameters)

    def vector_width(self, array: str) -> int:
        """Return 4 for an array of float4, and 1 for an array of plain numbers."""
        match = re.search(rf"[a-z]([234])\s*\*\s*{array}\b", self.parameters)
        return int(match[1]) if match else 1

    def only_assigns(self, array: str) -> bool:
        """Whether every mention of the array is `array[...] =`, so that it is never read."""
        index = r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]"
        return not re.search(rf"(?<![\w.]){array}\b(?!\s*{index}\s*=[^=])", self.body)

    def __str__(self) -> str:
        return f'extern "C" __global__ void {self.name}({self.parameters})'


def without_comments(source: str) -> str:
    """Return the source with spaces for its comments. Every line keeps its number."""
    return _COMMENT.sub(lambda match: match[1] or re.sub(".", " ", match[0]), source)


def dynamic_bytes(source: str) -> int:
    """Return how many bytes of dynamic shared memory a kernel is launched with."""
    declared = r"\bextern\b[\w\s]*__shared__|__shared__\s+extern\b"
    return 16384 if re.search(declared, without_comments(source)) else 0


def kernels_in(source: str) -> dict[str, Declaration]:
    """Return the `__global__` functions of CUDA source, by name."""
    text = _BOUNDS.sub(" ", without_comments(source))
    linked = [
        range(match.start(), _closing(text, match.end()) if match[1] else match.end() + 1)
        for match in re.finditer(r'extern\s*"C"\s*(?:(\{)|void\s+)?', text)
    ]
    return {
        match[1]: Declaration(
            match[1],
            " ".join(match[2].split()),
            any(match.start() in span for span in linked),
            text[match.end() : _closing(text, match.end())],
        )
        for match in _KERNEL.finditer(text)
    }


def _closing(text: str, start: int) -> int:
    """Return the index of the brace that closes the one that opens just before `start`."""
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    return len(text)


#: A function that compiles source. It returns the compiler's log on failure, and otherwise None.
Compiler = Callable[[str], str | None]
FILE = "your_kernel"


def find_problem(source: str, wanted: Declaration, compiler: Compiler) -> tuple[str, str] | None:
    """Return a message that says what is wrong with `source`, and text to show under the message.

    Return None if nothing is wrong. In that case, the last code that `compiler` compiled has the
    student's kernel in it, ready to run.
    """
    # Without #line, CuPy would name a temporary file in its messages.
    code = f'#line 1 "{FILE}"\n{source}\n\n'
    macros = {"NABVIZ_KERNEL": wanted.name, "NABVIZ_PARAMETERS": wanted.parameters}
    fits = compiler(code + source_of(Path(__file__).with_name("signature.cuh"), macros)) is None
    log = None if fits else compiler(code)
    if log is not None:
        return "It does not compile.", _tidied(log)
    kernels = kernels_in(source)
    found = kernels.get(wanted.name)
    if found is None:
        others = f", only {', '.join(kernels)}" if kernels else ""
        problem = f"There is no __global__ function named {wanted.name}{others}."
    elif not found.is_extern_c:
        problem = (
            f'{wanted.name} lacks extern "C". Without it C++ adds the parameters\' types to the '
            "name, and Python cannot find the kernel."
        )
    elif not fits:
        counts = len(found.names), len(wanted.names)
        how = "their types differ" if len(set(counts)) == 1 else "it has {}, not {}".format(*counts)
        problem = f"{wanted.name}({found.parameters}) has the wrong parameters: {how}."
    elif found.names != wanted.names and sorted(found.names) == sorted(wanted.names):
        problem = f"{wanted.name}({found.parameters}) has its parameters in the wrong order."
    else:
        return None
    return f"{problem} Declare it like this:", str(wanted)


def _tidied(log: str) -> str:
    log = re.sub(rf"^{FILE}\((\d+)\)", r"line \1", log, flags=re.MULTILINE)
    log = re.sub(r"^(\d+ .*errors? detected in the compilation|Remark: ).*", "", log, flags=re.M)
    return re.sub(r"\n{3,}", "\n\n", log).strip()


@cache
def has_nvrtc() -> bool:
    try:
        import_module("cuda.bindings.nvrtc").nvrtcVersion()
    except (ImportError, RuntimeError):  # The bindings may be there without the library.
        return False
    return True


def nvrtc_errors(code: str) -> str | None:
    """A `Compiler` that needs no GPU."""
    nvrtc = import_module("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), FILE.encode(), 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, 2, [b"--std=c++17", b"-arch=sm_75"])
        log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1] + 1)
        nvrtc.nvrtcGetProgramLog(program, log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    failed = status != nvrtc.nvrtcResult.NVRTC_SUCCESS
    return log.rstrip(b"\0").decode(errors="replace") if failed else None
