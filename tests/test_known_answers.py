"""Small inputs whose answers can be worked out by hand."""

from math import log

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GridSearchCV, KFold

import fastglm
from fastglm import GLM, LinearRegression, LogisticRegression, PoissonRegression, SoftmaxRegression
from tests.support import T_X, T_Y, problem


def column(*values):
    return np.array(values, dtype=float)[:, None]


def test_house_prices():
    model = LinearRegression().fit(column(50, 50, 50, 50, 60), [99, 100, 100, 101, 110])
    assert_allclose([model.intercept_, *model.coef_], [50, 1], rtol=1e-13)


def test_two_groups():
    model = LogisticRegression().fit(T_X, T_Y)
    assert_allclose([*model.intercept_, *model.coef_[0]], [-log(3), 2 * log(3)], rtol=1e-10)
    assert (model.alpha_, model.separated_, model.aliased_, model.converged_) == (0, [], [], True)
    assert model.log_likelihood_ == pytest.approx(2 * log(0.25) + 6 * log(0.75))
    assert model.history_[-1] == model.objective_ == pytest.approx(model.deviance_ / 16)
    assert len(model.history_) == model.n_iter_


@pytest.mark.parametrize("X", [T_X + 2000, T_X * 1e-6, T_X * 1e100, sp.csr_array(T_X + 2000)])
@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_two_groups_in_other_units(X, solver):
    probabilities = LogisticRegression(solver=solver).fit(X, T_Y).predict_proba(X)
    assert_allclose(probabilities[[0, -1], 1], [0.25, 0.75], rtol=1e-5)


def test_tumour_sizes_are_separated():
    X, y = column(1, 1, 2, 2, 3, 3), [0, 0, 0, 1, 1, 1]
    with pytest.warns(fastglm.SeparationWarning, match="x0.*infinite"):
        limit = LogisticRegression(alpha=0).fit(X, y)
    assert_allclose(limit.predict_proba(X)[::2, 1], [0, 0.5, 1], atol=1e-7)
    assert np.isfinite(limit.coef_).all()
    assert limit.n_iter_ < 40
    with pytest.warns(fastglm.SeparationWarning, match="weak ridge") as caught:
        default = LogisticRegression().fit(X, y)
    low, middle, high = default.predict_proba(X)[::2, 1]
    assert 0.01 < low < middle == pytest.approx(0.5) and middle < high < 0.99
    assert limit.separated_ == default.separated_ == ["x0"]
    assert (len(caught), caught[0].filename, default.alpha_) == (1, __file__, 1 / 6)


def test_tumour_types_are_separated():
    with pytest.warns(fastglm.SeparationWarning):
        model = SoftmaxRegression(alpha=0).fit(column(1, 1, 2, 2, 2, 3, 3), [1, 1, 2, 2, 3, 3, 3])
    expected = [[1, 0, 0], [0, 2 / 3, 1 / 3], [0, 0, 1]]
    assert_allclose(model.predict_proba(column(1, 2, 3)), expected, atol=1e-7)
    assert model.separated_ == ["x0"]


@pytest.mark.parametrize("y", [T_X[:, 0], [0, 0, 1, 1, 1, 1, 1, 1]])
def test_complete_and_partial_separation(y):
    with pytest.warns(fastglm.SeparationWarning):
        assert LogisticRegression().fit(T_X, y).separated_ == ["x0"]


def test_cross_entropy():
    offset = np.log([[0.7, 0.1, 0.2], [0.1, 0.7, 0.2], [0.2, 0.1, 0.7]])
    model = SoftmaxRegression(fit_intercept=False).fit(np.zeros((3, 1)), [0, 1, 2], offset=offset)
    assert model.objective_ == pytest.approx(-log(0.7), rel=1e-14)


@pytest.mark.parametrize("alpha", [0, 0.3])
def test_probabilities_sum_to_the_number_of_ones(alpha):
    X, y = problem("logistic")
    assert_allclose(LogisticRegression(alpha=alpha).fit(X, y).predict_proba(X)[:, 1].sum(), y.sum())


def test_exact_poisson_fit_with_large_x():
    X, y = 1e4 * column(1, 2, 3, 4, 5), [1, 2, 4, 8, 16]
    model = PoissonRegression().fit(X, y)
    assert_allclose(model.coef_, log(2) / 1e4, rtol=1e-10)
    assert_allclose(model.predict(X), y, rtol=1e-10)


def test_least_squares_with_columns_of_very_different_size():
    a, b = np.arange(1, 9), np.array([0, 1, 0, 1, 1, 0, 0, 1])
    model = LinearRegression().fit(np.column_stack([1e7 * a, b]), a + 5 * b)
    assert_allclose(model.coef_, [1e-7, 5], rtol=1e-13)


