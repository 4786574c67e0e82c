"""The keV of pulses, with filters whose gain is not 1, against the heights that were put in."""

import numpy as np
import pandas as pd
import pytest

import nabviz
from nabviz.analysis import calibrate, coincidences
from nabviz.analysis.traces import in_kev
from nabviz.filters.fft.kernels import step_response

DECAY, KEV_PER_ADC = 1250, 0.5
SETTINGS = nabviz.Settings(
    rise=100, flat_top=40, decay=DECAY, polarity="positive", threshold=20, trigger_rise=20,
    trigger_flat_top=10,
)  # fmt: skip


def pulses(*heights_and_times, count=60, rise=1):
    n = np.arange(2000)
    record = sum(
        height * np.clip((n - time) / rise, 0, 1) * np.exp(-np.clip(n - time - 1, 0, None) / DECAY)
        for height, time in heights_and_times
    )
    return record + np.random.default_rng(0).normal(0, 1, (count, len(n)))


def fir(gain, corrected=True):
    response = np.append(0, step_response("trapezoid", 100, 40))
    kernel = np.diff(response) + corrected * -np.expm1(-1 / DECAY) * response[:-1]
    return SETTINGS.replace(filter="fir", kernel=gain * kernel)


def calibration_at(settings, rise=1):
    result = nabviz.process(pulses((1000, 600.5), count=200, rise=rise), settings, device="cpu")
    return calibrate(result, 1000 * KEV_PER_ADC), result


@pytest.mark.parametrize(
    "settings",
    [
        fir(3), fir(0.1, corrected=False), fir(3, corrected=False).replace(pickoff="fixed"),
        fir(3, corrected=False).replace(pickoff="max"), SETTINGS.replace(filter="cusp"),
        SETTINGS.replace(filter="double_trapezoid"),
    ],
)  # fmt: skip
def test_pulses_have_their_true_kev_everywhere(settings, tmp_path):
    calibration, _ = calibration_at(settings)
    records = pulses((800, 500), (60, 1500))
    result = nabviz.process(records, settings, device="cpu")
    np.testing.assert_allclose(result.pulse_energy[:2], [800, 60], atol=1)

    nabviz.export_csv(result, tmp_path / "a.csv", pulses=True, calibration=calibration)
    table = pd.read_csv(tmp_path / "a.csv")
    np.testing.assert_allclose(table.pulse_energy_kev[:2], [400, 30], atol=1)
    np.testing.assert_allclose(table.energy_kev[0], 400, atol=1)

    shaped = in_kev(nabviz.shape(records[:1], settings, device="cpu"), calibration)
    np.testing.assert_allclose(shaped.pulse_energy, [400, 30], atol=1)

    timed = result.assign(timestamp=result.waveform * 10**7).assign_attrs(sample_period=20.0)
    pairs = coincidences(timed, proton=(28, 32), electron_min=390, calibration=calibration)
    assert pairs.sizes["pair"] == len(records)


def test_a_filter_that_loses_part_of_a_slow_pulse_is_warned_of(tmp_path):
    settings = fir(1).replace(kernel=np.repeat([0.1, -0.1], 10), flat_top=100)
    calibration, result = calibration_at(settings, rise=30)
    with pytest.warns(nabviz.NabvizWarning, match=r"reads 0\.3\d* times"):
        nabviz.export_csv(result, tmp_path / "a.csv", pulses=True, calibration=calibration)
