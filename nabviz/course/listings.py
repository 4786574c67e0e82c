"""A kernel's source as a student should see it, cut from the file that is really compiled."""

import re
from pathlib import Path


def listing(file: Path, *names: str) -> str:
    """Those functions of a `.cu` file, each with the comment above it. With no names, all of it.

    A function runs from the blank line above it to the first closing brace in column one.
    """
    text = file.read_text(encoding="utf-8")
    found = []
    for name in names:
        head = rf"^(?:\S.*\n)*?(?!//)(?=\S)(?:.*[ *&>])?{name}\("
        match = re.search(rf"(?:(?<=\n\n)|\A){head}(?s:.*?)^\}}", text, re.MULTILINE)
        if match is None:
            raise LookupError(f"{file.name} has no function {name}")
        found.append(match[0])
    return "\n\n".join(found) or text.rstrip()
