"""`select(where=...)`, on a table that is small enough to cut by eye."""

import datetime

import numpy as np
import pytest
import xarray as xr

from nabviz.analysis import select
from nabviz.errors import SettingsError

LATE = 2**63 + 1  # Neither a float64 nor an int64 holds it.
NAMED = {"flag_values": np.array([0.0, 1.0], "f4"), "flag_meanings": "gamma Neutron"}


@pytest.fixture
def result():
    times = ["2025-06-01T12:00", "2025-06-01T13:00", "NaT", "2025-06-01T14:00", "2025-06-02"]
    columns = {
        "energy": ([10.0, 20, 30, 40, 50], "f4", {}),
        "flags": ([0] * 5, "u2", {}),
        "pixel": ([3, 7, 5, -1, 3], "i4", {}),
        "short": ([1, 2, np.nan, 4, 0.1], "f4", {}),
        "long": ([4, 4, 4, 0, 1], "f4", {}),
        "rise_time": ([10, 25, 26, np.nan, 9], "f4", {"units": "samples"}),
        "timestamp": ([5, 2 * 10**9, LATE - 1, LATE, LATE + 1], "u8", {"units": "ns"}),
        "wall_time": (times, "M8[ns]", {}),
        "fit_template": ([0, 1, np.nan, 1, 0], "f4", NAMED),
    }
    variables = {k: ("waveform", np.array(v, t), a) for k, (v, t, a) in columns.items()}
    variables["pulse_time"] = ("pulse", np.zeros(2), {})
    return xr.Dataset(variables, {"waveform": range(5)}, {"sample_period": 4.0})


EAST = datetime.timezone(datetime.timedelta(hours=2))


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ({"rise_time": (10, 25)}, [0, 1]),
        ({"rise_time": (None, None)}, [0, 1, 2, 4]),
        ({"rise_time": ("40 ns", "0.1 us")}, [0, 1]),
        ({"short/long": (0.25, None)}, [0, 1]),
        ({"short": 0.1}, [4]),
        ({"short": {1, 4}}, [0, 3]),
        ({"pixel": 3}, [0, 4]),
        ({"pixel": [3, 7]}, [0, 1, 4]),
        ({"pixel": np.array([5, 2**40])}, [2]),
        ({"pixel": (3, 7)}, [0, 1, 2, 4]),
        ({"pixel": (3.5, 1e30)}, [1, 2]),
        ({"pixel": []}, []),
        ({"timestamp": (LATE, LATE)}, [3]),
        ({"timestamp": [LATE, -1]}, [3]),
        ({"timestamp": (-1, "2 s")}, [0, 1]),
        ({"wall_time": (None, "2025-06-01 13:00")}, [0, 1]),
        ({"wall_time": (datetime.datetime(2025, 6, 1, 16, tzinfo=EAST), None)}, [3, 4]),
        ({"wall_time": np.datetime64("2025-06-02")}, [4]),
        ({"fit_template": "neutron"}, [1, 3]),
        ({"fit_template": ("gamma", "Neutron")}, [0, 1, 3, 4]),
        ({"waveform": (1, 3), "pixel": {3, 5}}, [2]),
    ],
)
def test_keeps(result, where, kept):
    assert select(result, where=where).waveforms.tolist() == kept


def test_is_counted_with_the_other_cuts(result):
    chosen = select(result, energy=(15, None), where={"energy": (0, 40), "pixel": (0, None)})
    assert chosen.waveforms.tolist() == [1, 2]
    assert chosen.counts.removed == {"energy": 1, "where energy": 1, "pixel": 1, "without": 0}
    assert chosen.in_spectrum.tolist() == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"risetime": 1}, "did you mean 'rise_time'"),
        ({"short/lon": 1}, "did you mean 'long'"),
        ({"pulse_time": 1}, "one value for each waveform"),
        ({"short": [1, 4]}, "ambiguous"),
        ({"pixel": [1, None]}, "round brackets"),
        ({"short": (4, 1)}, "above its high end"),
        ({"short": (1, 2, 3)}, "give a list"),
        ({"short": ("4 ns", None)}, "must be a number"),
        ({"short": (np.nan, 1)}, "must be a number"),
        ({"wall_time": (5, None)}, "must be a date"),
        ({"fit_template": "neutrons"}, "did you mean 'neutron'"),
        ("pixel == 3", "must be a dict"),
    ],
)
def test_refuses(result, where, message):
    with pytest.raises(SettingsError, match=message):
        select(result, where=where)
