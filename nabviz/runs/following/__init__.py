"""Following a folder that a DAQ is filling.

Three threads work together. `watcher.py` polls the folder, `follower.py` filters what is new, and
`writer.py` writes the results.
"""
