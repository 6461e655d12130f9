"""Naive Bayes, discriminants, mixtures, k-means and densities."""

from fastglm.core.simd import prefer_vector_build

prefer_vector_build(__path__)
