"""The Bayes point machine against sequential EP, Monte Carlo and a published example."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import ndtr
from sklearn.base import clone
from sklearn.datasets import load_iris, make_moons
from sklearn.metrics import log_loss

import fastglm
from fastglm import BayesPointMachine, rbf_kernel
from fastglm.kernel import propagation, sites
from fastglm.kernel._sites import update_sites
from fastglm.reference import kernel as twin
from tests.support import problem, seeds


def with_ones(X):
    return np.column_stack([X, np.ones(len(X))])


def test_the_tutorial_of_infer_net():
    X = np.column_stack([(63, 16, 28, 55, 22, 20), (38, 23, 40, 27, 18, 40)])
    model = BayesPointMachine(prior_variance=1, noise_variance=0.1).fit(X, [1, 0, 1, 1, 0, 0])
    assert_allclose([*model.coef_[0], *model.intercept_], [0.06323, -0.006453, -1.408], rtol=1e-3)
    chances = model.predict_proba([[58, 36], [18, 24], [22, 37]])[:, 1]
    assert_allclose(chances, [0.9555, 0.1565, 0.287], atol=2e-4)


@pytest.mark.parametrize(("at_once", "sparse"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("width", [2, 9, 40, 260])
@settings(max_examples=3)
@given(seeds, st.sampled_from([0.01, 1, 100]), st.booleans())
def test_matches_the_sequential_twin(at_once, sparse, width, seed, prior, separable):
    X, y = problem("logistic", 110, width, seed)
    y = X[:, 0] > 0 if separable else y
    X *= abs(X) > 1.4 if sparse else 1
    X[:, 0] += np.linspace(0, 0.1, 110)  # copies of a row would share a site
    model = BayesPointMachine(prior_variance=prior, noise_variance=0.5, tol=1e-9)
    with pytest.MonkeyPatch.context() as patch:
        if at_once:
            patch.setattr(sites, "FEW_ROWS", 0)
            patch.setattr(sites, "MANY_ROWS", 0)
            patch.setattr(propagation, "MOST_SWEEPS_AT_ONCE", 900)
        model.fit(sp.csr_array(X) if sparse else X, y)
    mean, covariance, evidence = twin.expectation_propagation(with_ones(X), 2 * y - 1, prior, 0.5)
    assert_allclose([*model.coef_[0], *model.intercept_], mean, atol=1e-6)
    assert_allclose(model.covariance_[0], covariance, atol=1e-6 * prior)
    assert_allclose(model.log_evidence_, evidence)


def test_agrees_with_monte_carlo():
    X, y = problem("logistic", 12, 2)
    model = BayesPointMachine(prior_variance=1).fit(X, y)
    draws = np.random.default_rng(0).standard_normal((400_000, 3))
    likelihoods = ndtr(draws @ with_ones(X).T * (2 * y - 1)).prod(axis=1)
    mean = np.average(draws, axis=0, weights=likelihoods)
    assert_allclose([*model.coef_[0], *model.intercept_], mean, atol=0.01)
    assert_allclose(model.covariance_[0], np.cov(draws.T, aweights=likelihoods), atol=0.01)
    assert_allclose(model.log_evidence_, np.log(likelihoods.mean()), atol=0.02)
    chances = np.average(ndtr(draws @ with_ones(X).T), axis=0, weights=likelihoods)
    assert_allclose(model.predict_proba(X)[:, 1], chances, atol=0.01)


def test_a_kernel_machine_is_the_linear_one_on_a_root_of_the_kernel():
    X, y = make_moons(70, noise=0.3, random_state=0)
    root = np.linalg.cholesky(rbf_kernel(X, gamma=5) + 1e-12 * np.eye(70))
    linear = BayesPointMachine(prior_variance=3, tol=1e-8).fit(root[:50], y[:50])
    model = BayesPointMachine("rbf", gamma=5, prior_variance=3, tol=1e-8).fit(X[:50], y[:50])
    assert_allclose(model.predict_proba(X), linear.predict_proba(root), atol=1e-6)
    assert_allclose(model.log_evidence_, linear.log_evidence_)
    latent = rbf_kernel(X, model.centers_, 5) @ model.coef_[0]
    assert_allclose(latent, root @ linear.coef_[0], atol=1e-6)


def test_more_columns_than_rows_need_no_matrix_of_columns():
    X = sp.random_array((40, 3000), density=0.001, rng=0, format="csr") + sp.eye_array(40, 3000)
    y, used = np.arange(40) % 2, np.unique(X.indices)
    wide, narrow = (
        BayesPointMachine(prior_variance=2, tol=1e-8).fit(A, y) for A in (X, X[:, used])
    )
    assert_allclose(wide.predict_proba(X), narrow.predict_proba(X[:, used]), atol=1e-6)
    assert_allclose(wide.coef_[:, used], narrow.coef_, atol=1e-6)
    assert wide.covariance_.shape == (1, 41, 41)


@pytest.mark.parametrize("n_rows", [1500, 60_000])
def test_defaults_cope_with_noisy_labels_and_unscaled_columns(n_rows):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 3))
    chances = ndtr(X @ [1, -0.5, 0] - 0.5)
    y, units = rng.random(n_rows) < chances, np.array([1e5, 1e-4, 1])
    model = BayesPointMachine().fit((X + 50) * units, y)
    assert abs(model.predict_proba((X + 50) * units)[:, 1] - chances).mean() < 1.2 / np.sqrt(n_rows)
    probit = fastglm.GLM("binomial", link="probit").fit((X + 50) * units, y)
    deviations = np.sqrt(model.covariance_[0].diagonal())
    assert (abs(model.coef_[0] - probit.coef_) < 0.2 * deviations[:3]).all()
    assert abs(model.intercept_[0] - probit.intercept_) < 0.2 * deviations[3]


def test_a_column_of_ones_can_stand_in_for_the_intercept():
    X, y = problem("logistic", 3000)
    usual = BayesPointMachine().fit(X + 1, y)
    own = BayesPointMachine(fit_intercept=False).fit(with_ones(X + 1), y)
    assert own.intercept_ == 0
    assert_allclose(own.coef_[0], [*usual.coef_[0], *usual.intercept_], atol=0.03)


def test_the_tuned_prior_has_about_the_most_evidence():
    X, y = problem("logistic", 1000, 40)
    options = {"fit_intercept": False, "standardize": False}
    tuned = BayesPointMachine(**options).fit(X, y)
    for factor in (0.5, 2):
        other = BayesPointMachine(prior_variance=factor * tuned.prior_variance_[0], **options)
        assert other.fit(X, y).log_evidence_ < tuned.log_evidence_


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_three_classes(kernel):
    X, y = load_iris(return_X_y=True)
    model = BayesPointMachine(kernel).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.9
    assert log_loss(y[1::2], model.predict_proba(X[1::2])) < 0.35
    model.set_params(prior_variance=4, tol=1e-6).fit(X, y)
    each = [clone(model).fit(X, y == label) for label in range(3)]
    assert_allclose(model.log_evidence_, sum(machine.log_evidence_ for machine in each))


def test_whole_weights_are_copies_in_the_evidence():
    (X, y), counts = problem("logistic", 30), np.arange(30) % 4
    weighted = BayesPointMachine().fit(X, y, counts)
    copied = BayesPointMachine().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.log_evidence_, copied.log_evidence_)


@pytest.mark.parametrize(("n_rows", "weight"), [(2500, 1), (50, 1e4)])
@pytest.mark.parametrize("prior", ["auto", 1e6])
def test_separable_classes_converge(n_rows, weight, prior):
    X = np.random.default_rng(0).standard_normal((n_rows, 2))
    y = X[:, 0] > 0
    X[:, 0] += 3 * y
    model = BayesPointMachine(prior_variance=prior).fit(X, y, np.full(n_rows, weight))
    assert model.score(X, y) == 1
    assert model.n_iter_ < 200


def test_sites_hold_far_in_the_tail():
    rows = np.tile([1.0, 1, 0, 0], (4, 1))
    update_sites(rows, np.array([-29.999, -30.001, -1e3, 40]), np.zeros(4), 1.0, 1.0)
    assert_allclose(rows[:, 2], [1 - 1 / 906, 1 - 1 / 906, 1 - 1e-6, 0], atol=1e-6)


def test_stopping_short_warns():
    with pytest.warns(fastglm.ConvergenceWarning):
        assert not BayesPointMachine(max_iter=1).fit(*problem("logistic")).converged_
