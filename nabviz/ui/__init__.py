"""The plots, the HTML report and the widgets. They show results, and compute nothing."""
