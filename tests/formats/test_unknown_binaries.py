"""A binary that nabviz does not read is named or warned of, and `length=` is not advised for it."""

import struct

import numpy as np
import pytest

import nabviz
from nabviz import InputError, NabvizWarning
from tests.support.makers import mixed

ROWS = mixed(40, 500, baseline=3000, dtype="uint16")
KNOWN = {
    "LeCroy.*lecroyparser": b"#9000002350WAVEDESC" + bytes(8) + b"LECROY_2_3",
    "Tektronix.*tm_data_types": b"\x0f\x0f:WFM#003",
    "Tektronix.*isfreader": b":WFMPRE:BYT_NR 2;BIT_NR 16;ENCDG BIN;:CURVE #540000",
    "Keysight.*wavebin": b"AG10" + struct.pack("<3i", 40164, 1, 140),
    "TDMS.*npTDMS": b"TDSm" + struct.pack("<2i", 14, 4713),
    "FlashCam.*fcio": struct.pack("<i", -1000000001) + b"FlashCamV1" + bytes(54),
    "MATLAB.*loadmat": b"MATLAB 5.0 MAT-file",
}
HEADERS = {
    "a size and a counter": lambda k: struct.pack("<2I", 1008, k),
    "a counter alone": lambda k: struct.pack("<H", 70 + k),
    "a big-endian counter": lambda k: struct.pack(">I", k),
    "a mark and a clock": lambda k: struct.pack("<IQ", 0xA5A55A5A, 10**9 + 7919 * k * k),
    "a clock alone": lambda k: struct.pack("<Q", 10**6 + 7919 * k * k),
    "an odd size": lambda k: struct.pack("<BIH", 3, k, 500),
}


@pytest.mark.parametrize("cause", KNOWN)
def test_a_known_format_is_named_with_its_library(tmp_path, cause):
    (path := tmp_path / "a.bin").write_bytes(KNOWN[cause] + ROWS.tobytes())
    for options in {}, {"length": 500}:
        with pytest.raises(InputError, match=f"{cause}.*nabviz.open$"):
            nabviz.open(path, **options)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.parametrize("header", HEADERS)
def test_records_with_unknown_headers(tmp_path, header, dtype):
    records = [HEADERS[header](k) + row.astype(dtype).tobytes() for k, row in enumerate(ROWS)]
    sign = f"a header every {len(records[0]):,} bytes"
    (path := tmp_path / "a.bin").write_bytes(b"".join(records))
    with pytest.warns(NabvizWarning, match=sign):
        nabviz.open(path, length=500, dtype=dtype)
    with pytest.raises(InputError, match=sign) as caught:
        nabviz.open(path)
    assert "length=" not in str(caught.value)


def test_length_is_not_advised_after_a_header_of_text_or_for_random_bytes(tmp_path):
    noise = np.random.default_rng(0).bytes(9000)
    for stored in b"Model=DSO1;Points=20000;Units=V\n" + ROWS.tobytes(), noise:
        (path := tmp_path / "a.bin").write_bytes(stored)
        with pytest.raises(InputError) as caught:
            nabviz.open(path)
        assert "length=" not in str(caught.value)


def test_a_few_bytes_that_repeat_within_one_sample(tmp_path):
    """The fuzzer found these."""
    stored = b"\x93N\4\0\4\0\0\2$$$$$tez\4\0\4\0$$$$$$$]$$\4$$$$$\0\0\0\0$$$\t"
    (path := tmp_path / "a.bin").write_bytes(stored)
    with pytest.raises(InputError, match="not a waveform file"):
        nabviz.open(path)


def assert_is_bare(path, rows):
    rows.tofile(path)
    nabviz.open(path, length=rows.shape[1], dtype=rows.dtype)  # A warning fails the test.
    with pytest.raises(InputError, match="give length="):
        nabviz.open(path)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.parametrize("noise", [0, 0.3, 3])
@pytest.mark.parametrize("heights", [900, 30_000, -9000, np.arange(100, 140)])
def test_a_pulser_is_not_a_header(tmp_path, heights, noise, dtype):
    """Its pulses are sharp and always at one place, and they may clip or grow by one ADC each."""
    shape = np.r_[np.zeros(100), np.exp(-np.arange(400) / 4)]
    rows = 3000 + np.outer(np.broadcast_to(heights, 40), shape)
    rows += np.random.default_rng(0).normal(0, noise, rows.shape)
    assert_is_bare(tmp_path / "a.bin", rows.round().clip(0, 16383).astype(dtype))


@pytest.mark.filterwarnings("ignore:.*whole records")
@pytest.mark.parametrize(
    "name",
    [
        "compass", "drs4_cebr3.bin", "drs4_two_channels.bin", "hpge_th228.lh5", "wavedump_hpge",
        "wavedump_pair", "wavedump_sipm", "wavedump2_three_channels.bin",
    ],
)  # fmt: skip
def test_real_samples_without_their_headers_are_bare(real, tmp_path, name):
    assert_is_bare(tmp_path / "a.bin", nabviz.open(real / name)[:300].samples)
