"""What every tab uses: the `Snapshot` that it shows, its `Actions`, its base class and a cache."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration, scaled
from nabviz.analysis.inputs import Window
from nabviz.analysis.selection.cuts import Cutter
from nabviz.arrays import Integers
from nabviz.errors import NabvizError
from nabviz.filters.flags import Flag, FlagBits
from nabviz.formats import Waveforms
from nabviz.settings import Settings
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.parts import line, marked
from nabviz.ui.widgets.state import OpenFile, TunerState
from nabviz.ui.widgets.worker import Worker
from nabviz.wording import in_channel, share_of

Cut = Callable[[xr.Dataset, Mapping[str, Window]], Integers]
_OUTDATED = "nabviz-outdated"


@dataclass(frozen=True, kw_only=True, eq=False)
class Snapshot:
    """The tuner's data at one moment. An unchanged field is the same object in the next one."""

    file: OpenFile
    device: str
    #: A preview or a run's result, and its settings. Row k of the result belongs to `chosen[k]`,
    #: but the result may be shorter than `chosen`.
    result: xr.Dataset
    #: The settings without their measurements. Most tabs need only these.
    settings: Settings
    #: The same settings with their measurements.
    measured: Settings
    #: The error of each measurement that failed, and that the result therefore lacks.
    failed: Mapping[str, str]
    #: Returns such a result for `waves`, with all channels. If it is given True, the result is sure
    #: to have the measurements. The first call may take about 1 s.
    all_channels: Callable[[bool], xr.Dataset]
    calibration: Calibration | None = None
    in_kev: bool = False
    #: Whether a line is fitted with a low-side tail.
    tail: bool = False
    #: The selected line, in `unit`.
    line: Window | None = None
    #: The window as the user selected it. Unlike `line`, it stays fixed when the settings change.
    selection: Window | None = None
    #: The Inspect tab's cuts, as a function from a result and `where` to the rows that pass. It is
    #: None until that tab has been used.
    cut: Cut | None = None
    #: The box of the Shape tab that was made the cut.
    where: Mapping[str, Window] = field(default_factory=dict)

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
        """The waveforms that pass the cuts, or None if there are no cuts yet."""
        if self.cut:
            return self.chosen[self.cut(self.result, self.where)]
        if self.where:
            return self.chosen[Cutter(self.result, self.scale).select(where=self.where).positions]
        return None

    @property
    def unit(self) -> str:
        return "keV" if self.in_kev else self.waves.unit

    @property
    def scale(self) -> Calibration | None:
        """The calibration if keV is on, to pass as `calibration=`."""
        return self.calibration if self.in_kev else None

    @cached_property
    def energy(self) -> NDArray[Any]:
        """The energy of every row of the result in `unit`, including flagged rows."""
        return energy_of(self.result, self.scale)

    @property
    def flags(self) -> NDArray[FlagBits]:
        return self.result["flags"].to_numpy()

    @cached_property
    def trusted(self) -> NDArray[Any]:
        """The same as `energy`, with NaN where a flag rejects the waveform."""
        return np.where(self.flags & int(Flag.UNTRUSTED), np.nan, self.energy)

    @property
    def scope(self) -> str:
        """Words for what the result covers, such as "the first 3,428 of 5,000 waveforms"."""
        share = share_of(len(self.flags), len(self.chosen))
        return f"{share} waveforms{in_channel(self.channel)}"

    def scope_of(self, all_channels: xr.Dataset) -> str:
        """Return words like `scope` for a result of all channels."""
        return f"{share_of(all_channels.sizes['waveform'], len(self.waves))} waveforms"


def energy_of(result: xr.Dataset, calibration: Calibration | None) -> NDArray[Any]:
    energy = result["energy"].to_numpy()
    return np.asarray(scaled(energy, calibration, result.get("channel")), energy.dtype)


