"""Times the tuner from a slider's move to its first spectrum and to its complete one, in Python."""

import re
import statistics
import warnings
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

import nabviz
from benchmarks.common import report, standard_settings
from nabviz.gpu import choose_device
from tests.support.driver import Driver

_LENGTH, _DISTINCT, _MOVES = 2500, 10_000, 7
_ON_A_GPU, _IN_A_FILE = 10_000_000, 200_000


def moves(waves: nabviz.Waveforms, distinct: np.ndarray, settings, device: str, name: str) -> None:
    ui = Driver(nabviz.tune(waves, settings, device=device))
    drawn: list[float] = []
    firsts, wholes = [], []
    try:
        ui.settle()
        slider, caption = ui["rise-slider"], ui.tuner._publisher.caption
        caption.observe(lambda _: drawn.append(perf_counter()), "value")
        for _ in range(_MOVES):
            slider.value += 1
            sleep(0.2 if device == "cpu" else 0.04)  # The timed move interrupts a growing spectrum.
            caption.value, began = "", perf_counter()
            slider.value += 1
            drawn.clear()
            ui.tuner._preview_controller.wait()
            firsts.append(drawn[0] - began)
            wholes.append(drawn[-1] - began)
        # Every repeat of the distinct waveforms must have been counted, in the right bins.
        assert ui.tuner.settings.rise > settings.rise
        assert re.search(f"of all {len(waves):,}", ui.text("spectrum")), ui.text("spectrum")
        with warnings.catch_warnings(action="ignore"):  # A low threshold flags most records.
            once = nabviz.process(distinct, ui.tuner.settings, device="cpu")
        trusted = once.energy.values[once.flags.values & nabviz.Flag.UNTRUSTED == 0]
        counted = ui.tuner._publisher.spectrum._count((0, 3000), 30)
        expected = np.histogram(trusted, counted.edges)[0]
        np.testing.assert_allclose(counted.counts * len(distinct) / len(waves), expected, atol=3)
    finally:
        ui.tuner.close()
    first, whole = (1e3 * statistics.median(each[1:]) for each in (firsts, wholes))
    report(
        f"Slider to spectrum of {len(waves):,} × {_LENGTH} on {device}, {name}",
        f"first {first:.0f} ms, complete {whole:.0f} ms",
    )


def run(folder: Path, device: str) -> None:
    distinct = nabviz.simulate("beta", _DISTINCT, length=_LENGTH).samples
    settings = standard_settings(_LENGTH)
    np.save(folder / "a.npy", np.tile(distinct, (_IN_A_FILE // _DISTINCT, 1)))
    moves(nabviz.open(folder / "a.npy"), distinct, settings, "cpu", "from a file")
    if not choose_device(device).is_gpu:
        return
    import cupy

    from nabviz.gpu.memory import free_bytes

    count = min(_ON_A_GPU, int(0.8 * free_bytes(0)) // distinct[0].nbytes)
    waves = nabviz.open(cupy.tile(cupy.asarray(distinct), (count // _DISTINCT, 1)))
    for name, changes in {
        "as suggested": {},
        "cusp": {"filter": "cusp"},
        "threshold in the noise": {"threshold": settings.threshold / 10, "min_step": "off"},
    }.items():
        moves(waves, distinct, settings.replace(**changes), device, name)
    del waves
    cupy.get_default_memory_pool().free_all_blocks()
