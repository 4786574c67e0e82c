"""What the commands share: the options of `open`, and safe printing."""

import re
import sys
from typing import Annotated

import typer

Table = Annotated[str | None, typer.Option(help="Which table, of a file that has several.")]
Format = Annotated[str | None, typer.Option("--format", help="Overrules the content.")]
Length = Annotated[int | None, typer.Option(help="Samples in a record, for flat data.")]
Dtype = Annotated[
    str | None, typer.Option(help="The samples' type where the file does not say, as in int16.")
]
Period = Annotated[str | None, typer.Option(help="With a unit, as in 4ns. It overrules the file.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
#: An option of `open`, as a message written for Python names it.
_OPTION = re.compile(r"(?<!\S)(table|format|length|dtype|sample_period)=(?=([\w\"'])?)")


def printable(text: object) -> str:
    """`text` on one line, with no character that a terminal would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def complain(kind: str, message: object) -> None:
    text = _OPTION.sub(lambda m: f"--{m[1].replace('_', '-')}{' ' * bool(m[2])}", str(message))
    print(f"nabviz: {kind}: {printable(text)}", file=sys.stderr)
