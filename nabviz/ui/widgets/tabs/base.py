"""What a tab is given, what it may ask for, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration, scaled
from nabviz.analysis.inputs import Window
from nabviz.arrays import Integers
from nabviz.errors import NabvizError
from nabviz.filters.flags import Flag, FlagBits
from nabviz.formats import Waveforms
from nabviz.settings import Settings
from nabviz.ui.widgets.latest import Latest
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.parts import line, marked
from nabviz.ui.widgets.state import OpenFile, TunerState
from nabviz.wording import in_channel, share_of

Cut = Callable[[xr.Dataset], Integers]


@dataclass(frozen=True, kw_only=True, eq=False)
class Snapshot:
    """The tuner at one moment. What has not changed is the same object in the next one."""

    file: OpenFile
    device: str
    #: Of the first of `chosen`, row for row: a preview, or what a run made. And its settings.
    result: xr.Dataset
    settings: Settings
    #: The same for the first of `waves`, in all channels. It may take a second the first time.
    whole: Callable[[], xr.Dataset]
    calibration: Calibration | None = None
    in_kev: bool = False
    #: Whether a line is fitted with a low-side tail.
    tail: bool = False
    #: The selected line, in `unit`.
    line: Window | None = None
    #: `line` follows its events as the settings change. This stays as it was selected.
    selection: Window | None = None
    #: The Inspect tab's cuts, once it has been used: from a result to the rows that pass.
    cut: Cut | None = None

    @property
    def waves(self) -> Waveforms:
        return self.file.waves

    @property
    def channel(self) -> int | None:
        return self.file.channel

    @property
    def chosen(self) -> Waveforms:
        """The waveforms of the chosen channel."""
        return self.file.chosen

    @property
    def picked(self) -> Waveforms | None:
        return self.chosen[self.cut(self.result)] if self.cut else None

    @property
    def unit(self) -> str:
        return "keV" if self.in_kev else self.waves.unit

    @property
    def scale(self) -> Calibration | None:
        """The calibration if keV is on, to pass as `calibration=`."""
        return self.calibration if self.in_kev else None

    @cached_property
    def energy(self) -> NDArray[Any]:
        """The result's, in `unit`, flagged or not."""
        return energy_of(self.result, self.scale)

    @property
    def flags(self) -> NDArray[FlagBits]:
        return self.result["flags"].to_numpy()

    @cached_property
    def trusted(self) -> NDArray[Any]:
        """`energy`, with NaN for the flagged."""
        return np.where(self.flags & int(Flag.UNTRUSTED), np.nan, self.energy)

    @property
    def scope(self) -> str:
        """As in "the first 3,428 of 5,000 waveforms"."""
        share = share_of(len(self.flags), len(self.chosen))
        return f"{share} waveforms{in_channel(self.channel)}"

    def scope_of(self, whole: xr.Dataset) -> str:
        """The same for a result of all channels."""
        return f"{share_of(whole.sizes['waveform'], len(self.waves))} waveforms"


def energy_of(result: xr.Dataset, calibration: Calibration | None) -> NDArray[Any]:
    energy = result["energy"].to_numpy()
    return np.asarray(scaled(energy, calibration, result.get("channel")), energy.dtype)


class Actions(NamedTuple):
    """What a tab may ask of the tuner, from any thread."""

    state: Callable[[], TunerState]
    #: Waits for the bench of that state, as a tab's own bench may lag behind the controls.
    current_bench: Callable[[], Snapshot]
    #: Changes the settings, if these waveforms are still the open ones. Returns whether they are.
    revise: Callable[[Waveforms, Callable[[Settings], Settings]], bool]
    choose_channel: Callable[[int | None], None]
    #: Takes a calibration and the file that it belongs to, and turns keV on.
    calibrate: Callable[[Calibration, OpenFile | None], None]
    set_tail: Callable[[bool], None]
    select_line: Callable[[Window | None], None]
    #: The one that does not refresh the tab which calls it.
    pick: Callable[[Cut], None]


class Tab(ABC):
    """Made on its first visit. A subclass sets `widget`, with `caption` somewhere in it."""

    widget: Any

    def __init__(self, name: str, actions: Actions, notice: Notice) -> None:
        self.actions, self.notice = actions, notice
        #: The newest, which the tuner sets before it shows the tab or asks it to refresh.
        self.bench: Snapshot | None = None
        self.caption = line("caption", f"{name}-caption")
        self._refreshes, self._work = Latest(self._fail), Latest(self._fail)
        self.build()

    @abstractmethod
    def build(self) -> None:
        """Make the widgets."""

    @abstractmethod
    def refresh(self, bench: Snapshot) -> None:
        """Show `bench`. Called in the background; a NabvizError goes to the caption."""

    def again(self) -> None:
        """Ask for a refresh, as when one of the tab's own controls has changed."""
        if bench := self.bench:
            self._refreshes.submit(lambda: self.refresh(bench))

    def in_background(
        self, task: Callable[[Snapshot], None], then: Callable[[], object] = bool
    ) -> None:
        """For what a button starts. A NabvizError goes to the caption; warnings are not caught.

        `then` is called however the task ends.
        """

        def work() -> None:
            try:
                task(self.actions.current_bench())
            finally:
                then()

        self._work.submit(work)

    def say(self, text: object, kind: str = "quiet") -> None:
        self.caption.value = marked(text, kind)

    def wait(self) -> None:
        self._work.wait()
        self._refreshes.wait()

    def close(self) -> None:
        self.bench = None
        self.wait()

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, NabvizError):
            self.say(error, "warning")
        else:
            self.notice.fail(error)
