import asyncio
import gc
import threading

import numpy as np
import pytest
import xarray as xr

import nabviz
from nabviz import DeviceError, InputError, NabvizWarning, SettingsError, interrupts
from nabviz.formats.readers import ArrayReader
from nabviz.gpu import choose_device
from tests.support.makers import SETTINGS, assert_same, mixed

SAMPLES = mixed(60, 1000)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    for thread in set(threading.enumerate()) - before:
        if thread.name.startswith("nabviz"):
            thread.join(30)
            assert not thread.is_alive()


@pytest.fixture
def at_row_20(monkeypatch):
    """Has the read of row 20 call a function first."""

    def arrange(action):
        read = ArrayReader.read

        def intercepted(self, rows, out, damaged):
            if 20 in rows:
                action()
            read(self, rows, out, damaged)

        monkeypatch.setattr(ArrayReader, "read", intercepted)
        monkeypatch.setattr(ArrayReader, "view", lambda *_: None)

    return arrange


@pytest.fixture
def gate(at_row_20):
    """Holds a run at row 20: `reached` is set there, and `opened` lets it go on."""
    reached, opened = threading.Event(), threading.Event()
    at_row_20(lambda: (reached.set(), opened.wait(60)))
    yield reached, opened
    opened.set()


def assert_is_the_start(partial, device):
    done = partial.sizes["waveform"]
    assert 20 <= done < len(SAMPLES)
    assert partial.attrs["complete"] == 0
    assert_same(partial, nabviz.process(SAMPLES[:done], SETTINGS, device=device))
    np.testing.assert_array_equal(partial.row, range(done))


@pytest.fixture
def one_reader(monkeypatch):
    monkeypatch.setattr("nabviz.pipeline.cpu.cpu_cores", lambda: 1)
    if choose_device("auto").is_gpu:
        monkeypatch.setattr("nabviz.pipeline.cuda.cpu_cores", lambda: 1)
    return {"streams": 1, "batch_size": 5}


@pytest.mark.parametrize("engine", ["sums", "fft"])
def test_batch_size_and_streams_change_nothing(device, engine):
    expected = nabviz.process(SAMPLES, SETTINGS, device=device, engine=engine)
    for streams, batch_size in (1, 1), (2, 7), (3, 59), (8, 3), (1, 10**9):
        options = {"engine": engine, "streams": streams, "batch_size": batch_size}
        xr.testing.assert_identical(
            nabviz.process(SAMPLES, SETTINGS, device=device, **options), expected
        )


def test_many_waveforms_in_one_batch(device):
    samples = np.tile(SAMPLES[:, 200:900], (25, 1))
    assert_same(
        nabviz.process(samples, SETTINGS, device=device, batch_size=1500),
        nabviz.process(samples, SETTINGS, device=device, batch_size=100),
    )


def test_a_result_describes_itself(device):
    waves = nabviz.simulate("beta", 20, length=1500)
    result = nabviz.process(waves, SETTINGS.replace(rise="1 us"), device=device)
    assert result.device.startswith(device)
    assert (result.rise, result.baseline_length, result.sample_period) == (250, 150, 4)
    assert (result.complete, result.format_version, result.simulated) == (1, 2, 1)
    assert (result.energy.units, result.pulse_time.units) == ("ADC", "samples")
    assert dict(zip(result.flags.flag_meanings.split(), result.flags.flag_masks, strict=True)) == {
        "bad_samples": 1, "saturated": 2, "pile_up": 4, "cut_off": 8, "wrong_polarity": 16,
        "no_pulse": 32, "tilted_baseline": 64, "pulses_dropped": 128,
    }  # fmt: skip
    np.testing.assert_array_equal(result.pixel, waves.headers.pixel)
    np.testing.assert_array_equal(
        np.bincount(result.pulse_waveform, minlength=20), result.pulse_count
    )


def test_progress(device, gate, one_reader):
    run = nabviz.start(SAMPLES, SETTINGS, device=device, **one_reader)
    assert gate[0].wait(60)
    assert not run.wait(0)
    assert run.progress.done <= 20
    assert run.partial().complete == 0
    gate[1].set()
    run.result()
    progress = run.progress
    assert (progress.done, progress.total, progress.seconds_left) == (60, 60, 0)
    assert progress.waveforms_per_second == pytest.approx(60 / progress.seconds)
    assert progress.bytes_per_second == pytest.approx(SAMPLES.nbytes / progress.seconds)
    assert device in repr(run)


