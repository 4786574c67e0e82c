"""The Detector tab. It shows one quantity for every channel, and a click picks a channel."""

import ipywidgets
import xarray as xr

from nabviz.analysis.detector.channels import by_channel_quietly
from nabviz.ui.widgets.channel_map import ChannelMap
from nabviz.ui.widgets.parts import line, marked, row, styled, toggles, watch
from nabviz.ui.widgets.tabs.base import Snapshot, Tab, TabCache


class DetectorTab(Tab):
    def build(self) -> None:
        self._cache = TabCache()
        quantities = toggles(["Rate", "Noise", "Gain", "Resolution"])
        self._quantity = styled(quantities, "detector-quantity")
        watch(self._quantity, self.request_refresh)
        self._map = ChannelMap(400, self._pick)
        self._scope = line("caption", "detector-scope")
        controls = styled(row(self._quantity), "controls")
        self.widget = ipywidgets.VBox([controls, self.caption, self._map.widget, self._scope])

    def refresh(self, snapshot: Snapshot) -> None:
        # Outline the channel now, since the result of all channels may be slow.
        self._map.outline(snapshot.channel)
        result, quantity = self._cache.all_channels(snapshot), self._quantity.value.lower()
        peak = snapshot.line if quantity == "resolution" else None
        scale = snapshot.calibration if quantity == "gain" else snapshot.scale
        summary = self._cache.get(
            "summary",
            result,
            (scale, peak),
            lambda: by_channel_quietly(result, calibration=scale, peak=peak),
        )
        if quantity == "rate" and summary["rate"].isnull().all():
            quantity = "count"
        notes = [f"From {snapshot.scope_of(result)}"]
        notes += self._map.show(summary, quantity, snapshot.channel)
        if quantity == "count":
            notes.append("no timestamps, so counts")
        self._scope.value = marked(" · ".join(notes), "quiet")
        doubt = summary.attrs["caution"] if quantity == "rate" else ""
        if doubt:
            self._scope.value += f"<br>{self.message(doubt, 'warning')}"
        self._explain(snapshot, summary[quantity])

    def _explain(self, snapshot: Snapshot, values: xr.DataArray) -> None:
        if values.name == "gain" and snapshot.calibration is None:
            self.say("Gain needs a calibration; make one in the Calibrate tab", "warning")
        elif values.name == "resolution" and snapshot.line is None:
            self.say("Resolution needs a line; click one in the Fit tab", "warning")
        elif values.name == "resolution" and values.isnull().all():
            self.say("No channel has enough of the selected line to fit it", "warning")
        elif "channel" not in snapshot.waves.headers:
            self.say("These waveforms name no channels")
        else:
            self.say(self._map.hint)

    def _pick(self, channel: int | None) -> None:
        if self.snapshot and "channel" in self.snapshot.waves.headers:
            self.actions.choose_channel(channel)
