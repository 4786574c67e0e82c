"""HDF5 chunks, read without the HDF5 library: their checksum, and uncompressed tiles."""
