"""What a notebook or a browser shows: plots, the report and the widgets. They compute nothing."""
