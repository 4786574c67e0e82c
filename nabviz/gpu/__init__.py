"""Choosing a device, and compiling and launching kernels on it. Importing this loads no CuPy."""

from nabviz.gpu.devices import (
    CPU,
    Device,
    choose_device,
    cpu_cores,
    gpu_count,
    is_device_array,
    start_up,
)

__all__ = [
    "CPU",
    "Device",
    "choose_device",
    "cpu_cores",
    "gpu_count",
    "is_device_array",
    "start_up",
]
