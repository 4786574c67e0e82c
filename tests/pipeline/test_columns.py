"""A result's columns follow from their declarations, and nothing depends on their names."""

import numba
import numpy as np
import pytest
import xarray as xr

import nabviz
from nabviz import Flag, NabvizWarning
from nabviz.columns import SAMPLE_UNIT, Column, record_type
from nabviz.filters.columns import WAVEFORM_COLUMNS
from nabviz.filters.plan import PULSE, Features
from nabviz.pipeline import results
from nabviz.pipeline.job import Batch, Stages, make_job
from nabviz.runs import netcdf
from tests.support import reference
from tests.support.makers import DATA, SETTINGS, mixed

SAMPLES = mixed(6)


@pytest.mark.parametrize("engine", ["sums", "fft"])
def test_a_damaged_row_is_nan_in_every_float_column(device, engine):
    samples = SAMPLES.astype("f4")
    samples[[1, 4], 7] = np.nan
    with pytest.warns(NabvizWarning, match="bad_samples"):
        result = nabviz.process(samples, SETTINGS, device=device, engine=engine, batch_size=4)
    floats = [name for name, each in result.drop_dims("pulse").items() if each.dtype.kind == "f"]
    assert set(floats) >= {"energy", "t0", "baseline", "noise"}
    for name in floats:
        assert np.flatnonzero(np.isnan(result[name].values)).tolist() == [1, 4], name
    assert result.flags.values[[1, 4]].tolist() == [Flag.BAD_SAMPLES] * 2
    assert not result.pulse_count.values[[1, 4]].any()


def test_a_new_column_needs_only_its_declaration(monkeypatch):
    new = (
        Column("pulse_area", "waveform", "f8", SAMPLE_UNIT, source="area"),
        Column("quality", "waveform", "i1", source="quality"),
    )
    columns = (*WAVEFORM_COLUMNS, *new)
    monkeypatch.setattr(results, "WAVEFORM_COLUMNS", columns)
    monkeypatch.setattr(results, "WAVEFORM", record_type(columns))
    monkeypatch.setattr(results, "COLUMNS", results.COLUMNS | {each.name: each for each in new})
    # The module derives its loop from the record when it is imported, so do that again.
    monkeypatch.setattr(results, "_copy_waveform", results._record_copier(results.WAVEFORM.names))
    monkeypatch.setattr(results, "_append", numba.njit(results._append.py_func))
    records = np.zeros(3, results.WAVEFORM)
    records["area"], records["quality"] = [1.5, 2.5, 3.5], [-1, 2, 3]
    records["flags"] = [1 << 15, Flag.BAD_SAMPLES, 0]

    collector = results.Collector(make_job(SAMPLES[:3], SETTINGS, device="cpu", engine="auto"))
    collector.add(Batch(0, Features(records, np.zeros(0, PULSE)), Stages()))
    result = collector.dataset(lambda _: {})
    assert (result.pulse_area.dims, result.pulse_area.units) == (("waveform",), "ADC")
    np.testing.assert_array_equal(result.pulse_area, [1.5, np.nan, 3.5])
    assert result.quality.values.tolist() == [-1, 2, 3]
    assert result.flags.values.tolist() == [1 << 15, 1, 0]


def test_a_file_keeps_dimensions_whatever_the_names(tmp_path):
    result = nabviz.process(SAMPLES, SETTINGS, device="cpu")
    result = result.assign(pulse_area=result.energy, width=result.pulse_time)
    netcdf.write(result, tmp_path / "a.nc")
    xr.testing.assert_identical(nabviz.load(tmp_path / "a.nc"), result)


def test_a_measurement_that_one_file_lacks_is_joined_as_nan(tmp_path):
    result = nabviz.process(SAMPLES, SETTINGS, device="cpu")
    netcdf.write(result.drop_vars(["noise", "pulse_time"]), tmp_path / "a.nc")
    netcdf.write(result, tmp_path / "b.nc")
    joined = nabviz.load(tmp_path)
    for name in "noise", "pulse_time":
        values = result[name].values
        np.testing.assert_array_equal(joined[name], np.append(np.nan * values, values))
        assert (joined[name].dtype, joined[name].attrs) == (values.dtype, result[name].attrs)


@pytest.mark.parametrize("file", ["result_v1.nc", "released_folders/nab/Run1_0.nc"])
def test_flags_of_format_version_1_are_widened(file):
    loaded = nabviz.load(DATA / file)
    with xr.open_dataset(DATA / file) as stored:
        for name in "flags", "pulse_flags":
            assert stored[name].dtype == np.uint8
            assert loaded[name].dtype == loaded[name].flag_masks.dtype == np.uint16
            xr.testing.assert_identical(loaded[name], stored[name])


@pytest.mark.parametrize("name", ["energy", "pulse_time", "trigger"])
def test_the_reference_demands_its_columns(name):
    result = nabviz.shape(SAMPLES[:1], SETTINGS, device="cpu")
    reference.check(result, SAMPLES[:1], SETTINGS, [0])
    with pytest.raises(AssertionError, match=f"lacks.*{name}"):
        reference.check(result.drop_vars(name), SAMPLES[:1], SETTINGS, [0])
