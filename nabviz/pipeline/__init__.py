"""Running one job: its batches go through threads and streams, and become a Dataset.

Data flows one way. `job` decides what to do, `batches` hands the batches to the workers of `cpu` or
`cuda`, and `results` collects what the workers return. `filtering` runs these steps for a whole
job, `preview` runs them for the tuner, and `traces` runs them for `shape`.
"""

from nabviz.pipeline.traces import shape

__all__ = ["shape"]
