"""The running-sum engine, which computes the trapezoids, the pulses and the flags."""
