"""From energies to spectra, and from traces to what is drawn of them."""
