"""Compiling a student's kernel as C++, into a program that runs it."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from nabviz.caches import private_folder
from nabviz.course.checker.compiling import FILE, dynamic_bytes, without_comments
from nabviz.course.checker.cpu.advice import misleading_indentation

_HERE = Path(__file__).parent
_SECONDS = 120
_FLAGS = (
    *("-std=c++17", "-O0", "-g1", "-nostdinc", "-fPIC", "-fwrapv", "-fno-exceptions", "-fno-rtti"),
    *("-fno-threadsafe-statics", "-fno-stack-protector", "-Wno-narrowing", "-Werror=vla"),
    # These make the kernel call the runtime at each read, write and branch. See memory.h.
    *("-fsanitize=thread", "-fsanitize-coverage=trace-pc"),
    # These warn of the mistakes that someone who knows Python makes.
    *("-Wuninitialized", "-Wparentheses", "-Wempty-body", "-Wunused-value", "-Wformat"),
)
#: The flags that only some compilers take.
_OPTIONAL_FLAGS = (
    ("-ftrivial-auto-var-init=pattern",),  # A variable with no value spoils the result.
    ("-mllvm", "-tsan-instrument-read-before-write"),  # Without it, clang hides the read of +=.
)
_SHARED = re.compile(r"(?:\b(?:extern|static|volatile|__device__)\s+)*\b__shared__\b[^;{}#]*;")
_MESSAGE = re.compile(
    r"(?m)^(.*?):(\d+):(?:\d+:)? +(?:fatal )?(error|warning|note|required):? (.*)"
)


class BuildError(Exception):
    """The checker's own part failed, so nothing is known about the student's kernel."""


def find_compiler() -> tuple[str, ...] | None:
    """Return the command of a C++ compiler, or None if there is none."""
    # A conda environment's compiler is beside its Python, even if the environment is not activated.
    path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    for name, *options in filter(None, [shlex.split(os.environ.get("CXX", "")), *_USUAL]):
        if (found := shutil.which(name, path=path)) and _version((found, *options)):
            return (found, *options)
    return None


_USUAL = (["g++"], ["clang++"], ["c++"])


def how_to_get_a_compiler() -> str:
    """Say what to type on this machine."""
    managers = {"apt-get": "apt install g++", "dnf": "dnf install gcc-c++"}
    managers |= {"zypper": "zypper install gcc-c++", "pacman": "pacman -S gcc"}
    if Path(sys.prefix, "conda-meta").is_dir():
        command = "conda install -c conda-forge cxx-compiler"
    elif sys.platform == "darwin":
        command = "xcode-select --install"
    else:
        found = (command for manager, command in managers.items() if shutil.which(manager))
        command = "sudo " + next(found, managers["apt-get"])
    return f"run `{command}` in a terminal"


def _call(*command: str | Path, text: str = "") -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            input=text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
            env=os.environ | {"LC_ALL": "C"},
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(str(error)) from None


def _version(compiler: tuple[str, ...]) -> str:
    """Return "" for a compiler that does not run, such as macOS's stand-in for a missing one."""
    try:
        ended = _call(*compiler, "--version")
    except BuildError:
        return ""
    return "" if ended.returncode else ended.stdout


@cache
def _flags(compiler: tuple[str, ...]) -> list[str]:
    def probe(*flags: str) -> subprocess.CompletedProcess[str]:
        return _call(*compiler, *flags, "-S", "-xc++", "-", "-o", "-")

    if (ended := probe(*_FLAGS)).returncode:
        raise BuildError(ended.stderr.strip())
    taken = (flags for flags in _OPTIONAL_FLAGS if not probe(*flags).returncode)
    return [*_FLAGS, *(flag for flags in taken for flag in flags)]


def _runtime(compiler: tuple[str, ...], scratch: Path) -> Path:
    """Return the runtime's object file, which is compiled once for each compiler and version."""
    sources = [(_HERE / name).read_text("utf-8") for name in ("runtime.cpp", "memory.h")]
    key = repr([compiler, _version(compiler), platform.machine(), sources])
    folder = private_folder("checker") or scratch
    kept = folder / f"runtime-{hashlib.sha256(key.encode()).hexdigest()[:16]}.o"
    if not kept.exists():
        draft = scratch / "runtime.o"  # Both folders are among the temporary files.
        flags = "-std=c++17", "-O2", "-fPIC", "-fno-exceptions", "-fno-threadsafe-statics", "-w"
        ended = _call(*compiler, *flags, "-c", _HERE / "runtime.cpp", "-o", draft)
        if ended.returncode:
            raise BuildError(ended.stderr.strip())
        draft.replace(kept)
    return kept


