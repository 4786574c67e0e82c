"""Starting settings, measured from the first records. docs/filters.md gives the method."""

from nabviz.suggestions.choice import complete, completed, measured_decay, remeasured, suggest

__all__ = ["complete", "completed", "measured_decay", "remeasured", "suggest"]
