"""A preview gives what `process` gives, however little of the file the device can keep."""

import threading

import numpy as np
import pytest

import nabviz
from nabviz import Flag
from nabviz.analysis.calibration.calibration import scaled_where_held
from nabviz.analysis.spectra import histogram, natural_limits, thinned
from nabviz.measurements import Height
from nabviz.pipeline import job, preview
from nabviz.pipeline.preview import Preview
from tests.support.makers import assert_same, known_calibration, write_rice

WAVES = nabviz.simulate("source", 90, length=2500)
SETTINGS = nabviz.suggest(WAVES)
CHANNELS = WAVES.headers.channel.values
CHANGES = [
    {},
    {"rise": 77, "filter": "cusp"},
    {"filter": "fir", "kernel": [1, 1, 0, -1, -1]},
    {"channels": {int(CHANNELS[-1]): {"decay": 500}}, "measurements": {"height": Height()}},
    {"channels": {int(CHANNELS[0]): {"decay": 700}}, "measurements": {"own": lambda b: b.channel}},
]


@pytest.fixture
def small(monkeypatch):
    """The device keeps 40 waveforms, and gives its energies after every batch of 7."""
    monkeypatch.setattr(Preview, "_room", lambda *_: 40)
    monkeypatch.setattr(job.Job, "rows_for", lambda *_: 7)
    for name in "_FIRST_SECONDS", "_LATER_SECONDS", "PAUSE_SECONDS":
        monkeypatch.setattr(preview, name, 0)
    monkeypatch.setattr(preview, "READING_SECONDS", 600)


def growth(kept, settings, cancelled=None):
    return list(kept.energies(settings, cancelled or threading.Event()))


def assert_starts(energies, result):
    flags, energy = thinned(energies.flags), thinned(energies.energy)
    np.testing.assert_array_equal(flags, result.flags[: len(flags)])
    is_read = flags & Flag.BAD_SAMPLES == 0
    np.testing.assert_array_equal(energy[is_read], result.energy.values[: len(flags)][is_read])


@pytest.mark.parametrize("first", ["energies", "result"])
def test_it_grows_to_what_process_gives(device, small, first):
    kept = Preview(WAVES, device)
    if first == "result":
        assert kept.result(SETTINGS, count=20).sizes["waveform"] == 20
    for changes in CHANGES:
        settings = SETTINGS.replace(**changes)
        expected, steps = nabviz.process(WAVES, settings, device=device), growth(kept, settings)
        counts = [len(step.flags) for step in steps]
        assert counts == sorted({*counts, 7, 40, 90})
        assert [step.is_growing for step in steps] == [count < 90 for count in counts]
        for step in steps:
            assert_starts(step, expected)
        assert_same(kept.result(settings), expected)
    kept.close()


def test_a_move_ends_the_growth_after_its_first_answer_and_the_next_goes_on_loading(device, small):
    kept, moved = Preview(WAVES, device), threading.Event()
    moved.set()
    (only,) = growth(kept, SETTINGS, moved)
    assert (len(only.flags), only.is_growing) == (7, True)
    assert not kept.result(SETTINGS, cancelled=moved).complete
    settings = SETTINGS.replace(rise=50)
    assert_starts(
        last := growth(kept, settings)[-1], nabviz.process(WAVES, settings, device=device)
    )
    assert len(last.flags) == 90


def test_reading_ends_when_its_time_is_up(device, small, monkeypatch):
    monkeypatch.setattr(preview, "READING_SECONDS", -1)
    kept = Preview(WAVES, device)
    last, result = growth(kept, SETTINGS)[-1], kept.result(SETTINGS)
    assert (len(last.flags), last.is_growing) == (40, False)
    assert (result.sizes["waveform"], result.complete) == (40, False)


def test_damaged_waveforms_stay_flagged(device, small, tmp_path):
    path = tmp_path / "a.h5"
    write_rice(
        path, WAVES.samples[:60], (2, 2500), edit=lambda k, data: data[:-8] if k % 9 == 4 else data
    )
    with pytest.warns(nabviz.NabvizWarning):
        expected = nabviz.process(path, SETTINGS, device=device)
    assert np.count_nonzero(expected.flags.values & Flag.BAD_SAMPLES) == 6
    kept = Preview(nabviz.open(path), device)
    for _ in range(2):
        assert_starts(growth(kept, SETTINGS)[-1], expected)
    np.testing.assert_array_equal(kept.result(SETTINGS).energy, expected.energy)


@pytest.mark.parametrize(
    "gains", [None, {None: 0.5}, dict.fromkeys(sorted(CHANNELS[:3].tolist()), 0.3)]
)
def test_the_spectrum_is_counted_where_the_energies_are(device, gains):
    kept = Preview(WAVES, device)
    found, result = growth(kept, SETTINGS)[-1], nabviz.process(WAVES, SETTINGS, device=device)
    energy, expected = found.energy, result.energy.values.astype(float)
    if gains:
        energy = scaled_where_held(energy, known_calibration(gains), found.channels)
        expected *= [gains.get(channel, gains.get(None, np.nan)) for channel in CHANNELS]
    trusted = expected[(result.flags.values & Flag.UNTRUSTED == 0) & np.isfinite(expected)]
    counted = histogram(energy, found.flags, (10.0, 3500.0), 400)
    np.testing.assert_array_equal(counted.counts, np.histogram(trusted, 400, (10, 3500))[0])
    assert counted.counts.any()
    assert (counted.total, counted.left_out) == (90, 90 - len(trusted))
    assert natural_limits(energy, found.flags)[1] > np.median(trusted)
    np.testing.assert_array_equal(thinned(found.flags, 10), result.flags[::10])


def test_a_cpu_keeps_a_part_of_a_large_file():
    kept = Preview(nabviz.open(np.broadcast_to(WAVES.samples[0], (10**6, 2500))), "cpu")
    assert 0 < kept.kept < kept.total == 10**6
