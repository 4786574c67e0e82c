"""The accuracy of `t0`, `pulse_time` and the template fit, against the simulator's truth."""

import numpy as np
import xarray as xr

import nabviz
from benchmarks.common import report
from nabviz import analysis
from nabviz.measurements import TemplateFit

_LENGTH, _BETAS, _DECAYS, _NS = 3500, 20_000, 120_000, 4
_BANDS = (0, 10), (10, 50), (50, 100), (100, 200), (200, 400), (400, 800)


def fitted(waves, settings, template, device, stretch=False) -> xr.Dataset:
    """The result, with `time` as the `pulse_time` of each record that has one pulse."""
    chosen = settings.replace(measurements={"fit": TemplateFit(template, stretch)})
    result = nabviz.process(waves, chosen, device=device)
    time = np.full(len(waves), np.nan)
    time[result.pulse_waveform.values] = result.pulse_time.values
    return result.assign(time=("waveform", np.where(result.pulse_count == 1, time, np.nan)))


def beta(device: str) -> None:
    waves = nabviz.simulate("beta", _BETAS, length=_LENGTH)
    settings, truth = nabviz.suggest(waves), waves.headers
    result = fitted(waves, settings, analysis.average_pulse(waves, settings), device, stretch=True)
    is_single = np.isnan(truth.true_second_time.values)
    groups = {
        "protons": is_single & (truth.daq_hit_type.values == 0),
        "1000 to 2500 ADC": is_single & (abs(truth.true_height.values - 1750) < 750),
    }
    trapezoids = [
        nabviz.process(waves, settings.replace(rise=rise, pickoff="fixed"), device=device).energy
        for rise in (200, 400, 600, 900, 1200, 1500)
    ]
    for name, rows in groups.items():
        own = result.isel(waveform=rows)
        for column in "t0", "time", "fit_time":
            error = _NS * (own[column] - own.true_time)
            against = f"{float(np.isfinite(error).mean()):.1%} timed"
            if column == "fit_time":
                pulls = (error - error.mean()) / (_NS * own.fit_time_error)
                against += f", pulls of width {float(pulls.std()):.2f}"
            figure = f"{float(error.std()):.3f} ns rms about a mean of {float(error.mean()):.3f} ns"
            report(f"Beta, {name}, {column}", figure, against)
        best = min(float((each[rows] - own.true_height).std()) for each in trapezoids)
        scatter = float((own.fit_height - own.true_height).std())
        report(f"Beta, {name}, fit_height", f"{scatter:.2f} ADC rms", f"best trapezoid: {best:.2f}")


def flight_bias(result: xr.Dataset, column: str, name: str) -> None:
    """Each proton's error of time minus that of its own electron, by the electron's deposit."""
    error = _NS * (result[column] - result.true_onset).values
    event, is_proton = result.daq_eventid.values, result.daq_hit_type.values == 0
    electron = np.searchsorted(event, event[is_proton])  # A decay's first record.
    bias, energy = error[is_proton] - error[electron], result.true_energy.values[electron]
    bands = [bias[(energy > low) & (energy <= high) & np.isfinite(bias)] for low, high in _BANDS]
    figures = [f"{each.mean():.2f} ± {each.std() / len(each) ** 0.5:.2f}" for each in bands]
    report(
        f"Decay, bias of the time of flight, {name}", ", ".join(figures) + " ns", f"{_BANDS} keV"
    )


def decay(device: str) -> None:
    waves = nabviz.simulate("decay", _DECAYS, length=_LENGTH)
    settings, model = nabviz.suggest(waves), nabviz.decay_templates()
    result = fitted(waves, settings, model, device)
    for column in "t0", "time", "fit_time":
        flight_bias(result, column, column)
    other = settings.replace(trigger_rise=270, trigger_flat_top=30, threshold=15)
    result = fitted(waves, other, model, device)
    for column in "time", "fit_time":
        flight_bias(result, column, f"{column} with another trigger")
    for stretch in False, True:
        result = fitted(waves, settings, analysis.average_pulse(waves, settings), device, stretch)
        flight_bias(result, "fit_time", f"one measured template, stretch={stretch}")
    is_proton = waves.headers.daq_hit_type.values == 0
    kinds = [
        analysis.average_pulse(waves[rows], settings, per_channel=True)
        for rows in (is_proton, ~is_proton)
    ]
    times = [fitted(waves, settings, each, device).fit_time for each in kinds]
    result["fit_time"] = times[0].where(is_proton, times[1])
    flight_bias(result, "fit_time", "measured templates for each pixel and particle")


def run(device: str) -> None:
    beta(device)
    decay(device)
