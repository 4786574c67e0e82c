"""The Calibrate tab. The user names the source, and every energy axis changes to keV."""

from contextlib import suppress

import ipywidgets
import numpy as np

from nabviz.analysis.calibration.calibration import Calibration
from nabviz.analysis.calibration.curves import likely_sources
from nabviz.analysis.calibration.from_spectrum import calibrate_quietly, calibration_warnings
from nabviz.analysis.calibration.lines import SOURCES
from nabviz.analysis.calibration.shifts import (
    DETECTORS,
    Shift,
    detector_rows,
    parse_shift,
    shifts_by_channel,
)
from nabviz.analysis.detector.channels import channels_of
from nabviz.analysis.inputs import energies_of
from nabviz.analysis.spectra import natural_limits
from nabviz.errors import NabvizError, SettingsError
from nabviz.formats import Waveforms
from nabviz.ui.plots.spectrum import line_marks, residual_figure, residual_frame
from nabviz.ui.widgets.bokeh_view import BokehView
from nabviz.ui.widgets.parts import (
    button,
    checkbox,
    entry,
    label,
    marked,
    on_enter,
    row,
    show_only_if,
    styled,
    toggles,
    watch,
)
from nabviz.ui.widgets.spectrum_view import SpectrumView
from nabviz.ui.widgets.tabs.base import Snapshot, Tab

_PROMPT = "Name the source or its lines. If you do not know it, press Calibrate for a suggestion."
_SHIFT_HELP = "keV that electrons gain on their way, as in -31.6 under Nab's bias voltage"


