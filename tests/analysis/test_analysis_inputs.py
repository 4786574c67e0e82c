"""What every analysis function must refuse, or get right, in the same way."""

from pathlib import Path

import numpy as np
import pytest

import nabviz
from nabviz import analysis
from tests.support.makers import known_calibration

ON_RESULTS = [
    analysis.select, analysis.energy_history, analysis.by_channel, analysis.coincidences,
    lambda result, **options: nabviz.export_csv(result, "a.csv", **options),
    lambda result, **options: nabviz.report(result, "a.html", **options),
]  # fmt: skip


@pytest.fixture(scope="module")
def waves():
    return nabviz.simulate("beta", 400, length=2500)


@pytest.fixture(scope="module")
def result(waves):
    return nabviz.process(waves)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("function", ON_RESULTS)
def test_a_calibration_must_be_one_and_suit_the_result(function, result):
    with pytest.raises(nabviz.SettingsError, match="Calibration.load, not be a str"):
        function(result, calibration="calibration.toml")
    with pytest.raises(nabviz.InputError, match="by channel"):
        function(result.drop_vars("channel"), calibration=known_calibration({1: 1, 2: 1}))


@pytest.mark.parametrize("function", [*ON_RESULTS[:-1], lambda r, calibration: calibration(r)])
def test_a_calibration_made_at_other_settings_is_warned_of(function, result):
    settings, curves = nabviz.Settings.from_result(result), known_calibration({None: 0.3}).curves
    function(result, calibration=analysis.Calibration(curves, {}, settings.replace(threshold=9)))
    Path("a.csv").unlink(missing_ok=True)
    with pytest.warns(nabviz.NabvizWarning, match=r"other settings \(rise\)"):
        function(result, calibration=analysis.Calibration(curves, {}, settings.replace(rise=7)))


@pytest.mark.parametrize("function", [analysis.resolution_map, analysis.optimise])
def test_so_it_must_for_waveforms(function, waves):
    with pytest.raises(nabviz.SettingsError, match="Calibration.load"):
        function(waves, None, (0, 1000), calibration="calibration.toml")
    with pytest.raises(nabviz.SettingsError, match="Calibration.load"):
        analysis.persistence(waves, trace="shaped", calibration="calibration.toml")


@pytest.mark.parametrize(
    "function",
    [*ON_RESULTS, analysis.rate_history, lambda r: analysis.calibrate(r, "Bi-207", channel=True)],
)
def test_a_result_that_xarray_has_reshaped(function, result):
    for spoilt in result.where(result.energy > 50, drop=True), result.isel(waveform=3, pulse=0):
        with pytest.raises(
            nabviz.InputError, match="single waveform|no column of|no longer whole numbers"
        ):
            function(spoilt)
    with pytest.raises(nabviz.InputError, match="no column of|as happens with .where"):
        function(result.drop_dims("pulse").where(result.energy > 50, drop=True))


def test_an_excerpt_keeps_its_files_clocks_apart(result):
    files = [f"{seed}.h5" for seed in (1, 2)]
    for seed, name in enumerate(files):
        nabviz.simulate("beta", 400, length=2500, seed=seed, output=name)
    nabviz.save_waveforms(nabviz.open(files), "both.h5")
    settings = nabviz.Settings.from_result(result)
    found = [analysis.coincidences(nabviz.process(each, settings)) for each in (files, "both.h5")]
    assert found[0].time_of_flight.equals(found[1].time_of_flight)
    assert found[0].accidentals == found[1].accidentals


def test_a_calibration_cannot_be_saved_over_a_run():
    with pytest.raises(nabviz.OutputError, match="must end in .toml"):
        known_calibration({1: 1}).save("run.h5", overwrite=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda n: nabviz.simulate("noise", n, length=100),
        lambda n: nabviz.open(np.zeros(100 * 100), length=n),
        lambda n: nabviz.process(nabviz.simulate("source", 100, length=400), batch_size=n).energy,
        lambda n: nabviz.fourier.SlabPlan((n, 2, 2), device="cpu").empty(),
    ],
)
def test_every_count_may_be_a_whole_float_and_no_other(call):
    assert len(call(1e2)) == len(call(np.int16(100))) == 100
    for bad in 0, 2.5, True, "100", np.nan, np.inf:
        with pytest.raises(nabviz.SettingsError, match="must be a whole number from 1"):
            call(bad)


@pytest.mark.parametrize("function", [*ON_RESULTS, analysis.rate_history])
def test_a_waveform_without_its_dimension_is_refused_with_what_to_type(function, result):
    with pytest.raises(nabviz.InputError, match=r"single waveform.*isel\(waveform=\[0\]\)"):
        function(result.isel(waveform=3))


@pytest.mark.parametrize("count", [0, 1, 2])
def test_the_fewest_waveforms_are_counted_or_refused_with_the_cause(count, waves, result):
    few = nabviz.process(waves[:count], nabviz.Settings.from_result(result))
    few["wall_time"] = "waveform", np.full(count, np.datetime64("NaT", "ns"))
    assert len(analysis.select(few, without=0)) == analysis.by_channel(few)["count"].sum() == count
    nabviz.export_csv(few, "a.csv")
    assert len(Path("a.csv").read_text().splitlines()) == count + 1
    for function in analysis.rate_history, analysis.coincidences:
        if count < 2:
            with pytest.raises(nabviz.AnalysisError, match="takes two waveforms"):
                function(few)
    if count == 2:  # An electron and its proton.
        assert analysis.coincidences(few).sizes["pair"] == 1
        assert analysis.rate_history(few)["counts"].sum() == 2


def test_flagged_energies_are_named_as_the_cause(result):
    flagged = result.assign(flags=result.flags | 4)
    for call in (
        lambda: analysis.fit_peak(flagged, (30, 90)),
        lambda: analysis.calibrate(flagged, 20, channel=True),
    ):
        with pytest.raises(nabviz.AnalysisError, match="all 400 energies .* flags"):
            call()


def test_a_result_of_damaged_records_is_exported_and_reported(result):
    records = np.full((5, 2500), np.nan, np.float32)
    with pytest.warns(nabviz.NabvizWarning, match="damaged"):
        damaged = nabviz.process(records, nabviz.Settings.from_result(result))
    nabviz.export_csv(damaged, "a.csv", pulses=True, calibration=known_calibration({None: 0.3}))
    assert len(Path("a.csv").read_text().splitlines()) == 1
    nabviz.report(damaged, "a.html", waves=records)
    assert "5 (100.0%)" in Path("a.html").read_text()
