"""Starting settings, measured from the first records. docs/filters.md gives the method."""

from nabviz.suggestions.choice import complete, measured_decay, suggest

__all__ = ["complete", "measured_decay", "suggest"]
