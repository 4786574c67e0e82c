"""The `nabviz` command. Each subcommand imports what it needs, so that `--help` is quick."""

import atexit
import gc
import sys
import warnings
from typing import Annotated, Any

import typer

from nabviz.cli import doctor, export, info, lab, record, report, run, simulate
from nabviz.cli.terminal import complain, speaking_for
from nabviz.errors import NabvizError
from nabviz.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(lab.lab)
for _command in (
    run.run,
    info.info,
    report.report,
    export.export,
    simulate.simulate,
    record.record,
    doctor.doctor,
):
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Tune filters on detector waveforms in Jupyter, then run whole files on a GPU."""
    if version:
        print(f"nabviz {__version__}")


def _flags_of(arguments: list[str]) -> list[str]:
    """Return all the flags of the subcommand that `arguments` name."""
    group: Any = typer.main.get_command(app)
    command = group.commands.get(next((word for word in arguments if word[:1] != "-"), ""))
    return [flag for option in command.params for flag in option.opts] if command else []


def main(arguments: list[str] | None = None) -> None:
    """Run the command. A nabviz error or a warning is printed as one line, with no traceback."""
    if arguments is None:  # Python's last search for garbage would delay the exit by 0.2 s.
        atexit.register(gc.freeze)
    typed = sys.argv[1:] if arguments is None else arguments
    with warnings.catch_warnings(), speaking_for(_flags_of(typed), typed):
        warnings.showwarning = lambda message, *_, **__: complain("warning", message)
        try:
            app(arguments, prog_name="nabviz")
        except NabvizError as error:
            complain("error", error)
            sys.exit(1)
