"""The controls that choose a channel and step through its waveforms, and the traces they show."""

from collections.abc import Callable

import ipywidgets
import numpy as np

from nabviz.arrays import Integers
from nabviz.filters.flags import Flag
from nabviz.formats import Waveforms
from nabviz.runs import start
from nabviz.settings import Settings, without_measurements
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.parts import Inputs, button, label, row, show_only_if, styled
from nabviz.ui.widgets.state import TunerState
from nabviz.ui.widgets.trace_view import TraceView

_MOST_CHANNELS = 5000
_FLAGGED_HELP = "The next waveform that a flag leaves out of the spectrum"
#: One press of "Next flagged" searches at most this many samples, which takes about 1 s.
_MOST_SEARCHED = 1 << 28


class TracePanel:
    def __init__(
        self, notice: Notice, on_channel: Callable[[int | None], None], on_step: Callable[[], None]
    ) -> None:
        self._on_step = on_step
        self._notice, self._inputs, self._state = notice, Inputs(), TunerState()
        self._record: Waveforms | None = None

        self._channel = styled(ipywidgets.Dropdown(), "channel", "grow")
        self._index = styled(ipywidgets.BoundedIntText(continuous_update=False), "index", "grow")
        self._count = styled(label(""), "unit")
        self._inputs.on_change(self._channel, lambda key: on_channel(None if key == "" else key))
        self._inputs.on_change(self._index, lambda _: self._step(0))
        self._channel_row = row(label("Channel", 78), self._channel)
        previous = styled(button("‹", lambda: self._step(-1), tooltip="Previous"), "previous")
        following = styled(button("›", lambda: self._step(1), tooltip="Next"), "next")
        self.controls = [
            self._channel_row,
            row(label("Waveform", 78), previous, self._index, following, self._count),
        ]
        flagged = button("Next flagged ›", self._find_flagged, tooltip=_FLAGGED_HELP)
        self._view = TraceView(beside=[styled(flagged, "next-flagged", "slim")])
        self.widget = styled(self._view.widget, "traces")

    @property
    def position(self) -> int:
        """The row of the chosen channel's waveforms that is shown."""
        return int(self._index.value)

    def show(self, state: TunerState) -> None:
        before, self._state = self._state, state
        if (file := state.file) is None:
            return
        if before.file is None or file.waves is not before.file.waves:
            self._list_channels(file.waves)
            self._view.open(file.waves)
        if file is not before.file:
            with self._inputs.showing():
                self._channel.value = "" if file.channel is None else file.channel
                self._index.value, self._index.max = 0, max(len(file.chosen) - 1, 0)
            self._count.value = f"of {len(file.chosen):,}"
            self._load(file.chosen)
        elif _filters(state) != _filters(before) or state.scale is not before.scale:
            self._draw()

    def _list_channels(self, waves: Waveforms) -> None:
        # "All" has the value "", because a menu whose value is None is shown blank.
        options: list[tuple[str, int | str]] = [("All", "")]
        headers = waves.headers
        if "channel" in headers:
            numbers, first, counts = np.unique(
                headers["channel"], return_index=True, return_counts=True
            )
            pixels = headers["pixel"].values[first] if "pixel" in headers else 0 * first
            for number, pixel, count in zip(numbers[:_MOST_CHANNELS], pixels, counts, strict=False):
                name = f"{number}, pixel {pixel}" if pixel > 0 else f"{number}"
                options.append((f"{name} ({count:,})", int(number)))
        with self._inputs.showing():
            self._channel.options, self._channel.index = options, 0
        show_only_if(self._channel_row, len(options) > 1)

    def _step(self, by: int) -> None:
        with self._notice.attempt():
            self.go_to(self._index.value + by)

    def go_to(self, position: int) -> None:
        if (file := self._state.file) and len(file.chosen):
            with self._inputs.showing():
                self._index.value = position % len(file.chosen)
            self._on_step()
            self._load(file.chosen)

    def _find_flagged(self) -> None:
        if (file := self._state.file) is None:
            return
        waves, here = file.chosen, self._index.value
        most, done = min(len(waves), max(1, _MOST_SEARCHED // waves.length)), 0
        with self._notice.attempt():
            while done < most:  # Search in growing steps, and wrap round after the last waveform.
                first = (here + 1 + done) % len(waves)
                some = waves[first : first + min(max(64, 2 * done), most - done)]
                if (rows := _flagged(some, _filters(self._state))).size:
                    self.go_to(first + int(rows[0]))
                    return
                done += len(some)
            if most == len(waves):
                self._notice.say(f"None of these {most:,} waveforms is flagged", "quiet")
            else:
                self.go_to(here + most)
                self._notice.say(f"None of the next {most:,} was flagged; press again to go on")

    def _load(self, waves: Waveforms) -> None:
        self._record = None
        try:
            if len(waves):
                self._record = waves[self._index.value].in_memory()
        finally:
            self._draw()

    def _draw(self) -> None:
        self._view.show(self._record, _filters(self._state), self._state.scale)


def _filters(state: TunerState) -> Settings | None:
    return state.settings and without_measurements(state.settings)


def _flagged(waves: Waveforms, settings: Settings | None) -> Integers:
    """Return the rows that a flag rejects. Like the traces, they are filtered on the CPU.

    This uses `start`, because `process` would also give warnings.
    """
    run = start(waves, settings, device="cpu")
    run.wait()
    if run.error:
        raise run.error
    return np.flatnonzero(run.recent()["flags"].to_numpy() & Flag.UNTRUSTED)
