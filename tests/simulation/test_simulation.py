import hashlib
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import nabviz
from nabviz import Flag, OutputError, Settings, SettingsError
from nabviz.cli import main

SAMPLES_FOLDER = Path(__file__).parents[2] / "data" / "samples"


@pytest.fixture(scope="module")
def beta():
    return nabviz.sample("beta")


def test_the_seed_decides_everything():
    first, again, other = (nabviz.simulate("beta", 20, length=500, seed=s) for s in (1, 1, 2))
    np.testing.assert_array_equal(first.samples, again.samples)
    assert (first.samples != other.samples).mean() > 0.9
    assert "simulated" in repr(first)


@pytest.mark.parametrize("compress", [False, True])
def test_a_file_holds_what_memory_does(tmp_path, compress):
    held = nabviz.simulate("beta", 1100, length=2500)
    path = tmp_path / "Run1_0.h5"
    stored = nabviz.simulate("beta", 1100, length=2500, output=path, compress=compress)
    np.testing.assert_array_equal(stored.samples, held.samples)
    xr.testing.assert_identical(stored.headers, held.headers)
    assert "simulated" in repr(stored)
    with h5py.File(path) as root:
        dataset = root["waveforms/singles/waveforms"]
        if compress:
            assert 0.28 < dataset.id.get_chunk_info(0).size / (1000 * 2500 * 2) < 0.35
        else:
            np.testing.assert_array_equal(dataset, held.samples)
    with pytest.raises(OutputError, match="exists"):
        nabviz.simulate("beta", 1, output=path)


def test_beta_decay_looks_like_nab(beta):
    h = beta.headers
    proton = (h.daq_hit_type == 0).values
    flight = np.diff(h.timestamp)[proton[1:]]
    assert 12_000 - 4 <= flight.min() < flight.max() <= 40_000
    assert (h.daq_eventid.values[proton] == h.daq_eventid.values[np.roll(proton, -1)]).all()
    electrons = h.true_energy.values[~proton]
    assert np.quantile(electrons, 0.99) < 782
    assert electrons[electrons < 782].mean() == pytest.approx(302, abs=10)
    assert set(h.pixel.values[proton] // 1000) == set(h.pixel.values[~proton] // 1000) == {0, 1}
    assert h.true_decay.max() / h.true_decay.min() == pytest.approx(1.04, abs=0.005)


def test_the_noise_is_mostly_slow():
    noise = nabviz.simulate("noise", 3000, length=1000)
    samples, channels = noise.samples.astype(float), noise.headers.channel.values
    assert np.diff(samples).std() == pytest.approx(6, abs=1)
    spreads = [samples[channels == c].var() for c in np.unique(channels)]
    assert np.sqrt(np.mean(spreads)) == pytest.approx(47, abs=5)


def test_the_filters_recover_the_truth(beta, device):
    result = nabviz.process(beta, device=device)
    assert result.decay == pytest.approx(1250, rel=0.02)
    single = (
        (result.true_second_height == 0) & (result.true_height > 40) & (result.true_height < 7000)
    )
    good = result.isel(waveform=single)
    assert (good.flags == 0).mean() > 0.99
    assert np.quantile(abs(good.energy - good.true_height) - 0.007 * good.true_height, 0.99) < 8
    assert abs((good.t0 - good.true_time).median()) < 0.3
    assert (result.flags[result.true_height > 9000] & Flag.SATURATED).all()
    apart = (
        (result.true_second_height > 100)
        & (result.true_second_time > 4500)
        & (result.true_second_time < 6500)
    )
    assert apart.sum() > 20
    assert (result.flags[apart] & Flag.PILE_UP).all()


def test_a_best_rise_and_a_best_flat_top_exist():
    waves = nabviz.simulate("source", 1500)
    h = waves.headers
    waves = waves[
        (h.pixel == 64) & (abs(h.true_energy - 975.7) < 0.01) & (h.true_second_height == 0)
    ]
    start = nabviz.suggest(waves, Settings(decay=waves.headers.true_decay.item(0)))

    def width(rise, flat_top):
        return nabviz.process(waves, start.replace(rise=rise, flat_top=flat_top)).energy.std()

    best = width(500, 30)
    assert best < 0.8 * min(width(50, 30), width(2500, 30), width(500, 0), width(500, 2000))


@pytest.mark.parametrize(
    "options", [{"kind": "gamma"}, {"count": 0}, {"count": 10**7}, {"length": 3}, {"seed": -1}]
)
def test_bad_requests_are_refused(options):
    with pytest.raises(SettingsError):
        nabviz.simulate(**{"kind": "beta", "count": 5} | options)


def test_the_sample_files_are_what_their_commands_make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in (SAMPLES_FOLDER / "README.md").read_text().splitlines():
        if line.startswith("nabviz "):
            with pytest.raises(SystemExit, match="0"):
                main(shlex.split(line)[1:])
    kept = list(SAMPLES_FOLDER.glob("*.h5"))
    assert len(kept) == 3
    for path in kept:
        # Another machine's sine may round a sample the other way.
        assert abs(nabviz.open(path).samples - nabviz.open(path.name).samples).max() <= 1


@pytest.mark.parametrize(
    ("kind", "released"),
    [("beta", "aeac9a18a7a27660"), ("source", "5f38a591b0495230"), ("noise", "c06f99bd02f68655")],
)
def test_a_seed_gives_what_it_gave_in_the_first_release(kind, released):
    waves = nabviz.simulate(kind, 300, length=1000, seed=7)
    digest = hashlib.sha256(waves.samples.tobytes())
    for name in sorted(waves.headers):
        if name.startswith(("true_", "daq_")) or name in ("channel", "pixel", "timestamp"):
            digest.update(waves.headers[name].values.tobytes())
    assert digest.hexdigest()[:16] == released
