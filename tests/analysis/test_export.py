"""Parquet and ROOT files, as pyarrow, pandas and uproot read them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import nabviz
from nabviz import OutputError
from nabviz.analysis import Calibration, export
from nabviz.cli import main
from tests.support.makers import SETTINGS, known_calibration


@pytest.fixture(autouse=True)
def in_small_chunks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(export, "_CHUNK_ROWS", 25)


@pytest.fixture(params=["a.parquet", "a.root"])
def name(request):
    pytest.importorskip("uproot" if request.param == "a.root" else "pyarrow")
    return request.param


@pytest.fixture(scope="module")
def result():
    """Waveforms with no pulse, one and two, and columns that the exporter has never heard of."""
    found = nabviz.process(nabviz.simulate("beta", 60, length=2500), device="cpu")
    found = found.isel(pulse=[0, 1, 2, *range(4, found.sizes["pulse"]), 1])
    late = np.where(np.arange(60) % 7, np.arange(60) / 3, np.nan)
    return found.assign(
        timestamp=found.timestamp.copy(data=found.timestamp.values + 2**62 + 1),
        pulse_time=found.pulse_time.copy(data=np.arange(found.sizes["pulse"]) / 7),
        late=("waveform", late, {"units": "ADC × samples", "long_name": "late charge"}),
        fit_template=("waveform", np.array(["=proton", "électron"] * 30)),
        passes=("waveform", late > 5),
    )


def read(name):
    """The columns as Python lists, their NumPy types, and the description."""
    if name.endswith(".root"):
        import uproot

        with uproot.open(name) as file:
            about = json.loads(file["nabviz"])
            tree = file[about["rows"]]
            assert tree.classname == "TTree"
            arrays = tree.arrays()
            types = {b.name: getattr(b.interpretation, "to_dtype", None) for b in tree.branches}
            return {key: arrays[key].tolist() for key in arrays.fields}, types, about
    from pyarrow import parquet

    table, frame = parquet.read_table(name), pd.read_parquet(name)
    about = json.loads(table.schema.metadata[b"nabviz"])
    assert frame.attrs == about
    assert table.schema.field("t0").metadata[b"units"] == b"samples"
    assert str(frame.wall_time.dtype) == "datetime64[ns, UTC]"
    columns = table.drop_columns("wall_time").to_pydict()
    return columns | {"wall_time": frame.wall_time.astype("int64").tolist()}, frame.dtypes, about


def test_every_column_and_pulse_of_a_selection_comes_back(result, name):
    chosen = result.isel(waveform=slice(57, None, -1))
    gains = {int(channel): 0.3 + channel / 1000 for channel in np.unique(result.channel)}
    calibration = known_calibration(gains)
    nabviz.export_csv(chosen, name, calibration=calibration)
    columns, types, about = read(name)
    for key, variable in chosen.drop_dims("pulse").variables.items():
        values = variable.values.view("i8") if key == "wall_time" else variable.values
        np.testing.assert_array_equal(columns[key], values, err_msg=key)
        assert variable.dtype.kind in "UM" or types[key] == variable.dtype
        assert about["columns"][key].get("units") == variable.attrs.get("units")
    own = [result.isel(pulse=result.pulse_waveform == k) for k in chosen.waveform.values]
    assert {0, 1, 2} <= {each.sizes["pulse"] for each in own}
    assert columns["pulse_time"] == [each.pulse_time.values.tolist() for each in own]
    for kev, each, channel in zip(columns["pulse_energy_kev"], own, chosen.channel, strict=True):
        np.testing.assert_allclose(kev, each.pulse_energy * gains[int(channel)], rtol=1e-5)

    assert about["columns"]["late"] == result.late.attrs
    assert about["columns"]["energy_kev"] == {"units": "keV"}
    settings = nabviz.Settings.from_result(xr.Dataset(attrs=about["attributes"]))
    assert settings == nabviz.Settings.from_result(result)
    Path("c.toml").write_text(about["calibration"])
    np.testing.assert_allclose(Calibration.load("c.toml").gain(list(gains)), list(gains.values()))


def test_a_row_for_each_pulse(result, name):
    nabviz.export_csv(result, name, pulses=True)
    columns, _, about = read(name)
    assert (about["rows"], about["calibration"]) == ("pulses", None)
    assert columns["pulse_time"] == result.pulse_time.values.tolist()
    np.testing.assert_array_equal(columns["late"], result.late.sel(waveform=result.pulse_waveform))


@pytest.mark.parametrize("pulses", [False, True])
def test_no_waveforms_or_no_pulses(result, name, pulses):
    nabviz.export_csv(result.isel(waveform=[]), name, pulses=pulses)
    assert read(name)[0]["late"] == []
    nabviz.export_csv(result.isel(pulse=[]), name, pulses=pulses, overwrite=True)
    assert read(name)[0]["pulse_time"] == ([] if pulses else [[]] * 60)


def test_a_users_column_is_not_replaced_by_one_that_is_added(result):
    nabviz.export_csv(result.assign(flag_names=result.late, simulated=result.late), "a.csv")
    table = pd.read_csv("a.csv")
    np.testing.assert_allclose(table[["flag_names", "simulated"]].T, [result.late] * 2)


def test_a_file_is_replaced_only_if_asked_and_only_by_a_whole_one(result, name, monkeypatch):
    Path(name).write_text("mine")
    with pytest.raises(OutputError, match="overwrite=True"):
        nabviz.export_csv(result, name)
    parts = export._parts

    def until_the_disk_is_full(*arguments, **options):
        yield next(parts(*arguments, **options))
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(export, "_parts", until_the_disk_is_full)
    with pytest.raises(OutputError, match="No space"):
        nabviz.export_csv(result, name, overwrite=True)
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_the_command(name, monkeypatch, capsys):
    made = nabviz.process(nabviz.simulate("beta", 30, length=2500), SETTINGS, output="a.nc")
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["export", "a.nc", "-o", f"12:30/{name}"])
    Path("12:30", name).rename(name)
    np.testing.assert_array_equal(read(name)[0]["energy"], made.energy)
    monkeypatch.setattr(export, "find_spec", lambda _: None)
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["export", "absent.nc", "-o", name, "--overwrite"])
    assert f"nabviz[{name[2:]}]" in capsys.readouterr().err
