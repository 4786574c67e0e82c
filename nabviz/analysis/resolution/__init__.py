"""A line's width over many filters, and the filter that makes it narrowest."""
