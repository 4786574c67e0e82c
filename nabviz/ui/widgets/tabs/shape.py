"""The Shape tab. The user adds measurements, drags their marks, and boxes a cluster of pulses.

Each built-in measurement says itself how it starts, is drawn and is dragged.
"""

import dataclasses
import html
import math
from collections.abc import Callable, Mapping
from itertools import cycle
from typing import Any

import ipywidgets
import numpy as np
import xarray as xr

from nabviz.analysis.inputs import Window
from nabviz.analysis.selection.cuts import Cutter
from nabviz.analysis.selection.distributions import Distribution
from nabviz.analysis.selection.mean_pulses import batch_of, mean_pulse, some_rows, typical_pulse
from nabviz.analysis.templates import average_pulse
from nabviz.arrays import Integers
from nabviz.columns import MEASUREMENT, measured_names
from nabviz.errors import AnalysisError, SettingsError
from nabviz.filters.flags import Flag
from nabviz.formats import Waveforms
from nabviz.measurements import TemplateFit
from nabviz.measurements.base import Measurement, measurements_of
from nabviz.measurements.batch import Batch
from nabviz.measurements.marks import Drag, TypicalPulse
from nabviz.measurements.stored import built_ins
from nabviz.settings import Settings, for_channel
from nabviz.settings.kinds import Duration
from nabviz.ui.plots.shape import COLOURS
from nabviz.ui.widgets.cells import close_all
from nabviz.ui.widgets.parts import (
    button,
    checkbox,
    headed,
    line,
    marked,
    row,
    show_only_if,
    styled,
    watch,
)
from nabviz.ui.widgets.state import TunerState
from nabviz.ui.widgets.tabs.base import Snapshot, Tab, TabCache
from nabviz.ui.widgets.tabs.shape_histogram import HistogramView
from nabviz.ui.widgets.tabs.shape_pulse import PulseView
from nabviz.ui.widgets.tabs.shape_rows import (
    MeasurementRow,
    RowActions,
    free_name,
    title_of,
    typed_time,
    with_units,
)
from nabviz.units import plain
from nabviz.wording import counted, share_of

#: The typical pulse is found from at most this many waveforms.
_MOST_TYPICAL = 200


