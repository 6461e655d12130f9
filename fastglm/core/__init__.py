"""Foundations: the estimator protocol, input checks, errors, settings and vector maths."""

from fastglm.core.simd import prefer_vector_build

prefer_vector_build(__path__)
