"""The few strong tones of a long signal, from a small part of its samples.

`plan` and `lines` are the public face. `peeling`, `voting` and `dense` are the three methods, which
do their steps through `cpu` or `cuda`. `trials` has the notebook's test signals.
"""
