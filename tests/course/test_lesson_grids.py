"""Lesson 1: its kernels, what its notebook says of the recordings, and its widgets."""

from types import SimpleNamespace

import numpy as np
import pytest

from nabviz.course.grids import ADDERS, ADDITION, CARD, GRID_SIZE, SHAPES, WARPS
from tests.support.course import Shown, recorded, run_answers

NAMES = "addition", "answers", "card", "dimensions", "warps"
BUILDS = [(f"course/grids/{name}.cu", {}) for name in NAMES]


def sanitize():
    from nabviz.course.grids import cuda

    cuda.card(3, threads=33, steps=5)
    for variant in ADDERS:
        cuda.addition(10, 20, variant)
    cuda.grid_size(1001, most_blocks=4)
    cuda.warps(steps=3, blocks_each=1)
    for shape in SHAPES:
        cuda.dimensions(shape)
    run_answers("grids")


def owners(blocks, threads, variant, n, room):
    """By plain loops, the block and thread that write each element."""
    found = np.full((2, room), -1)
    for block, thread in np.ndindex(blocks, threads):
        i = block * threads + thread
        mine = {
            "No check": [i],
            "Bounds check": [i] if i < n else [],
            "Stride loop": list(range(i, n, blocks * threads)),
        }
        found[:, mine[variant]] = [[block], [thread]]
    return found


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ADDERS)
def test_addition_at_awkward_sizes(variant):
    from nabviz.course.grids import cuda

    for blocks, threads, n in (1, 1, 0), (1, 1, 7), (3, 33, 98), (2, 1024, 2049), (7, 31, 5000):
        found = cuda.addition(blocks, threads, variant, n)  # It checks the sums itself.
        right = owners(blocks, threads, variant, n, len(found["block"]))
        assert np.array_equal([found["block"], found["thread"]], right)


@pytest.mark.gpu
def test_images_and_volumes_at_awkward_sizes():
    from nabviz.course.grids import cuda

    for shape, size in ("8 × 8", (1, 1)), ("32 × 2", (33, 7)), ("8 × 4 × 2", (17, 3, 5)):
        found = cuda.dimensions(shape, size)
        (bx, by, bz), (gx, gy) = (*found["threads"], 1)[:3], found["grid"][:2]
        z, y, x = np.indices(found["block"].shape)
        assert (found["block"] == x // bx + gx * (y // by + gy * (z // bz))).all()
        assert (found["thread"] == x % bx + bx * (y % by + by * (z % bz))).all()


def test_every_recorded_addition_against_plain_loops():
    for at in ADDITION.every_position():
        found = recorded(ADDITION, **at)
        assert np.array_equal([found["block"], found["thread"]], owners(**at, n=100, room=200))


def test_addition(device):
    shown = Shown("addition", device)
    block, thread = (shown.plotted("addition_cells", column) for column in ("block", "thread"))
    assert (10 * block + thread)[:50].tolist() == list(range(50))
    assert (block[50:] == -1).all()
    assert "From element 50 on, c is untouched" in shown.text()
    assert "and 12 more past the end" in shown.set(blocks=7, threads=16).text()
    assert "12 threads did nothing" in shown.set(variant="Bounds check").text()
    assert "if (i < n)" in shown.text("source")
    assert "up to 2 a thread" in shown.set(variant="Stride loop", blocks=5, threads=10).text()
    assert shown.plotted("addition_cells", "thread")[:100].tolist() == list(range(10)) * 10


def test_card(device):
    shown = Shown("card", device, blocks=1)
    assert "1 block of 1,024 threads used 1 of the" in shown.text()
    assert shown.set(blocks=300).plotted("card_cells", "blocks").sum() == 300


def test_a_card_that_is_not_in_the_table():
    values = recorded(CARD, blocks=1) | {"cores_each": 0, "capability": "99.0"}
    said = Shown("card", "cpu").demo.draw(values, SimpleNamespace(blocks=1))[1]
    assert "99.0. nabviz does not know how many cores" in said
    assert "in all" not in said


def test_grid_size(device):
    shown = Shown("grid_size", device)
    assert (shown.plotted("grid_size_Blocks of 256", "y") > 0).all()
    assert shown.plotted("grid_size_Blocks of 256", "x")[0] == 4 * 256
    assert "67,108,864 additions" in shown.text()


def test_warps(device):
    shown = Shown("warps", device)
    for run, split in (64, 0), (32, 0), (48, 3), (16, 8), (1, 8):
        assert f"splits {split} of a block's 8 warps" in shown.set(run=run).text()
        thread, active = (shown.plotted("warps_cells", each) for each in ("thread", "active"))
        assert len(thread) == 32 * (8 + split)
        assert sorted(thread[active == 1]) == list(range(256))


def test_dimensions(device):
    shown = Shown("dimensions", device)
    assert "28 × 18 needs a grid of 4 × 3 blocks. Of its 768 threads, 264 fall" in shown.text()
    assert "10 × 6 × 6 needs a grid of 3 × 2 × 2" in shown.set(shape="4 × 4 × 4").text()
    assert "sign_volume" in shown.text("source")
    assert set(shown.plotted("dimensions_cells", "block")) == set(range(12))


def test_what_the_text_says_of_the_card():
    hundred, more = recorded(CARD, blocks=100), recorded(CARD, blocks=150)
    assert (hundred["multiprocessors"], 132 * hundred["cores_each"]) == (132, 16_896)
    assert (hundred["blocks_run"].max(), more["blocks_run"].max()) == (1, 2)
    assert hundred["seconds"] / hundred["one_block_seconds"] == pytest.approx(1, abs=0.05)
    assert more["seconds"] / more["one_block_seconds"] == pytest.approx(2, abs=0.1)


def test_what_the_text_says_of_the_grids_size():
    found = recorded(GRID_SIZE)
    threads = np.outer(found["threads"], found["blocks"])
    share = found["bytes_per_second"] / found["bytes_per_second"].max()
    assert share[threads == 16_384] == pytest.approx([1 / 8] * 3, rel=0.05)
    assert found["resident_threads"] == 16 * 16_896
    assert (np.diff(share)[threads[:, 1:] <= found["resident_threads"]] > 0).all()
    assert (share[threads == 2**18] > 0.85).all()
    assert found["threads"].tolist() == [64, 256, 1024]
    assert share[1].max() == 1
    assert (share[1, threads[1] >= found["resident_threads"]] > 0.98).all()
    assert threads[2, -1] == found["n"]
    assert share[2, -1] / share[2].max() == pytest.approx(0.75, abs=0.02)


def test_what_the_text_says_of_warps():
    found = recorded(WARPS)
    slower = dict(zip(found["runs"], found["seconds"] / found["seconds"][-1], strict=True))
    assert [slower[run] for run in (32, 64)] == pytest.approx([1, 1], abs=0.05)
    assert [slower[run] for run in (1, 2, 4, 8, 16)] == pytest.approx([2] * 5, abs=0.1)
    assert 1.2 < slower[48] < 1.8
