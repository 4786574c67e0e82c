"""Scan, compaction and sort, against plain Python and against NumPy."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import nabviz
from nabviz.primitives import compact, radix_sort, scan

TYPES = ["i4", "u4", "i8", "u8", "f4", "f8"]
#: Around a warp's row, each kernel's tile, and more tiles than one look back takes in.
LENGTHS = [0, 1, 2, 31, 33, 511, 3072, 4096, 4097, 12_288, 24_575, 24_576, 100_003, 1_000_001]


class On:
    """Calls a primitive on one device, and checks where its answer lies and what it left alone."""

    def __init__(self, device):
        self.xp = np if device == "cpu" else pytest.importorskip("cupy")

    def __call__(self, function, *arrays, **options):
        given = [self.xp.array(each) for each in arrays]
        answer = function(*given, **options)
        answers = answer if isinstance(answer, tuple) else (answer,)
        assert all(isinstance(each, self.xp.ndarray) for each in answers)
        assert [self.back(each).tobytes() for each in given] == [a.tobytes() for a in arrays]
        return tuple(map(self.back, answer)) if answer is answers else self.back(answer)

    def back(self, array):
        return array if self.xp is np else array.get()


@pytest.fixture
def on(device):
    return On(device)


def random(dtype, count, seed=0):
    """Integers over their whole range, or floats of both signs and many sizes."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return (rng.normal(0.3, 1, count) * 10 ** rng.uniform(-3, 3, count)).astype(dtype)
    return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)


def same(found, expected):
    assert found.dtype == expected.dtype
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", TYPES)
def test_scan(on, dtype):
    for count, inclusive in itertools.product(LENGTHS, (True, False)):
        a = random(dtype, count)
        found = on(scan, a, inclusive=inclusive)
        terms = a if inclusive else np.concatenate([np.zeros(1, dtype), a])[:count]
        assert (found.dtype, found.shape) == (a.dtype, a.shape)
        if a.dtype.kind == "f":
            error = abs(found - np.cumsum(terms, dtype=np.longdouble))
            rounding = 8 * np.finfo(dtype).eps + math.sqrt(count) * np.finfo(float).eps
            assert (error <= rounding * np.cumsum(abs(terms), dtype=float)).all()
        else:
            same(found, np.cumsum(terms.astype("u8")).astype(dtype))


def test_integers_wrap_and_infinities_pass_on(on):
    assert on(scan, np.array([2**31 - 1, 1, 5], "i4")).tolist() == [2**31 - 1, -(2**31), 5 - 2**31]
    assert on(scan, np.array([2**64 - 1, 3], "u8")).tolist() == [2**64 - 1, 2]
    a = np.ones(30_000, "f4")
    a[20_000], a[25_000] = np.inf, -np.inf
    expected = np.concatenate([np.arange(20_001), np.full(5000, np.inf), np.full(4999, np.nan)])
    np.testing.assert_array_equal(on(scan, a, inclusive=False), expected)


def test_a_float32_sum_does_not_stall(on):
    assert on(scan, np.ones(2**24 + 100_000, "f4"))[-1] == 2**24 + 100_000


@pytest.mark.parametrize("dtype", TYPES)
def test_compact(on, dtype):
    for count, share in itertools.product(LENGTHS, (0, 0.02, 0.5, 1)):
        a, keep = random(dtype, count), np.random.default_rng(1).random(count) < share
        same(on(compact, a, keep), a[np.flatnonzero(keep)])
    assert on(compact, np.arange(4, dtype=dtype), np.array([0, 256, 0, -1])).tolist() == [1, 3]


@pytest.mark.parametrize("dtype", TYPES)
def test_sort(on, dtype):
    for count in LENGTHS:
        keys = random(dtype, count)
        same(on(radix_sort, keys), keys[np.argsort(keys, kind="stable")])
    for count, carried in itertools.product(LENGTHS[:-1], ("i4", "f8")):
        few = np.random.default_rng(2).choice(random(dtype, 40), count)
        values, order = np.arange(count, dtype=carried), np.argsort(few, kind="stable")
        for found, expected in zip(on(radix_sort, few, values), (few, values), strict=True):
            same(found, expected[order])


@pytest.mark.parametrize("dtype", TYPES)
@settings(max_examples=25)
@given(data=st.data())
def test_sort_agrees_with_pythons_on_any_values(on, dtype, data):
    keys = data.draw(arrays(dtype, st.integers(0, 70)))
    if keys.dtype.kind == "f":
        keys = np.concatenate(
            [keys, np.array([0, -np.nan, -0.0, np.inf, np.nan, -np.inf, 0], dtype)]
        )
    order = sorted(range(len(keys)), key=lambda k: (1, 0) if np.isnan(keys[k]) else (0, keys[k]))
    found, places = on(radix_sort, keys, np.arange(len(keys)))
    assert places.tolist() == order
    same(found, keys[order])
    same(on(radix_sort, keys), keys[order])


@pytest.mark.parametrize("view", [slice(1, None), slice(None, None, 3), slice(None, None, -1)])
def test_views(on, view):
    a = random("i4", 40_000)
    same(on(lambda x: scan(x[view]), a), np.cumsum(a[view], dtype="i4"))
    same(on(lambda x, k: compact(x[view], k[view]), a, a > 0), a[view][a[view] > 0])
    same(on(lambda x: radix_sort(x[view], x[view])[1], a), np.sort(a[view]))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (scan, [np.ones(3, "i2")], "32- or 64-bit integers or floats, not int16"),
        (scan, [np.ones(3, "c8")], "not complex64"),
        (scan, [np.ones((2, 2))], r"flat, and has the shape \(2, 2\)"),
        (compact, [np.ones(3), np.ones(4, bool)], "a has 3 elements but keep has 4"),
        (compact, [np.ones(3), np.ones(3)], "booleans or integers, not float64"),
        (radix_sort, [np.ones(3), np.ones(2)], "values has 2"),
        (radix_sort, [np.ones(3), np.ones(3, "u1")], "values must hold"),
    ],
)
def test_refusals(on, function, arguments, message):
    with pytest.raises(nabviz.InputError, match=message):
        on(function, *arguments)


def test_the_limit_and_lists():
    with pytest.raises(nabviz.InputError, match="limit is 1,073,741,824"):
        scan(np.broadcast_to(np.int32(1), 2**30 + 1))
    assert nabviz.primitives.scan([1, 2, 3], inclusive=False).tolist() == [0, 1, 3]


@pytest.mark.gpu
def test_arrays_in_two_places_are_refused():
    with pytest.raises(nabviz.InputError, match="a is on cuda:0 but keep is on the host"):
        compact(On("cuda").xp.ones(3), np.ones(3, bool))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["i4", "f8"])
def test_the_longest(dtype):
    cupy, count = On("cuda").xp, 2**28
    if cupy.cuda.Device().mem_info[0] < 20 << 30:
        pytest.skip("needs 20 GB of free device memory")
    # An odd multiplier shuffles the numbers below a power of two, so every answer is known.
    order = cupy.arange(count, dtype="u4")
    shuffled = order * np.uint32(2_654_435_761) % np.uint32(count)
    keys = (shuffled.astype("i4") - count // 2).astype(dtype)
    found, places = radix_sort(keys, order)
    assert (found == order.astype("i4") - count // 2).all()
    assert (shuffled[places] == order).all()
    assert (compact(found, order % 4 == 1) == found[1::4]).all()
    assert (scan(cupy.ones(count, dtype), inclusive=False) == order).all()
    cupy.get_default_memory_pool().free_all_blocks()
