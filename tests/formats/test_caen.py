import math
import re
from contextlib import nullcontext, suppress

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nabviz
from nabviz import Flag, InputError, NabvizError, NabvizWarning, SettingsError
from nabviz.formats.opening import open_quietly
from tests.support.binaries import (
    channel_of,
    compass_csv,
    compass_settings,
    file_header,
    header,
    wavedump_ascii,
    write,
)
from tests.support.makers import mixed, noisy, record

ROWS = mixed(5, 60, dtype="u2", baseline=2000)
EVENTS = np.arange(5)
TYPOS = '\0\n\r";,:.-ex9é'


def saved(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    ("kind", "present"),
    [*(("compass2", p) for p in range(8, 16)), *(("compass1", p) for p in (9, 10, 11, 13, 15))],
)
def test_compass_s_optional_fields(tmp_path, kind, present):
    waves = nabviz.open(write(tmp_path, kind, ROWS, present=present))
    assert_array_equal(waves.samples, ROWS)
    assert waves.sample_period is None
    columns = waves.columns()
    expected = {"energy": 100 + EVENTS, "calib_energy": EVENTS / 4, "energyshort": [7] * 5}
    for bit, (name, values) in enumerate(expected.items()):
        assert_array_equal(columns.get(f"daq_{name}"), values if present >> bit & 1 else None)
    assert (columns["daq_flags"] == 0x4000).all()


def test_list_mode_says_so(tmp_path):
    for path in (
        write(tmp_path, "compass2", ROWS[:, :0], "a.BIN", present=5),
        write(tmp_path, "compass2", ROWS[:, :0], "b.BIN"),
        write(tmp_path, "compass1", ROWS[:, :0], "c.bin"),
        saved(tmp_path / "d.csv", "BOARD;CHANNEL;TIMETAG;ENERGY;FLAGS\n0;0;5;7;0x0\n"),
        saved(tmp_path / "e.csv", compass_csv(ROWS[:, :0])),
    ):
        with pytest.raises(InputError, match="list mode"):
            nabviz.open(path)


def test_a_run_s_folder_gives_the_data_and_the_period(tmp_path):
    compass_settings(tmp_path, 4000, 4000)
    (tmp_path / "run_info.txt").write_text("Start time")
    for name, rows in ("FILTERED", ROWS[:2]), ("RAW", ROWS):
        (tmp_path / name).mkdir()
        write(tmp_path / name, "compass2", rows)
        for source in tmp_path, tmp_path / name:
            assert (len(waves := nabviz.open(source)), waves.sample_period) == (len(rows), 4)
    assert nabviz.open(tmp_path, sample_period="8 ns").sample_period == 8
    (tmp_path / "settings.xml").write_text("<configuration><board>")
    with pytest.warns(NabvizWarning, match="period is not taken from .*settings.xml"):
        assert nabviz.open(tmp_path).sample_period is None


@pytest.mark.parametrize("form", ["binary", "csv"])
def test_boards_with_other_periods_give_a_table_each(tmp_path, form):
    boards, path = [0, 1, 1, 0, 2], tmp_path / "data"
    compass_settings(tmp_path, 2000, 10_000)
    stored = [header("compass2", k, r, board=boards[k]) + r.tobytes() for k, r in enumerate(ROWS)]
    binary = file_header("compass2") + b"".join(stored)
    path.write_bytes(binary if form == "binary" else compass_csv(ROWS, boards).encode())
    with pytest.raises(InputError, match=r"several tables.*2ns \(2 × 60\), 10ns"):
        nabviz.open(path)
    for table, period, rows in ("2 ns", 2, [0, 3]), ("10ns", 10, [1, 2]), ("unknown", None, [4]):
        waves = nabviz.open(path, table=table)
        assert waves.sample_period == period
        assert_array_equal(waves.samples, ROWS[rows])
        assert_array_equal(waves.columns()["channel"], channel_of(EVENTS[rows]))


def quoted(text):
    return re.sub(r"[^;\n]+", r'"\g<0>"', text)


