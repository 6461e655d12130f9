"""Minimisers. They see an objective, never a model."""

from fastglm.core.simd import prefer_vector_build

prefer_vector_build(__path__)
