"""Lesson 5: every stage against NumPy, the notebook's claims on the recordings, and the widgets."""

import re
from functools import partial
from importlib import import_module

import numpy as np
import pytest

from nabviz.course import scans
from nabviz.course.listings import listing
from nabviz.course.scans import BUSY, COMPACTIONS, IDLE, METHODS, SCANS, SORTS, WAYS, cpu
from nabviz.errors import DeviceError, InputError
from tests.support.course import Shown, recorded, run_answers

BUILDS = [
    ("course/scans/sweeps.cu", {"ELEMENT": "unsigned"}),
    ("course/scans/traced.cu", {}),
    ("course/scans/tiles.cu", {"ELEMENT": "double", "THREADS": 256}),
    ("course/scans/scatter.cu", {"ELEMENT": "unsigned long long"}),
    ("course/scans/split.cu", {"KEY": "unsigned", "VALUE": "unsigned long long", "KIND": "'f'"}),
    ("course/scans/powers.cu", {"WAY": 1}),
    ("course/scans/compare.cu", {}),
    ("course/scans/answers.cu", {}),
]
DTYPES = ["i4", "u4", "f4", "i8", "u8", "f8"]
LENGTHS = [0, 1, 2, 3, 255, 512, 513, 1025, 512**2 + 1]


def on_gpu():
    return import_module("cupy"), import_module("nabviz.course.scans.stages")


def gpu_scans():
    stages = on_gpu()[1]
    return [*(partial(stages.scan_by_levels, method) for method in METHODS), stages.scan_by_tiles]


def numbers(n, dtype):
    random = np.random.default_rng(n)
    if dtype[0] == "f":
        return random.normal(0.3, 1, n).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, n, dtype, endpoint=True)


