"""From ADC to keV."""
