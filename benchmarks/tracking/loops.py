"""Each hot loop beside its reference twin, as two functions that give the same numbers.

A loop names the compiled code that it spends its time in. tests/test_hot_loops.py checks that the
two sides agree, and that no compiled function or class is left out.
"""

import numpy as np

from fastglm.design._matrix import Matrix

LOOPS = {}


def loop(*covers, rtol=1e-8):
    def register(setup):
        LOOPS[setup.__name__] = setup
        setup.covers, setup.rtol = covers, rtol
        return setup

    return register


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def positive(*shape):
    return np.random.default_rng(1).uniform(0.5, 1.5, shape)


def codes(size, count):
    return np.random.default_rng(2).integers(count, size=size)


def with_ones(X):
    """As a Matrix, and as the twins' rows."""
    return Matrix(len(X), X), np.column_stack([np.ones(len(X)), X]).tolist()
