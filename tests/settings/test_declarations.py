"""A setting is declared once, and everything else about it is derived from the declaration."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nabviz
from nabviz.filters.plan import FILTER, make_plan
from nabviz.settings import DECLARED, GAIN_FIELDS
from nabviz.settings.kinds import Length
from tests.support.makers import DATA

ROOT = Path(__file__).parents[2]
#: One new setting of each kind. tests/support/added_settings.py says what must follow from them.
ADDED = """\
    holdoff: Time | None = declare(Length(label="Hold-off", help="The dead time.", least=2))
    second_decay: Time = declare(
        TimeConstant(label="Slow decay", help="Slow.", correction="it", default=float("inf"))
    )
    ghost_share: float = declare(
        Number(label="Ghosts", help="A share.", default=0.01, most=1, changes_gain=True)
    )
    slope: str = declare(
        Choice(label="Slope", help="Tilt.", options={"keep": "Keep", "fit": "Fit"}, default="keep")
    )
"""


def test_adding_settings_touches_only_their_declarations(tmp_path):
    pytest.importorskip("ipywidgets")
    shutil.copytree(ROOT / "nabviz", tmp_path / "nabviz")
    fields = tmp_path / "nabviz/settings/fields.py"
    source, count = re.subn(r"(?m)^(?=    channels: Mapping)", ADDED, fields.read_text())
    assert count == 1
    fields.write_text(source)

    # A folder that nabviz 0.1.0 wrote, and its input as it was then.
    shutil.copytree(DATA / "released_folders/wavedump", tmp_path / "old")
    samples = np.load(DATA / "delta_rice/nab_m8_L7000_fletcher.npy")
    samples[:3].clip(0).astype("<u2").tofile(tmp_path / "wave0.dat")
    os.utime(tmp_path / "wave0.dat", ns=(10**18, 10**18))

    shutil.copy(ROOT / "tests/support/added_settings.py", tmp_path)
    done = subprocess.run(
        [sys.executable, "added_settings.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr


def test_the_manual_lists_every_setting():
    table = (ROOT / "docs/filters.md").read_text().split("## Settings\n")[1].split("\n#")[0]
    first_cells = " ".join(re.findall(r"(?m)^\|([^|]*)\|", table))
    assert set(re.findall(r"`(\w+)`", first_cells)) == {*DECLARED, "channels"}


def test_the_values_that_the_kernels_get():
    settings = nabviz.Settings(
        rise=10, flat_top=3, decay="inf", polarity="negative", trigger_rise=4, trigger_flat_top=2,
        threshold=7.5, filter="double_trapezoid", baseline_length=20, pickoff="fixed",
        channels={5: {"pedestal": -3, "saturation": -90, "pickoff": "max"}},
    )  # fmt: skip
    filters = make_plan(settings, 100, (-128, 127), "auto").filters
    expected = {
        "sign": -1, "pole_zero": 0, "threshold": 7.5, "pedestal": [np.nan, -3],
        "saturation": [128, 90], "delay": 11.5, "rise": 10, "flat_top": 3, "trigger_rise": 4,
        "trigger_flat_top": 2, "baseline_length": 20, "pickoff": [2, 1], "doubled": 1,
    }  # fmt: skip
    assert filters.dtype == FILTER
    for name, values in expected.items():
        np.testing.assert_array_equal(filters[name], values, name)


def test_the_trigger_does_not_change_a_calibration_and_the_energy_filter_does():
    assert {"rise", "flat_top", "decay", "filter", "kernel", "pedestal", "pickoff"} < {*GAIN_FIELDS}
    assert not {"trigger_rise", "trigger_flat_top", "threshold"} & {*GAIN_FIELDS}


def test_a_default_with_a_unit_is_refused():
    with pytest.raises(TypeError, match="number of samples"):
        Length(label="Hold-off", help="The dead time.", default="1 us")
