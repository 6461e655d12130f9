"""Kernel regression and ridge, Gaussian processes, SVMs and the Bayes point machine."""

from fastglm.core.simd import prefer_vector_build

prefer_vector_build(__path__)
