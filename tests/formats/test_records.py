"""What holds for every format that is records end to end."""

import os
import tempfile
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import nabviz
from nabviz import Flag, InputError, NabvizError, NabvizWarning
from nabviz.formats.opening import open_quietly
from tests.support.binaries import FILES, channel_of, random_rows, records, ticks_of, write
from tests.support.makers import SETTINGS, assert_same, mixed

every_kind = pytest.mark.parametrize("kind", FILES)
few = settings(max_examples=20)
SHORT = SETTINGS.replace(rise=20, flat_top=5, trigger_rise=8, trigger_flat_top=2)


@every_kind
@few
@given(
    lengths=st.lists(st.sampled_from([8, 16, 301, 2000]), min_size=1, max_size=12),
    seed=st.integers(0, 99),
)
def test_what_is_written_is_read_whatever_the_name(tmp_path, kind, lengths, seed):
    rows = random_rows(kind, lengths, seed)
    path = write(tmp_path, kind, rows, "data")
    for length in set(lengths):
        waves = nabviz.open(path, table=length)
        events = np.flatnonzero(np.equal(lengths, length))
        assert waves.tables[0].format == FILES[kind][1]
        assert_array_equal(waves.samples, [rows[k] for k in events])
        assert_array_equal(waves.columns()["channel"], channel_of(events))
        if kind != "wavedump":
            assert_array_equal(waves.columns()["timestamp"], 4 * ticks_of(events))


@every_kind
@few
@given(whole=st.integers(0, 10), more=st.integers(1, 99))
def test_a_file_cut_short_gives_its_whole_records(tmp_path, kind, whole, more):
    rows = random_rows(kind, [50] * 11)
    stored = records(kind, rows)
    (path := tmp_path / FILES[kind][0]).write_bytes(
        b"".join(stored[: whole + 1]) + stored[whole + 1][:more]
    )
    if not whole:
        with pytest.raises(InputError, match="cut short|not a waveform file|no record headers"):
            nabviz.open(path)
        path.write_bytes(b"".join(stored))
        assert_array_equal(nabviz.open(path).samples, rows)
        return
    with pytest.warns(NabvizWarning, match=f"has {whole} whole record.*cut short"):
        assert_array_equal(nabviz.open(path).samples, rows[:whole])


@every_kind
@pytest.mark.parametrize("named", [False, True])
def test_flipped_bytes_are_survived(tmp_path, kind, named):
    rng, path = np.random.default_rng(0), tmp_path / FILES[kind][0]
    whole, survivors = b"".join(records(kind, random_rows(kind, [8] * 12))), 0
    for _ in range(30):
        stored = bytearray(whole)
        for place in rng.integers(450, size=rng.integers(1, 5)):
            stored[place] ^= int(rng.integers(1, 256))
        path.write_bytes(stored)
        with suppress(NabvizError):
            waves = open_quietly(path, format=FILES[kind][1] if named else None)
            assert 0 < len(waves) * waves.length * waves.dtype.itemsize < len(stored)
            damaged = waves.read_into(np.empty((len(waves), waves.length), waves.dtype))
            assert len(waves.columns()["channel"]) == len(damaged)
            assert (len(waves), waves.length) == (12, 8) or waves.cautions
            survivors += 1
    assert survivors >= 25  # Most bytes say nothing about where the records are.


@every_kind
@few
@given(row=st.integers(0, 11), sample=st.integers(0, 7), bits=st.integers(1, 255))
def test_a_flipped_sample_changes_only_itself(tmp_path, kind, row, sample, bits):
    rows = np.array(random_rows(kind, [8] * 12))
    stored = [bytearray(each) for each in records(kind, rows)]
    stored[1 + row][2 * (sample - 8)] ^= bits
    (path := tmp_path / FILES[kind][0]).write_bytes(b"".join(stored))
    rows[row, sample] ^= bits
    assert_array_equal(nabviz.open(path).samples, rows)


