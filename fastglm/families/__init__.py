"""Likelihoods: the loss and its derivatives in the linear predictor."""

from fastglm.core.simd import prefer_vector_build

prefer_vector_build(__path__)
