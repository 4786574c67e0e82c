"""Calibration from ADC to keV.

Start with `calibration`, which has the public names. To calibrate a channel, `lines` lists the
known lines, `shifts` corrects them for a bias voltage, `matching` finds each line's peak, and
`curves` fits the curve. `pulse_scale` applies a calibration to `pulse_energy`.
"""
