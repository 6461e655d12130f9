"""The GPU's jobs, from NumPy arrays to a fitted model, transfers included."""

import os
from functools import lru_cache

import numpy as np
import pytest
import sklearn
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

import fastglm
from benchmarks.datasets import fashion

cupy = pytest.importorskip("cupy")


def smooth(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 20))
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=n_rows)


def held_out_error(model):
    X, y = (values[-20_000:] for values in smooth(1_020_000))
    return np.mean((model.predict(X) - y) ** 2)


@pytest.mark.parametrize("name", ["fastglm", "on the CPU"])
def test_gpu_exact_ridge(race, name):
    X, y = smooth(20_000)
    model = fastglm.KernelRidge(device="cuda" if name == "fastglm" else "cpu")
    race(
        "Exact kernel ridge, 20k x 20; due in 0.3 s",
        1,
        name,
        lambda: model.fit(X, y),
        held_out_error,
    )


def test_gpu_nystrom(race):
    X, y = (values[:-20_000] for values in smooth(1_020_000))
    model = fastglm.KernelRidge(centers=10_000, device="cuda")
    race(
        "Kernel ridge, 1M x 20 on 10,000 centres; due in 5 s",
        1,
        "fastglm",
        lambda: model.fit(X, y),
        held_out_error,
    )


@lru_cache(maxsize=1)
def shifted_fashion():
    """Fashion-MNIST, in 17 shifts of up to two pixels."""
    pixels, labels = fashion()
    shifts = sorted(np.ndindex(5, 5), key=lambda shift: (shift[0] - 2) ** 2 + (shift[1] - 2) ** 2)
    images = [
        np.roll(pixels.reshape(-1, 28, 28), np.subtract(shift, 2), (1, 2)) for shift in shifts[:17]
    ]
    return np.concatenate(images).reshape(-1, 784)[: 10**6], np.tile(labels, 17)[: 10**6]


@pytest.mark.parametrize("name", ["fastglm", "on the CPU", "1e-4", "1e-5", "1e-6"])
def test_gpu_softmax(race, name):
    X, y = shifted_fashion()

    def work():
        if not name[0].isdigit():
            model = fastglm.SoftmaxRegression(
                alpha=1e-6, device="cuda" if name == "fastglm" else "cpu"
            )
            return model.fit(X, y).coef_, model.intercept_
        with sklearn.config_context(array_api_dispatch=True):
            model = LogisticRegression(tol=float(name), max_iter=5000)
            model.fit(cupy.asarray(X), cupy.asarray(y))
            return model.coef_.get(), model.intercept_.get()

    def objective(fit):
        logs = log_softmax(X @ fit[0].T + fit[1], axis=1)
        return 0.5e-6 * (fit[0] ** 2).sum() - logs[np.arange(len(y)), y].mean()

    if name[0].isdigit() and os.environ.get("SCIPY_ARRAY_API") != "1":
        pytest.skip("scikit-learn's CuPy path needs SCIPY_ARRAY_API=1")
    label = f"scikit-learn on CuPy, tol={name}" if name[0].isdigit() else name
    race("Softmax, 1M x 784", 3, label, work, objective, 1e-4)
