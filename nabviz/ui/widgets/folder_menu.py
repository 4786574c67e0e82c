"""A menu for browsing the folders of the machine on which the kernel runs."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from nabviz.errors import InputError
from nabviz.formats import Source
from nabviz.formats.paths import ALL_SUFFIXES, files_in, natural_order
from nabviz.simulation import KINDS, sample
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.parts import styled

_MOST_ENTRIES = 2000


class FolderMenu(anywidget.AnyWidget):
    """A menu of files that reads its folder again whenever the pointer or the focus enters it.

    A `Dropdown` cannot detect that moment. It also reports a choice by its position, which would
    mean another file if the list had changed in the meantime.
    """

    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")

    labels = traitlets.List(traitlets.Unicode()).tag(sync=True)

    def __init__(self, notice: Notice, on_pick: Callable[[Source], None]) -> None:
        super().__init__()
        self._notice, self._on_pick = notice, on_pick
        self._folder = Path.cwd()
        #: The action for each label. A deleted file stays here, so picking it gives an error.
        self._actions: dict[str, Callable[[], None]] = {}
        styled(self, "browse")
        self.on_msg(self._receive)
        self.show(self._folder)

    @property
    def label(self) -> str:
        """The visible entry, which names the folder. Assigning a label picks that entry."""
        return self.labels[0]

    @label.setter
    def label(self, label: str) -> None:
        self._actions[label]()

    def show(self, folder: Path) -> None:
        files = files_in(folder, ALL_SUFFIXES)
        # Path.is_dir would raise an error for a folder that the user may not read.
        inner = sorted(filter(os.path.isdir, folder.glob("[!.]*")), key=natural_order)
        actions: dict[str, Callable[[], None]] = {}
        if (count := len(files_in(folder))) > 1:
            actions[f"All {count:,} files here"] = partial(self._on_pick, folder)
        if folder.name:
            actions["↑ parent folder"] = partial(self._enter, folder.parent)
        actions |= {f"{path.name}/": partial(self._enter, path) for path in inner[:_MOST_ENTRIES]}
        actions |= {path.name: partial(self._on_pick, path) for path in files[:_MOST_ENTRIES]}
        actions |= {f"Simulated: {kind}": partial(self._simulate, kind) for kind in KINDS}
        self._actions = self._actions | actions if folder == self._folder else actions
        self._folder = folder
        self.labels = [f"Open from {folder.name}/ …", *actions]

    def _receive(self, _: Any, message: dict[str, str], buffers: Any) -> None:
        if message["kind"] == "look":
            # The user has not picked anything yet, so no error is shown.
            with suppress(InputError):
                self.show(self._folder)
        elif message["label"] in self._actions:
            self.label = message["label"]

    def _enter(self, folder: Path) -> None:
        with self._notice.attempt():
            self.show(folder)

    def _simulate(self, kind: str) -> None:
        self._on_pick(sample(kind))
