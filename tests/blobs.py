"""Grouped rows, and R's answers, for the generative models."""

import json
from pathlib import Path

import numpy as np

R = json.loads((Path(__file__).parent / "oracles/r_generative.json").read_text())


def blobs(seed=0, n_rows=300, n_columns=4, k=3, apart=2.0):
    """Each group has its own mean and covariance."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n_rows) % k
    mixing = np.eye(n_columns) + rng.normal(size=(k, n_columns, n_columns)) * 0.4 / n_columns**0.5
    noise = np.einsum("ij,ijk->ik", rng.normal(size=(n_rows, n_columns)), mixing[y])
    return apart * rng.normal(size=(k, n_columns))[y] + noise, y
