"""Data for the kernel models' benchmarks."""

import numpy as np
import pandas as pd

from benchmarks.datasets import need


def waves(n_rows, n_columns, seed=0):
    """Normal columns, and a smooth function of them plus noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    signal = np.sin(X[:, 0] + X[:, 1]) + X[:, 2] * X[:, 3] / 2 + np.tanh(X[:, 4:].mean(axis=1))
    return X, signal + 0.3 * rng.standard_normal(n_rows)


def letter():
    """Sixteen measurements of printed capitals, scaled to [0, 1], and the letters."""
    table = pd.read_csv(need("letter-recognition.data.gz"), header=None)
    X = np.ascontiguousarray(table.iloc[:, 1:].to_numpy(np.float64)) / 15
    return X, np.unique(table[0].to_numpy(str), return_inverse=True)[1]
