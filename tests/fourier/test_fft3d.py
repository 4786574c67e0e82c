"""The 3-D FFT in one process, against numpy.fft. test_fft3d_mpi.py has the ranks."""

import gc
import signal
import threading
import time
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nabviz import InputError, NabvizError, SettingsError
from nabviz.fourier import SlabPlan, fft3d, ifft3d
from nabviz.fourier.volume import workers as worker_setup
from nabviz.fourier.volume.layout import Layout, divide_memory, parse_memory, split
from tests.support.volumes import assert_close, on, random_volume

#: The 3-D FFT has no kernels of its own.
BUILDS = []


def forms(plan, device, volume):
    """Return the volume in pageable memory, in pinned memory and on the device."""
    pinned = plan.empty()
    pinned[...] = volume
    return [volume.copy(), pinned, on(device, volume)]


@pytest.mark.parametrize("slots", [1, 2, 3])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((16, 32, 8), np.complex64),
        ((13, 7, 10), np.complex128),
        ((2, 1, 5), np.complex64),
        ((1, 4, 1), np.complex128),
        ((131, 5, 257), np.complex64),  # Primes beyond cuFFT's own radices.
    ],
)
def test_it_equals_numpy_whole_and_in_slabs(device, slots, shape, dtype):
    volume, plan = random_volume(shape, dtype), SlabPlan(shape, dtype, device=[device] * slots)
    truth = np.fft.fftn(volume.astype(complex))
    for source in forms(plan, device, volume):
        spectrum = plan.forward(source)
        assert type(spectrum) is type(source)
        assert_close(spectrum, truth, dtype)
        assert_close(plan.inverse(spectrum), volume, dtype)
        slabs = plan.forward([source[part].copy() for part in plan.slabs()])
        back = plan.inverse(slabs)
        for axis, found, whole in (1, slabs, truth), (0, back, volume):
            for slab, wanted in zip(found, np.array_split(whole, slots, axis), strict=True):
                assert_close(slab, wanted, dtype)
        assert_close(spectrum, truth, dtype)
        assert (source == on(device if hasattr(source, "get") else "cpu", volume)).all()


@pytest.mark.parametrize("overlap", [True, False])
@pytest.mark.parametrize("memory", [None, "16 kB"])
@pytest.mark.parametrize("slots", [1, 2])
def test_from_any_place_to_any_other_and_in_place(device, slots, memory, overlap):
    volume = random_volume((24, 21, 10), np.complex64)
    plan = SlabPlan(volume.shape, device=[device] * slots, memory=memory, overlap=overlap)
    assert plan.in_turn == bool(memory)
    truth = np.fft.fftn(volume.astype(complex))
    for source in forms(plan, device, volume):
        for out in forms(plan, device, volume * np.nan):
            assert plan.forward(source, out) is out
            assert_close(out, truth, np.complex64)
        assert_close(plan.forward(source, out=source), truth, np.complex64)
        assert_close(plan.inverse(source, out=source), volume, np.complex64)


@pytest.mark.parametrize("options", [{}, {"memory": "30 kB"}], ids=["fits", "in turn"])
def test_any_numbers_in_any_order(device, options):
    volume = random_volume((30, 24, 20), np.complex64)
    for source, dtype in [
        (volume.real, np.complex64),
        (volume.real.astype(np.int16), np.complex128),
        (volume.real > 0, np.complex128),
        (volume.astype(">c8"), np.complex64),
        (np.broadcast_to(volume[0], volume.shape), np.complex64),
    ]:
        truth = np.fft.fftn(source.astype(complex))
        found = fft3d(source, device=device, **options)
        assert found.dtype == dtype
        assert np.abs(found - truth).max() < 9 * np.finfo(dtype).eps * np.abs(truth).max()
    for view in lambda a: a.T, lambda a: a[::-1], lambda a: a[::2, 3:], lambda a: a[:, :, ::2]:
        for source in volume, on(device, volume):
            found = fft3d(view(source), device=device, **options)
            assert_close(found, np.fft.fftn(view(volume).astype(complex)), np.complex64)


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_norms_in_single_calls(device, norm):
    volume = random_volume((6, 5, 4), np.complex128)
    for ours, numpys, axis in (fft3d, np.fft.fftn, 0), (ifft3d, np.fft.ifftn, 1):
        truth = numpys(volume, norm=norm)
        for source in volume, on(device, volume):
            assert_close(ours(source, device=device, norm=norm), truth, np.complex128)
        slabs = [on(device, slab) for slab in np.array_split(volume, 2, axis)]
        found = ours(slabs, device=device, norm=norm)
        assert_close(found[1], np.array_split(truth, 2, 1 - axis)[1], np.complex128)


