"""Reports: one HTML file that shows a result to someone who has no Python."""