class CalibrateTab(Tab):
    def build(self) -> None:
        self._waves: Waveforms | None = None
        #: The calibration in use after the last press of Calibrate, and the message about it.
        self._last_attempt: tuple[Calibration | None, str] = (None, "")
        hint = "keV or sources, as in 238.6, 2614.5 or Bi-207"
        self._lines = styled(entry(hint), "calibrate-lines", "grow")
        on_enter(self._lines, self._start)
        self._sources = styled(
            ipywidgets.Dropdown(options=[("Add a source", ""), *((s, s) for s in SOURCES)]),
            "calibrate-sources",
            width=120,
        )
        self._sources.observe(lambda change: self._add(change.new), "value")
        self._build_shift()
        self._degree = styled(toggles([("Linear", 1), ("Quadratic", 2)]), "calibrate-degree")
        self._each = styled(checkbox("Each channel", True), "calibrate-each")
        self._button = styled(
            button("Calibrate", self._start, button_style="primary"), "calibrate-go"
        )
        self._spectrum = SpectrumView("calibrate", 235)
        self._residuals = BokehView(residual_figure(150))
        self._file = styled(entry(value="calibration.toml"), "calibrate-file", "grow")
        self._file.layout.min_width = "120px"
        self._overwrite = styled(checkbox("Overwrite"), "calibrate-overwrite")
        files = [
            styled(button("Save", self._save), "calibrate-save"),
            styled(button("Load", self._load), "calibrate-load"),
        ]
        note = styled(label("keV, added to electron lines"), "unit")
        show_only_if(self._residuals, False)
        self.widget = ipywidgets.VBox(
            [
                styled(row(label("Lines", 36), self._lines, self._sources), "controls"),
                _wrapping(label("Shift", 36), *self._shift_rows.values(), note),
                _wrapping(self._button, self._degree, self._each),
                self._spectrum.widget,
                self._residuals,
                self.caption,
                _wrapping(label("File", 36), self._file, *files, self._overwrite),
            ]
        )

    def _build_shift(self) -> None:
        """Make a Shift box for each of Nab's detectors, and one for a file with no pixel map."""
        self._shifts, self._shift_rows = {}, {}
        for name in ("all", *DETECTORS):
            box = entry("0")
            box.tooltip = _SHIFT_HELP
            watch(box, self._start_if_named)
            self._shifts[name] = styled(box, f"calibrate-shift-{name}", "number", width=60)
            self._shift_rows[name] = row(box) if name == "all" else row(label(name), box)
        self._show_shift_boxes(by_detector=False)

    def _show_shift_boxes(self, by_detector: bool) -> None:
        self._by_detector = by_detector
        for name, boxes in self._shift_rows.items():
            show_only_if(boxes, by_detector == (name in DETECTORS))

    def _shift(self) -> Shift:
        """Return the shift from the visible boxes. An empty box means 0 keV."""
        typed = {name: box.value.strip() or "0" for name, box in self._shifts.items()}
        return parse_shift({d: typed[d] for d in DETECTORS} if self._by_detector else typed["all"])

    def refresh(self, snapshot: Snapshot) -> None:
        if snapshot.waves is not self._waves:
            self._waves, self._last_attempt = snapshot.waves, (None, "")
            self._spectrum.forget_zoom()
            channel = snapshot.waves.headers.get("channel")
            self._each.value = several = channel is not None and bool(channel.min() < channel.max())
            show_only_if(self._each, several)
            self._show_shift_boxes(bool(detector_rows(snapshot.waves.headers.get("pixel"))))
        calibration = snapshot.calibration
        marks = line_marks(calibration, snapshot.channel, snapshot.in_kev) if calibration else []
        self._spectrum.show(snapshot.energy, snapshot.flags, snapshot.unit, marks)
        show_only_if(self._residuals, calibration is not None)
        if calibration:
            limits = (
                natural_limits(snapshot.energy, snapshot.flags)
                if snapshot.in_kev and marks
                else None
            )
            self._residuals.show(residual_frame(calibration, snapshot.channel, limits))
        self._summarise(snapshot)

    def _summarise(self, snapshot: Snapshot) -> None:
        calibration, (made, report) = snapshot.calibration, self._last_attempt
        parts = [report] if made is calibration else []
        if calibration:
            if snapshot.channel not in calibration.failed:
                which = (
                    f"Channel {snapshot.channel}: "
                    if snapshot.channel in calibration.channels
                    else ""
                )
                parts.insert(0, f"<b>{marked(which + calibration.describe(snapshot.channel))}</b>")
            doubts = calibration_warnings(calibration, channel=snapshot.channel)
            parts += [self.message(doubt, "warning") for doubt in doubts]
        prompt = marked(_PROMPT, "quiet")
        self.caption.value = "<br>".join(filter(None, parts)) or prompt

    def _add(self, source: str) -> None:
        if source:
            typed = self._lines.value.strip(" ,;")
            if source.lower() not in typed.lower():
                self._lines.value = f"{typed}, {source}" if typed else source
            self._sources.value = ""

    def _start_if_named(self) -> None:
        if self._lines.value.strip():
            self._start()

    def _start(self) -> None:
        self.in_background(self._calibrate)

    def _calibrate(self, snapshot: Snapshot) -> None:
        self._button.disabled = True
        self.say("Finding the peaks …")
        try:
            if not self._lines.value.strip():
                raise SettingsError("No lines are named")
            each = self._each.value and "channel" in snapshot.result
            result = snapshot.all_channels(False) if each else snapshot.result
            lines, degree = self._lines.value, self._degree.value
            made = calibrate_quietly(result, lines, each, degree, self._shift())
            scope = snapshot.scope_of(result) if each else snapshot.scope
            self._last_attempt = made, marked(f"From {scope}, without the flagged ones", "quiet")
            self.actions.calibrate(made, snapshot.file)
        except NabvizError as error:
            earlier = (
                " The calibration in force is the earlier one." if snapshot.calibration else ""
            )
            hint = ""
            with suppress(NabvizError):  # The error may have been in the shift itself.
                hint = f" {_hint(snapshot, self._shift())}"
            self._last_attempt = (
                snapshot.calibration,
                self.message(f"{error}.{hint}{earlier}", "error"),
            )
        finally:
            self._button.disabled = False
            self.request_refresh()

    def _save(self) -> None:
        with self.notice.attempt():
            if (calibration := self.actions.state().calibration) is None:
                raise SettingsError("There is no calibration to save until you press Calibrate")
            calibration.save(self._file.value.strip(), overwrite=self._overwrite.value)
            self.notice.say(f"Saved the calibration to {self._file.value}", "quiet")

    def _load(self) -> None:
        with self.notice.attempt():
            loaded = Calibration._read(self._file.value.strip())
            self.actions.calibrate(loaded, self.actions.state().file)
            self.notice.say(f"Loaded the calibration from {self._file.value}", "quiet")


def _wrapping(*children: ipywidgets.Widget) -> ipywidgets.Widget:
    """Make a row of controls that continues on a second line if the tab is narrow."""
    controls = styled(row(*children), "controls")
    controls.layout.flex_flow = "row wrap"
    return controls


def _hint(snapshot: Snapshot, shift: Shift) -> str:
    """Suggest sources from the busiest channel alone, as other channels may have other gains."""
    energy, channel = energies_of(snapshot.result), channels_of(snapshot.result)
    names, counts = np.unique(channel, return_counts=True)
    likely = []
    if len(names):
        busiest = names[counts.argmax()]
        kev = shifts_by_channel(shift, channel, snapshot.result.get("pixel"))[busiest]
        likely = likely_sources(energy[channel == busiest], kev or 0.0)
    if not likely:
        return "The peaks suggest none of the sources in the menu that have several lines."
    return f"The peaks would suit {' or '.join(likely)}."