def test_a_file_on_disk_is_transformed_in_place_within_the_budget(device, tmp_path):
    volume = random_volume((128, 96, 96), np.complex64)
    np.save(tmp_path / "volume.npy", volume)
    mapped = np.load(tmp_path / "volume.npy", mmap_mode="r+")
    fft3d(volume[:2, :2], device=device)  # Import everything before memory is measured.
    tracemalloc.start()
    fft3d(mapped, out=mapped, device=device, memory=volume.nbytes // 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < volume.nbytes // 4 or device != "cpu"
    assert_close(np.load(tmp_path / "volume.npy"), np.fft.fftn(volume.astype(complex)), "c8")


def test_large_chunks_are_copied_by_several_threads(device):
    volume = random_volume((3, 700, 600), np.complex64)
    assert_close(fft3d(volume, device=device, chunks=1), np.fft.fftn(volume.astype(complex)), "c8")


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(256, 128, 128), (257, 131, 127), (20011, 16, 16)])
def test_the_card_stays_within_the_budget(shape, monkeypatch):
    """Count each allocation, as other processes may share the GPU. Primes need a work area."""
    import cupy

    live, peak = {}, [0]

    class Counted(cupy.cuda.Memory):
        def __init__(self, size):
            super().__init__(size)
            live[id(self)] = size
            peak[0] = max(peak[0], sum(live.values()))

        def __del__(self):
            del live[id(self)]

    volume = random_volume(shape, np.complex64)
    plan = SlabPlan(shape, device="cuda", memory=volume.nbytes // 4)
    monkeypatch.setattr(cupy.cuda, "Memory", Counted)
    pool = cupy.cuda.MemoryPool()
    cupy.cuda.set_allocator(pool.malloc)
    try:
        spectrum = plan.forward(volume)
        assert_close(plan.inverse(spectrum), volume, np.complex64)
    finally:
        cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
    assert_close(spectrum, np.fft.fftn(volume).astype(complex), np.complex64)
    assert 0 < peak[0] + pool.total_bytes() <= volume.nbytes // 4
    del plan
    assert not live


@given(
    st.tuples(*[st.integers(1, 3000)] * 3),
    st.integers(1, 9),
    st.integers(1, 10**11),
    st.none() | st.integers(1, 99),
)
def test_chunks_cover_the_slabs_and_fit_the_budget(shape, workers, memory, chunks):
    layout = Layout(shape, workers)
    memory += 16 * max(shape[:2]) * shape[2]
    budget = divide_memory(layout, 8, memory, chunks)
    slab = max(layout.thickest(axis) * layout.plane(axis) for axis in (0, 1))
    assert budget.spare >= 0
    assert 8 * (budget.depth * budget.slot + slab * budget.resident) + budget.spare <= memory
    for axis in 0, 1:
        parts = [part for slab in layout.slabs(axis) for part in split(slab, budget.chunks[axis])]
        assert [plane for part in parts for plane in part] == list(range(shape[axis]))
        assert max(map(len, parts)) * layout.plane(axis) <= budget.slot


def test_sizes_as_people_write_them():
    assert [*map(parse_memory, ["2 GB", "1.5MiB", "3 b", 1e3])] == [2e9, 3 << 19, 3, 1000]


def test_a_chunk_is_transformed_while_the_last_is_exchanged():
    """The first chunk's exchange is held until the second's transform starts."""
    volume, plan = random_volume((8, 8, 8), "c8"), SlabPlan((8, 8, 8), device=["cpu"] * 2)
    worker, started, met = plan._workers[0], threading.Semaphore(0), []
    transform, copy = worker.transform, worker.copy
    worker.transform = lambda *arguments: (started.release(), transform(*arguments))
    worker.copy = lambda *arguments: (
        met or met.extend(started.acquire(timeout=60) for _ in range(2)),
        copy(*arguments),
    )
    assert_close(plan.forward(volume), np.fft.fftn(volume), np.complex64)
    assert met == [True, True]


@pytest.mark.gpu
@pytest.mark.parametrize("slots", [1, 2])
def test_the_callers_stream_is_waited_for(slots):
    import cupy

    volume = random_volume((32, 32, 32), "c8")
    plan, ready = SlabPlan(volume.shape, device=["cuda"] * slots), on("cuda", volume)
    busy, late = cupy.ones(1 << 26), ready * 0
    plan.forward(late)
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(50):
            busy += 1
        late[...] = ready
        spectrum = plan.forward(late)
    assert_close(spectrum, np.fft.fftn(volume), np.complex64)


def test_without_overlap_the_timeline_has_one_thing_at_a_time(device):
    plan = SlabPlan((40, 40, 8), device=device, memory="30 kB", overlap=False)
    plan.forward(forms(plan, device, random_volume(plan.shape, "c8"))[1], plan.empty())
    spans = sorted(plan.timeline, key=lambda span: span.start)
    assert {span.stage for span in spans} == {"upload", "2-D FFT", "1-D FFT", "download"}
    assert spans[0].start >= 0
    assert all(a.start <= a.end <= b.start + 2e-6 for a, b in pairwise(spans))


def test_a_failure_stops_every_stage_and_spoils_nothing(device, monkeypatch):
    volume, plan = random_volume((20, 9, 4), "c8"), SlabPlan((20, 9, 4), device=[device] * 2)

    def fail(*_):
        raise MemoryError("it ran out")

    with monkeypatch.context() as patch:
        patch.setattr(plan._workers[1], "copy", fail)
        with pytest.raises(NabvizError, match="it ran out"):
            plan.forward(volume)
    assert "nabviz-fft3d" not in [thread.name for thread in threading.enumerate()]
    assert_close(plan.forward(volume), np.fft.fftn(volume), np.complex64)


def test_no_thread_outlives_an_interrupt_or_its_plan(monkeypatch):
    """A real signal arrives while several threads are copying a chunk in the first stage."""
    monkeypatch.setattr(worker_setup, "cpu_cores", lambda: 4)
    volume, before = random_volume((4, 700, 400), "c8"), set(threading.enumerate())
    plan = SlabPlan(volume.shape, device=["cpu"] * 2, chunks=1)
    transform, unfinished = plan._workers[0].transform, []

    def interrupted(*arguments):
        unfinished.append(True)
        transform(*arguments)
        time.sleep(0.05)  # Give the caller time to begin its wait.
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.1)
        unfinished.clear()

    plan._workers[0].transform = interrupted
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            plan.forward(volume)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert not unfinished
    assert set(threading.enumerate()) <= before

    del plan._workers[0].transform
    assert_close(plan.forward(volume), np.fft.fftn(volume.astype(complex)), np.complex64)
    copiers = set(threading.enumerate()) - before
    assert copiers
    plan = transform = None
    gc.collect()
    for thread in copiers:
        thread.join(60)
        assert not thread.is_alive()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (4, 4)}, "three lengths"),
        ({"shape": (4, 0, 4)}, "three lengths"),
        ({"shape": 4}, "three lengths"),
        ({"dtype": np.float32}, "complex64 or complex128"),
        ({"dtype": "wide"}, "complex64 or complex128"),
        ({"memory": "2"}, "such as"),
        ({"memory": -1}, "such as"),
        ({"memory": 100}, "it takes 256 bytes"),
        ({"chunks": 0}, "whole number"),
        ({"dtype": "c8,("}, "complex64 or complex128"),
        ({"norm": "orto"}, "did you mean 'ortho'"),
        ({"comm": "world"}, "MPI.COMM_WORLD"),
        ({"device": []}, "devices"),
    ],
)
def test_a_bad_plan_is_refused(options, message):
    with pytest.raises(SettingsError, match=message):
        SlabPlan(**{"shape": (4, 4, 4), "device": "cpu"} | options)


