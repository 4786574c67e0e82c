"""The noise of the baselines, before and after the filter."""
