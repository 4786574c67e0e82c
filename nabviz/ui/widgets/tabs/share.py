"""The Share tab. It writes a report, an excerpt of the waveforms, or a table."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import ipywidgets
from rich import filesize

from nabviz.analysis.calibration.calibration import staleness
from nabviz.analysis.calibration.pulse_scale import describe_mismatch
from nabviz.analysis.export import check_target, has_pulses, write_table
from nabviz.analysis.inputs import Window
from nabviz.analysis.peaks.search import peak_windows
from nabviz.errors import NabvizError, OutputError
from nabviz.formats import Waveforms, save_waveforms
from nabviz.saving import user_path
from nabviz.ui.report import report
from nabviz.ui.report.lines import MAX_PEAKS, MOST_UNASKED, windows_of
from nabviz.ui.widgets.parts import button, checkbox, entry, label, line, marked, row, styled, watch
from nabviz.ui.widgets.tabs.base import Snapshot, Tab
from nabviz.wording import in_channel, share_of

_MOST_WAVEFORMS = 1_000_000
_FORMATS = {".parquet": "Parquet", ".root": "ROOT"}


class ShareTab(Tab):
    def build(self) -> None:
        self._overwrite = styled(checkbox("Overwrite files that exist"), "share-overwrite")
        self._most = ipywidgets.BoundedIntText(
            200, min=1, max=_MOST_WAVEFORMS, continuous_update=False
        )
        watch(self._most, self.request_refresh)
        self._pulses = styled(checkbox("A row for each pulse"), "share-pulses")
        watch(self._pulses, self.request_refresh)
        self._names: dict[str, Any] = {}
        self._buttons: dict[str, Any] = {}
        self._about: dict[str, Any] = {}
        most = label("At most"), styled(self._most, "share-most", width=90)
        self.widget = ipywidgets.VBox(
            [
                self._part("report", "report.html", "Write report", self._report),
                self._part("waveforms", "excerpt.h5", "Save waveforms", self._excerpt, *most),
                self._part("csv", "result.csv", "Export CSV", self._table, self._pulses),
                row(self._overwrite),
                self.caption,
            ]
        )
        watch(self._names["csv"], self._name_format)
        self.widget.layout.padding = "12px 0 0 12px"
        self.caption.layout.padding = "8px 0 0 2px"

    def _part(
        self, name: str, file: str, verb: str, write: Callable[[Snapshot, str], str], *more: Any
    ) -> Any:
        box = styled(entry(value=file), f"share-{name}", width=200)
        each_button = button(verb, lambda: self._start(box.value.strip(), write))
        self._names[name], self._buttons[name] = box, each_button
        self._about[name] = line(f"share-{name}-about")
        part = ipywidgets.VBox([row(box, styled(each_button, width=140), *more), self._about[name]])
        part.layout.margin, part.layout.max_width = "0 0 20px", "680px"
        return part

    def _name_format(self) -> None:
        suffix = PurePath(self._names["csv"].value.strip()).suffix.lower()
        self._buttons["csv"].description = f"Export {_FORMATS.get(suffix, 'CSV')}"

    def refresh(self, snapshot: Snapshot) -> None:
        scope = snapshot.scope
        if _is_partial(snapshot):
            scope = f"only {scope}; press Run first for all of them"
        line = "the strongest lines" if snapshot.scale is None else "the calibration's lines"
        if snapshot.line:
            line = f"the selected line and {line}"
        line += ", each with a low-side tail," if snapshot.tail else ""
        waves, in_kev = self._chosen(snapshot), snapshot.scale is not None
        size = filesize.decimal(len(waves) * waves.length * waves.dtype.itemsize)
        texts = {
            "report": f"One page that opens offline, with {line} fitted. Of {scope}.",
            "waveforms": f"{self._share(snapshot)}. They go with these settings"
            f"{' and the calibration' if in_kev else ''}, and are {size} before compression.",
            "csv": f"A row for each {'pulse' if self._pulses.value else 'waveform'}"
            f"{', with keV' if in_kev else ''}. Of {scope}. "
            "End the name in .csv, .parquet or .root to choose the format.",
        }
        for name, text in texts.items():
            self._about[name].value = marked(text, "quiet")

    def _share(self, snapshot: Snapshot) -> str:
        """Describe which waveforms go into an excerpt, and which waveforms were searched."""
        count, total = len(self._chosen(snapshot)), len(_candidates(snapshot))
        share = f"{share_of(count, total).capitalize()} waveforms"
        if snapshot.cut is None and not snapshot.where:
            return share + in_channel(snapshot.channel)
        tabs = "the Shape and Inspect tabs" if snapshot.where else "the Inspect tab"
        share += f" picked in {tabs if snapshot.cut else 'the Shape tab'}"
        if not _is_partial(snapshot):
            return f"{share}{in_channel(snapshot.channel)}"
        return (
            f"{share}. Only the preview, {snapshot.scope}, was searched; "
            "press Run first to search them all"
        )

    def _start(self, file: str, write: Callable[[Snapshot, str], str]) -> None:
        """Write a file in the background.

        The buttons are disabled until that is done, because a new task would replace one that is
        waiting.
        """

        def task(snapshot: Snapshot) -> None:
            try:
                if not file:
                    raise OutputError("Type a name for the file")
                what, path = write(snapshot, file), user_path(file).absolute()
                self.say(f"Wrote {path} ({filesize.decimal(path.stat().st_size)}), of {what}", "")
            except NabvizError as error:
                self.say(error, "error")

        self._enable(False)
        self.say(f"Writing {file} …")
        self.in_background(task, lambda: self._enable(True))

    def _enable(self, enabled: bool) -> None:
        for each_button in self._buttons.values():
            each_button.disabled = not enabled

    def _chosen(self, snapshot: Snapshot) -> Waveforms:
        return _candidates(snapshot)[: self._most.value]

    def _report(self, snapshot: Snapshot, file: str) -> str:
        result = snapshot.result
        if _is_partial(snapshot):
            result = result.assign_attrs(comment=f"Of only {snapshot.scope}.", complete=0)
        elif snapshot.channel is not None:
            result = result.assign_attrs(comment=f"Of {snapshot.scope}.")
        report(
            result, file, waves=snapshot.chosen[: result.sizes["waveform"]],
            calibration=snapshot.scale, peaks=_peaks(snapshot), tail=snapshot.tail,
            overwrite=self._overwrite.value,
        )  # fmt: skip
        return snapshot.scope

    def _excerpt(self, snapshot: Snapshot, file: str) -> str:
        waves = self._chosen(snapshot)
        options = {"calibration": snapshot.scale or False, "overwrite": self._overwrite.value}
        save_waveforms(waves, file, snapshot.measured, **options)
        share = self._share(snapshot)
        return share[0].lower() + share[1:]

    def _table(self, snapshot: Snapshot, file: str) -> str:
        pulses, overwrite = self._pulses.value, self._overwrite.value
        target = check_target(file, overwrite)
        # This goes in the caption, because a warning from this thread would appear in another cell.
        stale = staleness(snapshot.scale, snapshot.result)
        if has_pulses(snapshot.result, target, pulses):
            stale = stale or describe_mismatch(snapshot.result, snapshot.scale)
        write_table(snapshot.result, target, pulses, snapshot.scale, overwrite)
        return f"{snapshot.scope}. {stale}"


def _peaks(snapshot: Snapshot) -> list[Window] | None:
    """Return the selected line, and the report's usual lines that do not overlap it."""
    if snapshot.line is None:
        return None
    low, high = snapshot.line
    usual = (
        windows_of(snapshot.scale)
        if snapshot.scale
        else peak_windows(snapshot.trusted)[:MOST_UNASKED]
    )
    return [snapshot.line, *(w for w in usual if w[1] < low or w[0] > high)][:MAX_PEAKS]


def _is_partial(snapshot: Snapshot) -> bool:
    return snapshot.result.sizes["waveform"] < len(snapshot.chosen)


def _candidates(snapshot: Snapshot) -> Waveforms:
    picked = snapshot.picked
    return snapshot.chosen if picked is None else picked
