"""The running-sum engine: the trapezoids, the pulses and the flags."""
