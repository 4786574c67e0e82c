"""The option --measure, which adds a built-in measurement or a function from the user's file."""

import ast
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from nabviz.errors import SettingsError, first_line, one_of
from nabviz.saving import user_path
from nabviz.settings import Settings, with_own

Measure = Annotated[
    list[str] | None,
    typer.Option(
        help="A further column. It is a function of your own, as in late=mine.py:late_charge, or a "
        """built-in, as in 'short=Charge("-50 ns", "80 ns")'. It may be repeated.""",
        metavar="NAME=WHAT",
    ),
]
_FORMS = """write NAME=file.py:function, or a built-in as in 'short=Charge("-50 ns", "80 ns")'"""


def with_measures(settings: Settings, texts: list[str] | None) -> Settings:
    """Add the measurements of the --measure flags. Each replaces a shared one of its name."""
    given: dict[str, Any] = {}
    modules: dict[Path, ModuleType] = {}
    for text in texts or ():
        key, _, what = (part.strip() for part in text.partition("="))
        file, _, name = what.rpartition(":")
        if not (what and key.isidentifier()):
            raise SettingsError(f"Cannot read --measure {text!r:.80}; {_FORMS}")
        if key in given:
            raise SettingsError(f"--measure gives {key} twice")
        try:
            is_function = file.lower().endswith(".py")
            given[key] = _function(user_path(file), name, modules) if is_function else _built(what)
        except SettingsError as error:
            raise SettingsError(f"Measurement {key}: {error}") from None
    for key, measurement in Settings(measurements=given).measurements.items():
        settings = _with_one(settings, key, measurement)
    return settings


def _with_one(settings: Settings, key: str, measurement: Any) -> Settings:
    """A function goes where the settings name it, which may be in single channels only."""

    def names_it(measurements: Any) -> bool:
        old = measurements.get(key)
        return callable(old) and callable(measurement) and repr(old) == repr(measurement)

    owners = [k for k, row in settings.channels.items() if names_it(row.get("measurements", {}))]
    for channel in owners:
        own = {**settings.channels[channel]["measurements"], key: measurement}
        settings = with_own(settings, {"measurements": own}, channel)
    if owners and not names_it(settings.measurements):
        return settings
    return settings.replace(measurements={**settings.measurements, key: measurement})


def _built(text: str) -> Any:
    """Make a built-in from text such as `Charge(-10, "80 ns")`. The text is never run as code."""
    from nabviz.measurements.stored import built_in, made

    try:
        call = ast.parse(text, mode="eval").body
        if isinstance(call, ast.Name):
            call = ast.Call(call, [], [])
        if not isinstance(call, ast.Call) or not all(each.arg for each in call.keywords):
            raise ValueError(text)
        values = [ast.literal_eval(each) for each in call.args]
        named = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise SettingsError(f"cannot read {text!r:.80}; {_FORMS}") from None
    return made(built_in(ast.unparse(call.func).rpartition(".")[2]), values, named.items())


def _function(file: Path, name: str, modules: dict[Path, ModuleType]) -> Any:
    path = file.resolve()
    if path not in modules:
        modules[path] = _module(path, f"_nabviz_measure_{len(modules)}")
    found = vars(modules[path])
    if name not in found:
        known = {k.lower(): k for k, each in found.items() if callable(each)}
        try:
            advice = f"did you mean {known[one_of('function', name, known)]!r}?"
        except SettingsError as error:
            advice = str(error).rpartition("; ")[2] if known else "it defines none"
        raise SettingsError(f"{file} has no function {name!r}; {advice}")
    return found[name]


def _module(path: Path, name: str) -> ModuleType:
    """Run the user's file as `import` would, but under a name that no other module has."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {first_line(error)}") from None
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # The file may import others that lie beside it.
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f[0] == str(path)]
        where = f" at line {lines[-1]}" if lines else ""
        what = f"{type(error).__name__}{where}: {first_line(error)}"
        raise SettingsError(f"{path} raised {what}") from None
    return module
