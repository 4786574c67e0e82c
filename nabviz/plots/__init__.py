"""Bokeh figures, built once with named models, and frames: the data to put in those models."""
