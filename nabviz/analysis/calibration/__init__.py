"""Calibration from ADC to keV.

`calibration` has the `Calibration` class, and `from_spectrum` has `calibrate`, which makes one. To
calibrate a channel, `lines` lists the known lines, `shifts` corrects them for a bias voltage,
`matching` finds each line's peak, and `curves` fits the curve. `pulse_scale` applies a calibration
to `pulse_energy`.
"""