RESAVED = {
    "as written": str,
    "commas": lambda text: text.replace(";", ","),
    "tabs": lambda text: text.replace(";", "\t"),
    "spaced": lambda text: text.replace(";", "; "),
    "decimal commas": lambda text: text.replace(".", ","),
    "quoted": lambda text: quoted(text).replace(".", ",").replace(";", ","),
    "padded": lambda text: text.replace("\n", ";;;\n"),
    "lower case": str.lower,
    "upper case": str.upper,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank rows": lambda text: text.replace("\n", "\n\n;;\n"),
    "title": lambda text: "Run 5: Co-60, channel 0\n\n" + text,
    "no last line end": str.rstrip,
}


@pytest.mark.parametrize("change", RESAVED)
def test_compass_csv_equals_the_binary(tmp_path, change):
    waves = nabviz.open(saved(tmp_path / "a.csv", RESAVED[change](compass_csv(ROWS))))
    binary = nabviz.open(write(tmp_path, "compass2", ROWS, present=15))
    assert_array_equal(waves.samples, ROWS, strict=True)
    assert waves.headers.equals(binary.headers)


@pytest.mark.parametrize("change", RESAVED)
@pytest.mark.parametrize("rows", [ROWS, ROWS.astype("f4") / 8], ids=["whole", "x742"])
def test_wavedump_ascii_equals_the_binary(tmp_path, change, rows):
    waves = nabviz.open(saved(tmp_path / "a.txt", RESAVED[change](wavedump_ascii(rows))))
    binary = nabviz.open(write(tmp_path, "wavedump", rows), dtype=rows.dtype)
    assert_array_equal(waves.samples, rows, strict=True)
    assert waves.headers.drop_vars("daq_dc_offset").equals(binary.headers)
    path = saved(tmp_path / "wave3.txt", RESAVED[change](wavedump_ascii(rows, headers=False)))
    assert_array_equal(nabviz.open(path, length=60).samples, rows, strict=True)


