"""Cuts on a result, and pictures of the waveforms that pass them."""
