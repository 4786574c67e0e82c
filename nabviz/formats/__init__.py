"""Bytes to `Waveforms`: a module for each format, and the readers and codecs that they share."""

from nabviz.formats.opening import Source, open, save_waveforms
from nabviz.formats.table import MAX_LENGTH
from nabviz.formats.waveforms import Waveforms

__all__ = ["MAX_LENGTH", "Source", "Waveforms", "open", "save_waveforms"]
