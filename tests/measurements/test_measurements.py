import functools

import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d

import nabviz
from nabviz import AnalysisError, NabvizWarning, OutputError, Settings, SettingsError
from nabviz import measurements as m
from nabviz.pipeline.preview import Preview
from tests.support import measurement_reference as plain
from tests.support.makers import SETTINGS, mixed, noisy, record, write_lh5

BUILT_INS = {
    "height": (m.Height(), plain.height),
    "gate": (m.Charge(-12.3, 140.5), lambda p: plain.charge(p, -12.3, 140.5)),
    "sliver": (m.Charge(20.25, 0.5), lambda p: plain.charge(p, 20.25, 0.5)),
    "fixed": (m.Charge(-100, 1100, at=1500), lambda p: plain.charge(p, -100, 1100, 1500)),
    "t5": (m.Crossing(0.05), lambda p: plain.crossing(p, 0.05)),
    "t95": (m.Crossing(0.95), lambda p: plain.crossing(p, 0.95)),
    "cfd": (m.Crossing(0.3, "height"), lambda p: plain.crossing(p, 0.3, "height")),
    "top": (m.Crossing(1, "height"), lambda p: plain.crossing(p, 1, "height")),
    "rise_time": (m.RiseTime(), plain.rise_time),
    "edge": (m.RiseTime(0.2, 0.8, "height"), lambda p: plain.rise_time(p, 0.2, 0.8, "height")),
    "slope": (m.Current(1), lambda p: plain.current(p, 1)),
    "current": (m.Current(14), lambda p: plain.current(p, 14)),
    "short": (m.Trapezoid(60, 90), lambda p: plain.trapezoid(p, 60, 90)),
}
ALL = {key: each[0] for key, each in BUILT_INS.items()}


def late_charge(batch):
    return batch.window(batch.signal, 10, 65).sum(axis=1)


def records(count=40, dtype="i2", sign=1):
    """None, one or two pulses, with edges of 1 to 90 samples, some close to the record's end."""
    clean = mixed(count, dtype="f8")
    edges = np.resize([1, 7, 30, 90], count)
    smooth = [uniform_filter1d(w, edge) for w, edge in zip(clean, edges, strict=True)]
    return noisy(sign * np.array(smooth), 1, dtype)


def assert_close(got, expected, name):
    expected = np.array(expected, float)
    assert np.isfinite(expected).sum() > len(expected) / 2, name
    np.testing.assert_allclose(got, expected, rtol=2e-5, atol=0.02, err_msg=name)


@pytest.mark.parametrize(
    ("changes", "dtype"),
    [
        ({}, "i2"),
        ({"polarity": "negative", "pedestal": -290, "filter": "double_trapezoid"}, "i2"),
        ({"pickoff": "fixed", "filter": "cusp"}, "f4"),
    ],
)
def test_built_ins_are_the_reference_at_any_batch_size(device, changes, dtype):
    settings = SETTINGS.replace(flat_top=100, **changes)
    samples = records(dtype=dtype, sign=1 if settings.polarity == "positive" else -1)
    result = nabviz.process(samples, settings.replace(measurements=ALL), device=device)
    pulses = [plain.pulse_of(w, settings) for w in samples]
    for key, (_, expected) in BUILT_INS.items():
        assert_close(result[key], [expected(pulse) for pulse in pulses], key)
    assert np.isnan(result.height[result.pulse_count == 0]).all()
    assert np.isfinite(result.fixed).all()
    for size in 1, 7:
        other = nabviz.process(
            samples, Settings.from_result(result), device=device, batch_size=size
        )
        assert other.equals(result)


def test_a_fast_pulse_is_timed_on_its_leading_edge(device):
    times = np.linspace(1000, 1001, 12)[:, None]
    samples = 1000 * np.exp(-0.5 * ((np.arange(2500) - times) / 8) ** 2)
    settings = SETTINGS.replace(decay=3, measurements={"cfd": m.Crossing(0.95, "height")})
    result = nabviz.process(samples, settings, device=device)
    np.testing.assert_allclose(result.cfd, times[:, 0] - 8 * np.sqrt(-2 * np.log(0.95)), atol=0.1)


