"""The hash of a user's function, which covers its source and what it reads from outside itself.

Where there is doubt the hash changes. That costs a second run, while a hash that stayed the same
would let a folder's old results pass for the new function's.
"""

import dis
import functools
import hashlib
import inspect
import linecache
import pickle
import sys
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

_PLAIN = bool | int | float | complex | str | bytes | range | slice | np.generic | None


class Fingerprint:
    """`digest` is the hash, and `modules` are the user's own modules that the function needs."""

    def __init__(self, function: Any) -> None:
        self.modules: set[ModuleType] = set()
        #: Everything that was visited is kept alive, so that no id is used twice.
        self._seen: dict[int, Any] = {}
        # The function's own package is never a library, even if it is installed like one.
        self._home = _package_of(getattr(function, "func", function))
        text = "\n".join(self._described(function))
        self.digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]

    def _is_own(self, thing: Any) -> bool:
        """Whether a module, function or class is the user's, and not a library's."""
        name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
        module, package = sys.modules.get(name), str(name).partition(".")[0]
        file = getattr(module, "__file__", None) or ""
        if package == "nabviz" or package in sys.stdlib_module_names:
            return False
        if "site-packages" in file or "dist-packages" in file:
            return package == self._home
        if module and file.endswith(".py") and name != "__main__":
            self.modules.add(module)
        return True

    def _described(self, value: Any) -> Iterator[str]:
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif isinstance(value, tuple):
            yield f"{len(value)} items"
            for item in value:
                yield from self._described(item)
        elif isinstance(value, set | frozenset):
            yield from sorted("\n".join(self._described(item)) for item in value)
        elif id(value) in self._seen:
            yield f"object {list(self._seen).index(id(value))}"
        else:
            self._seen[id(value)] = value
            yield from self._object_described(value)

    def _object_described(self, value: Any) -> Iterator[str]:
        if isinstance(value, np.ndarray):
            content = tuple(value.flat) if value.dtype.hasobject else _digest(value.tobytes())
            yield from self._described((value.dtype.str, value.shape, content))
        elif isinstance(value, list | dict):
            yield from self._described(tuple(value.items() if isinstance(value, dict) else value))
        elif isinstance(value, functools.partial):
            yield from self._described((value.func, value.args, *sorted(value.keywords.items())))
        elif inspect.ismethod(value):
            yield from self._described((value.__func__, value.__self__))
        elif isinstance(value, property):
            yield from self._described(value.fget)
        elif isinstance(value, ModuleType):  # `_read_by` adds what is used of the user's own.
            yield "module" if self._is_own(value) else value.__name__
        elif inspect.isfunction(value) or inspect.isclass(value):
            if not self._is_own(value):
                yield f"{_package_of(value)} {value.__qualname__}"
            elif inspect.isclass(value):
                yield from self._described((value.__bases__, *_members(vars(value))))
            else:
                yield from self._function_described(value)
        elif inner := getattr(value, "__wrapped__", None):  # Such as numba's or a cached function.
            yield from self._described(inner)
        elif self._is_own(type(value)) or isinstance(value, SimpleNamespace):
            slots = {k: getattr(value, k, None) for k in getattr(value, "__slots__", ())}
            state = slots | getattr(value, "__dict__", {})
            yield from self._described((type(value), *_members(state)))
        else:
            yield type(value).__name__
            with suppress(Exception):  # A lock or an open file has no value to record.
                yield _digest(pickle.dumps(value, protocol=5))

    def _function_described(self, function: Any) -> Iterator[str]:
        steps = [step for code in _codes(function.__code__) for step in dis.get_instructions(code)]
        if source := _source_of(function):
            yield source
        else:
            for step in steps:
                yield step.opname
                yield from self._described(step.argval)
        yield from self._described((function.__defaults__, function.__kwdefaults__))
        yield from self._described(tuple(self._read_by(function, steps)))

    def _read_by(self, function: Any, steps: list[dis.Instruction]) -> Iterator[Any]:
        """Yield the values that a function reads from its module and from enclosing functions."""
        outside = dict(function.__globals__)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            with suppress(ValueError):  # The variable has no value yet.
                outside[name] = cell.cell_contents
        names = function.__code__.co_freevars
        read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"} | set(names)
        written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        values = [outside.get(name) for name in sorted(read - written)]
        expanded = set()
        for value in values:  # The list grows, as a module may hold further modules.
            yield value
            if isinstance(value, ModuleType) and self._is_own(value) and value not in expanded:
                expanded.add(value)
                values += [vars(value)[name] for name in sorted(attributes & vars(value).keys())]


def _package_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _members(namespace: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Leave out what Python adds to a class, such as the name of its module."""
    return [
        (name, value)
        for name, value in sorted(namespace.items())
        if name == "__call__" or not name.startswith(("__", "_abc_"))
    ]


def _source_of(function: Any) -> str:
    """Return the function's source, or "" if there is none that is surely this function's."""
    code = function.__code__
    if code.co_name == "<lambda>":  # One line may hold several.
        return ""
    with suppress(OSError, TypeError, SyntaxError, ValueError):
        source = textwrap.dedent(inspect.getsource(code)).strip()
        if function.__globals__.get("__file__") != code.co_filename:  # It is a notebook's cell.
            return source
        # The file may have been edited since it was imported.
        if code in _compiled("".join(linecache.getlines(code.co_filename))):
            return source
    return ""


@functools.lru_cache(maxsize=8)
def _compiled(text: str) -> list[CodeType]:
    return list(_codes(compile(text, "", "exec", dont_inherit=True)))


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
