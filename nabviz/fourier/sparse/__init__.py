"""The sparse FFT finds the few strong tones of a long signal from a small part of its samples.

Start with `plan`, which has `sparse_fft` and the dense method. `lines` has `pickup_lines`.
`peeling` and `voting` are the two sparse methods. They read samples through `gather`, return
`tones`, and compute through a back end, `cpu` or `cuda`. `trials`, `plots` and `widgets` make the
notebook's demonstration.
"""
