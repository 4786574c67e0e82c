"""What measurements cost: from a compressed Nab file, and on one core beside SciPy's fit."""

import statistics
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np
import xarray as xr
from scipy.optimize import OptimizeWarning, curve_fit

import nabviz
from benchmarks.common import STANDARD, check, report, standard_settings
from nabviz import measurements as m
from tests.support import measurement_reference as plain

#: Each measurement, with its float64 reference. Times are in samples of 4 ns.
SIX = {
    "height": (m.Height(), plain.height),
    "charge": (m.Charge(-12.5, 75), lambda pulse: plain.charge(pulse, -12.5, 75)),
    "t20": (m.Crossing(0.2), lambda pulse: plain.crossing(pulse, 0.2)),
    "rise_time": (m.RiseTime(), plain.rise_time),
    "current": (m.Current(5), lambda pulse: plain.current(pulse, 5)),
    "short_energy": (m.Trapezoid(125, 50), lambda pulse: plain.trapezoid(pulse, 125, 50)),
}


def late_charge(batch):
    return batch.window(batch.signal, "40 ns", "260 ns").sum(axis=1)


OWN = {"late": (late_charge, lambda pulse: plain.window(pulse, pulse.x, 10, 65).sum())}
#: SciPy fits about as many samples before and after the pulse as TemplateFit does.
WINDOW = np.arange(-80, 300)


def time_scatter(result: xr.Dataset, times: np.ndarray) -> float:
    """The rms error in ns of the times of tall single pulses, against the simulator's truth."""
    rows = np.isnan(result.true_second_time) & (abs(result.true_height - 1750) < 750)
    errors = 4 * (times - result.true_time.values)[rows.values]
    assert np.isfinite(errors).mean() > 0.98
    return float(np.nanstd(errors))


def check_columns(result: xr.Dataset, waves: nabviz.Waveforms, settings: nabviz.Settings) -> None:
    check(result, waves, settings)
    rows = np.linspace(0, len(waves) - 1, 12).astype(int)
    pulses = [plain.pulse_of(w, settings) for w in waves[rows].samples]
    for key in settings.measurements.keys() - {"fit"}:
        expected = [(SIX | OWN)[key][1](pulse) for pulse in pulses]
        assert np.isfinite(expected).sum() > len(rows) / 2, key
        np.testing.assert_allclose(result[key][rows], expected, rtol=1e-4, atol=0.05, err_msg=key)
    if "fit" in settings.measurements:
        assert time_scatter(result, result.fit_time.values) < 0.5


def rates_with(
    waves: Callable[[], nabviz.Waveforms], cases: list[dict], repeats: int, **options
) -> list[float]:
    """Waveforms/s with each set of measurements. The sets take turns, so that drifts cancel."""
    opened, seconds = waves(), defaultdict(list)
    base = standard_settings(opened.length)
    for turn in range(repeats + 1):  # The first turn warms up.
        for place, case in enumerate(cases):
            settings, began = base.replace(measurements=case), perf_counter()
            result = nabviz.process(waves(), settings, **options)
            seconds[place].append(perf_counter() - began)
            if turn == repeats:
                check_columns(result, opened, settings)
    return [len(opened) / statistics.median(each[1:]) for each in seconds.values()]


def only(table: dict) -> dict:
    return {key: measurement for key, (measurement, _) in table.items()}


def from_a_file(folder: Path, gigabytes: float, device: str, template: xr.DataArray) -> None:
    size, times = (gigabytes / 8, 16) if device != "cpu" else (0.1, 2)
    paths = [folder / "beta.h5"] * times
    nabviz.simulate("beta", int(size * 1e9 / 14_000), output=paths[0], compress=True)
    cases = {
        "no measurement": {},
        "six built-ins": only(SIX),
        "six built-ins and a function": only(SIX | OWN),
        "a template fit": {"fit": m.TemplateFit(template)},
        "a template fit with stretch": {"fit": m.TemplateFit(template, stretch=True)},
    }
    rates = rates_with(lambda: nabviz.open(paths), list(cases.values()), 5, device=device)
    for (name, case), rate in zip(cases.items(), rates, strict=True):
        report(
            f"Delta-Rice file of {size:g} GB of samples, {times} times, with {name}, {device}",
            f"{rate * 14_000 / 1e9:.3g} GB/s",
            f"{rate / rates[0]:.0%} of the rate with none" if case else "",
        )


def scipy_fit(waves: nabviz.Waveforms, template: xr.DataArray) -> tuple[float, float]:
    """Fits/s and the time's scatter of `curve_fit`, from the filters' energy and time.

    The model is TemplateFit's: height, time, baseline and slope. The fit is not weighted by the
    noise, which would only make it slower.
    """
    result = nabviz.process(waves, standard_settings(waves.length), device="cpu")
    grid, curve, samples = template.time.values, template.values, waves.samples
    starts = np.nan_to_num(np.c_[result.energy, result.t0, result.baseline])
    times = np.full(len(waves), np.nan)

    def model(n, height, time, baseline, slope):
        return height * np.interp(n - time, grid, curve) + baseline + slope * n

    began = perf_counter()
    with warnings.catch_warnings(action="ignore", category=OptimizeWarning):
        for k, (energy, t0, baseline) in enumerate(starts):
            middle = int(np.clip(t0, -WINDOW[0], waves.length - WINDOW[-1] - 1))
            data = samples[k, middle + WINDOW]
            times[k] = middle + curve_fit(model, WINDOW, data, (energy, 0, baseline, 0))[0][1]
    rate, scatter = len(waves) / (perf_counter() - began), time_scatter(result, times)
    assert scatter < 1
    return rate, scatter


def on_one_core(length: int, template: xr.DataArray) -> None:
    waves = nabviz.simulate("beta", 25_000_000 // length, length=length)
    cases = [{}, only(SIX), {"fit": m.TemplateFit(template)}]
    none, six, fit = rates_with(lambda: waves, cases, 7, device="cpu", streams=1)
    report(
        f"Filters and six built-ins on one core, {length} samples",
        f"{six:,.0f} waveforms/s",
        f"the six add {none / six - 1:.0%} to the time of the filters, {none:,.0f} waveforms/s",
    )
    theirs, _ = scipy_fit(waves[:600], template)
    report(
        f"Filters and a template fit on one core, {length} samples",
        f"{fit:,.0f} waveforms/s",
        f"{fit / theirs:.0f} × scipy.optimize.curve_fit, {theirs:,.0f} fits/s",
    )


def run(folder: Path, gigabytes: float, device: str) -> None:
    template = nabviz.analysis.average_pulse(nabviz.simulate("beta", 1500), standard_settings(7000))
    from_a_file(folder, gigabytes, device, template)
    for length in STANDARD:
        on_one_core(length, template)
