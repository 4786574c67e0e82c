"""Runs that go file by file: a list of them, here or on a cluster, or a folder as it fills.

`order` fixes the settings once for all files. `cards` or `cluster` filters each, and a `shelf`
keeps its result. `many` and `following` decide which file comes next.
"""

from nabviz.pipeline.files.following import Following
from nabviz.pipeline.files.many import ManyFiles
from nabviz.pipeline.files.order import Order

__all__ = ["Following", "ManyFiles", "Order"]
