"""Running a student's CUDA kernel on the CPU.

`building` compiles the kernel as C++ under `language.h`, and links it with `runtime.cpp`, which
runs the threads and watches their use of memory. `running` starts that program for each launch,
and `explaining` puts what it found into words. `advice` explains the compiler's messages.
"""
