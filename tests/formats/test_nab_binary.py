import shutil
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nabviz
from nabviz import Flag, InputError, NabvizWarning
from nabviz.formats.nab_daq import WAVE_HEADER
from tests.support.binaries import NAB_FORMATS, file_header, header, random_rows, records, write
from tests.support.makers import DATA

ROWS = np.array(random_rows("wave", [40] * 6))


@pytest.fixture
def lone_wave(tmp_path):
    """Without the `.h5` file beside it."""
    with pytest.warns(NabvizWarning, match="several event types"):
        return nabviz.open(shutil.copy(DATA / "Run1_0RIO0.wave", tmp_path))


def test_a_wave_file_equals_what_nabpy_made_of_it(lone_wave):
    waves = lone_wave
    assert (len(waves), waves.sample_period, waves.full_scale) == (11, 4, (-8192, 8191))
    for table, rows in ("singles", slice(7)), ("coincidences", slice(7, 11)):
        expected = nabviz.open(DATA / "Run1_0.h5", table=table)
        assert_array_equal(waves[rows].samples, expected.samples)
        assert set(expected.headers) ^ set(waves.headers) == {"pixel", "daq_checksum"}
        for name in set(waves.headers) - {"row"}:
            assert_array_equal(waves[rows].headers[name], expected.headers[name], err_msg=name)


def test_a_wave_file_needs_no_settings(lone_wave, device):
    result = nabviz.process(lone_wave, device=device)
    heights = np.resize([35, 100, 600, 2400, -300], 11)
    np.testing.assert_allclose(result.energy[heights > 0], heights[heights > 0], rtol=0.03, atol=12)
    assert (result.flags[heights < 0] & Flag.WRONG_POLARITY).all()


def test_the_wave_header_can_be_written_with():
    stored = np.frombuffer(header("wave", 2, ROWS[0]), WAVE_HEADER)[0]
    assert (stored["size"], stored["eventid"], stored["hit type"]) == (53, 2, 2)


@pytest.mark.parametrize("kind", NAB_FORMATS)
def test_the_sign_and_the_own_columns(tmp_path, kind):
    rows = np.array([[-8192, 8191, -1, 0]] * 2, "i2")
    waves = nabviz.open(write(tmp_path, kind, rows))
    assert_array_equal(waves.samples, rows)
    headers = waves.headers
    assert headers.daq_eventid.values.tolist() == [0, 1]
    assert kind == "lanl" or (headers.daq_req == headers.daq_timestamp + 9).all()
    assert ("daq_source" in headers) == (kind in ("nab1", "nab2"))
    if kind in ("nab0", "ca45", "lanl"):
        assert (headers.daq_board[1], headers.daq_channel[1], headers.channel[1]) == (1, 0, 8)


@pytest.mark.parametrize(("name", "format"), [("Run_1.bin", "ca45"), ("a.singl", "nab_binary")])
def test_the_name_breaks_a_tie(tmp_path, name, format):
    (path := tmp_path / name).write_bytes(bytes(8) + b"".join(records("ca45", ROWS)[1:]))
    assert nabviz.open(path).tables[0].format == format
    assert nabviz.open(path, format="Ca45").tables[0].format == "ca45"


def test_a_run_s_folder_has_the_tables_of_an_hdf5_file(tmp_path):
    write(tmp_path, "nab3", ROWS[2:4], "Run1_10.singl")
    write(tmp_path, "nab3", ROWS[:2], "Run1_9.singl")
    write(tmp_path, "nab3", ROWS[4:], "Run1_9.coinc")
    with pytest.warns(NabvizWarning, match=r"leaving out Run1_9.coinc.*coincidences \(2 × 40\)"):
        assert_array_equal(nabviz.open(tmp_path).samples, ROWS[:4])
    assert_array_equal(nabviz.open(tmp_path, table="Singles").samples, ROWS[:4])
    assert_array_equal(nabviz.open(tmp_path, table="coincidences").samples, ROWS[4:])
    assert_array_equal(nabviz.open(tmp_path / "Run1_9.coinc").samples, ROWS[4:])
    write(tmp_path, "nab3", ROWS, "Run1_9.noise")
    with pytest.raises(InputError, match="several tables.*coincidences.*baselines"):
        nabviz.open(str(tmp_path / "*.[cn]*"))


def test_empty_files_among_others_are_passed_over(tmp_path):
    write(tmp_path, "nab3", ROWS)
    write(tmp_path, "nab3", [], "Run1_0.pulsr")
    (tmp_path / "Run1_1.singl").touch()
    with pytest.warns(NabvizWarning, match="Left out 2 of the files.*Run1_0.pulsr: it is empty"):
        assert len(nabviz.open(tmp_path)) == 6


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (file_header("nab3"), "empty but for its header"),
        (struct.pack("<II", 4, 0) + bytes(99), "version 4"),
        (struct.pack("<II", 3, 2**31) + bytes(99), "claims more than the file holds"),
        (b"\3\0", "claims more than the file holds"),
        (struct.pack("<II24xi", 1, 0, -5), "no valid size"),
    ],
)
def test_what_cannot_be_opened_says_why(tmp_path, stored, message):
    (path := tmp_path / "a.singl").write_bytes(stored)
    with pytest.raises(InputError, match=message):
        nabviz.open(path)
