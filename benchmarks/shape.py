"""Times a gate's drag in the Shape tab until the 2-D histogram is redrawn, in Python."""

import statistics
from time import perf_counter

import numpy as np

import nabviz
from benchmarks.common import report
from nabviz.gpu import choose_device
from tests.support.driver import Driver

_LENGTH, _DISTINCT, _ON_A_GPU, _DRAGS = 7000, 1000, 250_000, 33


def run(device: str) -> None:
    simulated = nabviz.simulate("scintillator", _DISTINCT, length=_LENGTH)
    samples, settings = simulated.samples, nabviz.suggest(simulated)
    if choose_device(device).is_gpu:
        import cupy

        samples = cupy.tile(cupy.asarray(samples), (_ON_A_GPU // _DISTINCT, 1))
    gates = {
        "long": nabviz.measurements.Charge("-20 ns", "400 ns"),
        "short": nabviz.measurements.Charge("-20 ns", "40 ns"),
    }
    waves = nabviz.open(samples, sample_period=f"{simulated.sample_period} ns")
    ui = Driver(nabviz.tune(waves, settings.replace(measurements=gates), device=device))
    try:
        ui.tab("Shape")
        pulse, histogram = ui.view("pulse_plot"), ui.view("shape_2d")
        redrawn: list[float] = []

        def note(change) -> None:
            if change.new["shape_2d"]["stamp"] != change.old["shape_2d"]["stamp"]:
                redrawn.append(perf_counter())

        histogram.observe(note, "frame")
        times = []
        for closes in range(22, 22 + 2 * _DRAGS, 2):  # In ns from the pulse.
            message = {"kind": "drag", "name": "pulse_plot", "pair": [1, "closes", closes, False]}
            began = perf_counter()
            pulse._receive(None, message, [])
            ui.settle()
            assert redrawn[-1] > began
            times.append(1e3 * (redrawn[-1] - began))
        shown = ui.tuner._publisher.snapshot.result
        count = shown.sizes["waveform"]
        assert count == len(samples) or not choose_device(device).is_gpu
        assert ui.tuner.settings.measurements["short"].length == (closes + 20) / 2
        rows = np.arange(0, count, count // 12)
        expected = nabviz.process(simulated[rows % _DISTINCT], ui.tuner.settings, device="cpu")
        np.testing.assert_allclose(shown.short.values[rows], expected.short, rtol=1e-3)
    finally:
        ui.tuner.close()
    report(
        f"A gate's drag to the 2-D histogram of {count:,} × {_LENGTH} on {device}",
        f"{statistics.median(times[3:]):.0f} ms",
        f"slowest of {_DRAGS - 3}: {max(times[3:]):.0f} ms",
    )
