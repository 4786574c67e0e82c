"""Turning samples into energies and pulses. docs/filters.md has the formulas.

There are two engines. `sums` computes every trapezoid from one running sum, and finds the pulses
and the flags. `fft` runs `sums` first, and then reads the energy from an FFT convolution with any
kernel. `columns` declares what the engines measure, and `plan` holds the settings in the form that
they read.
"""