TEXTS = {
    "a.csv": (compass_csv, {}),
    "a.txt": (wavedump_ascii, {}),
    "wave0.txt": (lambda rows: wavedump_ascii(rows, headers=False), {"length": 12}),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_cut_anywhere_gives_its_whole_records(tmp_path, name):
    (make, options), rows = TEXTS[name], ROWS[:3, :12]
    text = make(rows)
    for cut in range(len(make(rows[:2])) + 1, len(text) - 1):
        with pytest.warns(NabvizWarning, match="2 whole records"):
            waves = nabviz.open(saved(tmp_path / name, text[:cut]), **options)
        assert_array_equal(waves.samples, rows[:2])


@pytest.mark.parametrize("name", TEXTS)
def test_a_mistyped_character_is_refused_or_spoils_little(tmp_path, name):
    (make, options), rows = TEXTS[name], ROWS[:3, :12]
    rng, whole, survivors = np.random.default_rng(0), make(rows), 0
    for _ in range(100):
        place, character = rng.integers(len(whole)), TYPOS[rng.integers(len(TYPOS))]
        path = saved(tmp_path / name, whole[:place] + character + whole[place + 1 :])
        with suppress(NabvizError):
            waves = open_quietly(path, **options)
            assert len(waves.samples) == len(waves.columns()["row"])
            if not waves.cautions:
                assert waves.samples.shape == rows.shape
                assert np.count_nonzero(waves.samples != rows) <= 1
                survivors += 1
    assert 10 <= survivors <= 90


@pytest.mark.parametrize("name", TEXTS)
@given(edits=st.lists(st.tuples(st.integers(0, 999), st.sampled_from(TYPOS)), max_size=4))
@example(edits=[])
def test_mistyped_text_is_survived(tmp_path, name, edits):
    make, options = TEXTS[name]
    text = list(make(ROWS[:3, :12]))
    for place, character in edits:
        text[place % len(text)] = character
    with suppress(NabvizError) if edits else nullcontext():
        waves = open_quietly(saved(tmp_path / name, "".join(text)), **options)
        assert len(waves.samples) == len(waves.columns()["row"])


@pytest.mark.parametrize("typo", ["Recxrd Length:", "Record Length;"])
def test_a_first_record_with_no_length_is_not_dropped_silently(tmp_path, typo):
    text = wavedump_ascii(ROWS[:3, :12]).replace("Record Length:", typo, 1)
    with pytest.warns(NabvizWarning, match="2 whole records.*record 1 has no Record Length"):
        waves = nabviz.open(saved(tmp_path / "a.txt", text))
    assert_array_equal(waves.samples, ROWS[1:3, :12])


def test_remarks_and_grouped_digits_in_compass_csv(tmp_path):
    text = (
        "Board;Channel;TimeTag;Samples\n# Co-60, 5 cm\nBefore lunch;;\n0;3;1.296.664.000;7;8,0;9\n"
    )
    waves = nabviz.open(saved(tmp_path / "a.csv", text))
    assert (waves.samples.tolist(), waves.headers.timestamp[0]) == ([[7, 8, 9]], 1_296_664)


@pytest.mark.parametrize("make", [compass_csv, wavedump_ascii])
def test_text_with_several_lengths(tmp_path, make):
    path = saved(tmp_path / "a.txt", make([ROWS[0], ROWS[1, :30], ROWS[2]]))
    with pytest.raises(InputError, match=r"table= from 60 \(2 × 60\), 30"):
        nabviz.open(path)
    assert_array_equal(nabviz.open(path, table="60").samples, ROWS[[0, 2]])


@pytest.mark.parametrize(
    ("cell", "message"),
    [("#N/A", "not a number"), ("2,045", "ambiguous"), ("70000", "16-bit"), ("", "not a number")],
)
def test_a_bad_cell_is_named(tmp_path, cell, message):
    with pytest.raises(InputError, match=f"line 3: .*{message}"):
        nabviz.open(saved(tmp_path / "a.csv", compass_csv([[1, 2, 3], [4, cell, 6]])))


@pytest.mark.parametrize("headers", [True, False])
@pytest.mark.parametrize(("dtype", "length"), [("uint8", 300), ("uint8", 301), ("float32", 300)])
def test_other_sample_types_are_asked_for(tmp_path, headers, dtype, length):
    rows = noisy(np.full((4, length), 120), dtype=dtype)
    path, options = write(tmp_path, "wavedump", rows), {}
    if not headers:
        rows.tofile(path)
        options = {"length": length}
    with pytest.raises(InputError, match=f'dtype="{dtype}"'):
        nabviz.open(path, **options)
    assert_array_equal(nabviz.open(path, dtype=dtype, **options).samples, rows, strict=True)


@pytest.mark.parametrize("baseline", [0, 5, 30, 257, 1000, 8000, 17_400, 40_000])
@pytest.mark.parametrize("name", ["wave0.dat", "scope.raw"])
def test_bare_samples_need_only_their_length(tmp_path, name, baseline):
    rows = (mixed(30, 1000, baseline=0).astype(int) + baseline).clip(0).astype("u2")
    rows.tofile(path := tmp_path / name)
    with pytest.raises(InputError, match="length="):
        nabviz.open(path)
    waves = nabviz.open(path, length=1000)
    assert_array_equal(waves.samples, rows)
    assert_array_equal(eval(waves.as_python()).samples, rows)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "i4"])
@pytest.mark.parametrize("baseline", [0, 1, 3, 30, 60, 200])
def test_small_samples_are_not_taken_for_headers(tmp_path, dtype, baseline):
    for sigma in 0, 0.4, 2:
        rows = noisy(np.full((40, 1000), baseline), sigma).clip(0).astype(dtype)
        rows.tofile(path := tmp_path / "a.bin")
        assert_array_equal(nabviz.open(path, length=1000, dtype=dtype).samples, rows)


