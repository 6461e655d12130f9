"""Plain-Python twins of the compiled kernels: slow, short, and independent of the package."""
