"""Runs: starting and watching one, and storing and loading its results.

`starting.py` checks the arguments of `start`, and makes one of three kinds of `RunThread`:

- `one_job.py` filters all waveforms as one job, and keeps the result in memory.
- `many_files.py` filters a list of files, with a job for each file.
- `following/` filters the files of a folder while a DAQ writes them.

The last two share `by_file.py`. They give each file to an executor (`executors.py` on this machine,
`cluster.py` on Dask), and give its result to a store (`store.py`). A job always ends up in
`pipeline.filtering.Filtering`, which runs its batches. The user holds a `Run` (`handle.py`).
"""

from nabviz.runs.handle import Run
from nabviz.runs.loading import load
from nabviz.runs.progress import Progress
from nabviz.runs.starting import process, start

__all__ = ["Progress", "Run", "load", "process", "start"]
