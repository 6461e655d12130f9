"""Generalised linear models: their objective, how it is solved, and the estimators."""

from fastglm.core.simd import prefer_vector_build

prefer_vector_build(__path__)