def test_the_gate_of_a_real_digitizer(real, device):
    waves = nabviz.open(real / "compass/pulser.BIN")
    gate = m.Charge("-50 ns", "300 ns", at="96 ns")
    result = nabviz.process(
        waves[waves.headers.channel == 0], Settings(measurements={"gate": gate}), device=device
    )
    ratio = result.gate / result.daq_energy
    assert ratio.std() / ratio.mean() < 0.0015


def test_a_function_sees_the_batch(device, tmp_path):
    def everything(batch):
        assert type(batch.signal).__module__.startswith(batch.xp.__name__)
        batch.raw[:] += 1  # This must reach neither the user's array nor the next function.
        return {
            "raw": batch.window(batch.raw, "-8 ns", "40 ns").mean(axis=1) - 1,
            "y": np.max(batch.corrected, axis=1),
            "at": batch.window(batch.signal, 2, 5, at="400 ns")[:, 0],
            "time": batch.time,
            "energy": batch.energy,
            "is_odd": batch.channel % 2 == 1,
        }

    samples, channels = records(), np.arange(40)
    path = write_lh5(
        tmp_path / "a.lh5", {"raw/waveform": (samples, 4, {"channel": (channels, "")})}
    )
    settings = SETTINGS.replace(measurements={"own": everything, "late": late_charge})
    result = nabviz.process(path, settings, device=device, batch_size=16)
    pulses = [plain.pulse_of(w, SETTINGS) for w in samples]
    assert_close(result.late, [plain.window(p, p.x, 10, 65).sum() for p in pulses], "late")
    assert_close(result.own_raw, [plain.window(p, p.w, -2, 10).mean() for p in pulses], "raw")
    assert_close(result.own_y, [p.y.max() for p in pulses], "y")
    assert_close(result.own_at, [p.x[102] for p in pulses], "at")
    assert_close(result.own_time, [p.time for p in pulses], "time")
    np.testing.assert_array_equal(result.own_energy, result.energy)
    np.testing.assert_array_equal(result.own_is_odd, channels % 2)
    preview = Preview(nabviz.open(path), device)
    for _ in range(2):
        assert preview.result(settings).equals(result)
    assert nabviz.shape(path, settings, device=device).late.equals(result.late)


def test_channels_have_their_own_settings_and_gates(device, tmp_path):
    samples, channels = records(), np.arange(40) % 3
    samples[channels == 1] *= -1
    path = write_lh5(
        tmp_path / "a.lh5", {"raw/waveform": (samples, 4, {"channel": (channels, "")})}
    )
    own = {"gate": m.Charge("-20 ns", "80 ns"), "late": late_charge}
    settings = SETTINGS.replace(
        measurements={"gate": m.Charge(-5, 100)},
        channels={1: {"polarity": "negative"}, 2: {"measurements": own}},
    )
    result = nabviz.process(path, settings, device=device, batch_size=2)
    pulses = [plain.pulse_of(w, SETTINGS) for w in records()]
    expected = [
        plain.charge(p, -5, 20 if k == 2 else 100) for p, k in zip(pulses, channels, strict=True)
    ]
    assert_close(result.gate, expected, "gate")
    assert np.isnan(result.late[channels != 2]).all()
    assert_close(result.late[2::3], [plain.window(p, p.x, 10, 65).sum() for p in pulses[2::3]], "")


def test_a_damaged_row_has_no_measurement(device):
    samples = noisy([record((1200, 500))] * 3, dtype="f4")
    samples[1, 7] = np.nan
    own = ALL | {"ones": lambda batch: batch.xp.ones(len(batch))}
    with pytest.warns(NabvizWarning, match="damaged"):
        result = nabviz.process(samples, SETTINGS.replace(measurements=own), device=device)
    for key in own:
        assert np.isnan(result[key]).values.tolist() == [False, True, False], key


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda batch: 1 / 0, "raised ZeroDivisionError"),
        (
            lambda batch: batch.signal,
            r"one real number for each .* not float32 of shape \(4, 2500\)",
        ),
        (lambda batch: None, "not NoneType"),
        (lambda batch: batch.window(batch.signal, "1 us", 5), "sample period is unknown"),
    ],
)
def test_a_failing_function_is_named_and_the_finished_rows_are_kept(
    device, tmp_path, fault, message
):
    def fragile(batch):
        return fault(batch) if batch.energy.max() > 900 else batch.energy

    samples = noisy([record((1200, 500 if k < 8 else 1000)) for k in range(12)])
    settings, output = SETTINGS.replace(measurements={"mine": fragile}), tmp_path / "a.nc"
    with pytest.raises(AnalysisError, match=f"^Measurement mine: the function fragile .*{message}"):
        nabviz.process(samples, settings, device=device, batch_size=4, streams=1, output=output)
    with pytest.warns(NabvizWarning, match="Incomplete"):
        np.testing.assert_allclose(nabviz.load(output).mine, [500] * 8, atol=2)


