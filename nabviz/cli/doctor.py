"""`nabviz doctor`, which checks the installation and each device."""

import platform
from importlib.metadata import PackageNotFoundError, version

import typer

import nabviz
from nabviz.errors import DeviceError, install_hint

#: Each part of nabviz, the extra that brings it, and the packages whose versions matter.
_PARTS = (
    ("Processing", "", "numpy numba scipy iminuit xarray h5py hdf5plugin h5netcdf"),
    ("Notebooks and reports", "lab", "jupyterlab ipywidgets anywidget bokeh"),
    ("Runs on a cluster", "cluster", "distributed"),
    ("3-D FFTs over MPI", "mpi", "mpi4py"),
)


def doctor() -> None:
    """Say what works on this machine and how to add the rest, and compile the kernels."""
    from nabviz.course.checker.checking import state_on_the_cpu
    from nabviz.gpu import choose_device, gpu_count

    print(f"nabviz {nabviz.__version__}, Python {platform.python_version()}")
    for part, extra, packages in _PARTS:
        try:
            found = ", ".join(f"{name} {version(name)}" for name in packages.split())
        except PackageNotFoundError as error:
            found = f"{error.name} is not installed; to add it, {install_hint(extra)}"
        print(f"{part}: {found}")
    print(f"The course's exercises on the CPU: {state_on_the_cpu()}")
    print("Testing each device on simulated data; the first time this compiles for half a minute.")
    devices = ["cpu"]
    try:
        devices += [f"cuda:{index}" for index in range(gpu_count())]
    except DeviceError as error:
        print(error)
    passed = [_self_test(name) for name in devices]
    print(f'device="auto" uses {choose_device("auto")}')
    raise typer.Exit(0 if all(passed) else 1)


def _self_test(device: str) -> bool:
    """Whether the device measures the true heights of simulated pulses, to within 1%."""
    waves = nabviz.simulate("source", 200)
    try:
        results = [nabviz.process(waves, device=device, engine=name) for name in ("sums", "fft")]
    except DeviceError as error:
        print(f"{device}: FAILED: {error}")
        return False
    off = max(float(abs(result.energy / result.true_height - 1).median()) for result in results)
    verdict = "works" if off < 0.01 else "FAILED"
    print(f"{results[0].device}: {verdict}; energies are typically within {off:.2%} of the truth")
    return off < 0.01