@every_kind
def test_a_huge_claim_is_refused_without_allocating(tmp_path, kind):
    path = write(tmp_path, kind, [np.zeros(60_000 if kind == "wave" else 2**22, "i2")])
    assert len(nabviz.open(path, format=FILES[kind][1])) == 1
    path.write_bytes(path.read_bytes()[:200])
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="no waveforms" if kind == "compass1" else "cut short"):
            nabviz.open(path, format=FILES[kind][1])
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_record_over_the_limit_is_refused(tmp_path):
    (path := tmp_path / "wave0.dat").write_bytes(np.array([2**26, 0, 0, 0, 0, 0], "<u4").tobytes())
    with pytest.raises(InputError, match="limit is 16,777,216"):
        nabviz.open(path)


@every_kind
def test_a_file_may_grow_from_one_record_and_a_bit(tmp_path, kind):
    rows = random_rows(kind, [3000] * 4)
    stored = b"".join(records(kind, rows))
    for cut in 6100, 6060:
        (path := tmp_path / "young").write_bytes(stored[:cut])
        with pytest.warns(NabvizWarning, match="1 whole record,"):
            waves = nabviz.open(path)
        with path.open("ab") as stream:
            stream.write(stored[cut:])
        assert_array_equal(waves.samples, rows[:1])
        assert_array_equal(nabviz.open(path).samples, rows)
    path.write_bytes(stored[::-1])
    with pytest.raises(InputError, match="has changed"):
        waves.samples  # noqa: B018


@pytest.mark.parametrize("kind", ["wave", "nab3", "compass2", "wavedump"])
def test_opening_does_not_walk_uniform_records(tmp_path, monkeypatch, kind):

    head, one = records(kind, random_rows(kind, [20]))
    (path := tmp_path / "data").write_bytes(head + one * 20_000)
    reads, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *a: reads.append(a) or pread(*a))
    assert len(nabviz.open(path)) == 20_000
    assert len(reads) < 300


def test_lengths_are_chosen_across_files(tmp_path):
    lengths = [40, 60, 40], [40, 40], [60]
    rows = [random_rows("nab3", each, seed) for seed, each in enumerate(lengths)]
    for k, each in enumerate(rows):
        write(tmp_path, "nab3", each, f"Run1_{k}.singl")
    for table in None, "singles":
        with pytest.raises(InputError, match=r"table= from singles@40 \(4 × 40\), singles@60 \(2"):
            nabviz.open(tmp_path, table=table)
    for table in "singles@60", "60", 60:
        waves = nabviz.open(tmp_path, table=table)
        assert_array_equal(waves.samples, [rows[0][1], rows[2][0]])
    assert_array_equal(eval(waves.as_python()).samples, waves.samples)
    assert len(nabviz.open(tmp_path / "Run1_1.singl", table="singles@40")) == 2
    with pytest.raises(InputError, match="no table '50'"):
        nabviz.open(tmp_path, table=50)


def test_records_with_no_samples_are_counted(tmp_path):
    path = write(tmp_path, "compass2", random_rows("compass2", [30, 0, 0, 30]))
    with pytest.warns(NabvizWarning, match="2 whole records.*2 have no samples"):
        assert len(nabviz.open(path)) == 2


