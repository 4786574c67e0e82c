"""Following a folder that a DAQ is filling."""
