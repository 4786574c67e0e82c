"""Delta-Rice, HDF5 filter 32025, which no package provides. docs/layouts.md gives its coding."""
