"""The sliders and text boxes for the settings. They show the state, and report each change."""

import math
from collections.abc import Callable
from typing import Any

import ipywidgets

from nabviz.settings import CHOICES, DECLARED, LENGTHS, TIMES, for_channel
from nabviz.settings.kinds import Choice
from nabviz.ui.widgets.parts import Inputs, entry, label, line, marked, row, show_only_if, styled
from nabviz.ui.widgets.state import TunerState, Tuning
from nabviz.units import ADC
from nabviz.wording import words

_SLIDERS = ("rise", "flat_top", "decay", "threshold")
#: Every other declared setting gets a row in the folded section, with the menus first.
_FOLDED = sorted(
    (name for name in DECLARED if name not in (*_SLIDERS, "filter", "kernel")),
    key=lambda name: name not in CHOICES,
)
_LOG_STEPS = 600


class Controls:
    def __init__(self, on_change: Callable[[str, Any], None]) -> None:
        """`on_change` gets the name of a setting and its new value, which may be any text."""
        self._on_change, self._inputs = on_change, Inputs()
        self._entries: dict[str, Any] = {}
        self._microseconds: dict[str, tuple[Any, Any]] = {}
        self._sliders: dict[str, Any] = {}
        self._amplitude_units: list[Any] = []
        self._titles: dict[str, Any] = {}
        self._dragging = ""
        self._scales = dict.fromkeys(_SLIDERS, (1.0, 10.0))
        self.main = [part for name in _SLIDERS for part in (self._row(name), self._slider(name))]
        self._kernel = self._row("kernel")
        self.main += [self._row("filter"), self._kernel]
        self.folded = [self._row(name) for name in _FOLDED]
        self._carried = line("carried")
        self.main.append(self._carried)
        for widget in self._kernel, self._carried:
            show_only_if(widget, False)

    def _row(self, name: str) -> Any:
        setting = DECLARED[name]
        parts = [self._titles.setdefault(name, label(setting.label, 78))]
        parts[0].tooltip = setting.help
        if isinstance(setting, Choice):
            options = [(title, key) for key, title in setting.options.items()]
            parts.append(box := styled(ipywidgets.Dropdown(options=options), "grow"))
        elif name == "kernel":
            parts.append(box := styled(entry("a text or .npy file"), "grow"))
        else:
            if name in TIMES:
                time = styled(entry(), "number", "grow", f"{name}-us")
                self._inputs.on_change(time, lambda text: self._on_change(name, _in_us(text)))
                self._microseconds[name] = time, styled(label("µs", 16), "unit")
                parts += self._microseconds[name]
            empty = "off" if setting.is_correction else "none"
            box = styled(
                entry("" if setting.measured or name in TIMES else empty), "number", "grow"
            )
            unit = styled(label(setting.unit, 56), "unit")
            parts += [box, unit]
            if setting.unit == ADC:
                self._amplitude_units.append(unit)
        self._entries[name] = styled(box, name)
        self._inputs.on_change(box, lambda value: self._on_change(name, value.strip() or None))
        return row(*parts)

    def _slider(self, name: str) -> Any:
        """Make a slider. Lengths move in samples, and other settings on a logarithmic scale.

        The log slider of ipywidgets is not used, because it reports its own rounding as if the user
        had moved it.
        """
        slider = self._sliders[name] = ipywidgets.IntSlider(max=_LOG_STEPS, readout=False)

        def dragged(position: int) -> None:
            value: float = position
            if name not in LENGTHS:
                low, high = self._scales[name]
                value = float(f"{low * (high / low) ** (position / _LOG_STEPS):.4g}")
            self._dragging = name
            try:
                self._on_change(name, value)
            finally:
                self._dragging = ""

        self._inputs.on_change(slider, dragged)
        return styled(slider, f"{name}-slider")

    def ask_for_kernel(self) -> None:
        show_only_if(self._kernel, True)

    def show(self, state: TunerState, *, anew: bool) -> None:
        """Show the settings. If `anew` is True, choose new slider ranges around them."""
        if state.file is None or state.tuning is None:
            return
        settings = for_channel(state.tuning.settings, state.file.channel)
        length, period = state.file.waves.length, state.file.waves.sample_period
        self._mark_carried(state.tuning)
        for each in self._amplitude_units:
            each.value = state.sample_unit
        show_only_if(self._kernel, settings.filter == "fir")
        with self._inputs.showing():
            for name, box in self._entries.items():
                value = getattr(settings, name)
                if name != "kernel":
                    box.value = "" if value is None else DECLARED[name].as_text(value)
            if settings.kernel is None:
                self._entries["kernel"].value = ""
            for name, (box, unit) in self._microseconds.items():
                samples = getattr(settings, name)
                time = (samples or 0) * (period or 0) / 1e3
                box.value = (
                    f"{round(time, 4) or time:.5g}" if period and samples is not None else ""
                )  # It has room for six.
                for widget in box, unit:
                    show_only_if(widget, bool(period))
            for name in self._sliders.keys() - {self._dragging}:
                self._place(name, settings, length, anew)

    def _mark_carried(self, tuning: Tuning) -> None:
        for name, title in self._titles.items():
            title.value = DECLARED[name].label + ("*" if name in tuning.carried else "")
        names = words(", ".join(name for name in tuning.chosen if name in tuning.carried))
        text = f"* Carried over from {tuning.carried_from}: {names}"
        self._carried.value = marked(text, "warning") if names else ""
        show_only_if(self._carried, bool(names))

    def _place(self, name: str, settings: Any, length: int, anew: bool) -> None:
        slider, value = self._sliders[name], getattr(settings, name)
        if name == "rise":
            least, most = 1, (length - settings.flat_top) // 2
        elif name == "flat_top":
            reach = max(length // 10, 2 * value if anew or value > slider.max else slider.max)
            least, most = 0, min(length - 2 * settings.rise, reach)
        else:
            low, high = self._scales[name]
            if math.isinf(value):
                low, high = 10, (value := 1000 * length)
            elif anew or not low <= value <= high:
                reach = 3 if name == "decay" else 10
                low, high = value / reach, value * reach
            self._scales[name], least, most = (low, high), 0, _LOG_STEPS
            value = round(_LOG_STEPS * math.log(value / low, high / low))
        # The range must hold the old and the new value while the value moves. Otherwise the browser
        # would clamp one of them, and report that as the user's change.
        slider.min, slider.max = min(slider.min, least), max(slider.max, most)
        slider.value = value
        slider.min, slider.max = least, most


def _in_us(text: str) -> str | None:
    """Add "us" to a bare number from the µs box. A number that has a unit keeps it."""
    text = text.strip()
    return (f"{text} us" if text[-1] in "0123456789." else text) if text else None
