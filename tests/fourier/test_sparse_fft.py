"""The sparse FFT against numpy.fft, or the tones that were put in."""

import re
import threading
import time

import numpy as np
import pytest

from nabviz import InputError, NabvizWarning, SettingsError
from nabviz.fourier import SparsePlan, pickup_lines, sparse_fft
from nabviz.fourier.sparse import gather
from nabviz.fourier.sparse.peeling import MACROS
from nabviz.fourier.sparse.trials import PATTERNS, planted, signal_of
from nabviz.fourier.sparse.voting import MOST_LOOPS, flat_response, flat_window
from tests.support.published import PUBLISHED

BUILDS = [
    ("fourier/sparse/gather.cu", {"SAMPLE": "double", "IS_COMPLEX": 1}),
    ("fourier/sparse/gather.cu", {"SAMPLE": "short", "IS_COMPLEX": 0}),
    ("fourier/sparse/check.cu", {}),
    ("fourier/sparse/peel.cu", MACROS),
    ("fourier/sparse/strongest.cu", {"REAL": "float"}),
    ("fourier/sparse/vote.cu", {"MOST_LOOPS": MOST_LOOPS}),
]
METHODS = ["sparse", "sfft", "dense"]
N = 1 << 14


def on(device, x):
    if device == "cpu":
        return x
    import cupy

    return cupy.asarray(x)


def host(array):
    return array if isinstance(array, np.ndarray) else array.get()


def tones(n=N, k=20, pattern="random", seed=0):
    bins, amplitudes = planted(n, k, pattern, seed)
    return signal_of(np, n, bins, amplitudes), bins, amplitudes


def check(found, bins, amplitudes, within=1e-5):
    assert host(found.bins).tolist() == list(bins)
    assert abs(host(found.amplitudes) - amplitudes).max() < within


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["c16", "c8", "f8", "f4"])
def test_it_equals_numpys_fft(device, method, dtype):
    x = tones()[0]
    x = (x if dtype[0] == "c" else x.real + 3).astype(dtype)
    exact = np.fft.fft(x.astype(complex)) / N
    bins = np.flatnonzero(abs(exact) > 1e-3)
    for given in x, on(device, x):
        found = sparse_fft(given, len(bins), method, device=device)
        check(found, bins, exact[bins])
        assert all(type(each) is type(given) for each in found)
        assert found.amplitudes.dtype == np.result_type(x, 1j)
        assert (found.method, found.is_sparse, found.error < 1e-10) == (method, True, True)
        assert found.device.startswith(device)
        assert (host(given) == x).all()


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_thousand_unequal_tones(device, pattern):
    x, bins, amplitudes = tones(1 << 19, 1000, pattern)
    for scale in 1, 1j:  # The second call reuses the passes that the first one added.
        found = sparse_fft(on(device, scale * x), 1000, "sparse", device=device)
        check(found, bins, scale * amplitudes)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_plan_is_reused(device, method, pattern):
    plan, cases = SparsePlan(N, 30, method, device=device), []
    for seed, k in enumerate([30, 1, 17]):
        x, *truth = tones(N, k, pattern, seed)
        cases.append((plan(on(device, x)), *truth))
    for case in cases:
        check(*case)


def test_few_samples_are_read(device):
    x, bins, amplitudes = tones(1 << 21, 50)
    found = sparse_fft(on(device, x), 50, "sparse", device=device)
    check(found, bins, amplitudes)
    assert found.samples_read < len(x) / 16
    assert list(found.seconds) == ["gather", "peel", "merge", "check"]


def test_a_published_point(device):
    (n, k, parameters), *_ = PUBLISHED
    bins, ones = planted(n, k)[0], np.ones(k)
    found = sparse_fft(
        on(device, signal_of(np, n, bins, ones)), k, "sfft", device=device, **parameters
    )
    check(found, bins, ones, 1e-4)
    assert list(found.seconds) == ["comb", "bucket", "fft", "vote", "estimate", "check"]


def test_the_published_sizes():
    from nabviz.fourier.sparse.voting import chosen_parameters

    chosen = chosen_parameters(1 << 27, 16000, {"Bcst": 0.65, "RLFC_cst": 4096})
    sizes = [chosen[name] for name in ("buckets", "comb", "band", "taps")]
    assert sizes == [131072, 4194304, 966, 2230607]


