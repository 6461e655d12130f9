"""Kernels, and tiles of distances and kernel values."""

from fastglm.core.simd import prefer_vector_build

prefer_vector_build(__path__)
