"""The manifest, `.nabviz/run.json`, which says what a folder of results is meant to hold."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from nabviz.errors import InputError, first_line
from nabviz.formats.paths import RESULTS_MARK
from nabviz.saving import whole_file

FORMAT_VERSION = 1
FOLDER = RESULTS_MARK


@dataclass
class Manifest:
    #: The complete settings, and the settings as the user gave them, both in the form of a result's
    #: attributes. The complete settings are empty until an input has had waveforms to measure them
    #: on.
    settings: dict[str, Any]
    asked: dict[str, Any]
    #: How the inputs are opened.
    reading: dict[str, Any]
    #: For the name of each result: its input's `path`, and the input's `state` when a run last saw
    #: it. A result is up to date if its `input_stamp` begins with that state.
    inputs: dict[str, dict[str, str]]

    @property
    def recipe(self) -> str:
        """A hash of `settings` and `reading`. Each result stores it as its attribute `recipe`."""
        if not self.settings:
            return ""
        text = json.dumps([self.settings, self.reading], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @classmethod
    def of(cls, results: Path) -> Self | None:
        """Read the manifest of the folder `results`. Return None if the folder has none."""
        path = results / FOLDER / "run.json"
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields.pop("format_version")) != FORMAT_VERSION:
                raise ValueError(f"its format_version {version} needs a newer nabviz")
            found = cls(**{name: dict(value) for name, value in fields.items()})
            for name, each in found.inputs.items():
                found.inputs[name] = {"path": str(each["path"]), "state": str(each["state"])}
            return found
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"Cannot read {path}: {first_line(error)}") from error

    def save(self, results: Path, drafts: Path) -> None:
        with whole_file(results / FOLDER / "run.json", overwrite=True, drafts=drafts) as draft:
            fields = {"format_version": FORMAT_VERSION, **asdict(self)}
            draft.write_text(json.dumps(fields, indent=1), encoding="utf-8")
