"""What is past a limit, or claims more than it holds, is refused before memory is taken for it."""

import io
import struct
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest

import nabviz

FUZZED = [b"N\x1d0\x0c0\x1d9\r\t", b"Record Length: 3\nBoardID: 0\nChannel: 0\n\x1c\n"]
UNDER_A_CAP = """
import resource, sys, nabviz
opened = nabviz.open
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
for path in sys.argv[1:]:
    try:
        print("opened", opened(path).samples.shape)
    except nabviz.InputError as error:
        print(error)
"""


def sparse(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def npy_header(shape):
    fields, stream = {"descr": "<i2", "fortran_order": False, "shape": shape}, io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, fields)
    return stream.getvalue()


def test_refusals_under_a_cap_of_1_gb(tmp_path):
    sparse(tmp_path / "wave0.dat", struct.pack("<6I", 24 + (1 << 31), 0, 0, 0, 0, 0), 3 << 30)
    compass = struct.pack("<HHHQHIBI", 0xCAE9, 0, 0, 0, 0, 0, 1, 1 << 30)
    sparse(tmp_path / "a.BIN", compass, 3 << 30)
    nab = struct.pack("<IIBIBBBQQi", 3, 0, 1, 0, 0, 0, 0, 0, 0, 1 << 30)
    sparse(tmp_path / "a.singl", nab, 3 << 30)
    sparse(tmp_path / "a.csv", b"1,2,3,4\n" * 20_000, 3 << 30)
    sparse(tmp_path / "a.npy", npy_header((1 << 20, 1 << 20)), 1000)
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", npy_header((1 << 20, 1 << 20)) + bytes(1000))
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root.create_dataset("a", (1 << 30, 1000), "i2", chunks=(1, 1000))[0] = 1
    causes = {
        "wave0.dat": "limit is 16,777,216",
        "a.BIN": "limit is 16,777,216",
        "a.singl": "limit is 16,777,216",
        "a.csv": "limit",
        "a.npy": "claims more",
        "a.npz": "claims more",
        "a.h5": "limit is 16,777,216",
    }
    command = [sys.executable, "-c", UNDER_A_CAP, *(tmp_path / name for name in causes)]
    lines = subprocess.check_output(command, text=True, timeout=120).splitlines()
    for line, cause in zip(lines, causes.values(), strict=True):
        assert cause in line, lines


@pytest.mark.parametrize("data", FUZZED)
def test_what_fuzzing_found(tmp_path, data):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(nabviz.InputError):
        nabviz.open(tmp_path / "a")
