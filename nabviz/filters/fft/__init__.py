"""The FFT engine, which reads the energy from a float32 convolution with any kernel."""
