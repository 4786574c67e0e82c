"""Takes every kernel down each of its paths, for compute-sanitizer. See CONTRIBUTING.md."""

import itertools
import sys
import tempfile
import threading
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np

import nabviz
from nabviz.analysis import resolution_map
from nabviz.analysis.calibration.calibration import scaled_where_held
from nabviz.analysis.spectra import histogram
from nabviz.course.lessons import LESSONS
from nabviz.measurements import Charge, TemplateFit
from nabviz.pipeline.preview import Preview
from nabviz.primitives import compact, radix_sort, scan
from tests.measurements.test_measurements import ALL
from tests.measurements.test_template_fit import edge, template_of
from tests.support.makers import DATA, SETTINGS, known_calibration, mixed, noisy, record, write_rice


def windows(batch):
    traces = batch.raw.astype(float), batch.signal, batch.corrected
    return sum(batch.window(trace, -20, 90).sum(axis=1) for trace in traces)


MEASUREMENTS = ALL | {
    "fixed": Charge(-100, 900, at=200),  # It ends one sample before the shortest record does.
    "windows": windows,
    "fit": TemplateFit(template_of(edge, [9] + [0] * 100), stretch=True),
}


def pipeline():
    warnings.simplefilter("ignore", nabviz.NabvizWarning)
    for length, dtype in (2500, "i2"), (7000, "i2"), (1001, "f4"), (40_001, "i2"):
        edges = [record((length - 2, 3000), length=length), record((900, -500), length=length)]
        crowded = record(*((n, 200) for n in range(200, length, 9)), length=length, decay=20)
        clipped = noisy(record((900, 9000), length=length), dtype=dtype).clip(max=5000)
        samples = np.concatenate(
            [mixed(3, length, dtype=dtype), noisy([*edges, crowded], dtype=dtype), clipped]
        )
        if dtype == "f4":
            samples[0, 5] = np.nan
        for changes in (
            {},
            {"filter": "double_trapezoid", "pickoff": "fixed", "pedestal": 10},
            {"rise": length // 2, "flat_top": 0, "trigger_rise": 1, "trigger_flat_top": 0},
            {"filter": "cusp"},
            {"filter": "cusp", "pickoff": "fixed", "rise": length // 2, "flat_top": 0},
            {"filter": "fir", "kernel": [1, 0, -1]},
            {"wake": [0.2, 0.1], "min_step": 0.3, "max_tilt": 5, "measurements": MEASUREMENTS},
            {
                "min_step": 0.3,
                "trigger_rise": 1,
                "trigger_flat_top": 0,
                "measurements": MEASUREMENTS,
            },
        ):
            assert nabviz.shape(samples, SETTINGS.replace(**changes), device="cuda").complete
        for name in "trapezoid", "double_trapezoid", "cusp":
            lines = noisy(
                [record((at, 500), length=length) for at in [200, 900, length - 80] * 7],
                dtype=dtype,
            )
            grid = [1, 50, length // 2, length], [0, 30]
            small = SETTINGS.replace(
                filter=name, rise=20, flat_top=10, baseline_length=100, trigger_rise=10
            )
            assert resolution_map(lines, small, (400, 600), *grid, device="cuda").events > 10

    waves = nabviz.simulate("source", 300, length=2500)
    preview, gains = (
        Preview(waves, "cuda"),
        dict.fromkeys(sorted(waves.headers.channel.values[:3].tolist()), 0.3),
    )
    for _ in "loading", "loaded":
        *_, found = preview.energies(nabviz.suggest(waves), threading.Event())
        kev = scaled_where_held(found.energy, known_calibration(gains), found.channels)
        assert histogram(kev, found.flags, (0, 2000), 400).counts.any()

    short = SETTINGS.replace(rise=2, flat_top=1, trigger_rise=2, trigger_flat_top=1)
    for path in (DATA / "delta_rice").glob("*.h5"):
        assert nabviz.process(path, short, device="cuda", batch_size=3, streams=2).complete
    rng = np.random.default_rng(0)

    def spoil(k, stored):
        stored = np.frombuffer(stored, "u1").copy()
        stored[rng.integers(len(stored) if k % 2 else 16, size=3)] = rng.integers(256, size=3)
        return stored[: len(stored) - 4 * (k % 5 == 0)].tobytes()

    with tempfile.TemporaryDirectory() as folder:
        for checksum in False, True:
            path = Path(folder) / "a.h5"
            write_rice(path, mixed(120, 301), (2, 301), checksum=checksum, edit=spoil)
            assert (nabviz.process(path, short, device="cuda").flags & 1).any()
    for name in "records", "tiles", "fuzzed_chunks":
        import_module(f"tests.formats.test_{name}").sanitize()


def primitives():
    import cupy

    rng = np.random.default_rng(0)
    for dtype, count in itertools.product(("i4", "f4", "f8"), (1, 33, 26_001)):
        host = rng.integers(-99, 99, count).astype(dtype)
        a = cupy.asarray(host)
        assert (scan(a).get() == np.cumsum(host)).all()
        assert (compact(a, a > 0).get() == host[host > 0]).all()
        order = radix_sort(a, cupy.arange(count))[1]
        assert (order.get() == np.argsort(host, stable=True)).all()


def lessons():
    for name in LESSONS:
        import_module(f"tests.course.test_lesson_{name}").sanitize()


def fourier():
    import_module("tests.fourier.test_sparse_fft").sanitize()


def main(*names):
    import cupy

    cupy.cuda.set_allocator(None)  # CuPy's pool would hide an overrun inside its own blocks.
    for part in pipeline, primitives, lessons, fourier:
        if part.__name__ in names or not names:
            part()
            print(f"Every kernel of the {part.__name__} has run.")


if __name__ == "__main__":
    main(*sys.argv[1:])
