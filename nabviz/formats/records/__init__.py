"""Files that are records end to end, each a header and then its samples.

A format describes its records with a `Layout`, and `tables_of` does the rest.
"""

from nabviz.formats.records.framing import Layout, SizeField, peek, resembles
from nabviz.formats.records.reader import RecordReader
from nabviz.formats.records.tables import tables_of

__all__ = ["Layout", "RecordReader", "SizeField", "peek", "resembles", "tables_of"]