def test_bare_samples_of_any_type(tmp_path):
    ROWS.astype(">i4").tofile(path := tmp_path / "a.bin")
    assert_array_equal(eval(nabviz.open(path, length=60, dtype=">i4").as_python()).samples, ROWS)
    with pytest.warns(NabvizWarning, match="4 whole records"):
        nabviz.open(path, length=70, dtype=">i4")
    with pytest.raises(SettingsError, match="Unknown dtype"):
        nabviz.open(path, length=60, dtype=object)


@pytest.mark.parametrize("suffix", ["dat", "txt"])
def test_a_folder_s_channels_open_together(tmp_path, suffix):
    (tmp_path / "WaveDumpConfig.txt").write_text("RECORD_LENGTH 60\n")
    for channel, rows in (10, ROWS[2:]), (1, ROWS[:2]):
        stored = rows.tobytes() if suffix == "dat" else wavedump_ascii(rows, False).encode()
        (tmp_path / f"wave{channel}.{suffix}").write_bytes(stored)
    with pytest.raises(InputError, match="length="):
        nabviz.open(tmp_path)
    waves = nabviz.open(tmp_path, length=60)
    assert_array_equal(waves.samples, ROWS)
    assert waves.headers.channel.values.tolist() == [1, 1, 10, 10, 10]


def test_a_square_pulse_has_no_decay():
    square = 2000 + 800 * (abs(np.arange(1000) - 250) < 130)
    assert nabviz.suggest(noisy([square] * 30)).decay == math.inf


def test_real_compass(real, device):
    waves = nabviz.open(real / "compass")
    assert (len(waves), waves.length, waves.sample_period) == (102, 1000, 2)
    result = nabviz.process(waves, device=device)
    pulser = result.channel.values == 0
    assert pulser.sum() == 51
    assert_allclose(result.energy[pulser], 770, rtol=0.01)
    assert_array_equal(result.flags, np.where(pulser, 0, Flag.NO_PULSE))


def test_real_compass_csv(real, device):
    waves = nabviz.open(real / "compass_co60.csv")
    assert (len(waves), waves.length, waves.sample_period) == (2, 368, None)
    result = nabviz.process(waves, device=device)
    assert result.polarity == "negative"
    gains = result.energy.values / result.daq_energy.values
    assert gains[0] == pytest.approx(gains[1], rel=0.03)


def test_real_wavedump_sipm(real, device):
    with pytest.warns(NabvizWarning, match="293 whole records"):
        waves = nabviz.open(real / "wavedump_sipm", sample_period="1 ns")
    assert (len(waves), waves.length, waves.sample_period) == (293, 406, 1)
    result = nabviz.process(waves, device=device)
    assert result.pulse_count.min() == 1 < result.pulse_count.max()
    assert np.corrcoef(result.energy, np.ptp(waves.samples, axis=1))[0, 1] > 0.7


def test_real_wavedump_hpge(real, device):
    waves = nabviz.open(real / "wavedump_hpge", sample_period="4 ns")
    assert (len(waves), waves.length) == (8, 10_000)
    result = nabviz.process(waves, device=device)
    assert (result.decay, result.flags.values.any()) == (math.inf, False)
    assert_allclose(result.energy, 252, atol=1.5)


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64", "float64"])
def test_bare_samples_of_another_type_are_not_read_as_uint16(tmp_path, dtype):
    samples = np.random.default_rng(0).normal(0, 9, (3, 200)).astype(dtype)
    samples.tofile(path := tmp_path / "samples.bin")
    with pytest.raises(InputError, match=f'dtype="{dtype}"'):
        nabviz.open(path, length=200)
    assert_array_equal(np.asarray(nabviz.open(path, length=200, dtype=dtype)), samples)


def test_signed_samples_with_tall_pulses_are_not_read_as_uint16(tmp_path):
    samples = noisy([record((1200, height)) for height in (30_000, 500, 20_000)])
    samples.tofile(path := tmp_path / "w.bin")
    with pytest.raises(InputError, match="int16"):
        nabviz.open(path, length=2500)
