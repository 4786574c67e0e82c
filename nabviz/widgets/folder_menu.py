"""A menu that walks through the folders of the kernel's machine."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ipywidgets

from nabviz.formats import Source
from nabviz.formats.paths import ALL_SUFFIXES, files_in, natural_order
from nabviz.simulation import KINDS, sample
from nabviz.widgets.notice import Notice
from nabviz.widgets.parts import Inputs, styled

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
            # Path.is_dir would raise where permission is lacking.
            inner = sorted(filter(os.path.isdir, folder.glob("[!.]*")), key=natural_order)
            count = len(files_in(folder))
            self.widget.options = [
                (f"Open from {folder.name}/ …", ""),
                *[(f"All {count:,} files here", partial(self._on_pick, folder))] * (count > 1),
                *[("↑ parent folder", partial(self._enter, folder.parent))] * bool(folder.name),
                *[(f"{path.name}/", partial(self._enter, path)) for path in inner[:_MOST_ENTRIES]],
                *[(path.name, partial(self._on_pick, path)) for path in files[:_MOST_ENTRIES]],
                *[(f"Simulated: {kind}", partial(self._simulate, kind)) for kind in KINDS],
            ]
            self.widget.index = 0

    def _pick(self, action: Callable[[], None] | str) -> None:
        if callable(action):
            action()
        with self._inputs.showing():
            self.widget.index = 0

    def _enter(self, folder: Path) -> None:
        with self._notice.attempt():
            self.show(folder)

    def _simulate(self, kind: str) -> None:
        self._on_pick(sample(kind))