def awkward_keys(n, dtype):
    """With many ties, and the ends of the range."""
    if dtype[0] == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        odd = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, tiny, -tiny]
    else:
        odd = [0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max]
    pool = np.concatenate([numbers(n // 4, dtype), np.array(odd * (1 + n // 200), dtype)])
    return np.random.default_rng(n).choice(pool, n)


def assert_scanned(found, a):
    assert (found.dtype, found.shape) == (a.dtype, a.shape)
    moved = np.concatenate([np.zeros(1, a.dtype), a])[:-1]
    if a.dtype.kind == "f":
        exact = np.cumsum(moved, dtype=np.longdouble)
        rounding = max(20 * np.finfo(a.dtype).eps, 1e-13) * np.cumsum(abs(moved), dtype="f8")
        assert (abs(found - exact) <= rounding).all()
    else:
        np.testing.assert_array_equal(found, np.cumsum(moved, dtype=a.dtype))


def assert_same_bits(found, expected):
    assert found.dtype == expected.dtype
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_cpu_loops_equal_numpy(dtype):
    for n in LENGTHS:
        a = numbers(n, dtype)
        assert_scanned(cpu.serial_scan(a), a)
        for keep in (numbers(n, "i4") > 0, np.ones(n, bool), np.zeros(n, bool)):
            assert_same_bits(cpu.serial_compact(a, keep), a[keep])
            assert_same_bits(cpu.serial_compact_by_scan(a, keep), a[keep])


def test_a_cpu_loop_refuses_a_short_mask():
    with pytest.raises(InputError, match="one length"):
        cpu.serial_compact(np.arange(4), np.ones(3, bool))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_scans_and_the_compaction_equal_numpy(dtype):
    cupy, stages = on_gpu()
    for n in LENGTHS:
        a = numbers(n, dtype)
        there = cupy.asarray(a)
        for scan in gpu_scans():
            assert_scanned(scan(there).get(), a)
            assert_scanned(scan(there[::-2]).get(), a[::-2])
        for keep in (numbers(n, "i4") > 0, np.full(n, 256), np.zeros(n, bool)):
            assert_same_bits(
                stages.compact_by_sweeps(there, cupy.asarray(keep)).get(), a[keep != 0]
            )
        assert_same_bits(there.get(), a)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_split_sort_is_numpys_stable_sort(dtype):
    cupy, stages = on_gpu()
    for n in LENGTHS:
        keys, values = awkward_keys(n, dtype), numbers(n, "f8" if dtype[0] == "i" else "i4")
        order, there = np.argsort(keys, stable=True), cupy.asarray(keys)
        found = stages.sort_by_splits(there, cupy.asarray(values))
        assert_same_bits(found[0].get(), keys[order])
        assert_same_bits(found[1].get(), values[order])
        assert_same_bits(stages.sort_by_splits(there).get(), keys[order])
        assert_same_bits(there.get(), keys)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "n"), [("i8", 2**28), ("f4", 2**28 - 3)])
def test_no_index_overflows_on_the_longest(dtype, n):
    """Whole numbers in a short cycle, whose sums, selection and order are known in closed form."""
    cupy, stages = on_gpu()
    if cupy.cuda.runtime.memGetInfo()[0] < 100 * n:
        pytest.skip("needs a card with 27 GB free")
    index = cupy.arange(n)
    a = (index % 7 - 2).astype(dtype)
    sums = index // 7 * 7 + cupy.asarray(np.cumsum([0, -2, -1, 0, 1, 2, 3]))[index % 7]
    for scan in gpu_scans():
        assert (abs(scan(a) - sums) <= (2e-6 * index if dtype == "f4" else 0)).all()
    del sums
    kept = stages.compact_by_sweeps(index, a == 0)
    assert cupy.array_equal(kept, index[2::7])
    keys, order = stages.sort_by_splits(a, index)
    assert cupy.array_equal(order, cupy.concatenate([index[k::7] for k in range(7)]))
    assert cupy.array_equal(keys, a[order])
    del index, a, kept, keys, order
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.gpu
def test_lengths_that_do_not_fit_are_skipped(monkeypatch):
    cuda = import_module("nabviz.course.scans.cuda")
    monkeypatch.setattr(cuda, "free_bytes", lambda device: 10_000)
    for race in (cuda.scan_times, cuda.compact_times, cuda.sort_times):
        table = race(10)
        for name in table.keys() - {"lengths"}:
            np.testing.assert_array_equal(np.isnan(table[name]), table["lengths"] > 250)


@pytest.mark.gpu
def test_a_wrong_result_stops_an_experiment():
    cupy, cuda = on_gpu()[0], import_module("nabviz.course.scans.cuda")
    a = numbers(1000, "i4")
    with pytest.raises(DeviceError, match="It differs from NumPy"):
        cuda.confirm("It", cupy.asarray(a), cupy.asarray(np.append(a[:-1], ~a[-1])))


def test_every_arrow_is_an_addition_or_a_copy_that_happened(device):
    for at in scans.SCAN_STEPS.every_position():
        seen = scans.SCAN_STEPS.run(device, **at).values
        before = seen["start"]
        for state, sources, writers in zip(
            *map(seen.get, ("states", "sources", "writers")), strict=True
        ):
            added = np.where(sources >= 0, before[sources], 0).sum(axis=1)
            np.testing.assert_array_equal(state, np.where(writers >= 0, added, before))
            before = state
        assert_scanned(before[: at["length"]], seen["input"])


def test_the_steps_count_launches_additions_and_idle_threads(device):
    shown = Shown("scan_steps", device, launches=9)
    assert re.search("4 of 4 launches: 49 additions.* 64 threads, of which 0 idle", shown.text())
    shown.set(method=IDLE)
    assert re.search("9 of 9 launches: 30 additions.* 129 threads, of which 98 idle", shown.text())
    assert "down_idle" in shown.text("source")
    shown.set(method=BUSY, length=9)
    assert re.search("9 of 9 launches: 30 additions.* 31 threads, of which 0 idle", shown.text())
    assert shown.plotted("scan_steps_cells", "text")[-16:-11] == ["0", "3", "4", "8", "9"]
    assert shown.set(launches=0).plotted("scan_steps_threads", "x") == []


def test_the_splits_end_sorted(device):
    shown = Shown("split_steps", device, passes=3)
    keys = [int(text[0]) for text in shown.plotted("split_steps_cells", "text")]
    assert keys[12:24] == sorted(keys[:12], key=lambda key: key & 1)
    assert keys[-12:] == sorted(keys[:12])
    assert "in binary" in shown.set(passes=0).text()


def test_each_launch_is_plotted(device):
    shown = Shown("scan_launches", device, power=12)
    for method, launches in zip(METHODS, (12, 25, 25), strict=True):
        assert (shown.plotted(f"scan_launches_{method}", "y") > 0).tolist() == [True] * launches
    assert "in 25 launches" in shown.text()


def test_each_power_is_plotted(device):
    shown = Shown("scan_powers", device)
    assert len(shown.plotted("powers_cells", "x")) == 31 * len(WAYS)
    assert min(shown.plotted("powers_costs", "x")) > 0
    assert "Wrong sums in a scan of 16,777,216" in shown.text()
    assert "1 << d" not in shown.text()


@pytest.mark.parametrize(
    ("name", "variants"),
    [("scan_times", SCANS), ("compact_times", COMPACTIONS), ("sort_times", SORTS)],
)
def test_each_variant_is_plotted(name, variants, device):
    shown = Shown(name, device, lengths="2ᵏ − 1")
    assert shown.text().startswith("2²⁴ − 1 int32")
    for variant in variants:
        lengths, whole = (shown.set(show="In all").plotted(f"{name}_{variant}", c) for c in "xy")
        np.testing.assert_array_equal(lengths, 2 ** np.arange(6, 25, 2) - 1)
        assert (whole > 0).all()
        each = shown.set(show="Per element").plotted(f"{name}_{variant}", "y")
        np.testing.assert_allclose(each * lengths, whole * 1e3)
    if name == "scan_times":
        shown.set(lengths="All", launched="A CUDA graph", kernel="Look-back")
        assert shown.text().startswith("2²⁴ + 1 int32")
        assert listing("primitives/scan.cu", "scan") in shown.text("source")


def test_a_length_keeps_its_time_when_the_slider_moves(device):
    shown = Shown("scan_times", device)
    longer = shown.plotted(f"scan_times_{BUSY}", "y")
    shorter = shown.set(largest=20).plotted(f"scan_times_{BUSY}", "y")
    assert shorter.tolist() == longer[:-2].tolist()
    assert shown.text().startswith("2²⁰ int32")


def at_power(table, power, offset=0):
    """By variant, the milliseconds at one length."""
    where = table["lengths"] == 2**power + offset
    return {name: 1e3 * seconds[where].item() for name, seconds in table.items()}


def test_claim_that_idle_threads_fetches_and_launches_cost_and_additions_do_not():
    naive, idle, busy = (1e3 * recorded(scans.SCAN_LAUNCHES, power=28)[m] for m in METHODS)
    assert [round(each.sum()) for each in (naive, idle, busy)] == [24, 37, 8]
    assert (len(naive), len(idle)) == (28, 57)
    assert (round(idle[27], 2), round(np.median(naive), 1)) == (0.64, 0.8)
    assert busy[:5] == pytest.approx(busy[:5].mean(), rel=0.1)
    assert busy[12:45].max() < busy[0] / 50
    naive, *sweeps = (1e6 * recorded(scans.SCAN_LAUNCHES, power=12)[m] for m in METHODS)
    assert np.concatenate([naive, *sweeps]) == pytest.approx(4, abs=0.75)
    assert [round(each.sum() / naive.sum()) for each in sweeps] == [2, 2]


def test_claim_that_pow_is_wrong_and_slow():
    seen = recorded(scans.SCAN_POWERS)
    for k, way in enumerate(WAYS):
        short, cost = 2 ** np.arange(31) - seen["cut"][k], seen["seconds"][k] / seen["seconds"][0]
        if way.startswith("pow("):
            assert np.flatnonzero(short).tolist() == [11, 21, 29]
            assert (short[11], seen["error"][k, 11] * 2**53) == (1, pytest.approx(-1, rel=1e-4))
            assert seen["wrong_sums"][k] == 2**24 - 2048
            assert cost > 2
        else:
            assert not short.any()
            assert seen["wrong_sums"][k] == 0
            assert 1.1 <= cost <= 1.25 if way.startswith("powf") else cost < 1.03


def test_claims_on_the_scans():
    table = recorded(scans.SCAN_TIMES, largest=28)
    under, exact, over = (at_power(table, 28, offset) for offset in (-1, 0, 1))
    *on_gpu, cpu = SCANS
    tiles, look_back, cub, cumsum = on_gpu[3:]
    quoted = {BUSY: 9, tiles: 3.6, look_back: 0.8, cub: 0.74, cumsum: 2, cpu: 400}
    quoted |= {f"graph {look_back}": 0.66, f"graph {cub}": 0.70}
    assert {name: exact[name] for name in quoted} == pytest.approx(quoted, rel=0.05)
    for name in on_gpu:
        assert under[name] == pytest.approx(exact[name], rel=0.1)
        assert over[name] == pytest.approx(exact[name] * (1 + (name in (IDLE, BUSY))), rel=0.15)
        assert at_power(table, 20)[name] < 6 * at_power(table, 8)[name]
    assert round(at_power(table, 24, 1)[BUSY] / at_power(table, 24)[BUSY], 1) == 1.4
    for name, loses, wins in [(look_back, 16, 18), (f"graph {look_back}", 10, 14)]:
        assert at_power(table, loses)[name] > at_power(table, loses)[cpu]
        assert at_power(table, wins)[name] < at_power(table, wins)[cpu]


def test_claim_that_a_scan_only_slows_the_cpu_s_compaction():
    table = recorded(scans.COMPACT_TIMES, largest=28)
    *_, loop, with_a_scan = COMPACTIONS
    assert (table[with_a_scan] > table[loop]).all()
    shown = at_power(table, 24)
    assert round(shown[COMPACTIONS[0]], 1) == 1.7
    assert shown[loop] > 100


def test_claim_that_a_byte_a_pass_is_over_8_times_as_fast():
    table = recorded(scans.SORT_TIMES, largest=28)
    by_bits, by_bytes, thrust, cpu = SORTS
    assert (table[by_bits] > 8 * table[by_bytes]).all()
    assert (table[thrust] < table[by_bytes]).all()
    assert (table[cpu] < table[thrust])[table["lengths"] <= 4096].all()
    shown = at_power(table, 24)
    assert 60 < shown[by_bits] / shown[by_bytes] < 70


def sanitize():
    cupy, stages = on_gpu()
    experiments = import_module("nabviz.course.scans.cuda")
    for n, dtype in [(1, "i4"), (1027, "i4"), (515, "f8")]:
        a = cupy.asarray(numbers(n, dtype))
        for scan in gpu_scans():
            scan(a)
        stages.compact_by_sweeps(a, a > 0)
        stages.split(a, None, 0)
        stages.split(a, a, 31)
    for method in METHODS:
        experiments.scan_steps(method, 9)
    experiments.scan_powers(3)
    run_answers("scans")
