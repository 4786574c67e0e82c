"""The 3-D FFT under a real mpirun. A launch is slow, so each checks many cases."""

import json
import re

import pytest

from tests.support.mpi import ROOT

RANKS = ("-m", "tests.support.fft3d_ranks")


def test_ranks_equal_numpy_and_fail_together(mpirun, device):
    count = 4 if device == "cpu" else 2
    job = mpirun(count, *RANKS, "everything", device)
    assert job.returncode == 0, job.stderr
    assert job.stdout.splitlines() == [f"{size} equal" for size in range(1, count + 1)]


def test_the_manuals_script_and_the_notebooks(mpirun):
    cells = json.loads((ROOT / "notebooks/22_fft3d.ipynb").read_text())["cells"]
    text = (ROOT / "docs/fft3d.md").read_text() + "".join(cells[-1]["source"])
    scripts = re.findall(r"```python[^\n]*\n([^`]*mpi4py[^`]*)```", text)
    assert len(scripts) == 2
    job = mpirun(2, "-c", "".join(scripts))
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("(250, 100, 128)") == 2


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raises", "rank 1 ends all ranks: ZeroDivisionError"),
        ("exits", "Rank 1: its program ended"),
        ("stalls", "another rank has not answered in 0.2 s"),
    ],
)
def test_a_rank_that_never_comes_ends_the_job(mpirun, how, message):
    job = mpirun(2, *RANKS, how, "cpu")
    assert job.returncode not in (0, 124)
    assert message in job.stderr
