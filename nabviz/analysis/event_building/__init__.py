"""A result's pulses as hits on one time axis, and the events that those hits form."""
