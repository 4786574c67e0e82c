"""Choosing the device that does the work, and explaining why a GPU cannot be used."""

import ctypes
import os
import re
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from nabviz.caches import can_write_in, private_folder
from nabviz.errors import DeviceError, NabvizError, SettingsError, first_line, install_hint
from nabviz.saving import user_path
from nabviz.wording import counted


@dataclass(frozen=True)
class Device:
    """The CPU (`index` None) or one GPU."""

    index: int | None
    model: str

    @property
    def is_gpu(self) -> bool:
        return self.index is not None

    @property
    def name(self) -> str:
        """The name to pass as `device=`."""
        return f"cuda:{self.index}" if self.is_gpu else "cpu"

    def __str__(self) -> str:
        return f"{self.name} ({self.model})"


def cpu_cores() -> int:
    """Return how many cores this process may use. A batch system may allow only some of them."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


CPU = Device(None, counted(cpu_cores(), "core"))
MAX_DEVICES = 64
_STARTING = threading.Lock()


def choose_device(device: str, near: int = 0) -> Device:
    """Return the device for "auto", "cpu", "cuda" or "cuda:N". `near` is the default GPU's N."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", str(device).strip().lower())
    if match is None:
        raise SettingsError(f'Unknown device {device!r}; choose "auto", "cpu", "cuda" or "cuda:N"')
    if match[0] == "cpu":
        return CPU
    try:
        with _STARTING:
            return _gpu(int(match[1] or near))
    except DeviceError:
        if match[0] == "auto":
            return CPU
        raise


def choose_devices(device: str | Sequence[str], near: int = 0) -> tuple[Device, ...]:
    """Return the devices for one name, a list of names, names joined by commas, or "cuda:all"."""
    names = list(device) if isinstance(device, list | tuple) else str(device).split(",")
    if not 0 < len(names) <= MAX_DEVICES:
        raise SettingsError(f"Name from 1 to {MAX_DEVICES} devices, not {len(names)}")
    chosen: list[Device] = []
    for name in names:
        every = str(name).strip().lower() == "cuda:all"
        each = [f"cuda:{k}" for k in range(max(gpu_count(), 1))] if every else [name]
        chosen += [choose_device(one, near) for one in each]
    if len({each.is_gpu for each in chosen}) > 1:
        raise SettingsError("The CPU and a GPU round differently, so they cannot share a run")
    return tuple(chosen)


def labels_of(devices: Sequence[Device]) -> list[str]:
    """Return a label for each device. A device that is listed twice gets a number in each."""
    return [
        f"{each} #{devices[: k + 1].count(each)}" if devices.count(each) > 1 else str(each)
        for k, each in enumerate(devices)
    ]


def start_up(device: str | Sequence[str]) -> None:
    """Start CUDA in the background. This takes about a second, which the caller can use."""
    if _needs_start(device):

        def attempt() -> None:
            with suppress(NabvizError):  # `choose_device` will raise it again.
                choose_devices(device)

        start_driver(device)
        threading.Thread(target=attempt, name="nabviz-start-up").start()


def start_driver(device: str | Sequence[str]) -> None:
    """Start the CUDA driver, and the context of one GPU, in the background.

    This imports nothing and does not hold the interpreter lock, so the caller's imports go on at
    full speed. CuPy then finds both ready. If it fails, CuPy fails too, and gives the reason.
    """

    def attempt(index: int) -> None:
        with suppress(OSError):
            driver, card = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
            if not (driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(card), index)):
                driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), card)

    match = re.fullmatch(r"auto|cuda(?::(\d{1,4}))?", str(device))
    if match and _needs_start(device):
        threading.Thread(target=attempt, args=(int(match[1] or 0),), name="nabviz-start-up").start()


def may_use_gpu(device: str | Sequence[str]) -> bool:
    """Whether `device` could mean a GPU. This does not load CuPy."""
    return device != "cpu" and ("cupy" in sys.modules or _has_cupy())


def _needs_start(device: str | Sequence[str]) -> bool:
    return may_use_gpu(device) and "cupy" not in sys.modules


@cache
def _has_cupy() -> bool:
    return find_spec("cupy") is not None


def gpu_count() -> int:
    """Return how many GPUs CuPy sees. If it sees none, raise a DeviceError with the remedy."""
    _place_kernel_cache()
    try:
        import cupy
    except Exception as error:  # A half-installed CuPy raises more than ImportError.
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        cause = "CuPy is not installed" if absent else f"CuPy does not load ({first_line(error)})"
        raise DeviceError(
            f"No GPU: {cause}; {install_hint('cuda12')}, or cuda13 if nvidia-smi shows CUDA 13"
        ) from error
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError as error:
        raise DeviceError(
            f"No GPU: CUDA finds no usable card ({first_line(error)}); check that nvidia-smi works"
        ) from error


@cache
def _place_kernel_cache() -> None:
    """Give CuPy another cache folder if it cannot write to its own, as it would then fail."""
    usual = os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")
    is_loaded = "cupy" in sys.modules  # CuPy chooses its folder when it is imported.
    if not (is_loaded or find_spec("cupy")) or can_write_in(user_path(usual)):
        return
    folder = None if is_loaded else private_folder("cupy")
    os.environ["CUPY_CACHE_DIR"] = str(folder or "/")  # It must exist, even if it is not used.
    if folder is None:
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"


@cache
def _gpu(index: int) -> Device:
    """Return GPU `index`, after checking that it can compile and run a kernel."""
    count = gpu_count()
    if index >= count:
        raise DeviceError(
            f"There is no cuda:{index}; this machine has {count} GPU(s), numbered from 0"
        )
    import cupy

    from nabviz.gpu.kernels import kernel

    try:
        with cupy.cuda.Device(index):
            card = cupy.cuda.runtime.getDeviceProperties(index)
            answer = cupy.empty(1, "int32")
            kernel(Path(__file__).with_name("probe.cu"), "probe")(1, 1, answer, 42)
            if answer.get()[0] != 42:
                raise RuntimeError("a test kernel gave a wrong answer")
    except Exception as error:  # Missing CUDA libraries surface as errors of many types.
        raise DeviceError(
            f"cuda:{index} cannot run kernels ({first_line(error)}); if CUDA libraries are "
            f"missing, {install_hint('cuda12')}, or cuda13 if nvidia-smi shows CUDA 13"
        ) from error
    return Device(index, card["name"].decode())
