"""The 3-D FFT of a volume in slabs, on several devices, on MPI ranks, or through one GPU in parts.

Start with `plan`, which has `fft3d` and `SlabPlan`. Each *worker* owns one slab of the volume, and
handles it one *chunk* at a time. `layout` computes the slabs and chunks, `workers` gives each
worker a device, and `stages` moves the chunks. `cpu` and `cuda` are the two kinds of worker, and
`ranks` speaks to MPI. `trials`, `plots` and `widgets` make the notebook's demonstration.
"""
