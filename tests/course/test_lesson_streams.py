"""Lesson 2: the timeline's bookkeeping, and what the notebook says of the recording."""

import numpy as np
import pytest

from nabviz.course.listings import listing
from nabviz.course.streams import READERS, STAGES, STREAMS, TIMELINE
from nabviz.course.streams.plots import Bars, limit
from tests.support.course import Shown, run_answers

BUILDS = [("course/streams/answers.cu", {})]
READ, UPLOAD, COMPUTE, DOWNLOAD, COLLECT = range(len(STAGES))


def sanitize():
    run_answers("streams")


def recorded(batch=192, memory="pinned", engine="FFT"):
    return TIMELINE.run("cpu", batch=batch, memory=memory, engine=engine).values


def gigabytes(**positions):
    return recorded(**positions)["rate"] / 1e9


def mean_ms(bars, stage):
    return (bars.end - bars.start)[bars.stage == stage].mean()


def check_order(bars, slack):
    """A batch's stages follow one another, with host and device clocks `slack` ms apart at most."""
    firsts = np.flatnonzero(bars.stage == READ)
    assert len(firsts) == 12
    for stage, stream, start, end in np.split(np.array(bars), firsts[1:], axis=1):
        assert len(set(stream)) == 1
        assert sorted(set(stage)) == list(range(len(STAGES)))
        assert (end[:-1] >= start[:-1]).all()
        assert (start[2:] >= end[1:-1] - 0.002).all()
        assert start[0] - slack <= start[1] < start[-1] <= end[-1] + slack


def test_overlapping_bars_count_once():
    uploads = [(UPLOAD, 0, 0, 4000), (UPLOAD, 1, 1000, 6000), (UPLOAD, 0, 7000, 9000)]
    reads = [(READ, 0, 0, 3000), (READ, 1, 0, 1000)]
    rest = [(stage, 0, 9000, 10000) for stage in (COMPUTE, DOWNLOAD, COLLECT)]
    values = {"rate": [np.nan, 40.0], "bars 2": np.array(uploads + reads + rest).T}
    bars = Bars.of(values, 2)
    assert bars.turns()[:5].tolist() == [0, 4, 7, 0, 0]
    assert list(bars.busy().values()) == pytest.approx([0.2, 0.8, 0.1, 0.1, 0.05])
    assert limit(values, 2) == ("upload", pytest.approx(50))
    assert np.isnan(limit(values, 1)[1])


def test_every_recorded_timeline_is_in_order_and_gives_its_rate():
    for positions in TIMELINE.every_position():
        values = recorded(**positions)
        for streams in STREAMS:
            check_order(bars := Bars.of(values, streams), slack=0)
            rate = 12 * positions["batch"] * 1e6 / (bars.end.max() / 1e3)
            assert values["rate"][streams - 1] == pytest.approx(rate, rel=0.002)


def test_a_second_stream_helps_and_a_third_does_not():
    values, rates = recorded(), gigabytes()
    assert rates[:3].round().tolist() == [28, 48, 46]
    assert round(rates[1] / rates[0], 1) == 1.7
    alone = Bars.of(values, 1)
    assert [round(mean_ms(alone, stage), 1) for stage in (UPLOAD, COMPUTE)] == [3.8, 2.4]
    assert round(sum(mean_ms(alone, stage) for stage in (READ, DOWNLOAD, COLLECT)), 1) == 0.5
    assert limit(values, 2) == ("upload", pytest.approx(52e9, rel=0.01))
    assert Bars.of(values, 2).busy()["upload"] > 0.9
    two, three = (Bars.of(values, streams) for streams in (2, 3))
    assert (three.turns() - three.start).sum() > 3 * (two.turns() - two.start).sum()


def test_small_batches_and_pageable_memory_spoil_it():
    small = gigabytes(batch=12)
    assert round(small[0]) == 20
    assert (np.diff(small) < 0).all()
    assert gigabytes(memory="pageable") == pytest.approx(5, abs=0.5)


def test_the_fused_kernel_leaves_little_to_hide():
    assert mean_ms(Bars.of(recorded(engine="fused"), 1), COMPUTE) == pytest.approx(0.3, abs=0.05)
    assert gigabytes(engine="fused")[:2].round().tolist() == [42, 49]


def test_staged_reading_is_the_slowest_stage_and_gains_from_threads():
    values = recorded(memory="staged")
    assert {limit(values, streams)[0] for streams in STREAMS} == {"read"}
    assert (values["rate"][1:] > 1.15 * values["rate"][:-1]).all()
    assert 5e9 < limit(values, 1)[1] < 6e9
    most = {key: np.max(rates) / 1e9 for key, rates in READERS.run("cpu").values.items()}
    quoted = {"fused 1": 39, "fused 4": 40, "FFT 1": 26, "FFT 4": 32}
    assert {key: round(most[key]) for key in quoted} == quoted


def test_the_timeline_widget(device):
    shown = Shown("timeline", device, batch=24, streams=3)
    assert set(shown.plotted("timeline_bars", "stage")) == set(STAGES)
    assert set(shown.plotted("timeline_bars", "stream")) == {0, 1, 2}
    assert len(set(shown.plotted("timeline_bars", "colour"))) == 3
    assert f"{shown.plotted('rate_Measured', 'y')[2]:.1f} GB/s" in shown.text()
    assert not shown.text("source").strip()
    assert not shown.plotted("timeline_outlines", "left")
    assert listing("pipeline/cuda.py", "stages") in shown.set(code="nabviz").text("source")
    for explained in ".record()", "with lane.turn:", ".synchronize()":  # By the notebook.
        assert explained in listing("pipeline/cuda.py", "stages")
    shown.set(memory="staged", engine="fused")
    assert shown.plotted("timeline_bars", "stage").count("upload") == 12 * 12
    is_piece = np.array(shown.plotted("timeline_bars", "stage")) == "upload"
    for side, edge, piece in ("left", "start", 0), ("right", "end", -1):
        pieces = shown.plotted("timeline_bars", edge)[is_piece].reshape(12, 12)
        assert shown.plotted("timeline_outlines", side) == pieces[:, piece].tolist()
    assert listing("gpu/staging.py", "send") in shown.text("source")


def test_the_readers_widget(device):
    shown = Shown("readers", device)
    rates = shown.plotted("readers_fused, up to four streams", "y")
    assert f"one thread brings {rates[0]:.1f} GB/s" in shown.text()


@pytest.mark.gpu
@pytest.mark.parametrize("memory", TIMELINE.knobs["memory"])
def test_a_live_timeline_is_in_order(memory):
    values = TIMELINE.run("cuda", batch=12, memory=memory, engine="FFT").values
    for streams in STREAMS:
        check_order(Bars.of(values, streams), slack=np.inf)  # A busy card blurs the alignment.


@pytest.mark.gpu
def test_batches_that_do_not_fit_are_skipped():
    import cupy

    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + (600 << 20))
    try:
        shown = Shown("timeline", "cuda", streams=4)
    finally:
        pool.set_limit(0)
    assert "do not fit" in shown.text()
    assert np.isfinite(shown.plotted("rate_Measured", "y")[[0, 3]]).tolist() == [True, False]
