"""Oscilloscopes' CSV files: empty columns, notes, a time for each channel, and rounded times."""

import re

import numpy as np
import pytest

import nabviz
from nabviz import InputError, NabvizWarning
from nabviz.formats.text import cells

LENGTH = 60
RNG = np.random.default_rng(0)
WAVES = np.round(RNG.normal(0, 0.01, (2, LENGTH)) + (np.arange(LENGTH) > 20) * 0.3, 4)
TIMES = (np.arange(LENGTH) - 10) * 8e-10
A, B, T, LATER = ([f"{x:.6g}" for x in values] for values in (*WAVES, TIMES, TIMES + 6.1e-10))
KEYS = ["Record Length", "Sample Interval", "Trigger Point", "", "Source", "Horizontal Units"]
VALUES = [str(LENGTH), "8e-10", "10", "", "CH1", "s"]
NOTES = KEYS, VALUES, []
DPO_NOTES = KEYS[:2], VALUES[:2], ["Points", "s"]


def sheet(*columns, above=""):
    """Write columns side by side. Those that are too short end in empty cells."""
    height = max(map(len, columns))
    padded = ([*column, *[""] * (height - len(column))] for column in columns)
    return above + "".join(",".join(row) + "\n" for row in zip(*padded, strict=True))


#: Text, and the sample period in it.
SCOPES = {
    "empty first": (sheet([], T, A, B, above=",Time (s),CH1,CH2\n"), 0.8),
    "empty first, no names": (sheet([], [], T, A, B), None),
    "empty after the time": (sheet(T, [], A, B, above="Time (s),,CH1,CH2\n"), 0.8),
    "empty between, no names": (sheet(T, A, [], [], B), None),
    "empty between, no time": (sheet(A, [], B), None),
    "empty last": (sheet(T, A, B, [], above="Time (s),CH1,CH2,CH3\n"), 0.8),
    "empty last, no time": (sheet(A, B, [], above="CH1,CH2,CH3\n"), None),
    "Keysight, channels off": (
        sheet(T, [], A, B, [], above="x-axis,1,2,3,4\nsecond,Volt,Volt,Volt,Volt\n"),
        0.8,
    ),
    "Keysight, times with no samples": (
        sheet(
            ["-8.8e-09", *T, "4e-08"], ["", *A], ["", *B], above="x-axis,1,2\nsecond,Volt,Volt\n"
        ),
        0.8,
    ),
    "Tektronix MSO": (
        sheet(T, A, [], LATER, B, above="Horizontal Units,s\n\nTIME,CH1,,TIME,REF1\n"),
        0.8,
    ),
    "the time last, no names": (sheet(A, B, [], T), None),
    "a time is missing, no names": (sheet([*T[:9], "", *T[10:]], A, B), None),
    "a time for each, no names": (sheet(T, A, LATER, B), None),
    "a time for each, in two units": (
        sheet(T, A, [f"{t * 1e9:.1f}" for t in TIMES], B, above="t (s),CH1,t (ns),CH2\n"),
        0.8,
    ),
    "Tektronix TDS": (sheet(*NOTES, T, A, [], *NOTES, T, B, []), 0.8),
    "Tektronix DPO": (sheet(*DPO_NOTES, T, A, *DPO_NOTES, LATER, B), 0.8),
    "notes on the right": (sheet(T, A, B, [], KEYS, VALUES), 0.8),
    "notes on the right of names": (
        sheet(["Time (s)", *T], ["CH1", *A], ["CH2", *B], [], KEYS, VALUES),
        0.8,
    ),
    "Siglent": (
        sheet(*NOTES, ["Source", "Second", *T], ["CH1", "Volt", *A], ["CH2", "Volt", *B]),
        0.8,
    ),
    "Siglent, notes above": (
        sheet(T, A, B, above="Record Length,Analog:60\nSource,CH1,CH2\nSecond,Value,Value\n"),
        0.8,
    ),
    "Rigol, a channel off": (
        sheet(
            list(map(str, range(LENGTH))),
            A,
            [],
            B,
            [],
            above="X,CH1,CH2,CH3,Start,Increment,\nSequence,Volt,Volt,Volt,-8e-09,8e-10\n",
        ),
        0.8,
    ),
    "Rigol, no times": (sheet(A, B, [], [], above="CH1V,CH2V,t0 =-8e-09, tInc = 8e-10,\n"), 0.8),
    "Rohde & Schwarz": (sheet(T, A, B, above="in s,C1 in V,C2 in V\n"), 0.8),
    "PicoScope, a channel off": (
        sheet(T, A, [], B, above="Time,Channel A,Channel B,Channel C\n(s),(V),(V),(V)\n\n"),
        0.8,
    ),
}
SAVINGS = [
    lambda text: text,
    lambda text: re.sub(r",+\n", "\n", text) if "x-axis,1,2\n" not in text else text,
    lambda text: text.replace("\n", ",,\r\n"),
    lambda text: text.replace(",", ";").replace(".", ","),
    lambda text: text.replace(",", "\t"),
    lambda text: text.replace(",", ", "),
    lambda text: re.sub(r"[^,\n]+", lambda cell: f'"{cell[0].replace(".", ",")}"', text),
]


@pytest.fixture
def opened(tmp_path):
    def write_and_open(text, **options):
        (path := tmp_path / "scope.csv").write_bytes(text.encode())
        return nabviz.open(path, **options)

    return write_and_open


