"""From energies to spectra."""
