"""The source code that a lesson shows, quoted from the files that really run.

Comments mark each part of a file that a lesson quotes. The line `# region NAME` opens such a
region, and the line `# endregion` closes it. In CUDA the two lines start with `//`. The code
between them can change freely. Regions cannot be nested.

Files are read as text and never imported, because importing some of them needs a GPU.
"""

import re
import textwrap
from pathlib import Path

#: The folder of the nabviz package.
PACKAGE = Path(__file__).parents[1]
_MARKER = re.compile(r"\s*(?:#|//) (?:region (?P<name>\S+)|endregion)\s*")


class RegionError(LookupError):
    """A region is missing from its file, or the file's markers do not form pairs."""


def listing(file: str, *names: str) -> str:
    """Return the named regions of a file, with a blank line between them.

    `file` is relative to the nabviz package. With no names, return the whole file.
    """
    path = PACKAGE / file
    if not names:
        return path.read_text(encoding="utf-8").rstrip()
    regions = regions_in(path)
    for name in names:
        if name not in regions:
            comment = "#" if path.suffix == ".py" else "//"
            raise RegionError(
                f"A lesson quotes the region {name!r} of {file}, but the file has no such region. "
                f'Put the lines "{comment} region {name}" and "{comment} endregion" around it'
            )
    return "\n\n".join(regions[name] for name in names)


def regions_in(path: Path) -> dict[str, str]:
    """Return the text of each region of a file by name, without its markers and its indentation."""
    regions: dict[str, str] = {}
    lines = path.read_text(encoding="utf-8").splitlines()
    name, start = None, 0  # The region that is open, and the line number of its marker.
    for number, line in enumerate(lines, 1):
        marker = _MARKER.fullmatch(line)
        if marker is None:
            continue
        where = f"{path}, line {number}"
        if marker["name"] is None:
            if name is None:
                raise RegionError(f"{where}: this endregion closes no region")
            regions[name] = textwrap.dedent("\n".join(lines[start : number - 1])).strip("\n")
            if not regions[name]:
                raise RegionError(f"{where}: the region {name!r} is empty")
            name = None
        elif name is not None:
            raise RegionError(f"{where}: the region {name!r} needs an endregion before this line")
        elif marker["name"] in regions:
            raise RegionError(f"{where}: the file already has a region {marker['name']!r}")
        else:
            name, start = marker["name"], number
    if name is not None:
        raise RegionError(f"{path}, line {start}: the region {name!r} has no endregion")
    return regions
