"""Batches through threads and streams, the handle on a run, and its results.

Data flows one way: `job` fixes what to do, `batches` has `cpu` or `cuda` workers do it, `results`
gathers what they return, and `storage` writes it. `files` does that for one file after another.
"""

from nabviz.pipeline.loading import load
from nabviz.pipeline.progress import Progress
from nabviz.pipeline.run import Run
from nabviz.pipeline.starting import process, start
from nabviz.pipeline.traces import shape

__all__ = ["Progress", "Run", "load", "process", "shape", "start"]
