"""Log-linear models and linear-chain CRFs: features, the lattice and training."""

from fastglm.core.simd import prefer_vector_build

prefer_vector_build(__path__)