@pytest.mark.parametrize(
    ("measurements", "message"),
    [
        *(({name: m.Height()}, "cannot be called") for name in ("tail", "energy", "rise", "row")),
        ({"a b": m.Height()}, "letters, digits and _"),
        ({"a": m.Height}, "with its brackets"),
        ({"a": 5}, "must be a function"),
        ({"a": {"kind": "Charj"}}, "did you mean 'charge'"),
        ({"a": {"kind": "Charge", "start": 5}}, "missing .* 'length'"),
        ({"a": {"kind": "RiseTime", "low": 0.9, "high": 0.1}}, "low must be under high"),
        ({"a": {"kind": "Crossing", "fraction": 20}}, "at most 1"),
        ({"a": m.Charge(0, 3000)}, "Measurement a: .* longer than the record"),
        ({"a": m.Charge(0, 300, at=2400)}, "leaves the record"),
        ({"a": m.Trapezoid(2000, 0)}, "must fit"),
        ({"a": m.Charge("1 us", 5)}, "sample period is unknown"),
    ],
)
def test_bad_measurements_are_refused(measurements, message):
    with pytest.raises(SettingsError, match=message):
        nabviz.process(mixed(2), SETTINGS.replace(measurements=measurements))


def test_a_column_cannot_hide_a_header_or_another_column():
    waves = nabviz.simulate("beta", 4, length=2500)
    with pytest.raises(SettingsError, match="cannot be called 'daq_req'"):
        nabviz.process(waves, SETTINGS.replace(measurements={"daq_req": m.Height()}))
    for own in (
        {"true": lambda b: {"energy": b.time}},
        {"a_b": m.Height(), "a": lambda b: {"b": b.time}},
    ):
        with pytest.raises(AnalysisError, match="true_energy|a_b is also"):
            nabviz.process(waves, SETTINGS.replace(measurements=own))


def test_files_hold_built_ins_whole_and_only_the_name_of_a_function(tmp_path):
    own = ALL | {"timed": m.Charge("-1 us", "2 us"), "late": late_charge}
    settings = SETTINGS.replace(
        measurements=own, channels={3: {"measurements": {"t5": m.Crossing(0.1)}}}
    )
    settings.save(tmp_path / "a.toml")
    loaded = Settings.load(tmp_path / "a.toml")
    assert loaded == settings
    assert list(loaded.measurements) == list(own)
    waves = nabviz.simulate("source", 20, length=2500)
    with pytest.raises(SettingsError, match="late is the function late_charge.*Give it again"):
        nabviz.process(waves, loaded)
    again = loaded.replace(measurements={**loaded.measurements, "late": late_charge})
    result = nabviz.process(waves, again, output=tmp_path / "a.nc")
    assert nabviz.load(tmp_path / "a.nc").identical(result)
    assert Settings.from_result(result).measurements["timed"] == m.Charge(-250, 500)


def test_a_folder_resumes_until_its_function_changes(folder, tmp_path):
    def gate_of(length):
        return lambda batch: batch.window(batch.signal, 0, length).sum(axis=1)

    def run(function):
        started = nabviz.start(
            folder, Settings(measurements={"q": function}), output=tmp_path / "out"
        )
        return started.result(), started.progress.files_reused

    nabviz.simulate("source", 30, length=2500, output=folder / "b.h5")
    first, _ = run(gate_of(50))
    # The new first file gives other measured settings, but the folder's are kept.
    nabviz.simulate("source", 30, length=2500, seed=1, output=folder / "a.h5")
    both, reused = run(gate_of(50))
    assert reused == 1
    np.testing.assert_array_equal(both.q[30:], first.q)
    for changed in gate_of(60), late_charge, functools.partial(late_charge):
        with pytest.raises(OutputError, match="other settings .the measurement q"):
            run(changed)
