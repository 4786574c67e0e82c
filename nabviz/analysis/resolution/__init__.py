"""A line's width over many filters, and the filter that makes lines narrowest.

`maps` measures the widths, with a histogram from `cell_spectra` for each filter. `optimum` has
`optimise`: `wanted_lines` reads its `peak` argument, and `cell_choice` picks the filter.
"""