@pytest.mark.parametrize("scope", SCOPES)
def test_only_the_channels_are_waveforms(opened, scope):
    text, period = SCOPES[scope]
    for save in SAVINGS:
        waves = opened(save(text))
        np.testing.assert_array_equal(waves.samples, WAVES, save(text)[:300])
        assert waves.sample_period == period


@pytest.mark.parametrize(
    ("scope", "channels"),
    [("Rigol, a channel off", [1, 3]), ("Rigol, no times", [1, 2]), ("Siglent", [1, 2])],
)
def test_channels_keep_their_numbers_and_unit(opened, scope, channels):
    waves = opened(SCOPES[scope][0])
    assert (waves.headers.channel.values.tolist(), waves.unit) == (channels, "V")


def test_a_real_tektronix_file(real):
    waves = nabviz.open(path := real / "scope_tektronix.csv")
    expected = np.loadtxt(path, delimiter=",", skiprows=15, usecols=(1, 2, 5, 8)).T
    np.testing.assert_array_equal(waves.samples, expected)
    assert (waves.length, waves.sample_period, waves.unit) == (5000, 0.8, "V")


@pytest.mark.parametrize("above", ["TIME,CH1,,TIME,REF1\n", ""])
@pytest.mark.parametrize(("size", "stretch"), [(LENGTH, 2), (40, 1)])
@pytest.mark.parametrize("is_first", [False, True])
def test_channels_of_other_lengths_or_periods_are_other_tables(
    opened, above, size, stretch, is_first
):
    usual, odd = (T, A), ([f"{t * stretch:.6g}" for t in TIMES[:size]], B[:size])
    left, right = (odd, usual) if is_first else (usual, odd)
    text = sheet(*left, [], *right, above="Horizontal Units,s\n" + above)
    with pytest.raises(InputError, match="columns@60x0.8ns"):
        opened(text)
    np.testing.assert_array_equal(opened(text, table="columns@60x0.8ns").samples, WAVES[:1])
    other = opened(text, table=f"columns@{size}x{0.8 * stretch:g}ns")
    np.testing.assert_array_equal(other.samples, WAVES[1:, :size])


@pytest.mark.parametrize("above", ["", "Time (s),CH1\n"])
@pytest.mark.parametrize("segments", [1, 2])
@pytest.mark.parametrize(
    ("form", "period", "start"),
    [(".9f", 0.4, -20), (".9f", 0.3125, 0), (".9f", 3.2, 0), (".2e", 0.8, -90), (".4e", 0.2, 1e5)],
)
def test_rounded_times(opened, above, segments, form, period, start):
    samples = np.round(np.random.default_rng(1).normal(0, 1, (segments, 1000)), 3)
    times = [f"{t:{form}}" for t in (start + period * np.arange(1000)) * 1e-9] * segments
    waves = opened(sheet(times, list(map(str, samples.ravel())), above=above))
    np.testing.assert_array_equal(waves.samples, samples)
    assert waves.sample_period == (period if above else None)


def test_times_rounded_to_whole_numbers(opened):
    times = [f"{0.4 * k:.0f}" for k in range(LENGTH)]
    np.testing.assert_array_equal(opened(sheet(times, A, B)).samples, WAVES)


@pytest.mark.parametrize("lost", [[30], range(20, 30)])
def test_lost_lines_are_not_taken_for_rounding(opened, lost):
    step = 1 if len(lost) == 1 else 0.4
    columns = [f"{step * k:.0f}" for k in range(LENGTH)], A
    text = sheet(*(np.delete(column, lost) for column in columns), above="t (ns),CH1\n")
    with pytest.warns(NabvizWarning, match="not evenly"):
        assert opened(text).sample_period is None


def test_a_noiseless_pulse_is_not_a_time(opened):
    n = np.arange(LENGTH)
    for pulse in np.clip(n - 20, 0, 10) / 20, np.round(1 - np.exp(-n / 5), 2), (n > 30) / 2:
        waves = opened(sheet(list(map(str, pulse)), A))
        np.testing.assert_array_equal(waves.samples, [pulse, WAVES[0]])


def test_a_column_that_starts_late_is_kept(opened, monkeypatch):
    monkeypatch.setattr(cells, "_TOP_LINES", 20)
    waves = opened(sheet(T, [""] * 30 + A[30:], B, above="Time (s),CH1,CH2\n"))
    np.testing.assert_array_equal(waves.samples[0], np.r_[[np.nan] * 30, WAVES[0, 30:]])


def test_a_sample_that_every_row_lacks_stays_in_its_place(opened):
    rows = [[*A[:7], "", *A[8:]]] * 20
    waves = opened("".join(",".join(row) + "\n" for row in rows), length=LENGTH)
    assert np.isnan(waves.samples).nonzero()[1].tolist() == [7] * 20


def test_a_separator_within_a_note_does_not_cost_its_line(opened):
    text = sheet(['"Run 5, cold"', *KEYS], ["", *VALUES], [], T, A, B)
    np.testing.assert_array_equal(opened(text).samples, WAVES)


def test_one_column_before_empty_ones(opened):
    waves = opened(sheet(A, [], [], above="CH1V,t0 =-2.000000e-03, tInc = 4.000000e-07,\n"))
    np.testing.assert_array_equal(waves.samples, WAVES[:1])
    assert waves.sample_period == 400
    with pytest.raises(InputError, match="'ch1' is empty, so it has times but no samples"):
        opened(sheet(T, [], [], above="Time (s),CH1,CH2\n"))


def test_a_word_among_the_samples_is_not_a_note(opened):
    with pytest.raises(InputError, match="line 4 has 'over'"):
        opened(sheet(T, A, [], [*B[:3], "over", *B[4:]]))
