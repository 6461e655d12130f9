"""The data matrix: dense, sparse and categorical columns, read where the user keeps them."""

from fastglm.core.simd import prefer_vector_build

prefer_vector_build(__path__)
