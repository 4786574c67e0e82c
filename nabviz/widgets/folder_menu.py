"""A menu that walks through the folders of the kernel's machine."""

import os
from collections.abc import Callable
from pathlib import Path

import ipywidgets

from nabviz.formats import Source
from nabviz.formats.paths import ALL_SUFFIXES, files_in, natural_order
from nabviz.simulation import KINDS, sample
from nabviz.widgets.parts import Inputs, Notice, styled

_MOST_ENTRIES = 2000


class FolderMenu:
    def __init__(self, notice: Notice, on_pick: Callable[[Source], None]) -> None:
        self._notice, self._on_pick, self._inputs = notice, on_pick, Inputs()
        self.widget = styled(ipywidgets.Dropdown(), "browse")
        self._inputs.on_change(self.widget, self._pick)
        self.show(Path.cwd())

    def show(self, folder: Path) -> None:
        """The menu lists one folder, and always shows its first entry, which names that folder."""
        with self._inputs.showing():
            files = files_in(folder, ALL_SUFFIXES)
            inner = sorted(filter(_is_folder, folder.glob("[!.]*")), key=natural_order)
            self.widget.options = [
                (f"Open from {folder.name}/ …", ""),
                *[("↑ parent folder", folder.parent)] * (folder.parent != folder),
                *[(f"{path.name}/", path) for path in inner[:_MOST_ENTRIES]],
                *[(path.name, path) for path in files[:_MOST_ENTRIES]],
                *[(f"Simulated: {kind}", kind) for kind in KINDS],
            ]
            self.widget.index = 0

    def _pick(self, choice: Path | str) -> None:
        if isinstance(choice, Path) and _is_folder(choice):
            with self._notice.attempt():
                self.show(choice)
        elif choice:
            self._on_pick(sample(choice) if isinstance(choice, str) else choice)
        with self._inputs.showing():
            self.widget.index = 0


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 - Path's raises where permission is lacking
