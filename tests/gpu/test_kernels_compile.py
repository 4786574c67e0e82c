"""Without a GPU the kernels cannot run, but they can be compiled as CuPy would."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import nabviz
from nabviz.course.lessons import LESSONS
from nabviz.filters.sums.layout import MACROS, layouts
from nabviz.gpu.sources import source_of
from nabviz.primitives.builds import compact_macros, scan_macros, sort_macros
from tests.conftest import need

ROOT = Path(nabviz.__file__).parent
BUILDS = [
    *(
        ("filters/sums/fused.cu", layout.macros)
        for length, dtype in [(7000, "i2"), (900, "u1"), (100_000, "f4"), (2500, "u8")]
        for layout in layouts(length, np.dtype(dtype), 65536)
    ),
    ("filters/sums/pack.cu", MACROS),
    *(("filters/sweep/sweep.cu", MACROS | {"SAMPLE": "short", "CUSP": cusp}) for cusp in (0, 1)),
    ("filters/fft/convolve.cu", MACROS | {"THREADS": 256, "SAMPLE": "short"}),
    *(
        (f"measurements/{file.name}", MACROS | {"SAMPLE": "short"})
        for file in sorted(ROOT.glob("measurements/*.cu"))
    ),
    ("formats/chunks/assemble.cu", {}),
    ("formats/delta_rice/decode.cu", {"ESCAPE": 8}),
    ("formats/records/unpack.cu", {}),
    ("gpu/probe.cu", {}),
    ("course/hold.cu", {}),
    *(("primitives/scan.cu", scan_macros(np.dtype(dtype))) for dtype in ("i4", "f4", "u8")),
    ("primitives/compact.cu", compact_macros(np.dtype("f8"))),
    ("primitives/radix_sort.cu", sort_macros(np.dtype("f4"), np.dtype("i8"))),
    ("primitives/radix_sort.cu", sort_macros(np.dtype("i8"), None)),
    *(
        build
        for name in LESSONS
        for build in import_module(f"tests.course.test_lesson_{name}").BUILDS
    ),
    *import_module("tests.fourier.test_sparse_fft").BUILDS,
    *import_module("tests.fourier.test_fft3d").BUILDS,
]


def test_every_kernel_file_is_listed():
    assert {ROOT / name for name, _ in BUILDS} == set(ROOT.rglob("*.cu"))


#: Every build for the oldest card that CUDA 13 serves, and each file once for a new one.
CASES = [(*build, "sm_75") for build in BUILDS] + [(*b, "sm_90") for b in dict(BUILDS).items()]


@pytest.mark.parametrize(("name", "macros", "card"), CASES)
def test_it_compiles_without_a_warning(name, macros, card):
    need("nvrtc", find_spec("cuda") and find_spec("cuda.bindings"), "needs the nvrtc extra")
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(
        source_of(ROOT / name, macros).encode(), b"k.cu", 0, [], []
    )
    (status,) = nvrtc.nvrtcCompileProgram(program, 2, [b"--std=c++17", f"-arch={card}".encode()])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (status, log.strip(b" \0").decode()) == (nvrtc.nvrtcResult.NVRTC_SUCCESS, "")
