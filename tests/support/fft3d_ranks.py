"""What each rank of test_fft3d_mpi.py runs: `python -m tests.support.fft3d_ranks JOB DEVICE`."""

import sys
import time
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from mpi4py import MPI

from nabviz import InputError, NabvizError, SettingsError
from nabviz.fourier import SlabPlan, fft3d, ifft3d
from tests.support.volumes import assert_close, on, random_volume

WORLD = MPI.COMM_WORLD


def mine(volume, comm, axis):
    return np.array_split(volume, comm.size, axis)[comm.rank]


def transforms(comm, device):
    for shape, dtype, options in [
        ((16, 8, 4), np.complex64, {}),
        ((13, 7, 10), np.complex128, {"norm": "ortho"}),
        ((2, 3, 5), np.complex128, {"overlap": False}),  # Some ranks hold nothing.
        ((9, 1, 1), np.complex64, {}),
        ((17, 14, 6), np.complex64, {"memory": 4000}),
        ((32, 34, 70), np.complex128, {"chunks": 3}),  # Messages too long to be sent eagerly.
    ]:
        volume, norm = random_volume(shape, dtype), options.get("norm")
        spectrum = np.fft.fftn(volume.astype(complex), norm=norm)
        plan = SlabPlan(shape, dtype, comm=comm, device=device, **options)
        assert np.array_equal(volume[plan.slabs()[comm.rank]], mine(volume, comm, 0))
        pinned = plan.empty()
        pinned[...] = mine(volume, comm, 0)
        for slab in mine(volume, comm, 0), pinned, on(device, mine(volume, comm, 0)):
            result = plan.forward(slab)
            assert type(result) is type(slab)
            assert_close(result, mine(spectrum, comm, 1), dtype)
            assert_close(plan.inverse(result), mine(volume, comm, 0), dtype)
        assert_close(plan.forward(pinned, plan.empty(1)), mine(spectrum, comm, 1), dtype)
    real = random_volume((7, 6, 5), np.float32)
    result = fft3d(on(device, mine(real, comm, 0)), comm=comm, device=device)
    assert_close(result, mine(np.fft.fftn(real), comm, 1), np.complex64)
    assert_close(ifft3d(result, comm=comm, device=device), mine(real, comm, 0), np.complex64)


@contextmanager
def refused(words, kind=NabvizError):
    try:
        yield
    except kind as error:
        if words not in str(error):
            raise
    else:
        raise AssertionError(f"Rank {WORLD.rank} was not told: {words}")


def failures(device):
    """When one rank fails, every rank raises an error and can then continue."""
    odd, options = WORLD.rank == 1, {"comm": WORLD, "device": device}
    volume = random_volume((24, 20, 6), np.complex64)
    slab, plan = mine(volume, WORLD, 0), SlabPlan(volume.shape, chunks=6, **options)
    with refused("ranks disagree", SettingsError):
        SlabPlan((24, 20, 6 + odd), **options)
    with refused("memory must be", SettingsError):
        SlabPlan(volume.shape, memory="plenty" if odd else None, **options)
    with refused("timeout must be", SettingsError):
        SlabPlan(volume.shape, timeout=-1 if odd else 100, **options)
    with refused("Unknown device", SettingsError):
        fft3d(slab, comm=WORLD, device="gpu" if odd else device)
    with refused("comes as", InputError):
        plan.forward(slab[odd:])
    with refused("3-D array", InputError):
        fft3d(None if odd else slab, **options)
    with refused("ranks disagree", SettingsError):
        fft3d(slab.astype(complex) if odd else slab, **options)
    with refused("ranks disagree", SettingsError):
        plan.inverse(mine(volume, WORLD, 1)) if odd else plan.forward(slab)
    worker = plan._workers[0]
    # Before, between and after the exchanges: in the transforms, and in the copies.
    for method, count in [("transform", 0), ("transform", 3), ("transform", 6), ("copy", 9)]:
        calls, real = iter(range(999)), getattr(worker, method)

        def failing(*arguments, calls=calls, real=real, count=count):
            if odd and next(calls) == count:
                raise MemoryError("it ran out")
            real(*arguments)

        with patch.object(worker, method, failing), refused("it ran out"):
            plan.forward(on(device, slab))
    assert_close(plan.forward(slab), mine(np.fft.fftn(volume), WORLD, 1), np.complex64)


def everything(device):
    for size in range(1, WORLD.size + 1):
        if comm := WORLD.Split(0 if WORLD.rank < size else MPI.UNDEFINED):
            transforms(comm, device)
            comm.Barrier()
            if comm.rank == 0:
                print(f"{size} equal", flush=True)
    failures(device)


def one_leaves(how, device):
    if how == "exits":  # An exception or a stall ends the job even before its first plan.
        SlabPlan((4, 4, 4), comm=WORLD, device=device)
    if WORLD.rank == 1:
        {"raises": lambda: 1 / 0, "exits": sys.exit, "stalls": lambda: time.sleep(600)}[how]()
    fft3d(np.ones((2, 4, 4)), comm=WORLD, device=device, timeout=0.2 if how == "stalls" else 600)


if __name__ == "__main__":
    job, device = sys.argv[1:]
    everything(device) if job == "everything" else one_leaves(job, device)
