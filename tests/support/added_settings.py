"""tests/settings/test_declarations.py runs this beside a copy of nabviz with four more settings."""

import math
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import xarray as xr

import nabviz
from nabviz import OutputError, Settings, SettingsError
from nabviz.analysis.calibration.calibration import changed_since
from nabviz.cli import main
from nabviz.filters.sums.layout import MACROS
from nabviz.pipeline.job import plan_for
from nabviz.settings import as_attributes
from nabviz.ui.report.facts import settings_tables
from nabviz.ui.widgets.controls import Controls
from nabviz.ui.widgets.state import TunerState

assert Path(nabviz.__file__).parents[1] == Path.cwd()
waves = nabviz.open("wave0.dat", length=7000, sample_period="4 ns")

# They are checked, documented and saved.
with pytest.raises(SettingsError, match="ghost_share must be at most 1"):
    Settings(ghost_share=2)
with pytest.raises(SettingsError, match="holdoff must be at least 2 samples"):
    plan_for(waves, Settings(holdoff="4 ns"), "auto")
assert "holdoff : float or str\n    The dead time." in Settings.__doc__
chosen = Settings(holdoff="1 us", ghost_share=0.5, slope="FIT")
chosen.save("chosen.toml")
assert Settings.load("chosen.toml") == chosen

# They have flags.
with patch("nabviz.start", side_effect=SettingsError) as start, pytest.raises(SystemExit):
    main(["run", "x", "-o", "y", "--holdoff", "1us", "--ghost-share", "0.5", "--slope", "fit"])
assert start.call_args.args[1] == chosen

# The kernels get them, in samples and for each channel.
plan = plan_for(waves, chosen.replace(channels={3: {"holdoff": 9, "slope": "keep"}}), "auto")
members = plan.filters[["holdoff", "second_decay", "ghost_share", "slope"]]
assert members.tolist() == [(250, math.inf, 0.5, 1), (9, math.inf, 0.5, 0)]
assert "int holdoff; int slope;" in MACROS["FILTER_MEMBERS"]
assert "double second_decay; double ghost_share;" in MACROS["FILTER_MEMBERS"]

# A result records them, the report lists them, and a calibration knows which change the gain.
assert Settings.from_result(xr.Dataset(attrs=as_attributes(plan.settings))) == plan.settings
assert settings_tables(plan.settings, 4, "ADC")["shared"][-4:] == [
    ("Holdoff", "250 samples", "1 µs"),
    ("Second decay", "no correction", ""),
    ("Ghost share", "0.5", ""),
    ("Slope", "fit", ""),
]
assert changed_since(SimpleNamespace(settings=Settings()), chosen) == "ghost share"

# The tuner has controls that show them and change them.
changes = []
controls = Controls(lambda *change: changes.append(change))
rows = {row.children[0].value: row.children[1:] for row in controls.folded}
state, _ = TunerState().opened(waves)
controls.show(state, anew=True)
assert [box.value for box in rows["Hold-off"]] == ["", "µs", "", "samples"]
controls.show(state.adopted(chosen), anew=True)
assert [box.value for box in rows["Hold-off"]] == ["1", "µs", "250", "samples"]
rows["Ghosts"][0].value, rows["Slope"][0].value = "0.2", "keep"
assert changes == [("ghost_share", "0.2"), ("slope", "keep")]

# At their defaults, a folder of the first release resumes. A new result stores the same settings
# as its old ones, so they join.
old, options = nabviz.load("old"), {"output": "old", "length": 7000, "device": "cpu"}
run = nabviz.start("wave0.dat", Settings(rise=300, ghost_share=0.01), **options)
np.testing.assert_array_equal(run.result().energy, old.energy)
assert run.progress.files_reused == 1
assert run.settings == Settings.from_result(old)
assert as_attributes(run.settings).items() <= old.attrs.items()
with pytest.raises(OutputError, match="other settings .ghost_share"):
    nabviz.process("wave0.dat", Settings(rise=300, ghost_share=0.5), **options)
