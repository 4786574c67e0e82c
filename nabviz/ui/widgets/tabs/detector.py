"""The Detector tab: a quantity of every channel at once, where a click picks one."""

import ipywidgets
import xarray as xr

from nabviz.analysis.detector.channels import by_channel_quietly
from nabviz.ui.widgets.channel_map import ChannelMap
from nabviz.ui.widgets.parts import line, marked, row, styled, toggles, watch
from nabviz.ui.widgets.tabs.base import Snapshot, Tab
from nabviz.ui.widgets.tabs.kept import Kept


class DetectorTab(Tab):
    def build(self) -> None:
        self._kept = Kept()
        quantities = toggles(["Rate", "Noise", "Gain", "Resolution"])
        self._quantity = styled(quantities, "detector-quantity")
        watch(self._quantity, self.again)
        self._map = ChannelMap(400, self._pick)
        self._scope = line("caption", "detector-scope")
        controls = styled(row(self._quantity), "controls")
        self.widget = ipywidgets.VBox([controls, self.caption, self._map.widget, self._scope])

    def refresh(self, bench: Snapshot) -> None:
        self._map.outline(bench.channel)  # It need not wait for the other channels.
        result, quantity = self._kept.whole(bench), self._quantity.value.lower()
        peak = bench.line if quantity == "resolution" else None
        scale = bench.calibration if quantity == "gain" else bench.scale
        summary = self._kept.get(
            "summary",
            result,
            (scale, peak),
            lambda: by_channel_quietly(result, calibration=scale, peak=peak),
        )
        if quantity == "rate" and summary["rate"].isnull().all():
            quantity = "count"
        notes = [f"From {bench.scope_of(result)}"]
        notes += self._map.show(summary, quantity, bench.channel)
        notes += ["no timestamps, so counts"] * (quantity == "count")
        self._scope.value = marked(" · ".join(notes), "quiet")
        if quantity == "rate" and (doubt := summary.attrs["caution"]):
            self._scope.value += f"<br>{marked(doubt, 'warning')}"
        self._explain(bench, summary[quantity])

    def _explain(self, bench: Snapshot, values: xr.DataArray) -> None:
        if values.name == "gain" and bench.calibration is None:
            self.say("Gain needs a calibration; make one in the Calibrate tab", "warning")
        elif values.name == "resolution" and bench.line is None:
            self.say("Resolution needs a line; click one in the Fit tab", "warning")
        elif values.name == "resolution" and values.isnull().all():
            self.say("No channel has enough of the selected line to fit it", "warning")
        elif "channel" not in bench.waves.headers:
            self.say("These waveforms name no channels")
        else:
            self.say(self._map.hint)

    def _pick(self, channel: int | None) -> None:
        if self.bench and "channel" in self.bench.waves.headers:
            self.actions.choose_channel(channel)
