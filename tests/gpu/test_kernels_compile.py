"""Without a GPU the kernels cannot run, but they can be compiled as CuPy would."""

import re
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
    *(
        ("filters/sweep/sweep.cu", MACROS | {"SAMPLE": sample, "CUSP": cusp, "EXACT": exact})
        for sample, exact in [("float", 0), ("unsigned short", 1)]
        for cusp in (0, 1)
    ),
    ("filters/fft/convolve.cu", MACROS | {"THREADS": 256, "SAMPLE": "unsigned short"}),
    *(
        (f"measurements/{file.name}", MACROS | {"SAMPLE": sample})
        for file in sorted(ROOT.glob("measurements/*.cu"))
        for sample in ("unsigned char", "long long")
    ),
    ("formats/chunks/assemble.cu", {}),
    ("formats/delta_rice/decode.cu", {"ESCAPE": 8}),
    ("formats/records/unpack.cu", {}),
    ("gpu/probe.cu", {}),
    ("analysis/spectra.cu", {"UNTRUSTED": 255, "FLAGS": "unsigned short"}),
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


#: Every build for the oldest card that the compiler serves, and each file once for a new one.
CASES = [(*build, "oldest") for build in BUILDS] + [(*b, "sm_90") for b in dict(BUILDS).items()]


def compiled(name, macros, card):
    """Return the PTX. The oldest card is a GTX 1070 under `make cuda12`, and otherwise a T4."""
    need("nvrtc", find_spec("cuda") and find_spec("cuda.bindings"), "needs the nvrtc extra")
    from cuda.bindings import nvrtc

    if card == "oldest":
        card = "sm_61" if nvrtc.nvrtcVersion()[1] == 12 else "sm_75"
    _, program = nvrtc.nvrtcCreateProgram(
        source_of(ROOT / name, macros).encode(), b"k.cu", 0, [], []
    )
    options = [b"--std=c++17", f"-arch={card}".encode()]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    said = re.sub(r"nvrtc: warning: Architectures prior.*\n", "", log.strip(b" \0").decode())
    assert (status, said) == (nvrtc.nvrtcResult.NVRTC_SUCCESS, "")
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    return ptx.decode()


@pytest.mark.parametrize(("name", "macros", "card"), CASES)
def test_it_compiles_without_a_warning(name, macros, card):
    assert ".entry" in compiled(name, macros, card)


def test_more_samples_for_each_thread_add_no_float64():
    """The loops over a thread's samples are unrolled, so float64 in them would be counted."""
    short, long = (layouts(length, np.dtype("i2"), 65536)[0] for length in (4200, 8000))
    assert long.threads == short.threads
    assert long.stretch > 1.5 * short.stretch
    few, many = (compiled("filters/sums/fused.cu", b.macros, "oldest") for b in (short, long))
    assert many.count("\n") > few.count("\n") + 200
    assert many.count(".f64") == few.count(".f64")


def test_14000_samples_take_the_fast_path_in_64_kilobytes():
    layout = layouts(14_000, np.dtype("i2"), 65536)[0]
    assert (layout.fixed_point, layout.in_shared) == (True, True)
    ptx = compiled("filters/sums/fused.cu", layout.macros, "oldest")
    arrays = re.findall(r"\.shared .*\.b8 \S+\[(\d+)\]", ptx)
    assert 0 < sum(map(int, arrays)) < 65536 - layout.block_bytes