class Actions(NamedTuple):
    """The functions through which a tab uses the tuner. They may be called from any thread."""

    state: Callable[[], TunerState]
    #: Waits for the snapshot of the present state. A tab's own snapshot may lag behind the
    #: controls.
    current_snapshot: Callable[[], Snapshot]
    #: Changes the settings only if these waveforms are still open, and returns whether they are.
    revise: Callable[[Waveforms, Callable[[Settings], Settings]], bool]
    choose_channel: Callable[[int | None], None]
    #: Takes a calibration and the file that it belongs to, and turns keV on.
    calibrate: Callable[[Calibration, OpenFile | None], None]
    set_tail: Callable[[bool], None]
    select_line: Callable[[Window | None], None]
    #: Stores the Inspect tab's cuts. Unlike the other actions, it does not refresh the calling tab.
    pick: Callable[[Cut], None]
    #: Replaces the state.
    act: Callable[[Callable[[TunerState], TunerState]], None]
    #: Returns the row of `chosen` that the Waveform control shows, and moves that control.
    waveform: Callable[[], int]
    go_to: Callable[[int], None]


class Tab(ABC):
    """The base class of a tab. `build` must set `widget`, and put `caption` somewhere in it."""

    widget: Any
    #: Whether the tab is also refreshed when the Waveform control moves.
    draws_waveform = False

    def __init__(self, name: str, actions: Actions, notice: Notice) -> None:
        self.actions, self.notice = actions, notice
        #: The newest snapshot. The tuner sets it before it shows or refreshes the tab.
        self.snapshot: Snapshot | None = None
        self.caption = line("caption", f"{name}-caption")
        self._refreshes, self._work = Worker(self._fail), Worker(self._fail)
        self._fading = threading.Lock()
        self.build()

    @abstractmethod
    def build(self) -> None:
        """Make the widgets."""

    @abstractmethod
    def refresh(self, snapshot: Snapshot) -> None:
        """Show `snapshot`. This runs in the background, and a NabvizError goes to the caption."""

    def request_refresh(self) -> None:
        """Refresh the tab in the background, for example after one of its controls has changed."""
        if snapshot := self.snapshot:
            self._refreshes.submit(lambda: self._refresh(snapshot))

    def fade(self) -> None:
        """Fade the tab until it has been refreshed for the present file and settings."""
        with self._fading:
            self.widget.add_class(_OUTDATED)

    def _refresh(self, snapshot: Snapshot) -> None:
        try:
            self.refresh(snapshot)
        finally:
            with self._fading:
                state = self.actions.state()
                if snapshot.file is state.file and snapshot.measured == state.settings:
                    self.widget.remove_class(_OUTDATED)

    def in_background(
        self, task: Callable[[Snapshot], None], then: Callable[[], object] = bool
    ) -> None:
        """Run a button's task in the background, and call `then` even if the task fails.

        A NabvizError is shown in the caption. Warnings are not caught.
        """

        def work() -> None:
            try:
                task(self.actions.current_snapshot())
            finally:
                then()

        self._work.submit(work)

    def say(self, text: object, kind: str = "quiet") -> None:
        self.caption.value = self.message(text, kind)

    def message(self, text: object, kind: str) -> str:
        """Return the HTML of a message, with its advice in the words of the tuner."""
        return marked(self.notice.reword(text), kind)

    def wait(self) -> None:
        self._work.wait()
        self._refreshes.wait()

    def close(self) -> None:
        self.snapshot = None
        self.wait()

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, NabvizError):
            self.say(error, "warning")
        else:
            self.notice.fail(error)


T = TypeVar("T")


class TabCache:
    """Keeps what a tab has computed, so that a refresh repeats only the parts that changed."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[object, object, Any]] = {}

    def get(self, name: str, data: object, options: object, make: Callable[[], T]) -> T:
        """Return the value cached as `name`. Call `make` first if `data` or `options` changed.

        `data` is compared by identity, and `options` by equality.
        """
        last = self._last.get(name)
        if last is None or last[0] is not data or last[1] != options:
            last = self._last[name] = data, options, make()
        return last[2]

    def all_channels(self, snapshot: Snapshot, measured: bool = False) -> xr.Dataset:
        """Return the longest result of all channels so far, for these waveforms and settings.

        Choosing another channel therefore does not shorten it.
        """
        newest = snapshot.all_channels(measured)
        settings = snapshot.measured if measured else snapshot.settings
        cached = self.get("all_channels", snapshot.waves, settings, lambda: newest)
        if newest.sizes["waveform"] > cached.sizes["waveform"]:
            cached = newest
            self._last["all_channels"] = snapshot.waves, settings, cached
        return cached
