"""The Share tab: a report, an excerpt of the waveforms, and a table."""

from collections.abc import Callable
from typing import Any

import ipywidgets
from rich import filesize

from nabviz.analysis.calibration.calibration import staleness
from nabviz.analysis.calibration.pulse_scale import describe_mismatch
from nabviz.analysis.export import write_csv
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


class ShareTab(Tab):
    def build(self) -> None:
        self._overwrite = styled(checkbox("Overwrite files that exist"), "share-overwrite")
        self._most = ipywidgets.BoundedIntText(
            200, min=1, max=_MOST_WAVEFORMS, continuous_update=False
        )
        watch(self._most, self.again)
        self._pulses = styled(checkbox("A row for each pulse"), "share-pulses")
        watch(self._pulses, self.again)
        self._buttons: list[Any] = []
        self._about: dict[str, Any] = {}
        most = label("At most"), styled(self._most, "share-most", width=90)
        self.widget = ipywidgets.VBox(
            [
                self._part("report", "report.html", "Write report", self._report),
                self._part("waveforms", "excerpt.h5", "Save waveforms", self._excerpt, *most),
                self._part("csv", "result.csv", "Export CSV", self._csv, self._pulses),
                row(self._overwrite),
                self.caption,
            ]
        )
        self.widget.layout.padding = "12px 0 0 12px"
        self.caption.layout.padding = "8px 0 0 2px"

    def _part(
        self, name: str, file: str, verb: str, write: Callable[[Snapshot, str], str], *more: Any
    ) -> Any:
        box = styled(entry(value=file), f"share-{name}", width=200)
        go = button(verb, lambda: self._start(box.value.strip(), write))
        self._buttons.append(go)
        self._about[name] = line(f"share-{name}-about")
        part = ipywidgets.VBox([row(box, styled(go, width=140), *more), self._about[name]])
        part.layout.margin, part.layout.max_width = "0 0 20px", "680px"
        return part

    def refresh(self, bench: Snapshot) -> None:
        scope = bench.scope
        if _is_partial(bench):
            scope = f"only {scope}; press Run first for all of them"
        line = "the strongest lines" if bench.scale is None else "the calibration's lines"
        if bench.line:
            line = f"the selected line and {line}"
        line += ", each with a low-side tail," if bench.tail else ""
        waves, in_kev = self._chosen(bench), bench.scale is not None
        size = filesize.decimal(len(waves) * waves.length * waves.dtype.itemsize)
        texts = {
            "report": f"One page that opens offline, with {line} fitted. Of {scope}.",
            "waveforms": f"{self._share(bench)}. They go with these settings"
            f"{' and the calibration' if in_kev else ''}, and are {size} before compression.",
            "csv": f"A row for each {'pulse' if self._pulses.value else 'waveform'}"
            f"{', with keV' if in_kev else ''}. Of {scope}.",
        }
        for name, text in texts.items():
            self._about[name].value = marked(text, "quiet")

    def _share(self, bench: Snapshot) -> str:
        """Which waveforms an excerpt gets, and among which they were looked for."""
        share = f"{share_of(len(self._chosen(bench)), len(_pool(bench))).capitalize()} waveforms"
        if bench.cut is None:
            return share + in_channel(bench.channel)
        if not _is_partial(bench):
            return f"{share} picked in the Inspect tab{in_channel(bench.channel)}"
        return (
            f"{share} picked in the Inspect tab. Only the preview, {bench.scope}, was searched; "
            "press Run first to search them all"
        )

    def _start(self, file: str, write: Callable[[Snapshot, str], str]) -> None:
        """The buttons rest meanwhile, since a newer task would overtake one that is waiting."""

        def task(bench: Snapshot) -> None:
            try:
                if not file:
                    raise OutputError("Type a name for the file")
                what, path = write(bench, file), user_path(file).absolute()
                self.say(f"Wrote {path} ({filesize.decimal(path.stat().st_size)}), of {what}", "")
            except NabvizError as error:
                self.say(error, "error")

        self._enable(False)
        self.say(f"Writing {file} …")
        self.in_background(task, lambda: self._enable(True))

    def _enable(self, enabled: bool) -> None:
        for go in self._buttons:
            go.disabled = not enabled

    def _chosen(self, bench: Snapshot) -> Waveforms:
        return _pool(bench)[: self._most.value]

    def _report(self, bench: Snapshot, file: str) -> str:
        result = bench.result
        if _is_partial(bench):
            result = result.assign_attrs(comment=f"Of only {bench.scope}.", complete=0)
        elif bench.channel is not None:
            result = result.assign_attrs(comment=f"Of {bench.scope}.")
        report(
            result, file, waves=bench.chosen[: result.sizes["waveform"]], calibration=bench.scale,
            peaks=_peaks(bench), tail=bench.tail, overwrite=self._overwrite.value,
        )  # fmt: skip
        return bench.scope

    def _excerpt(self, bench: Snapshot, file: str) -> str:
        waves = self._chosen(bench)
        options = {"calibration": bench.scale or False, "overwrite": self._overwrite.value}
        save_waveforms(waves, file, bench.settings, **options)
        share = self._share(bench)
        return share[0].lower() + share[1:]

    def _csv(self, bench: Snapshot, file: str) -> str:
        # Told here, since a warning from this thread would land in some other cell.
        stale = staleness(bench.scale, bench.result)
        if self._pulses.value:
            stale = stale or describe_mismatch(bench.result, bench.scale)
        write_csv(
            bench.result, file, pulses=self._pulses.value, calibration=bench.scale,
            overwrite=self._overwrite.value,
        )  # fmt: skip
        return f"{bench.scope}. {stale}"


def _peaks(bench: Snapshot) -> list[Window] | None:
    """The selected line, and those of the report's own choice that lie clear of it."""
    if bench.line is None:
        return None
    low, high = bench.line
    usual = windows_of(bench.scale) if bench.scale else peak_windows(bench.trusted)[:MOST_UNASKED]
    return [bench.line, *(w for w in usual if w[1] < low or w[0] > high)][:MAX_PEAKS]


def _is_partial(bench: Snapshot) -> bool:
    return bench.result.sizes["waveform"] < len(bench.chosen)


def _pool(bench: Snapshot) -> Waveforms:
    return bench.chosen if (picked := bench.picked) is None else picked
