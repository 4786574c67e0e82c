"""The tuner's panels "Save and load" and "Python for this run"."""

import html
import os
from collections.abc import Callable

import ipywidgets

from nabviz.errors import SettingsError
from nabviz.runs.output import is_one_file
from nabviz.saving import user_path
from nabviz.settings import TIMES, Settings, as_python
from nabviz.ui.widgets.function_source import with_definitions
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.parts import button, checkbox, entry, label, row, styled, watch
from nabviz.ui.widgets.state import TunerState
from nabviz.ui.widgets.tuner_run import TunerRun
from nabviz.wording import words


class SavePanel:
    """Saves and loads settings, holds the name of Run's output, and shows the run as Python."""

    def __init__(self, notice: Notice, on_load: Callable[[Settings], None]) -> None:
        self._notice, self._on_load, self._state = notice, on_load, TunerState()
        self._tuner_run: TunerRun | None = None
        self._file = styled(entry(value="settings.toml"), "settings-file", "grow")
        self._output = styled(entry("run.nc, or a folder"), "output", "grow")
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
            watch(widget, lambda: self.show(self._state, self._tuner_run))

    @property
    def output(self) -> str | None:
        return str(self._output.value).strip() or None

    @property
    def overwrite(self) -> bool:
        return bool(self._overwrite.value)

    def show(self, state: TunerState, tuner_run: TunerRun | None) -> None:
        """Write the Python lines that repeat a run of `state`. `tuner_run` is the latest run."""
        self._state, self._tuner_run = state, tuner_run
        if state.file is None or state.settings is None:
            return
        settings, definitions = with_definitions(state.settings)
        lines = [
            "import nabviz",
            *definitions,
            f"waves = {state.file.waves.as_python() or 'tuner.waves'}",
            f"settings = {as_python(settings)}",
        ]
        options = f", output={self.output!r}" if self.output else ""
        if self.output and self.overwrite:
            options += ", overwrite=True"
        elif self.output and self._is_taken(self.output):
            lines += [
                "# The output exists. To replace it, add:",
                f"# {options[2:]}, overwrite=True",
            ]
            options = ""
        text = html.escape(
            "\n".join([*lines, f"result = nabviz.process(waves, settings{options})"])
        )
        self.code.value = f'<pre class="nabviz-code">{text}</pre>'

    def _is_taken(self, output: str) -> bool:
        """Return whether writing to `output` might be refused because it exists.

        A folder that the latest run filled, with the same file and settings, would be resumed.
        """
        tuner_run = self._tuner_run
        if (
            tuner_run
            and tuner_run.output == output
            and tuner_run.is_by_file
            and not is_one_file(output)
        ):
            return not tuner_run.is_of(self._state)
        return os.path.exists(user_path(output))  # noqa: PTH110 - Path's raises for a long name

    def _save(self) -> None:
        with self._notice.attempt():
            if self._state.settings is None:
                raise SettingsError("There are no settings to save until a file is open")
            settings = self._state.to_save()
            settings.save(self._file.value.strip(), overwrite=self.overwrite)
            note = self._about_samples(settings)
            self._notice.say(f"Saved the settings to {self._file.value}{note}", "quiet")

    def _load(self) -> None:
        with self._notice.attempt():
            settings = Settings.load(self._file.value.strip())
            self._on_load(settings)
            note = self._about_samples(settings)
            self._notice.say(f"Loaded the settings from {self._file.value}{note}", "quiet")

    def _about_samples(self, settings: Settings) -> str:
        """Return a note if times are in samples, as their duration depends on the digitizer."""
        period = self._state.file.waves.sample_period if self._state.file else None
        bare = [name for name in TIMES if isinstance(getattr(settings, name), int)]
        if not (period and bare):
            return ""
        example = f"{words(bare[0])} is {getattr(settings, bare[0]) * period / 1e3:g} µs"
        return f". It has times in samples, so that at this file's {period:g} ns its {example}"
