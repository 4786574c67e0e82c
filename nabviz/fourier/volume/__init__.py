"""The 3-D FFT of a volume in slabs: over devices, over MPI ranks, or through one card in turn.

`layout` says who holds what, `exchange` moves it, and `cpu` and `cuda` transform it. `flow` runs
those stages side by side, and `plan` joins them.
"""
