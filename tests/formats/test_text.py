import io
import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nabviz
from nabviz import InputError, NabvizError, NabvizWarning
from nabviz.formats.text import cells


def pulses(count, length):
    rng, n = np.random.default_rng(count), np.arange(length)
    shape = (n > length // 3) * np.exp(-n / length)
    return np.round(rng.uniform(50, 900, (count, 1)) * shape + rng.normal(0, 1, (count, length)), 2)


WAVES = pulses(2, 40)
TIMES = np.arange(40) * 4e-9 - 2e-8


def grid(rows, before=""):
    return "".join(before + ",".join(f"{x:.6g}" for x in row) + "\n" for row in rows)


TIMED = grid(np.c_[TIMES, WAVES.T])
IN_NS = grid(np.c_[TIMES * 1e9, WAVES.T])
TDS_NOTES = ["Record Length,40", "Sample Interval,4e-09", ",", "Horizontal Units,s"] + [","] * 36
#: Text, and the sample period in it.
LAYOUTS = {
    "rows": (grid(WAVES), None),
    "columns": (grid(WAVES.T), None),
    "named columns": ("ch1,ch2\n" + grid(WAVES.T), None),
    "pandas rows": (pd.DataFrame(WAVES).to_csv(), None),
    "pandas columns": (pd.DataFrame(WAVES.T).to_csv(), None),
    "pandas rows, no index": (pd.DataFrame(WAVES).to_csv(index=False), None),
    "pandas columns, no index": (pd.DataFrame(WAVES.T).to_csv(index=False), None),
    "pandas named rows": (pd.DataFrame(WAVES, ["first", "second"]).to_csv(), None),
    "pandas times": (pd.DataFrame({"time_s": TIMES, "a": WAVES[0], "b": WAVES[1]}).to_csv(), 4),
    "pandas timed rows": (pd.DataFrame(WAVES, columns=np.arange(40) / 4).to_csv(), None),
    "no names": (TIMED, None),
    "no unit": ("time,a,b\n" + TIMED, None),
    "unit in the name": ("Time (s),CH1 (V),CH2 (V)\n" + TIMED, 4),
    "units for names, under a title": ("Run 5, detector A, cold, again\nns,mV,mV\n" + IN_NS, 4),
    "a time known by its unit": ("delay,near,far\nns,mV,mV\n" + IN_NS, 4),
    "Keysight": ("x-axis,1,2\nsecond,Volt,Volt\n" + TIMED, 4),
    "Tektronix": ("Model,MSO54\nHorizontal Units,s\nRecord Length,40\n\nTIME,CH1,CH2\n" + TIMED, 4),
    "Tektronix TDS": (
        "".join(f"{a},,{b},\n" for a, b in zip(TDS_NOTES, TIMED.split(), strict=True)),
        4,
    ),
    "Rigol": (
        "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-2e-08,4e-09\n"
        + grid(np.c_[np.arange(40), WAVES.T]),
        4,
    ),
    "PicoScope": (
        "Time,Channel A,Channel B\n(µs),(mV),(mV)\n\n" + grid(np.c_[TIMES * 1e6, WAVES.T]),
        4,
    ),
    "LeCroy": (
        "LECROYWR,1,Waveform\nSegments,2,SegmentSize,40\nSegment,TrigTime,TimeSinceSegment1\n"
        "#1,1-Jan-2020 10:00:00,0\n#2,1-Jan-2020 10:00:00,0.001\nTime,Ampl\n"
        + grid(np.c_[np.tile(TIMES, 2), WAVES.ravel()]),
        4,
    ),
}
SAVINGS = [
    lambda text: text,
    lambda text: text.replace(",", ";"),
    lambda text: text.replace(",", "\t").replace(".", ","),
    lambda text: text.replace(",", ";").replace(".", ",").upper(),
    lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    lambda text: text.replace("\n", "\n\n").replace(",", ", "),
    lambda text: text.replace("\n", ",\n") + ",,\n",
    lambda text: re.sub(r"[^,\n]+", lambda cell: f'"{cell[0].replace(".", ",")}"', text),
    lambda text: "Run 12\n\n" + text.rstrip(),
]


@pytest.fixture
def opened(tmp_path):
    def write_and_open(text, **options):
        (path := tmp_path / "w.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return nabviz.open(path, **options)

    return write_and_open


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_however_it_is_saved(opened, layout):
    text, period = LAYOUTS[layout]
    for save in SAVINGS:
        waves = opened(save(text))
        np.testing.assert_array_equal(waves.samples, WAVES, save(text))
        assert waves.sample_period == period


def test_a_real_lecroy_file(real):
    waves = nabviz.open(real / "scope_lecroy.csv")
    assert (len(waves), waves.length, waves.sample_period) == (2, 1252, 8)
    assert waves.samples[:, 0].tolist() == [-0.00271410146, -0.00259645751]
    assert waves.samples[1, -1] == -0.0028340983


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(41, 90), st.sampled_from(" ,;\t"), st.booleans())
def test_what_numpy_and_pandas_write_comes_back(opened, count, length, separator, by_pandas):
    samples = pulses(count, length)
    for written, options in (samples, {}), (samples.T, {"length": length} if count > 15 else {}):
        text = io.StringIO()
        if by_pandas:
            pd.DataFrame(written).to_csv(text, sep=separator)
        else:
            np.savetxt(text, written, delimiter=separator)
        np.testing.assert_array_equal(opened(text.getvalue(), **options).samples, samples)


def test_blocks_join_up(opened, monkeypatch):
    monkeypatch.setattr(cells, "_BLOCK", 100)
    np.testing.assert_array_equal(opened(grid(WAVES.T)).samples, WAVES)
    with pytest.raises(InputError, match="line 41 has 'x'"):
        opened(grid(WAVES.T) + "1,x\n")


def test_named_columns_become_headers(opened):
    names = ",".join(["timestamp", "channel", *(f"s{k}" for k in range(40))])
    for heading in names, "timestamp,channel,samples":
        waves = opened(f"{heading}\n" + grid(np.c_[[70, 90], [3, 5], WAVES]))
        np.testing.assert_array_equal(waves.samples, WAVES)
        assert waves.headers.channel.values.tolist() == [3, 5]
        assert waves.headers.daq_timestamp.values.tolist() == [70, 90]
    assert opened(LAYOUTS["Rigol"][0]).headers.channel.values.tolist() == [1, 2]


def test_more_names_than_columns(opened):
    names = "t," + "".join(f"s{k}," for k in range(39)) + "remark\n"
    np.testing.assert_array_equal(opened(names + grid(WAVES)).samples, WAVES[:, 1:])


def test_one_column(opened):
    whole = np.round(WAVES) + 100
    with pytest.raises(InputError, match="length="):
        opened(grid(whole.reshape(-1, 1)))
    for text in grid(whole.reshape(-1, 1)), pd.Series(whole.ravel()).to_csv(index=False):
        np.testing.assert_array_equal(opened(text, length=40).samples, whole)
    commas = grid(WAVES.reshape(-1, 1)).replace(".", ",")
    np.testing.assert_array_equal(opened(commas, length=40).samples, WAVES)
    with pytest.warns(NabvizWarning, match="only 20 of 30 samples"):
        assert len(opened(commas, length=30)) == 2


def test_a_sheet_that_could_be_read_either_way(opened):
    samples = pulses(30, 50)
    with pytest.raises(InputError, match='a row or a column.*table="columns" or length=50'):
        opened(text := grid(samples.T))
    np.testing.assert_array_equal(opened(text, table="columns").samples, samples)
    np.testing.assert_array_equal(opened(text, table="rows").samples, samples.T)
    np.testing.assert_array_equal(opened(text, length=50).samples, samples)
    assert len(opened(grid(pulses(60, 50)))) == 60


@pytest.mark.parametrize(("count", "length"), [(51, 1000), (300, 100), (200, 100)])
def test_a_pulsers_timestamps_are_not_taken_for_the_times_of_samples(opened, count, length):
    samples = pulses(count, length)
    text = grid(np.c_[500 + 100 * np.arange(count), samples])
    with pytest.raises(InputError, match=f'a row or a column.*table="rows" or length={length}'):
        opened(text)
    for choice in {"table": "rows"}, {"length": length}:
        np.testing.assert_array_equal(opened(text, **choice).samples, samples)
    np.testing.assert_array_equal(opened(text, table="columns").samples, samples.T)
    timed = grid(np.c_[500 + 100 * np.arange(length), samples.T])
    np.testing.assert_array_equal(opened(timed).samples, samples)


def test_rows_of_several_lengths(opened):
    text = grid([WAVES[0], WAVES[0, :20], WAVES[1]])
    with pytest.raises(InputError, match=r"rows@40 \(2 × 40\), rows@20 \(1 × 20\)"):
        opened(text)
    np.testing.assert_array_equal(opened(text, length=40).samples, WAVES)
    np.testing.assert_array_equal(opened(text, table="rows@20").samples, WAVES[:1, :20])


def test_a_file_cut_short(opened):
    np.savetxt(text := io.StringIO(), [*WAVES, WAVES[0]])
    for lost in 2, 3, 4, 9, 25, 26, 300:
        with pytest.warns(NabvizWarning, match="cut short.*2 waveforms"):
            np.testing.assert_array_equal(opened(text.getvalue()[:-lost]).samples, WAVES)
    with pytest.warns(NabvizWarning, match="last record"):
        np.testing.assert_array_equal(opened(LAYOUTS["LeCroy"][0][:-99]).samples, WAVES[:1])


def test_uneven_times_give_no_period(opened):
    with pytest.warns(NabvizWarning, match="not evenly"):
        waves = opened("t (s),a,b\n" + grid(np.delete(np.c_[TIMES, WAVES.T], 20, axis=0)))
    assert waves.sample_period is None


def test_an_empty_cell_flags_its_row(opened):
    samples = WAVES.copy()
    samples[1, 7] = np.nan
    waves = opened(pd.DataFrame(samples).to_csv())
    np.testing.assert_array_equal(waves.samples, samples)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# Notes\n\nRun it 3 times, then\n\n    12\n\nand stop.\n", "not a waveform file"),
        (bytes(range(256)) * 9, "not a waveform file"),
        ("bc,pixel\n" + grid(np.c_[:40, 90:50:-1]), r"\(pixel\) are not named.*length=40"),
        ("1,234;1,250;987\n1,300;999;1,001\n", "'1,234' is ambiguous"),
        ('"1,234.5","2.5"\n"1,300.5","3.5"\n', "'1,234.5' is ambiguous"),
        ("12,5\n11,25\n13,5\n", "one number or two"),
        ("oops," + grid([WAVES[0, 1:], WAVES[1]]), "line 1 has 'oops'"),
        ("oops," + grid([WAVES[0], WAVES[1, :30], WAVES[1]]), "line 1 has 'oops'"),
        ("a," * 39 + "index\n" + grid([WAVES[0], WAVES[1, :30], WAVES[1]]), "line 3 has 30"),
        ("ch1,ch2\nabout 1,2\n" + grid(WAVES.T), "line 2 has 'about 1'"),
        ("n/a\n" + grid(WAVES.reshape(-1, 1)), "line 1 has 'n/a'"),
        (grid(WAVES.T).replace("\n", ",good\n"), "line 1 has 'good'"),
        (grid(WAVES.T) + "#N/A,1\n", "line 41 has '#N/A'"),
        (grid(WAVES.T) + "1\n" + grid(WAVES.T), "line 41 has 1 cells"),
        (grid(np.ones(n) / 2 for n in range(20, 300)), "more than 256"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_refusals_name_the_cause(opened, text, message):
    with pytest.raises(InputError, match=message):
        opened(text)


def test_the_limit_on_size(tmp_path):
    with (path := tmp_path / "big.csv").open("w") as stream:
        stream.write(grid(WAVES) * 3000)
        stream.truncate(cells.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit"):
        nabviz.open(path)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_damage_gives_a_result_or_an_error_of_ours(opened, layout):
    rng, whole = np.random.default_rng(0), LAYOUTS[layout][0].encode()
    survivors = 0
    for _ in range(25):
        damaged = bytearray(whole[: rng.integers(1, 2 * len(whole))])
        for at in rng.integers(len(damaged), size=rng.integers(4)):
            damaged[at] = rng.choice(list(b'09e-.,;"#\n \t\xff'))
        with warnings.catch_warnings(), suppress(NabvizError):
            warnings.simplefilter("ignore", NabvizWarning)
            waves = opened(bytes(damaged))
            assert len(waves.samples) == len(waves.columns()["row"])
            survivors += 1
    assert survivors >= 3


@pytest.mark.parametrize("names", ["event,sample,adc", "Channel,Time,Volts", "event_id,t,v"])
def test_a_column_that_labels_waveforms_is_not_one(tmp_path, names):
    lines = [(k + 3, n, x) for k, wave in enumerate(WAVES) for n, x in enumerate(wave)]
    (path := tmp_path / "long.csv").write_text(f"{names}\n{grid(lines)}")
    np.testing.assert_allclose(np.asarray(nabviz.open(path)), WAVES)


def test_names_parted_by_commas_above_numbers_parted_by_spaces(tmp_path):
    np.savetxt(path := tmp_path / "a.txt", np.c_[TIMES, WAVES[0]], header="Time [s], Voltage [V]")
    assert nabviz.open(path).sample_period == 4


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("samples", [WAVES, np.round(WAVES).astype(int) + 900], ids=["V", "ADC"])
def test_an_unnamed_index_beside_few_rows_is_asked_about(opened, count, samples):
    text = pd.DataFrame(samples[:count]).to_csv(header=False)
    with pytest.raises(InputError, match="first column .*length=40 if so, or length=41"):
        opened(text)
    np.testing.assert_array_equal(opened(text, length=40).samples, samples[:count])
    np.testing.assert_array_equal(opened(text, length=41).samples[:, 1:], samples[:count])


@pytest.mark.parametrize("picked", [[0], [3], [1, 4, 6]])
def test_the_numbers_that_pandas_gives_columns_are_not_samples(opened, picked):
    samples = pulses(8, 40)[picked]
    frame = pd.DataFrame(samples.T, columns=picked)
    with pytest.raises(InputError, match="first row .*length=40 if so, or length=41"):
        opened(text := frame.to_csv(index=False))
    np.testing.assert_array_equal(opened(text, length=40).samples, samples)
    np.testing.assert_array_equal(opened(frame.to_csv()).samples, samples)


def test_a_first_sample_of_zero_is_a_sample(opened):
    step = np.repeat([[0, 0.5]], 20, axis=1)
    for sheet in step, step.T:
        for text in grid(sheet), pd.DataFrame(sheet).to_csv(header=False, index=False):
            np.testing.assert_array_equal(opened(text).samples, step)


def test_further_times_and_indices_are_not_waveforms(opened):
    pairs = grid(np.c_[TIMES, WAVES[0], TIMES, WAVES[1]])
    stacked = pd.DataFrame(WAVES).stack().to_csv()
    for text in pairs, "Time,CH1,Time.1,CH2\n" + pairs, grid(np.c_[:40, TIMES, WAVES.T]), stacked:
        np.testing.assert_array_equal(opened(text).samples, WAVES, text)
    later = pd.DataFrame(samples := pulses(25, 40))[5:].to_csv(header=False)
    np.testing.assert_array_equal(opened(later).samples, samples[5:])


def test_a_row_of_units_does_not_hide_the_names(opened):
    lines = [(k + 3, n, x) for k, wave in enumerate(WAVES) for n, x in enumerate(wave)]
    for units in ",,mV", "[-],[-],[ADC]":
        waves = opened(f"event,sample,adc\n{units}\n{grid(lines)}")
        np.testing.assert_array_equal(waves.samples, WAVES)


def test_numbers_of_events_and_samples_are_not_waveforms_if_the_values_are_missing(opened):
    lines = "".join(f"{k},{n},\n" for k in range(3) for n in range(40))
    with pytest.raises(InputError, match="column 'adc' is empty"):
        opened(f"event,sample,ADC\n{lines}")


@pytest.mark.parametrize("order", ["event,sample", "sample,event", "melted"])
def test_numbers_of_events_are_not_waveforms_whatever_their_name(opened, order):
    waves = pulses(3, 40)
    if order == "melted":
        read = opened(pd.DataFrame(waves.T).melt().to_csv(), length=40)
    else:
        places = dict(zip(("event", "sample"), np.indices(waves.shape).reshape(2, -1), strict=True))
        read = opened(grid(np.column_stack([*map(places.get, order.split(",")), waves.ravel()])))
    np.testing.assert_allclose(read.samples, waves)


@pytest.mark.parametrize("numbers", [[0, 1, 2], [7, 12, 12345678]])
@pytest.mark.parametrize(("order", "header"), [([0, 1], False), ([1, 0], False), ([0, 1], True)])
def test_unnamed_numbers_of_events_are_not_a_waveform(opened, numbers, order, header):
    waves = pulses(3, 40)
    frame = pd.DataFrame(dict(zip(order, [np.repeat(numbers, 40), waves.ravel()], strict=True)))
    text = frame[[0, 1]].to_csv(sep=";", header=header, index=False)
    with pytest.raises(InputError, match=f"{numbers[-1]}.*length=40 if so, or give length=120"):
        opened(text)
    np.testing.assert_allclose(opened(text, length=40).samples, waves)
    assert opened(text, length=120).samples.shape == (2, 120)


@pytest.mark.parametrize("sizes", [[40, 50, 30], [40, 80, 40], [5, 40, 35]])
@pytest.mark.parametrize("length", [None, 40])
def test_unnamed_events_of_unequal_length_are_not_cut_evenly(opened, sizes, length):
    lines = np.c_[np.repeat([0, 1, 2], sizes), pulses(1, sum(sizes))[0]]
    with pytest.raises(InputError, match="add a column of sample numbers"):
        opened(grid(lines).replace(",", ";"), length=length)


@pytest.mark.parametrize(("count", "length"), [(16, 60), (100, 60), (100, 700), (800, 700)])
@pytest.mark.parametrize("spread", [0, 100])
def test_many_unnamed_columns_are_never_taken_for_rows(opened, count, length, spread):
    rng, n = np.random.default_rng(0), np.arange(length)
    heights = rng.normal(500, spread, (count, 1))
    waves = np.round(heights * (n > length // 3) + rng.normal(0, 1, (count, length)), 2)
    with pytest.raises(InputError, match="a row or a column"):
        opened(grid(waves.T))
