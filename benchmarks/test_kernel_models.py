"""Kernel matrices, ridge, Gaussian processes and EP. Peers get the same kernel and columns."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import log_ndtr
from sklearn import gaussian_process, kernel_approximation, kernel_ridge, linear_model
from sklearn.gaussian_process import kernels
from sklearn.metrics import pairwise

import fastglm
from benchmarks import datasets
from benchmarks.kernel_datasets import waves
from benchmarks.peers import all_sites_at_once
from fastglm.reference.kernel import expectation_propagation

GAMMA = 0.05


def intelex_rbf(X, Y, gamma):
    return pytest.importorskip("onedal.primitives").rbf_kernel(X, Y, gamma)


RBF_KERNELS = {
    "fastglm": fastglm.rbf_kernel,
    "scikit-learn": pairwise.rbf_kernel,
    "intelex": intelex_rbf,
}


@pytest.mark.parametrize("name", RBF_KERNELS)
@pytest.mark.parametrize("n_columns", [8, 20])
def test_rbf_matrix(race, n_columns, name):
    X, Y = (waves(10_000, n_columns, seed)[0] for seed in (0, 1))
    job = f"RBF matrix 10k x 10k, {n_columns} columns"
    race(job, 3, name, lambda: RBF_KERNELS[name](X, Y, GAMMA), np.mean)


@pytest.mark.parametrize("name", ["fastglm", "bare GEMM"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_wide_rbf_matrix(race, dtype, name):
    X, Y = np.split(datasets.fashion()[0][:20_000].astype(dtype), 2)
    work = (lambda: fastglm.rbf_kernel(X, Y, 0.01)) if name == "fastglm" else (lambda: X @ Y.T)

    def judge(values):
        values = values[:500].astype(float)
        if name != "fastglm":
            values = np.exp(0.01 * (2 * values - (X[:500] ** 2).sum(1)[:, None] - (Y**2).sum(1)))
        return values.mean()

    race(f"RBF matrix 10k x 10k, 784 columns of {dtype}", 0.85, name, work, judge, 1e-5)


def ridge_objective(X, y, centers, coef, intercept):
    fitted = [pairwise.rbf_kernel(x, centers, GAMMA) @ coef for x in np.array_split(X, 50)]
    penalty = coef @ pairwise.rbf_kernel(centers, gamma=GAMMA) @ coef
    return ((y - intercept - np.concatenate(fitted)) ** 2).sum() + penalty


@pytest.mark.parametrize("name", ["fastglm", "scikit-learn"])
def test_exact_ridge(race, name):
    X, y = waves(10_000, 20)
    model = fastglm.KernelRidge(gamma=GAMMA, fit_intercept=False)
    if name != "fastglm":
        model = kernel_ridge.KernelRidge(kernel="rbf", gamma=GAMMA)
    race(
        "exact kernel ridge, 10k x 20",
        4,
        name,
        lambda: model.fit(X, y).dual_coef_,
        lambda coef: ridge_objective(X, y, X, coef, 0),
    )


@pytest.mark.parametrize("name", ["fastglm", "scikit-learn", "intelex"])
def test_ridge_on_centers(race, name):
    X, y = waves(200_000, 20)
    centers = fastglm.KernelFeatures(gamma=GAMMA).fit(X).centers_

    def ours():
        model = fastglm.KernelRidge(gamma=GAMMA, centers=2000).fit(X, y)
        return model.centers_, model.dual_coef_, model.intercept_

    def theirs():
        module = (
            pytest.importorskip("sklearnex.linear_model") if name == "intelex" else linear_model
        )
        features = kernel_approximation.Nystroem(gamma=GAMMA, n_components=2000).fit(centers)
        model = module.Ridge(copy_X=False).fit(features.transform(X), y)
        return features.components_, model.coef_ @ features.normalization_, model.intercept_

    job, work = "kernel ridge on 2,000 centres, 200k x 20", ours if name == "fastglm" else theirs
    race(f"{job}", 3, name, work, lambda fit: ridge_objective(X, y, *fit))


def test_memory_of_ridge_on_a_million_rows(benchmark):
    X, y = waves(1_000_000, 20)
    tracemalloc.start()
    benchmark.pedantic(fastglm.KernelRidge(centers=2000).fit, (X, y))
    peak = benchmark.extra_info["peak bytes"] = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e9


@pytest.mark.parametrize("name", ["fastglm", "scikit-learn"])
@pytest.mark.parametrize("lengths", ["auto", "per_column"])
def test_gaussian_process(race, lengths, name):
    X, y = waves(2000, 8)
    start = 1.0 if lengths == "auto" else np.ones(8)
    model = fastglm.GaussianProcessRegressor(
        length_scale=lengths, standardize=False, fit_intercept=False
    )
    if name != "fastglm":
        kernel = kernels.ConstantKernel() * kernels.RBF(start) + kernels.WhiteKernel()
        model = gaussian_process.GaussianProcessRegressor(kernel)
    race(
        f"Gaussian process, 2,000 x 8, {np.size(start)} length scales",
        8,
        name,
        lambda: model.fit(X, y),
        lambda fitted: -fitted.log_marginal_likelihood_value_,
    )


@pytest.mark.parametrize("side", ["fastglm", "NumPy"])
@pytest.mark.parametrize("order", ["row by row", "on whole arrays"])
def test_bayes_point_machine(race, order, side):
    X, labels, _ = datasets.correlated(100_000, 50)
    y = 2 * labels - 1

    def work():
        if side == "fastglm":
            model = fastglm.BayesPointMachine(prior_variance=1).fit(X, y)
            return np.append(model.coef_, model.intercept_)
        rows = np.column_stack([X, np.ones(len(y))])
        if order == "on whole arrays":
            return all_sites_at_once(rows, y, 1e-4)[0]
        return expectation_propagation(rows, y, 1, 1, 1e-4)[0]

    def judge(mean):
        return mean @ mean / 2 - log_ndtr(y * (X @ mean[:-1] + mean[-1])).sum()

    race(f"Bayes point machine, 100k x 50, against EP {order}", 20, side, work, judge)
