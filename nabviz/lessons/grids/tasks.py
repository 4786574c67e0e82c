"""The lesson's exercises."""

import numpy as np

from nabviz.lessons.exercises import Exercise, Launch


def _to_kev() -> list[Launch]:
    rng, launches = np.random.default_rng(1), []
    gain, offset = np.float32(0.37), np.float32(-2.5)
    for n, threads in (50, 10), (100, 32), (1, 64), (100_003, 256):
        adc = rng.uniform(100, 8000, n).astype("f4")
        given = {"adc": adc, "kev": np.zeros(n, "f4"), "gain": gain, "offset": offset}
        kev = gain * adc.astype(float) + offset
        launches.append(Launch(-(-n // threads), threads, given | {"n": np.int32(n)}, {"kev": kev}))
    return launches


def _slope() -> list[Launch]:
    rng, launches = np.random.default_rng(2), []
    for n, blocks, threads in (50, 5, 10), (100, 5, 10), (1, 2, 32), (7000, 1, 1), (100_003, 7, 96):
        x = rng.normal(0, 100, n).astype("f4")
        given = {"x": x, "dx": np.zeros(n, "f4"), "n": np.int32(n)}
        launches.append(Launch(blocks, threads, given, {"dx": np.diff(x, prepend=x[0])}))
    return launches


def _subtract_baselines() -> list[Launch]:
    rng, launches = np.random.default_rng(3), []
    for rows, length, block in (4, 8, (8, 4)), (5, 20, (8, 4)), (70, 3, (4, 8)), (37, 999, (32, 8)):
        raw = rng.integers(-8000, 8000, (rows, length)).astype("i2")
        baseline = rng.normal(0, 100, rows).astype("f4")
        given = {"raw": raw, "baseline": baseline, "out": np.zeros(raw.shape, "f4")}
        sizes = {"rows": np.int32(rows), "length": np.int32(length)}
        grid = -(-length // block[0]), -(-rows // block[1])
        launches.append(Launch(grid, block, given | sizes, {"out": raw - baseline[:, None]}))
    return launches


EXERCISES = (
    Exercise("grids", "to_kev", _to_kev),
    Exercise("grids", "slope", _slope),
    Exercise("grids", "subtract_baselines", _subtract_baselines),
)