def pulses(count, length, dtype):
    samples = mixed(count, length, dtype="f4" if dtype == "f4" else "i2")
    return (samples // 32 if dtype == "u1" else samples - 2000 * (dtype == "i2")).astype(dtype)


#: Headers of 25 to 33 bytes, signs to restore, rows of an odd size, and no header at all.
ROUTES = [
    ("wave", "i2"), ("nab0", "i2"), ("lanl", "i2"), ("compass2", "u2"), ("wavedump", "u1"),
    ("wavedump", "f4"), ("bare", "u2"), ("bare", "u1"),
]  # fmt: skip


def assert_processed_as(waves, samples, device, batch_size):
    options = {"settings": SHORT.replace(threshold=10), "device": device}
    result = nabviz.process(waves, batch_size=batch_size, **options)
    assert_same(result, nabviz.process(samples, **options))
    assert result.pulse_count.sum() > 0
    return result


@pytest.mark.parametrize(("kind", "dtype"), ROUTES)
def test_files_are_processed_as_their_samples_are(tmp_path, device, kind, dtype):
    samples, options = pulses(23, 301, dtype), {"dtype": dtype}
    for k, part in enumerate([samples[:14], samples[14:15], samples[15:]]):
        if kind == "bare":
            part.tofile(tmp_path / f"wave{k}.dat")
            options["length"] = 301
        else:
            write(tmp_path, kind, part, f"run{k}.dat")
    events, files = np.r_[:14, 0, :8], np.repeat([0, 1, 2], [14, 1, 8])
    everything = slice(None)
    for batch_size, rows in (None, everything), (1, everything), (5, slice(3, 20)), (4, [20, 1, 7]):
        waves = nabviz.open(tmp_path, **options)[rows]  # Afresh, so that no header is known yet.
        result = assert_processed_as(waves, samples[rows], device, batch_size)
        assert_array_equal(result.row, events[rows])
        assert_array_equal(result.file, files[rows])
        assert_array_equal(result.channel, (files if kind == "bare" else channel_of(events))[rows])
        if kind not in ("bare", "wavedump"):
            assert_array_equal(result.timestamp, 4 * ticks_of(events[rows]))


def test_formats_with_unlike_headers_are_processed_together(tmp_path, device):
    samples = pulses(12, 300, "i2")
    paths = [write(tmp_path, "lanl", samples[:5], "a"), write(tmp_path, "ca45", samples[5:], "b")]
    with pytest.warns(NabvizWarning, match="only some of the inputs.*daq_req"):
        result = assert_processed_as(nabviz.open(paths), samples, device, 3)
    assert_array_equal(result.daq_eventid, np.r_[:5, :7])


@pytest.mark.parametrize("batch_size", [None, 4])
def test_interleaved_lengths_are_processed_apart(tmp_path, device, batch_size):
    is_long = np.arange(25) % 5 < 2
    tables = {400: pulses(10, 400, "i2"), 301: pulses(15, 301, "i2")}
    queues = {length: iter(rows) for length, rows in tables.items()}
    path = write(tmp_path, "nab0", [next(queues[400 if each else 301]) for each in is_long])
    for length, samples in tables.items():
        result = assert_processed_as(nabviz.open(path, table=length), samples, device, batch_size)
        assert_array_equal(result.daq_eventid, np.flatnonzero(is_long == (length == 400)))


@pytest.mark.parametrize(("count", "spoilt"), [(9, 4), (9, 8), (200, 100), (200, 101)])
def test_a_spoilt_size_flags_its_record(tmp_path, device, count, spoilt):
    samples = pulses(count, 120, "i2")
    stored = records("wave", samples)
    stored[1 + spoilt] = b"\x60\x01" + stored[1 + spoilt][2:]
    (path := tmp_path / "a.wave").write_bytes(b"".join(stored))
    with pytest.warns(NabvizWarning, match=f"Rows {spoilt} of a.wave"):
        result = nabviz.process(path, SHORT, device=device, batch_size=7)
    sound = np.arange(count) != spoilt
    assert_array_equal(result.flags.values & Flag.BAD_SAMPLES == 0, sound)
    assert np.isnan(result.energy[spoilt])
    expected = nabviz.process(samples, SHORT, device=device)
    assert_array_equal(result.energy[sound], expected.energy[sound])
    assert_array_equal(result.daq_eventid, np.arange(count))


def sanitize(device="cuda"):
    """Each way through `unpack.cu` once, for compute-sanitizer."""
    checks = [(test_files_are_processed_as_their_samples_are, *route) for route in ROUTES]
    checks += [
        (test_formats_with_unlike_headers_are_processed_together,),
        (test_interleaved_lengths_are_processed_apart, 4),
        (test_a_spoilt_size_flags_its_record, 9, 4),
    ]
    for check, *arguments in checks:
        with tempfile.TemporaryDirectory() as folder:
            check(Path(folder), device, *arguments)