def test_bad_arrays_are_refused(device):
    plan = SlabPlan((4, 4, 4), device=[device] * 2)
    good, longer = (on(device, np.ones((n, 4, 4), np.complex64)) for n in (4, 6))
    for volume, message in [
        (good[0], "3-D array"),
        ([], "3-D array"),
        (good[1:], "the plan is for"),
        ([good[:1], good[1:]], r"gives \(2, 4, 4\), \(2, 4, 4\)"),
        (good.astype(complex), "would round"),
        (np.full((4, 4, 4), "a"), "takes numbers"),
    ]:
        with pytest.raises(InputError, match=message):
            plan.forward(volume)
    for volume, out, message in [
        (good, good.real.copy(), "array of complex64"),
        (good, good.copy().T, "C-ordered"),
        (good, longer, "out has the shape"),
        (longer[:4], longer[2:], "shares memory"),
    ]:
        with pytest.raises(NabvizError, match=message):
            plan.forward(volume, out)
    with pytest.raises(InputError, match="empty"):
        fft3d(good[:0], device=device)
    with pytest.raises(SettingsError, match="did you mean 'device'"):
        fft3d(good, devices=device)
    if device != "cpu":
        with pytest.raises(SettingsError, match="for the CPU"):
            fft3d(good, device="cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("slots", [1, 2])
def test_more_items_than_an_int_counts(slots):
    """The volume is one impulse in 17 GB of zeros, so its spectrum is a plane wave."""
    import cupy

    from nabviz.gpu.memory import free_bytes

    shape, place = (2048, 1024, 1050), (2047, 1000, 3)
    if free_bytes(0) < 50e9:
        pytest.skip("It needs 50 GB on the card")
    volume = cupy.zeros(shape, np.complex64)
    volume[place] = 1
    fft3d(volume, out=volume, device=["cuda"] * slots)
    x, y, z = (
        np.exp(-2j * np.pi * k * np.arange(n) / n) for k, n in zip(place, shape, strict=True)
    )
    assert_close(volume[-1], x[-1] * np.outer(y, z), np.complex64)
    assert_close(volume[:, -1], y[-1] * np.outer(x, z), np.complex64)
    del volume
    cupy.get_default_memory_pool().free_all_blocks()