class ShapeTab(Tab):
    draws_waveform = True

    def build(self) -> None:
        self._cache = TabCache()
        self._rows: dict[str, MeasurementRow] = {}
        self._row_actions = RowActions(self._edit, self._rename, self._remake)
        #: The file and the measurements' keys at the latest refresh.
        self._file: object = None
        self._keys: list[str] = []
        #: Whether a mark was let go since the latest refresh.
        self._was_dropped = False
        kinds = [(title_of(kind), name) for name, kind in built_ins().items()]
        self._menu = ipywidgets.Dropdown(options=[("Add a measurement …", ""), *kinds])
        watch(styled(self._menu, "shape-add", width=170), self._menu_changed)
        self._list, self._hint = ipywidgets.VBox(), line("shape-hint")
        self._pulse = PulseView(self._dragged)
        self._histogram = HistogramView(self.request_refresh, self._boxed)
        self._about_pulse = line("small", "shape-waveform")
        styled(self.caption, "small")
        self.caption.remove_class("nabviz-caption")
        plots = row(
            ipywidgets.VBox([self._pulse.widget, self._about_pulse]),
            ipywidgets.VBox([self._histogram.widget, self.caption]),
        )
        about = "Average the clean pulses, or those in the box, and fit that shape to every pulse"
        template = styled(button("Make a template", self._make_template, tooltip=about), "slim")
        top = styled(row(row(self._menu, template), self._histogram.controls), "groups", "ends")
        self.widget = ipywidgets.VBox(
            [self._list, top, styled(plots, "pair"), self._hint, self._build_box_panel()]
        )

    def _build_box_panel(self) -> Any:
        self._count, self._code = line("shape-count"), styled(ipywidgets.HTML(), "shape-code")
        self._average = styled(checkbox("Average"), "shape-average")
        watch(self._average, self.request_refresh)
        self._cut = styled(button("Make it the cut", self._toggle_cut), "shape-cut")
        self._cut.tooltip = "The Inspect and Share tabs then use only these waveforms"
        previous = button("‹", lambda: self._step(-1), tooltip="The previous waveform in the box")
        following = button("›", lambda: self._step(1), tooltip="The next waveform in the box")
        steps = styled(previous, "shape-previous"), styled(following, "shape-next")
        controls = styled(row(self._count, row(*steps, self._average, self._cut)), "groups")
        self._box_panel = ipywidgets.VBox([controls, self._code])
        show_only_if(self._box_panel, False)
        return self._box_panel

    # Drawing.

    def refresh(self, snapshot: Snapshot) -> None:
        state, was_dropped = self.actions.state(), self._was_dropped
        self._was_dropped = False
        if state.file is not snapshot.file or state.settings is None:
            return
        if snapshot.waves is not self._file:
            self._file, self._keys = snapshot.waves, []
            self._histogram.forget()
        colours = self._show_rows(state)
        try:
            # While a new or renamed measurement is being made, the old histogram stays.
            if _keys_of(snapshot.measured) == _keys_of(state.settings):
                self._show_histogram(snapshot)
                self._show_box(snapshot, state)
        finally:
            self._show_pulse(snapshot, state, colours)
            if was_dropped:
                self._pulse.restore_marks()

    def _show_rows(self, state: TunerState) -> dict[str, str]:
        """Show a row for each measurement of the chosen channel, and return their colours."""
        assert state.file
        typed, channel = state.as_typed, state.file.channel
        measurements = for_channel(typed, channel).measurements
        own = typed.channels.get(channel, {}).get("measurements", {})  # type: ignore[arg-type]
        colours, old = dict(zip(measurements, cycle(COLOURS))), self._rows
        self._rows = {}
        for key, each in measurements.items():
            is_kept = key in old and old[key].kind is type(each)
            self._rows[key] = (
                old.pop(key) if is_kept else MeasurementRow(key, each, self._row_actions)
            )
            note = f" of channel {channel}" if key in own else ""
            self._rows[key].show(each, colours[key], state.file.waves.sample_period, note)
        self._list.children = [each.widget for each in self._rows.values()]
        for each_row in old.values():
            close_all(each_row.widget)
        return colours

    def _show_histogram(self, snapshot: Snapshot) -> None:
        measurements = for_channel(snapshot.measured, snapshot.channel).measurements
        columns = {key: _columns_of(key, snapshot) for key in measurements}
        new = [key for key in measurements if key not in self._keys and columns[key]]
        self._keys = [key for key in measurements if columns[key]]
        if new and not self._histogram.is_chosen_by_user:
            self._choose_axes(new[-1], columns[new[-1]][0], measurements)
        first = [name for own in columns.values() for name in own]
        drawn = self._histogram.show(snapshot.result, first)
        self.caption.value = marked(f"Of {snapshot.scope}{_less(drawn)}", "quiet")

    def _choose_axes(self, key: str, column: str, measurements: Mapping[str, Measurement]) -> None:
        """Plot a new measurement against energy, or its ratio to an earlier one of its kind."""
        each = measurements[key]
        alike = [k for k in self._keys if k != key and type(measurements[k]) is type(each)]
        if alike and [output.name for output in each.outputs()] == [""]:
            self._histogram.choose(alike[0], key, alike[0])
        else:
            self._histogram.choose("energy", column)

    def _in_box(self, snapshot: Snapshot) -> Integers | None:
        """Return the rows of the result that lie in the box, or None if there is no box."""
        box, result = self._histogram.box, snapshot.result
        if not box:
            return None
        return self._cache.get(
            "box", result, box, lambda: Cutter(result).select(where=box).positions
        )

    def _show_box(self, snapshot: Snapshot, state: TunerState) -> None:
        rows, box = self._in_box(snapshot), self._histogram.box
        show_only_if(self._box_panel, rows is not None)
        first = "Drag a gate or a level on the trace" if self._rows else "Add a measurement"
        hint = f"{first}. Draw a box round a cluster in the histogram; the wheel zooms."
        self._hint.value = marked(hint, "quiet") if rows is None else ""
        if state.where and state.where != box:
            self._hint.value += f" {marked(f'The cut is {_in_python(state.where)}.', 'quiet')}"
        show_only_if(self._hint, bool(self._hint.value))
        if rows is None:
            return
        place = int(rows.searchsorted(position := self.actions.waveform()))
        is_inside = place < len(rows) and rows[place] == position
        which = f"· the trace is number {place + 1:,}" if is_inside else ""
        self._count.value = headed(f"{len(rows):,} in the box", which)
        self._cut.description = "Drop the cut" if state.where == box else "Make it the cut"
        channel = "" if snapshot.channel is None else f", channels={snapshot.channel}"
        code = f"nabviz.analysis.select(result{channel}, where={_in_python(box)})"
        self._code.value = f'<pre class="nabviz-code">{html.escape(code, quote=False)}</pre>'

    def _show_pulse(self, snapshot: Snapshot, state: TunerState, colours: dict[str, str]) -> None:
        assert state.settings
        position, settings, chosen = self.actions.waveform(), snapshot.settings, snapshot.chosen
        batch = self._cache.get(
            "batch", chosen, (position, settings), lambda: batch_of(chosen[position], settings)
        )
        # The marks are those of the measurements that this waveform's own channel gets.
        channel = int(batch.channel[0]) if state.settings.channels else None
        measurements = {
            key: (each, colours[key])
            for key, each in for_channel(state.settings, channel).measurements.items()
            if key in colours and key not in snapshot.failed
        }
        notes, average = [f"Waveform {position:,}"], None
        if math.isnan(batch.time[0]):
            notes.append("it has no pulse, so step to another")
        rows = (
            self._in_box(snapshot) if self._average.value and self._keys_match(snapshot) else None
        )
        if rows is not None and len(rows) and not self._pulse.is_dragging:
            some = some_rows(rows, chosen.length)
            try:
                times, mean, count = self._cache.get(
                    "average",
                    chosen,
                    (some.tobytes(), settings),
                    lambda: mean_pulse(batch_of(chosen[some], settings)),
                )
            except AnalysisError:
                notes.append("the box has no pulses to average")
            else:
                average = times, mean
                notes.append(f"the bold line averages {share_of(count, len(rows))}")
        try:
            pulse = self._typical(snapshot)
        except AnalysisError:
            pulse = None
        if self._pulse.show(snapshot.waves, batch, pulse, measurements, average):
            notes.append("grey is after pole-zero correction")
        self._about_pulse.value = marked(" · ".join(notes), "quiet")

    def _keys_match(self, snapshot: Snapshot) -> bool:
        """Return whether the result has the columns of the box."""
        names = (name for key in self._histogram.box for name in key.split("/"))
        return all(name in snapshot.result.variables for name in names)

    def _typical(self, snapshot: Snapshot, rows: Integers | None = None) -> TypicalPulse:
        """Describe the pulses of some rows. By default they are the clean ones, and it is kept."""
        chosen, settings = snapshot.chosen, snapshot.settings
        if rows is None:
            # It only sets the zoom, so a slider's move need not change it.
            return self._cache.get(
                "typical",
                chosen,
                settings.polarity,
                lambda: self._typical(snapshot, _clean(snapshot)),
            )
        if not len(rows):
            raise AnalysisError("No waveform has a pulse; try a lower threshold=")
        some = some_rows(rows[:_MOST_TYPICAL], chosen.length)
        batch = batch_of(chosen[some], settings)
        return typical_pulse(batch, lambda: self._template(chosen[rows], settings))

    def _template(self, waves: Waveforms, settings: Settings) -> xr.DataArray:
        self.notice.say("Making the template …", "quiet")
        template = average_pulse(waves, settings)
        self.notice.say(
            f"The template averages {counted(int(template['pulses']), 'pulse')}", "quiet"
        )
        return template

    # The user's actions.

    def _attempt(self, action: Callable[[TunerState], TunerState]) -> None:
        with self.notice.attempt():
            self.actions.act(action)
        self.request_refresh()  # After an error, this shows the values that are still in use.

    def _menu_changed(self) -> None:
        if name := self._menu.value:
            self._menu.value = ""
            with self.notice.attempt():
                self._add(built_ins()[name], self.actions.current_snapshot())

    def _make_template(self) -> None:
        with self.notice.attempt():
            snapshot = self.actions.current_snapshot()
            self._add(TemplateFit, snapshot, self._in_box(snapshot))

    def _starting_values(
        self, kind: type[Measurement], snapshot: Snapshot, rows: Integers, earlier: int
    ) -> dict[str, Any]:
        values = kind.starting_values(self._typical(snapshot, rows), earlier)
        return with_units(kind, values, snapshot.waves.sample_period)

    def _add(
        self, kind: type[Measurement], snapshot: Snapshot, rows: Integers | None = None
    ) -> None:
        """Add a measurement that suits the pulses of `rows`, or by default the clean pulses."""
        others = for_channel(snapshot.measured, snapshot.channel).measurements
        clean = _clean(snapshot) if rows is None else rows
        earlier = sum(type(each) is kind for each in others.values())
        new = kind(**self._starting_values(kind, snapshot, clean, earlier))
        taken = {*map(str, snapshot.result.variables), *_keys_of(snapshot.measured)}
        key = free_name(kind.starting_name(earlier), taken, new)
        self.actions.act(lambda state: state.with_measurement(key, new))
        if not others and self.actions.waveform() not in clean:
            self.actions.go_to(int(clean[0]))  # Marks need a pulse to stand on.
        self.request_refresh()

    def _change(self, key: str, changes: Callable[[Any, float | None], Mapping[str, Any]]) -> None:
        """Change some fields. `changes` gets the measurement as typed, and the sample period."""

        def changed(state: TunerState) -> TunerState:
            assert state.file
            old = for_channel(state.as_typed, state.file.channel).measurements.get(key)
            if old is None:
                return state
            try:
                new = dataclasses.replace(old, **changes(old, state.file.waves.sample_period))
            except SettingsError as error:
                raise SettingsError(f"Measurement {key}: {error}") from None
            return state if new == old else state.with_measurement(key, new)

        self._attempt(changed)

    def _edit(self, key: str, name: str, value: Any) -> None:
        def changes(old: Measurement, period: float | None) -> dict[str, Any]:
            typed = (value.strip() or None) if isinstance(value, str) else value
            if typed is None and old.__dataclass_fields__[name].default is not None:
                raise SettingsError(f"{name} cannot be empty")
            if typed is not None and isinstance(old.parameters().get(name), Duration):
                typed = typed_time(name, typed, getattr(old, name), period)
            return {name: typed}

        self._change(key, changes)

    def _dragged(self, key: str, batch: Batch, drag: Drag) -> None:
        def changes(old: Measurement, period: float | None) -> dict[str, Any]:
            if self._is_of_another_channel(key, batch):
                raise SettingsError(
                    f"channel {batch.channel[0]} has its own; choose that channel to drag it"
                )
            values = old.in_samples(batch.plan.length, period).dragged(batch, drag)
            return with_units(type(old), values, period)

        self._was_dropped = not self._pulse.is_dragging
        self._change(key, changes)

    def _is_of_another_channel(self, key: str, batch: Batch) -> bool:
        """Return whether the trace shows a channel's own measurement, and the row a shared one."""
        state = self.actions.state()
        if state.file is None or state.file.channel is not None or not state.as_typed.channels:
            return False
        return key in state.as_typed.channels.get(int(batch.channel[0]), {}).get("measurements", ())

    def _remake(self, key: str, name: str) -> None:
        with self.notice.attempt():
            snapshot = self.actions.current_snapshot()
            rows = self._in_box(snapshot)
            kind, rows = self._rows[key].kind, _clean(snapshot) if rows is None else rows
            value = self._starting_values(kind, snapshot, rows, 0)[name]
            old = for_channel(snapshot.measured, snapshot.channel).measurements[key]
            new = dataclasses.replace(old, **{name: value})
            self.actions.act(lambda state: state.with_measurement(key, new))

    def _rename(self, key: str, name: str | None) -> None:
        def renamed(state: TunerState) -> TunerState:
            columns = _columns_of(key, self.snapshot) if self.snapshot else []
            names = {each: f"{name}{each.removeprefix(key)}" for each in columns}
            after = state.renamed(key, name)
            if name is not None:
                self._histogram.rename(names)
                self._keys = [name if k == key else k for k in self._keys]
            parts = {quantity: quantity.split("/") for quantity in state.where}
            if not any(names.keys() & each for each in parts.values()):
                return after
            where = {"/".join(names.get(p, p) for p in parts[q]): e for q, e in state.where.items()}
            return after.with_cut(where if name else {})

        self._attempt(renamed)

    def _boxed(self) -> None:
        """Show the box's first waveform, unless the trace is already in the box."""
        self._step(0)
        self.request_refresh()

    def _step(self, by: int) -> None:
        with self.notice.attempt():
            rows = self._in_box(self.actions.current_snapshot())
            if rows is None or not len(rows):
                return
            place = int(rows.searchsorted(position := self.actions.waveform()))
            if place < len(rows) and rows[place] == position:
                place += by
            else:
                place = 0 if by == 0 else place - (by < 0)
            self.actions.go_to(int(rows[place % len(rows)]))

    def _toggle_cut(self) -> None:
        box = self._histogram.box
        self._attempt(lambda state: state.with_cut({} if state.where == box else box))