def test_poisson_with_tiny_y():
    model = PoissonRegression().fit(T_X, 1e-8 * np.array([1, 2, 3, 2, 2, 4, 6, 4]))
    assert_allclose(model.coef_, log(2), rtol=1e-9)


@pytest.mark.parametrize("second", [1 - T_X, T_X])
def test_second_of_two_aliased_columns_is_dropped(second):
    X = np.hstack([T_X, second])
    model = LogisticRegression().fit(X, T_Y)
    assert_allclose(model.predict_proba(X)[[0, -1], 1], [0.25, 0.75])
    assert (model.aliased_, model.coef_[0, 1]) == (["x1"], 0)


def test_exposures():
    X, counts, exposure = column(0, 0, 1, 1), [1, 3, 10, 30], np.array([1, 3, 2, 6])
    model = PoissonRegression().fit(X, counts, offset=np.log(exposure))
    assert_allclose([model.intercept_, *model.coef_], [0, log(5)], atol=1e-10)
    assert_allclose(model.predict(X, offset=0), [1, 1, 5, 5])
    assert model.score(X, counts, offset=np.log(exposure)) == pytest.approx(1)
    with pytest.raises(fastglm.InputError, match="fitted with an offset"):
        model.predict(X)


def test_grid_search_scores_each_fold_with_its_exposure():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(90), "years": rng.uniform(0.1, 9, 90)})
    y = rng.poisson(frame.years * np.exp(frame.x))
    scoring = "neg_mean_poisson_deviance"
    search = GridSearchCV(
        PoissonRegression(exposure="years"), {"alpha": [0]}, scoring=scoring, cv=3
    )
    search.fit(frame, y)
    X, offset = frame[["x"]].to_numpy(), np.log(frame.years.to_numpy())
    for fold, (train, test) in enumerate(KFold(3).split(X)):
        model = PoissonRegression().fit(X[train], y[train], offset=offset[train])
        expected = mean_poisson_deviance(y[test], model.predict(X[test], offset=offset[test]))
        assert_allclose(search.cv_results_[f"split{fold}_test_score"], -expected)


def test_softmax_on_counts_far_from_the_data():
    model = SoftmaxRegression().fit(column(0, 1), [[3, 2, 1], [1, 2, 3]])
    expected = [[3 / 6, 2 / 6, 1 / 6], [1 / 6, 2 / 6, 3 / 6], [0, 0, 1]]
    assert_allclose(model.predict_proba(column(0, 1, 1000)), expected, atol=1e-9)
    assert model.deviance_ == pytest.approx(0, abs=1e-10)
    assert model.score(column(0, 1), [[3, 2, 1], [1, 2, 3]]) == 0.5


def test_underdispersed_counts_give_the_poisson_limit():
    model = GLM("negative_binomial").fit(T_X, [2, 3, 2, 3, 5, 6, 5, 6])
    assert_allclose([model.intercept_, *model.coef_], [log(2.5), log(2.2)], rtol=1e-9)
    assert model.dispersion_ == 0


def test_softmax_against_a_reference_class():
    X, y = problem("softmax")
    names = np.array(["a", "b", "c"])[y]
    centred = SoftmaxRegression(alpha=0.1).fit(X, names)
    against = SoftmaxRegression(alpha=0.1, reference="b").fit(X, names)
    assert_allclose(centred.coef_.sum(axis=0), 0, atol=1e-14)
    assert_allclose(against.coef_, centred.coef_ - centred.coef_[1])
    assert against.intercept_[1] == 0
    assert_allclose(against.predict_proba(X), centred.predict_proba(X))


def test_two_class_softmax_is_logistic_regression():
    model = SoftmaxRegression(reference=0).fit(T_X, T_Y)
    assert_allclose(model.coef_, [[0], [2 * log(3)]])
    assert_allclose(model.decision_function(T_X[[0, -1]]), [-log(3), log(3)])


def test_threshold_at_the_weighted_share_of_ones():
    weights = np.where(T_Y == 1, 1, 9)  # probabilities 1/28 and 1/4, and a share of 1/10
    model = LogisticRegression().fit(T_X, T_Y, weights)
    assert_allclose(model.class_prior_, [0.9, 0.1])
    assert not model.predict(T_X).any()
    assert_array_equal(model.set_params(threshold="prior").predict(T_X), T_X[:, 0])
    assert model.set_params(threshold=0.03).predict(T_X).all()


def test_binomial_family_takes_two_labels():
    labels = np.array(["no", "yes"])[T_Y.astype(int)]
    model = GLM("binomial").fit(T_X, labels)
    assert_allclose(model.predict(T_X)[[0, -1]], [0.25, 0.75])
    assert model.score(T_X, labels) == pytest.approx(1 - model.deviance_ / (16 * log(2)))
