"""Runs: the handle on one, its stored results, many files, a cluster, and following a folder."""

from nabviz.runs.handle import Run
from nabviz.runs.loading import load
from nabviz.runs.progress import Progress
from nabviz.runs.starting import process, start

__all__ = ["Progress", "Run", "load", "process", "start"]