def _keys_of(settings: Settings) -> set[str]:
    return {key for row in measurements_of(settings).values() for key in row}


def _columns_of(key: str, snapshot: Snapshot) -> list[str]:
    result = snapshot.result
    return [
        name
        for name in measured_names(result.variables)
        if result.variables[name].attrs[MEASUREMENT] == key
    ]


def _clean(snapshot: Snapshot) -> Integers:
    """Return the rows that have a pulse and no flag against them, or else all that have a pulse."""
    clean = np.flatnonzero(snapshot.flags & int(Flag.UNTRUSTED | Flag.NO_PULSE) == 0)
    pulsed = snapshot.flags & int(Flag.NO_PULSE | Flag.BAD_SAMPLES) == 0
    return clean if len(clean) else np.flatnonzero(pulsed)


def _less(drawn: Distribution) -> str:
    kinds = {
        "flagged": drawn.flagged,
        "with no value": drawn.unmeasured,
        "off the plot": drawn.outside,
    }
    parts = [f"{count:,} {kind}" for kind, count in kinds.items() if count]
    return f", less {', '.join(parts)}" if parts else ""


def _in_python(where: Mapping[str, Window]) -> str:
    pairs = (f'"{key}": ({plain(low)}, {plain(high)})' for key, (low, high) in where.items())
    return f"{{{', '.join(pairs)}}}"