@pytest.mark.parametrize("band", [20, 21])
def test_the_window_is_scipys_and_its_response_its_fft(band):
    from scipy.signal.windows import chebwin

    t = np.arange(-500, 501) / N
    expected = chebwin(1001, 160) * np.sinc(band * t) / np.sinc(t)
    window = flat_window(np, N, 1001, band)
    assert abs(window - expected / expected.sum()).max() < 1e-10
    exact = np.fft.ifft(window, N, norm="forward")[np.arange(-40, 41)]
    assert abs(flat_response(N, 1001, band, 40) - exact).max() < 1e-10


@pytest.mark.parametrize(
    "parameters",
    [{"RLFC_loops": 0}, {"loops_loc": 1}, {"loops_loc": 4, "loops_thresh": 4, "Bcst": 4}],
)
def test_other_parameters(device, parameters):
    x, bins, amplitudes = tones()
    plan = SparsePlan(N, 20, "sfft", device=device, **parameters)
    assert parameters.items() <= plan._search.parameters.items()
    check(plan(on(device, x)), bins, amplitudes)


def test_a_hundred_tones_at_0_db(device):
    bins, amplitudes = planted(1 << 19, 100, weakest=1)
    x = on(device, signal_of(np, 1 << 19, bins, amplitudes, decibels=0))
    with pytest.warns(NabvizWarning, match="not sparse.* 0.[45]"):
        found = sparse_fft(x, 100, "sparse", device=device)
    assert np.isin(bins, host(found.bins)).sum() >= 99
    assert found.error == pytest.approx(0.5, abs=0.1)
    assert sparse_fft(x, 100, "sparse", device=device, tolerance=0.7).is_sparse


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", ["noise", "chirp", "off the grid", "one tone too many"])
def test_what_is_not_sparse_is_reported(device, method, case):
    t = np.arange(N)
    x = {
        "noise": np.random.default_rng(0).normal(size=N),
        "chirp": np.exp(1j * np.pi * t * t / N),
        "off the grid": np.exp(2j * np.pi * 100.5 * t / N),
        "one tone too many": tones(k=21)[0],
    }[case]
    with pytest.warns(NabvizWarning, match="not sparse"):
        found = sparse_fft(on(device, x), 20, method, device=device)
    assert not found.is_sparse
    assert len(found.bins) <= 20


@pytest.mark.parametrize("method", ["sparse", "dense"])
def test_of_too_many_tones_the_strongest_are_kept(device, method):
    x, bins, amplitudes = tones(1 << 19, 300)
    top = np.sort(np.argsort(-abs(amplitudes))[:10])
    found = sparse_fft(on(device, x), 10, method, device=device, tolerance=1)
    check(found, bins[top], amplitudes[top])


def test_pulses_that_slip_between_the_fresh_samples(device):
    x = np.ones(1 << 19)
    x[5::2048] += 2048
    bins = 256 * np.arange(2048)
    check(
        sparse_fft(on(device, x), 2048, "sparse", device=device), bins, np.fft.fft(x)[bins] / len(x)
    )
    x[np.random.default_rng(0).integers(len(x), size=50)] = 2048
    with pytest.warns(NabvizWarning, match="not sparse"):
        sparse_fft(on(device, x), 10, "sparse", device=device)


def test_auto(device):
    x, bins, amplitudes = tones(1 << 22)
    found = sparse_fft(x, 20, device=device)
    check(found, bins, amplitudes)
    assert found.method == "sparse"
    with pytest.warns(NabvizWarning, match="not sparse"):
        assert sparse_fft(x, 19, device=device).method == "dense"
    with pytest.warns(NabvizWarning, match="not sparse"):
        found = sparse_fft(x + np.random.default_rng(0).random(len(x)), 20, device=device)
    assert found.samples_read < 1.1 * len(x)
    for n, k in (N, 20), (1, 1), (7, 7), (300_007, 5):
        x, bins, amplitudes = tones(n, k)
        found = sparse_fft(on(device, x), k, device=device)
        check(found, bins, amplitudes)
        assert found.method == "dense"