def test_a_stopped_run_keeps_what_it_finished(device, gate, one_reader, tmp_path):
    run = nabviz.start(SAMPLES, SETTINGS, device=device, output=tmp_path / "a.nc", **one_reader)
    assert gate[0].wait(60)
    run.stop()
    gate[1].set()
    assert_is_the_start(run.result(), device)
    with pytest.warns(NabvizWarning, match="Incomplete.*a.nc"):
        assert_is_the_start(nabviz.load(tmp_path / "a.nc"), device)


def test_an_error_reaches_the_caller_with_what_was_finished(device, at_row_20, tmp_path):
    def fail():
        raise InputError("the disk is gone")

    at_row_20(fail)
    with pytest.raises(InputError, match="the disk is gone") as caught:
        nabviz.process(SAMPLES, SETTINGS, device=device, batch_size=5, output=tmp_path / "a.nc")
    assert_is_the_start(caught.value.partial, device)
    with pytest.warns(NabvizWarning, match="Incomplete"):
        assert nabviz.load(tmp_path / "a.nc").sizes["waveform"] == 20


def test_await_gives_the_result(device):
    async def main():
        return await nabviz.start(SAMPLES, SETTINGS, device=device)

    assert_same(asyncio.run(main()), nabviz.process(SAMPLES, SETTINGS, device=device))


def test_cancelling_the_await_stops_the_run(gate, one_reader):
    run = nabviz.start(SAMPLES, SETTINGS, device="cpu", **one_reader)
    assert gate[0].wait(60)

    async def main():
        await asyncio.wait_for(run, 0.01)

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    gate[1].set()
    assert_is_the_start(run.result(), "cpu")


def test_a_run_that_the_kernel_s_interrupt_stopped_says_so(gate, one_reader):
    run = nabviz.start(SAMPLES, SETTINGS, device="cpu", **one_reader)
    assert gate[0].wait(60)
    interrupts._stop_all()
    gate[1].set()
    with pytest.warns(NabvizWarning, match="interrupt.*incomplete"):
        assert_is_the_start(run.result(), "cpu")


def test_process_raises_when_the_kernel_s_interrupt_stops_it(at_row_20, one_reader):
    """As in a tab's thread, which would otherwise keep a part as if it were the whole."""
    at_row_20(interrupts._stop_all)
    with pytest.raises(nabviz.NabvizError, match="interrupt.*incomplete") as caught:
        nabviz.process(SAMPLES, SETTINGS, device="cpu", **one_reader)
    assert 20 <= caught.value.partial.sizes["waveform"] < len(SAMPLES)


def test_a_dropped_run_stops(gate, one_reader):
    run = nabviz.start(SAMPLES, SETTINGS, device="cpu", **one_reader)
    execution = run._work
    assert gate[0].wait(60)
    del run
    gc.collect()
    gate[1].set()
    execution.join()
    assert execution.progress().done == 25


def test_a_file_that_changes_is_not_read(device, tmp_path):
    np.save(tmp_path / "a.npy", SAMPLES)
    waves = nabviz.open(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", SAMPLES[:30])
    with pytest.raises(InputError, match="has changed"):
        nabviz.process(waves, SETTINGS, device=device)


@pytest.mark.parametrize(
    "option",
    [{"device": "tpu"}, {"engine": "fast"}, {"streams": 0}, {"streams": 999}, {"batch_size": 1.5}],
)
def test_bad_options_are_refused_at_once(option):
    with pytest.raises(SettingsError, match=next(iter(option))):
        nabviz.start(SAMPLES, SETTINGS, **option)


def test_a_missing_gpu_is_never_replaced_by_the_cpu():
    with pytest.raises(DeviceError, match="No GPU|There is no cuda:99"):
        nabviz.process(SAMPLES, SETTINGS, device="cuda:99")


def test_shape_refuses_a_whole_file():
    with pytest.raises(SettingsError, match="select fewer"):
        nabviz.shape(np.broadcast_to(SAMPLES[0], (300_000, 1000)), SETTINGS)
