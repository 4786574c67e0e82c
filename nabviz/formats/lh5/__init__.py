"""LEGEND's LH5: any group of `t0`, `dt` and `values`, with its siblings as headers."""

from nabviz.formats.lh5.groups import tables

__all__ = ["tables"]