@pytest.mark.parametrize("method", METHODS)
def test_odd_inputs(device, method):
    assert len(sparse_fft(on(device, np.zeros(N)), 3, method, device=device).bins) == 0
    x, bins, amplitudes = tones()
    check(
        sparse_fft(on(device, x[::-1].repeat(2))[::-2], 20, method, device=device), bins, amplitudes
    )
    check(sparse_fft(x.astype(">c16"), 20, method, device=device), bins, amplitudes)
    square = np.tile(np.array([9, 1, -7, 1], "i2"), N // 4)
    found = sparse_fft(on(device, square), 5, method, device=device)
    check(found, [0, N // 4, 3 * N // 4], [1, 4, 4])
    for bad in np.nan, np.inf:
        with pytest.raises(InputError, match="NaN or infinity"):
            sparse_fft(on(device, np.where(np.arange(N) % 3, x, bad)), 20, method, device=device)


def test_threads_share_a_plan(device):
    plan, cases, found = (
        SparsePlan(N, 20, "sparse", device=device),
        [tones(seed=k) for k in range(4)],
        {},
    )
    threads = [
        threading.Thread(target=lambda k=k: found.update({k: plan(cases[k][0])})) for k in range(4)
    ]
    for thread in threads:
        thread.start()
    for k, thread in enumerate(threads):
        thread.join()
        check(found[k], *cases[k][1:])


def test_an_interrupt_waits_for_the_threads_that_read(monkeypatch):
    finished = []

    def fold(*_):
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        time.sleep(0.1)
        finished.append(True)

    monkeypatch.setattr(gather, "_fold", fold)
    monkeypatch.setattr(gather, "cpu_cores", lambda: 2)
    with pytest.raises(KeyboardInterrupt):
        sparse_fft(np.ones(1 << 20), 3, "sparse", device="cpu")
    assert finished


@pytest.mark.parametrize(
    ("x", "k", "options", "error", "words"),
    [
        (np.ones(5000), 3, {"method": "sparse"}, InputError, "power of two"),
        (np.ones(64), 3, {"method": "sfft"}, InputError, "from 4,096"),
        (np.ones((2, 8)), 3, {}, InputError, "must be flat"),
        ([], 1, {}, InputError, "x is empty"),
        (["a"], 1, {}, InputError, "must hold"),
        (np.ma.masked_less([1, 2], 2), 1, {}, InputError, "masked"),
        *((np.ones(8), k, {}, SettingsError, "k must be") for k in (0, 9, 2.5, None, [1], True)),
        (np.ones(N), 65, {"method": "sparse"}, SettingsError, "at most 64 tones"),
        (np.ones(N), 3, {"method": "spares"}, SettingsError, "did you mean 'sparse'"),
        (np.ones(N), 3, {"tolerance": -1}, SettingsError, "tolerance"),
        (np.ones(N), 3, {"device": "tpu"}, SettingsError, "Unknown device"),
        (np.ones(N), 3, {"Bcst": 1}, SettingsError, 'Only method="sfft"'),
        (np.ones(N), 3, {"method": "sfft", "bcst": 1}, SettingsError, "choose from Bcst"),
        (np.ones(N), 3, {"method": "sfft", "Bcst": 1e300}, SettingsError, "change Bcst"),
        (np.ones(N), 3, {"method": "sfft", "Bcst": 1e-9}, SettingsError, "change Bcst"),
        (np.ones(N), 3, {"method": "sfft", "loops_thresh": 4}, SettingsError, "from 1 to 3"),
    ],
)
def test_bad_input(x, k, options, error, words):
    with pytest.raises(error, match=words):
        sparse_fft(x, k, **options)


def test_a_plan_refuses_another_length():
    with pytest.raises(InputError, match="for 64 samples, and x has 65"):
        SparsePlan(64, 1)(np.ones(65))


#: The frequency of each line in Hz, and its amplitude in ADC.
LINES = np.array([[31_417.3, 300], [1_250_113.7, 4], [1_262_000.0, 9], [62.5e6, 5], [125e6, 3]])


def record(n, lines=LINES):
    rng, t = np.random.default_rng(1), 4e-9 * np.arange(n)
    sines = sum(a * np.cos(2 * np.pi * f * t + (f < 1e8)) for f, a in lines)
    return np.rint(8000 + sines + rng.normal(0, 10, n)).astype("i2")


@pytest.mark.parametrize("method", ["sparse", "dense"])
def test_pickup_lines(device, method):
    found = pickup_lines(on(device, record(600_000)), "4 ns", method=method, device=device)
    assert (found.samples, found.method) == (1 << 19, method)
    assert found.frequency.values == pytest.approx(LINES[:, 0], abs=0.05 * found.resolution)
    assert found.amplitude.values == pytest.approx(LINES[:, 1], abs=0.15)
    assert found.faintest < 1


@pytest.mark.parametrize("method", ["sparse", "dense"])
def test_noise_drift_and_a_wandering_tone_are_not_lines(device, method):
    n, options = 1 << 17, {"method": method, "device": device}
    noise = record(n, [])
    drift = np.random.default_rng(2).normal(0, 0.3, n).cumsum()
    for x in noise, noise + drift, 0 * noise:
        assert pickup_lines(on(device, x), "4 ns", **options).sizes["line"] == 0
    t = np.arange(n) / n
    with pytest.warns(NabvizWarning, match=r"near 1.9\d*e\+07 Hz is too broad"):
        found = pickup_lines(
            noise + 80 * np.cos(2 * np.pi * (10_000 + 20 * t) * t), "4 ns", **options
        )
    assert found.sizes["line"] == 0
    with pytest.warns(NabvizWarning, match="cannot be told from the noise"):
        pickup_lines(noise, "4 ns", faintest=0.01, **options)


def test_pickup_lines_refuses():
    with pytest.raises(SettingsError, match="with a unit"):
        pickup_lines(np.ones(N), 4)
    for x in np.ones(N, complex), np.ones(100):
        with pytest.raises(InputError, match="4,096 real samples"):
            pickup_lines(x, "4 ns")


def test_the_notebook(device, monkeypatch, tmp_path):
    pytest.importorskip("nbformat")
    pytest.importorskip("anywidget")
    from nabviz import course
    from nabviz.fourier.sparse import widgets as sparse
    from tests.test_notebooks import run

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    show = course.show
    monkeypatch.setitem(sparse.POWERS, device != "cpu", (17, 17))
    monkeypatch.setattr(course, "show", lambda name: show(name, device=device))
    names = run("21_sparse_fft.ipynb")
    assert names["bins"].tolist() == [1234, 3_000_001]
    assert (names["f"], names["bucket"]) == (1234, 1234 % 16)  # The last tone found by aliasing.
    assert names["lines"].frequency.values == pytest.approx(list(names["put_in"]), abs=3)


def test_a_clock_costs_five_times_the_reads_where_the_explorer_opens(monkeypatch):
    pytest.importorskip("anywidget")
    from nabviz.fourier.sparse import widgets as sparse
    from nabviz.fourier.sparse.trials import planted, signal_of

    monkeypatch.setattr(sparse.Sparse, "_show", lambda self, at: None)
    at = sparse.Sparse("cpu")._at
    n, plan = 1 << at.power, SparsePlan(1 << at.power, at.k, at.method, device="cpu")
    usual, clock = (
        plan(signal_of(np, n, *planted(n, at.k, bins))) for bins in (at.pattern, "clock")
    )
    assert at.k == 1000  # As the notebook says.
    assert clock.samples_read > 5 * usual.samples_read


def test_the_explorer(device, monkeypatch):
    pytest.importorskip("anywidget")
    from nabviz import course
    from nabviz.fourier.sparse import widgets as sparse

    monkeypatch.setitem(sparse.POWERS, device != "cpu", (16, 17))
    explorer = course.show("sparse", device=device)

    def after(**positions):
        for name, value in positions.items():
            explorer.inputs[name].value = value
        explorer.wait()
        return explorer._finding.value + explorer._notice.widget.value

    assert re.search(f"Found 30 of 30.*timed here on {device}", after(k=30))
    assert re.search(r"also gave \d+ false tones", after(decibels=-20, method="sfft"))
    assert re.search("Found 30 of 30.*Not sparse", after(decibels=40, method="sfft"))
    for method in "sfft", "sparse":
        advice = after(method=method, k=30_000)
        assert "30,000 tones in 2¹⁶ samples. Lower k, or raise n." in advice
        assert not re.search("auto|Bcst", advice)
    assert "Found 3 of 3" in after(k=3, pattern="clock")
    assert "Found 3 of 3" in after(power=17)


def sanitize():
    """Run every path of every kernel, for compute-sanitizer."""
    for method in METHODS:
        test_a_plan_is_reused("cuda", method, "clock")
        test_odd_inputs("cuda", method)
    for parameters in {"RLFC_loops": 0}, {"loops_loc": 1, "RLFC_loops": 0}:
        test_other_parameters("cuda", parameters)
    x, bins, amplitudes = tones(300_007, 5)
    check(sparse_fft(on("cuda", x.astype("c8")), 5, device="cuda"), bins, amplitudes)
    test_of_too_many_tones_the_strongest_are_kept("cuda", "sparse")
    test_pickup_lines("cuda", "sparse")
