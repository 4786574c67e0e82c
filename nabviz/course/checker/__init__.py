"""The checker of students' kernels. Start reading at `checking.check`."""