class Builder:
    """Builds one student's source in the empty folder `scratch`."""

    def __init__(self, compiler: tuple[str, ...], scratch: Path, source: str, count: int) -> None:
        self._compiler, self._scratch, self._source = compiler, scratch, source
        arguments = ", ".join(f"nabviz_argument{{nabviz_all[{k}]}}" for k in range(count))
        self._launcher = (
            '\n#ifdef NABVIZ_KERNEL\n#line 1 "launcher"\n'
            f'extern "C" void nabviz_launch(void** nabviz_all) {{ NABVIZ_KERNEL({arguments}); }}\n'
            "#endif\n"
        )
        self._assembly = ""
        #: The compiler's warnings about the last code that compiled.
        self.warnings = ""

    def errors(self, code: str) -> str | None:
        """A `Compiler`. It keeps the last code that compiled, for `link`."""
        header = "-include", str(_HERE / "language.h")
        size = f"-DNABVIZ_DYNAMIC_BYTES={dynamic_bytes(self._source)}"
        command = *self._compiler, *_flags(self._compiler), size, *header, "-S", "-xc++", "-"
        ended = _call(*command, "-o", "-", text=_rewritten(code) + self._launcher)
        if ended.returncode:
            return self._messages(ended.stderr, "error") or ended.stderr
        warnings = self._messages(ended.stderr, "warning"), misleading_indentation(self._source)
        self._assembly, self.warnings = ended.stdout, "\n".join(filter(None, warnings))
        return _not_cuda(self._source)

    def link(self) -> Path | str:
        """Return the program, or the linker's messages if it cannot be made."""
        program, runtime = self._scratch / "kernel", _runtime(self._compiler, self._scratch)
        # The C++ library is not needed, and linking it would take as long as all the rest.
        rest = "-xnone", runtime, "-nodefaultlibs", "-lm", "-lc", "-o", program
        ended = _call(*self._compiler, "-xassembler", "-", *rest, text=_with_lines(self._assembly))
        return ended.stderr if ended.returncode else program

    def _messages(self, log: str, kind: str) -> str:
        """Return the first few messages of a kind, each with the student's line under it."""
        lines, messages = self._source.rstrip().split("\n"), dict[int, str]()
        found = _MESSAGE.findall(log)
        for k, (_, _, its_kind, words) in enumerate(found):
            # A fault inside the header belongs to the nearest of the student's lines in the log.
            nearest = (each for each in [*found[k::-1][:2], *found[k:]] if each[0] == FILE)
            if its_kind == kind and (place := next(nearest, None)):
                number = min(int(place[1]), len(lines))
                words = re.sub(r" \[-[Wf].*\]$|nabviz_\w+::|nabviz_", "", words)
                quoted = lines[number - 1].strip()
                messages.setdefault(number, f"line {number}: {kind}: {words}\n    {quoted}")
        return "\n".join(list(messages.values())[:5])


def _rewritten(code: str) -> str:
    """Make the two changes that no macro can make. Every line keeps its number."""

    def shared(match: re.Match[str]) -> str:
        # The declaration becomes that of a struct's members, which gives each variable's type. The
        # variables themselves become references to memory that the runtime watches.
        line = match.string[match.string.rfind("\n", 0, match.start()) + 1 : match.start()]
        if line.lstrip().startswith("#") or line.count('"') % 2:
            return match[0]
        members = re.sub(r"\b(extern|static|__device__|__shared__)\b", "", match[0])
        holder = f"nabviz_{match.start()}"
        return f"struct {holder} {{ char nabviz_first; {members} }};" + "".join(
            f' static auto& {name} = nabviz_declare<decltype({holder}::{name})>::shared("{name}");'
            for name in _declared_names(members)
        )

    code = _SHARED.sub(shared, without_comments(code))
    # The runtime must tell a thread that leaves on purpose from one that misses a barrier.
    returns = r'("(?:\\.|[^"\\\n])*")|\breturn[ \t]*;'
    return re.sub(returns, lambda m: m[1] or "do { nabviz_return(); return; } while (0);", code)


def _declared_names(declaration: str) -> list[str]:
    count = 1
    while count:
        declaration, count = re.subn(r"\[[^\[\]]*\]|\([^()]*\)", " ", declaration)
    return re.findall(r"(\w+)\s*(?:=[^,;]*)?[,;]", re.sub("<.*>", " ", declaration))


def _not_cuda(source: str) -> str | None:
    """Find the two common mistakes that C++ allows and CUDA does not."""
    text = without_comments(source)
    for match in _SHARED.finditer(text):
        if "=" in re.sub(r"\[.*\]", "", match[0]):
            words = "a __shared__ variable cannot be given a value where it is declared"
            return _error_at(text, match.start(), words)
    for match in re.finditer(r"(?m)^((?:\w+[ *&]+)+)(\w+)\([^(){};]*\)\s*\{", text):
        before = text[: match.start(2)]
        start = max(before.rfind(";"), before.rfind("}")) + 1
        is_marked = re.search(r"__\w+__|constexpr|\b[A-Z_]{3,}\b", before[start:])
        if before.count("{") == before.count("}") and not is_marked:
            words = f"a function that a kernel calls needs __device__, and {match[2]} lacks it"
            if len(re.findall(rf"\b{match[2]}\b", text)) > 1:
                return _error_at(text, match.start(), words)
    return None


def _error_at(text: str, position: int, words: str) -> str:
    number = text.count("\n", 0, position) + 1
    return f"line {number}: error: {words}\n    " + text.split("\n")[number - 1].strip()


def _with_lines(assembly: str) -> str:
    """Add a table that gives the student's line number for each address in the code."""
    files = re.findall(rf'(?m)^\s*\.file\s+(\d+)\s.*"{FILE}"', assembly)
    table: list[str] = []

    def label(match: re.Match[str]) -> str:
        if match[1] not in files or match[2] == "0":
            return match[0]
        table.append(f".quad Lnabviz{len(table)}, {match[2]}\n")
        return f"Lnabviz{len(table) - 1}:\n{match[0]}"

    assembly = re.sub(r"(?m)^[ \t]*\.loc\s+(\d+)\s+(\d+)", label, assembly)
    # clang copies a struct, such as a float4, with these functions. The runtime must see that.
    copies = r"(?m)^(\s*(?:callq?|bl)\s+_??)(?:__tsan_)?mem(cpy|move|set)\b"
    assembly = re.sub(copies, lambda m: f"{m[1]}nabviz_mem{m[2].replace('move', 'cpy')}", assembly)
    head = "\n.data\n.p2align 3\n.globl nabviz_lines\nnabviz_lines:\n"
    return assembly + head + "".join(table) + ".quad 0, 0\n"
