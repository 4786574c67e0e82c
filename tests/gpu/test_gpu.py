"""What only a GPU does. Everything else is tested on both devices by the other files."""

import numpy as np
import pytest

import nabviz
from nabviz import DeviceError
from nabviz.formats.readers import ArrayReader
from nabviz.pipeline.job import device_array_of
from nabviz.pipeline.preview import Preview
from tests.support.makers import SETTINGS, assert_same, mixed

pytestmark = pytest.mark.gpu
SAMPLES = mixed(40, 1001)


@pytest.fixture
def cupy():
    import cupy

    yield cupy
    cupy.get_default_memory_pool().set_limit(size=0)


def test_auto_takes_the_gpu():
    assert nabviz.process(SAMPLES, SETTINGS).device.startswith("cuda:0 (")


def test_the_devices_agree_on_a_simulated_run():
    waves = nabviz.simulate("beta", 400)
    on_cpu, on_gpu = (nabviz.process(waves, device=device) for device in ("cpu", "cuda"))
    for name in "flags", "pulse_count", "pulse_flags", "t0":
        np.testing.assert_array_equal(on_gpu[name], on_cpu[name], err_msg=name)
    for name in "energy", "pulse_energy", "pulse_time", "baseline", "noise":
        np.testing.assert_allclose(on_gpu[name], on_cpu[name], atol=2e-3, rtol=0, err_msg=name)


@pytest.mark.parametrize("engine", ["sums", "fft"])
def test_a_cupy_array_stays_on_the_device(cupy, monkeypatch, engine):
    options = {"settings": SETTINGS, "device": "cuda", "engine": engine}
    picks = [slice(None), slice(3, 20), [5, 1, 1]]
    expected = [nabviz.process(SAMPLES[rows], **options) for rows in picks]
    monkeypatch.setattr(ArrayReader, "read", lambda *_: pytest.fail("copied to the host"))
    for array in cupy.asarray(SAMPLES), cupy.asfortranarray(cupy.asarray(SAMPLES)):
        for rows, want in zip(picks, expected, strict=True):
            assert_same(nabviz.process(nabviz.open(array)[rows], batch_size=7, **options), want)


def test_a_cupy_array_needs_no_settings_and_runs_on_the_cpu(cupy):
    assert_same(
        nabviz.process(cupy.asarray(SAMPLES), device="cpu"), nabviz.process(SAMPLES, device="cpu")
    )


def test_batches_shrink_when_memory_is_short(cupy):
    samples = np.tile(SAMPLES, (20, 1))
    expected = nabviz.process(samples, SETTINGS, device="cuda")
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + samples.nbytes // 8)
    assert_same(nabviz.process(samples, SETTINGS, device="cuda", batch_size=800), expected)
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + 512)
    with pytest.raises(DeviceError, match="no free memory"):
        nabviz.process(np.tile(samples[:2], 2000), SETTINGS, device="cuda")


def test_closing_a_preview_frees_the_card(cupy):
    """The driver is asked about the buffer itself, as other processes move its free memory."""
    runtime, waves = cupy.cuda.runtime, nabviz.open(np.broadcast_to(SAMPLES[0], (20_000, 1001)))
    preview = Preview(waves, "cuda")
    preview.result(SETTINGS)
    assert preview.kept == 20_000
    start = device_array_of(preview._held).data.ptr
    ends = start, start + preview.bytes - 1
    assert {runtime.pointerGetAttributes(end).type for end in ends} == {runtime.memoryTypeDevice}
    preview.close()
    kinds = {runtime.pointerGetAttributes(end).type for end in ends}
    assert kinds == {runtime.memoryTypeUnregistered}


def test_no_setting_causes_a_compile(cupy, monkeypatch):
    nabviz.process(SAMPLES, SETTINGS, device="cuda")
    monkeypatch.setattr(cupy, "RawModule", lambda **_: pytest.fail("compiled again"))
    for changes in (
        {"rise": 450, "trigger_rise": 1, "decay": 3},
        {"pickoff": "fixed", "pedestal": 3},
    ):
        assert nabviz.process(SAMPLES, SETTINGS.replace(**changes), device="cuda").complete


def test_a_batch_larger_than_the_pinned_buffers(tmp_path):
    samples = np.tile(SAMPLES, (70, 1))
    np.save(tmp_path / "a.npy", samples)
    expected = nabviz.process(samples, SETTINGS, device="cuda", batch_size=100)
    for source in samples, tmp_path / "a.npy":
        assert_same(nabviz.process(source, SETTINGS, device="cuda", batch_size=2800), expected)


def test_a_file_that_ends_early_is_an_error(tmp_path):
    np.save(tmp_path / "a.npy", SAMPLES)
    waves = nabviz.open(tmp_path / "a.npy")
    waves.tables[0].reader._offsets[0] += 1000
    with pytest.raises(nabviz.InputError, match="ends before its last waveform"):
        nabviz.process(waves, SETTINGS, device="cuda")
