"""Bokeh figures, built once with named models, and frames: the data to put in those models.

`style` has what all figures are made of, and `frames` what all frames are.
"""
