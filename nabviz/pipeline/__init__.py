"""One job: batches through threads and streams to a Dataset.

Data flows one way. `job` fixes what to do, `batches` has `cpu` or `cuda` workers do it, and
`results` gathers what they return.
"""

from nabviz.pipeline.traces import shape

__all__ = ["shape"]
