"""Nab's files as the experiment writes them: tiles, selections, and the DAQ's folder."""

import shutil
import statistics
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter, sleep

import xarray as xr

import nabviz
from benchmarks.common import check, median_seconds, report, standard_settings, timed_process
from benchmarks.whole_runs import SUBRUN, finish, rate_and_lag, replayed

LAYOUTS = "contiguous", "tiled", "delta-Rice"


def tuner_rate(path: Path, settings: nabviz.Settings, device: str) -> tuple[float, xr.Dataset]:
    """The GB/s of the tuner's Run button, and its result."""
    from tests.support.driver import Driver

    tuner, rates = nabviz.tune(path, settings, device=device), []
    driver = Driver(tuner)
    driver.settle()
    for _ in range(5):
        driver["run"].click()
        assert driver.text("readout").startswith("Done")
        rates.append(tuner.run.progress.bytes_per_second / 1e9)
    result = tuner.result
    tuner.close()
    return statistics.median(rates), result


def tiles(folder: Path, device: str) -> None:
    settings = standard_settings(7000)
    with ThreadPoolExecutor() as pool:
        paths = dict(
            zip(LAYOUTS, pool.map(partial(replayed, folder, 7000, SUBRUN), LAYOUTS), strict=True)
        )
    pair = paths["contiguous"], paths["tiled"]
    for each in dict.fromkeys([device, "cpu"]):
        plain, tiled = (timed_process(partial(nabviz.open, p), settings, device=each) for p in pair)
        against = f"{tiled / plain:.0%} of contiguous, {plain:.1f} GB/s"
        report(f"Tiled subrun to Dataset, {each}", f"{tiled:.1f} GB/s", against)
        (plain, expected), (tiled, result) = (tuner_rate(p, settings, each) for p in pair)
        xr.testing.assert_equal(result.drop_vars("wall_time"), expected.drop_vars("wall_time"))
        against = f"{tiled / plain:.0%} of contiguous, {plain:.1f} GB/s"
        report(f"Tiled subrun in the tuner, {each}", f"{tiled:.1f} GB/s", against)
        for layout, path in paths.items():
            selections(nabviz.open(path), settings, each, layout)


def selections(waves: nabviz.Waveforms, settings: nabviz.Settings, device: str, name: str) -> None:
    times, seconds = waves.headers.wall_time.values, []
    for mask in None, waves.headers.pixel == 64, times < times[len(times) // 2]:

        def work(mask=mask) -> xr.Dataset:
            return nabviz.process(waves if mask is None else waves[mask], settings, device=device)

        seconds.append(median_seconds(work, 7))
        check(work(), waves if mask is None else waves[mask], settings)
    whole, pixel, half = (f"{each * 1e3:.0f} ms" for each in seconds)
    report(f"One pixel; half the time: {name}, {device}", f"{pixel}; {half}", f"whole: {whole}")


def daq_folder(folder: Path, device: str) -> None:
    """The lag is taken from outside: from the files' sizes and the run's count."""
    settings, daq, out = standard_settings(2500), folder / "daq", folder / "live"
    warm = nabviz.simulate_daq(folder / "warm", rate=1e6, seconds=0.02, length=2500, crates=2)
    warm.wait()
    nabviz.process(warm.folder, settings, device=device, table="singles")
    daq.mkdir()
    run = nabviz.start(daq, settings, device=device, output=out, follow=True)
    flags = ["--rate", "150000", "--seconds", "30", "--length", "2500", "--crates", "2"]
    writer = subprocess.Popen([sys.executable, "-m", "nabviz", "simulate", *flags, "-o", daq])
    history, is_over = [], False
    while not (run.wait(0) or (is_over and history[-1][1] == history[-1][2])):
        is_over, size = writer.poll() is not None, sum(p.stat().st_size for p in daq.glob("*.wave"))
        history.append((perf_counter(), size // 5028, run.progress.done))
        sleep(0.01)
    run.stop()
    finish(run)
    assert not writer.returncode
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The records are of several event types")
        live, waves = nabviz.load(out), nabviz.open(daq)
    xr.testing.assert_equal(live, nabviz.process(waves, settings, device=device))
    check(live, waves, settings)
    assert (live.pixel > 0).all()
    held, lag = rate_and_lag(history)
    work = "Following the DAQ's folder, 2 crates, 150 kHz for 30 s"
    report(work, f"{held / 1e3:,.0f} kHz written", f"longest lag {lag:.2f} s")
    shutil.rmtree(daq)
