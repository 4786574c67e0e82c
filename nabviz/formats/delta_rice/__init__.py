"""HDF5 filter 32025, which no package provides. docs/formats.md describes the code."""
