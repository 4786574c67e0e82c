"""Choosing a device, and compiling and launching kernels on it. Importing this loads no CuPy."""

from nabviz.gpu.devices import (
    CPU,
    Device,
    choose_device,
    choose_devices,
    cpu_cores,
    gpu_count,
    labels_of,
    may_use_gpu,
    start_driver,
    start_up,
)

__all__ = [
    "CPU",
    "Device",
    "choose_device",
    "choose_devices",
    "cpu_cores",
    "gpu_count",
    "labels_of",
    "may_use_gpu",
    "start_driver",
    "start_up",
]
