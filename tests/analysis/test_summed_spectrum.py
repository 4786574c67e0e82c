"""A folder of results: its summed spectrum, and the commands that read it."""

import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import nabviz
from nabviz.analysis import calibrate, summed_spectrum
from nabviz.analysis.summed_spectra import rebinned
from nabviz.cli import main


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    for k, count in enumerate([3, 900, 700]):
        nabviz.simulate("source", count, length=1000, seed=k, output=folder / f"Run1_{k}.h5")
    settings = nabviz.suggest(nabviz.open(folder))
    return folder / "out", nabviz.process(folder, settings, output=folder / "out", device="cpu")


@pytest.mark.filterwarnings("ignore:No calibration for channel")
@pytest.mark.parametrize("by_channel", [None, False, True])
@pytest.mark.parametrize("channels", [0, 1, 3])
def test_it_is_numpys_histogram_of_the_joined_result(results, channels, by_channel):
    folder, joined = results
    scale = None if by_channel is None else calibrate(joined, "Bi-207", channel=by_channel)
    busiest = pd.Series(joined.channel).value_counts().index[:channels].tolist()
    ours = np.isin(joined.channel, busiest) | (not channels)
    energy = (joined.energy.values if scale is None else scale(joined)).astype(float)[ours]
    trusted = (joined.flags.values[ours] & nabviz.Flag.UNTRUSTED == 0) & np.isfinite(energy)
    counts, edges = np.histogram(energy[trusted], 77, (100, 1500))

    channel = busiest[0] if channels == 1 else busiest or None
    got = summed_spectrum(folder, 77, limits=(100, 1500), channels=channel, calibration=scale)
    np.testing.assert_array_equal(got, counts)
    np.testing.assert_allclose(got.energy, (edges[1:] + edges[:-1]) / 2)
    assert got.energy.units == ("ADC" if scale is None else "keV")
    assert (got.total, got.left_out) == (ours.sum(), (~trusted).sum())
    assert (got.outside, got.files, got.complete) == (trusted.sum() - counts.sum(), 3, 1)
    assert counts.sum() > 100


def test_a_calibration_of_other_settings_is_warned_of(results):
    folder, joined = results
    with pytest.warns(nabviz.NabvizWarning, match=r"other settings \(rise\)"):
        summed_spectrum(folder, calibration=calibrate(joined.assign_attrs(rise=7), "Bi-207"))


def test_limits_come_from_every_file(results):
    fine = summed_spectrum(results[0], 4000)
    assert fine.outside < 5 < fine.sum()
    coarse = rebinned(fine, (1000, 3000), 50)
    trusted = nabviz.analysis.select(results[1]).result.energy.astype(float)
    np.testing.assert_array_equal(coarse.counts, np.histogram(trusted, coarse.edges)[0])


def test_memory_does_not_grow_with_the_files(results, tmp_path):
    big = results[1].isel(waveform=np.arange(200_000) % 1603)[["energy", "flags"]]
    big.drop_vars("waveform").to_netcdf(tmp_path / "one.nc", engine="h5netcdf")
    peaks = []
    for count in 2, 2, 12:
        tracemalloc.start()
        assert summed_spectrum([tmp_path / "one.nc"] * count).total == count * 200_000
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize(
    "options", [{"bins": 0}, {"limits": (1, 1)}, {"channels": 0.5}, {"calibration": "c.toml"}]
)
def test_bad_arguments(results, options):
    with pytest.raises(nabviz.SettingsError, match=f"(?i){next(iter(options))}"):
        summed_spectrum(results[0], **options)


def test_what_reads_a_folder_says_when_it_is_incomplete(results, tmp_path):
    folder = shutil.copytree(results[0], tmp_path / "out")
    (folder / "Run1_2.nc").unlink()
    with pytest.warns(nabviz.NabvizWarning, match="Run1_2.nc missing"):
        assert summed_spectrum(folder).complete == 0


@pytest.mark.filterwarnings("always::nabviz.errors.NabvizWarning")
@pytest.mark.parametrize(("command", "name"), [("export", "t.csv"), ("report", "r.html")])
def test_commands_take_a_folder(results, tmp_path, capsys, command, name):
    if command == "report":
        pytest.importorskip("bokeh")
    folder = shutil.copytree(results[0], tmp_path / "out")
    (folder / "Run1_0.nc").unlink()
    (folder / "earlier.csv").write_text("1,2")
    with pytest.raises(SystemExit, match=r"^0$"):
        main([command, str(folder), "-o", str(tmp_path / name)])
    assert "Run1_0.nc missing" in capsys.readouterr().err
    text = (tmp_path / name).read_text()
    assert "1,600" in text if command == "report" else len(pd.read_csv(tmp_path / name)) == 1600
