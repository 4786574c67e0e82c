"""Files that are records end to end, each a header and then its samples.

A format describes its records with a `Layout`, and `tables_of` does the rest.
"""

from nabviz.formats.records.framing import Layout, SizeField, peek
from nabviz.formats.records.reader import RecordReader, tables_of

__all__ = ["Layout", "RecordReader", "SizeField", "peek", "tables_of"]
