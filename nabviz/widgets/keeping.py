"""Taking the work out of the tuner: a settings file, a result file, and Python."""

import html
from collections.abc import Callable

import ipywidgets

from nabviz.errors import SettingsError
from nabviz.formats import Waveforms
from nabviz.settings import Settings, as_python
from nabviz.widgets.notice import Notice
from nabviz.widgets.parts import button, checkbox, label, row, styled, watch


class Keeping:
    def __init__(
        self,
        notice: Notice,
        current: Callable[[], Settings | None],
        on_load: Callable[[Settings], None],
        on_output: Callable[[], None],
    ) -> None:
        self._notice, self._current, self._on_load = notice, current, on_load
        self._file = styled(ipywidgets.Text("settings.toml"), "settings-file", "grow")
        self._output = styled(ipywidgets.Text(placeholder="run.nc, or a folder"), "output", "grow")
        self._overwrite = checkbox("Overwrite files that exist")
        self.files = ipywidgets.VBox(
            [
                row(label("Settings", 78), self._file),
                row(
                    styled(button("Save settings", self._save), "grow"),
                    styled(button("Load settings", self._load), "grow"),
                ),
                row(label("Run writes", 78), self._output),
                styled(self._overwrite, "overwrite"),
            ]
        )
        self.code = ipywidgets.HTML()
        for widget in self._output, self._overwrite:
            watch(widget, on_output)

    @property
    def output(self) -> str | None:
        return str(self._output.value).strip() or None

    @property
    def overwrite(self) -> bool:
        return bool(self._overwrite.value)

    def show_code(self, waves: Waveforms, settings: Settings) -> None:
        options = f", output={self.output!r}" + ", overwrite=True" * self.overwrite
        lines = (
            "import nabviz",
            f"waves = {waves.as_python() or 'tuner.waves'}",
            f"settings = {as_python(settings)}",
            f"result = nabviz.process(waves, settings{options if self.output else ''})",
        )
        text = html.escape("\n".join(lines))
        self.code.value = f'<pre class="nabviz-code">{text}</pre>'

    def _save(self) -> None:
        with self._notice.attempt():
            if (settings := self._current()) is None:
                raise SettingsError("There are no settings to save until a file is open")
            settings.save(self._file.value.strip(), overwrite=self.overwrite)
            self._notice.say(f"Saved the settings to {self._file.value}", "quiet")

    def _load(self) -> None:
        with self._notice.attempt():
            self._on_load(Settings.load(self._file.value.strip()))
            self._notice.say(f"Loaded the settings from {self._file.value}", "quiet")
