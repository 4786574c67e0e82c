"""Bokeh figures, and the data that fills them.

A `*_figure` function builds an empty figure once, with named models. A `*_frame` function returns a
frame, which is the data to put into those models. The helpers for figures are in `style`, and the
helpers for frames are in `frames`.
"""
