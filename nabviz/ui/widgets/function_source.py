"""The user's own functions in "Python for this run"."""

import ast
import inspect
import textwrap
from functools import lru_cache
from typing import Any

from nabviz.measurements.function import Function
from nabviz.settings import Settings, with_measurements


def with_definitions(settings: Settings) -> tuple[Settings, list[str]]:
    """Return settings that print as code that runs, and the lines that must come before them.

    A function that needs only modules is written out. Any other is taken from the tuner, as is a
    measurement that holds arrays.
    """
    definitions: dict[str, str] = {}

    def printable(key: str, each: Any) -> Any:
        if not isinstance(each, Function) and _is_code(repr(each)):
            return each
        function = getattr(each, "function", None)
        source = _source_of(function) if inspect.isfunction(function) else ""
        if source and definitions.setdefault(each.name, source) == source:
            return each
        owners = (
            f".channels[{channel}]['measurements']"
            for channel, row in settings.channels.items()
            if row.get("measurements", {}).get(key) is each
        )
        place = next(owners, ".measurements")
        return Function(f"tuner.settings{place}[{key!r}]", "")  # It prints as its name.

    return with_measurements(settings, printable), list(definitions.values())


def _is_code(text: str) -> bool:
    try:
        ast.parse(text)
    except SyntaxError:
        return False
    return True


@lru_cache(maxsize=16)
def _source_of(function: Any) -> str:
    """Return a function's imports and definition, or "" if it needs more than those."""
    try:
        source = textwrap.dedent(inspect.getsource(function)).strip()
    except (OSError, TypeError, SyntaxError):
        return ""
    codes, names = [function.__code__], set[str]()
    for code in codes:
        names.update(code.co_names)
        codes += filter(inspect.iscode, code.co_consts)
    used = {name: function.__globals__[name] for name in sorted(names & set(function.__globals__))}
    # Defaults and annotations may name things that the lines do not define.
    has_more = function.__closure__ or function.__defaults__ or function.__kwdefaults__
    is_plain = source.startswith(f"def {function.__name__}(") and not function.__annotations__
    if has_more or not is_plain or not all(map(inspect.ismodule, used.values())):
        return ""
    imports = [
        f"import {module.__name__}" + ("" if name == module.__name__ else f" as {name}")
        for name, module in used.items()
    ]
    return "\n".join([*imports, source])
