"""The Detector tab: a quantity of every channel at once, where a click picks one."""

import math

import ipywidgets
import xarray as xr

from nabviz.analysis.channels import by_channel
from nabviz.plots import detector
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.parts import marked, row, show_only_if, styled, toggles
from nabviz.widgets.tabs.base import Bench, Tab, share_of
from nabviz.widgets.tabs.kept import Kept


class DetectorTab(Tab):
    def build(self) -> None:
        self._kept = Kept()
        self._summary: xr.Dataset | None = None
        quantities = toggles(["Rate", "Noise", "Gain", "Resolution"])
        self._quantity = styled(quantities, "detector-quantity")
        self._quantity.observe(lambda _: self.again(), "value")
        self._map = BokehView(detector.map_figure(), on_tap={"detector_map": self._tap_pixel})
        self._bars = BokehView(detector.bars_figure(), on_tap={"detector_chart": self._tap_bar})
        show_only_if(self._bars, False)
        self._scope = styled(ipywidgets.HTML(), "line", "caption", "detector-scope")
        controls = styled(row(self._quantity), "controls")
        self.widget = ipywidgets.VBox([controls, self.caption, self._map, self._bars, self._scope])

    def refresh(self, bench: Bench) -> None:
        if self._summary is not None:  # The outline need not wait for the other channels.
            self._map.show(detector.chosen_frame(self._summary, bench.channel))
        result, quantity = self._kept.whole(bench), self._quantity.value.lower()
        peak = bench.line if quantity == "resolution" else None
        scale = bench.calibration if quantity == "gain" else bench.scale
        self._summary = summary = self._kept.get(
            "summary",
            result,
            (scale, peak),
            lambda: by_channel(result, calibration=scale, peak=peak),
        )
        if quantity == "rate" and summary["rate"].isnull().all():
            quantity = "count"

        on_map = detector.placed(summary).sizes["pixel"]
        show_only_if(self._map, bool(on_map))
        show_only_if(self._bars, not on_map)
        scope = f"From {share_of(result, bench.waves)}"
        if on_map:
            chosen = detector.chosen_frame(summary, bench.channel)
            self._map.show(detector.map_frame(summary, quantity) | chosen)
            if lost := summary.sizes["channel"] - on_map:
                scope += f" · channels with no pixel of their own, and not shown: {lost}"
        else:
            self._bars.show(detector.bars_frame(summary, quantity, bench.channel))
            scope += ", which have no pixel map"
        scope += " · no timestamps, so counts" * (quantity == "count")
        self._scope.value = marked(scope, "quiet")
        self._explain(bench, summary[quantity], "pixel" if on_map else "bar")

    def _explain(self, bench: Bench, values: xr.DataArray, target: str) -> None:
        if values.name == "gain" and bench.calibration is None:
            self.say("Gain needs a calibration; make one in the Calibrate tab", "warning")
        elif values.name == "resolution" and bench.line is None:
            self.say("Resolution needs a line; drag across one in the Fit tab", "warning")
        elif values.name == "resolution" and values.isnull().all():
            self.say("No channel has enough of the selected line to fit it", "warning")
        elif "channel" not in bench.waves.headers:
            self.say("These waveforms name no channels")
        elif bench.channel is None:
            self.say(f"Click a {target} to pick its channel")
        else:
            self.say(
                f"Channel {bench.channel} is picked; click its {target} again for all channels"
            )

    def _tap_pixel(self, x: float, y: float) -> None:
        if self._summary is None or (pixel := detector.pixel_at(x, y)) is None:
            return
        shown = detector.placed(self._summary)
        if pixel in shown["pixel"]:
            self._pick(int(shown["channel"].sel(pixel=pixel)))
        else:
            self.say(f"Pixel {pixel} has none of these waveforms")

    def _tap_bar(self, x: float, _: float) -> None:
        if self._summary is not None and 0 <= x < self._summary.sizes["channel"]:
            self._pick(int(self._summary["channel"][math.floor(x)]))

    def _pick(self, channel: int) -> None:
        if self.bench and "channel" in self.bench.waves.headers:
            self.actions.choose_channel(None if channel == self.bench.channel else channel)
