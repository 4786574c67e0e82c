"""The FFT engine: the energy from a float32 convolution with any kernel."""
