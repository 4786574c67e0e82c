"""Samples to energies and pulses. docs/filters.md has the formulas.

`sums` is the engine that takes every trapezoid from one running sum, and finds pulses and flags.
`fft` runs it too, then reads the energy from an FFT convolution with any kernel.
"""
