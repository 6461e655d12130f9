"""Summaries and tests beyond what R's answers cover: refusals, notes, weights and display."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastglm
from benchmarks.datasets import need, nist
from fastglm import GLM, LinearRegression, LogisticRegression, PoissonRegression
from tests.support import MODELS, T_X, T_Y, fit_quietly, problem


def hidden(summary):
    """The note of each coefficient without a p-value."""
    listed = zip(summary.names, summary.notes, summary.p_values, strict=True)
    return {name: note for name, note, p in listed if np.isnan(p)}


def test_a_two_by_two_table():
    model = LogisticRegression().fit(T_X, T_Y)
    summary = pickle.loads(pickle.dumps(model.summary(T_X, T_Y)))
    assert summary.names == ["intercept", "x0"]
    assert_allclose(summary.covariance, np.array([[1, -1], [-1, 2]]) * 4 / 3)
    assert_allclose(
        summary.intervals()[1], np.log(9) + np.array([-1, 1]) * 1.959964 * (8 / 3) ** 0.5
    )
    assert_allclose(summary.to_frame().loc["x0", "exp_estimate"], 9)
    assert_allclose(summary.null_deviance, 16 * np.log(2))


@pytest.mark.parametrize("kind", MODELS)
def test_other_data_are_refused(kind):
    X, y = problem(kind)
    weights, model = 1.0 + np.arange(200) % 2, MODELS[kind]()
    expected = model.fit(X, y, weights).summary(X, y, weights).std_errors
    assert_allclose(
        model.summary(sp.csr_array(X[::-1]), y[::-1], weights[::-1]).std_errors, expected
    )
    for data in (
        (X[1:], y[1:], weights[1:]),
        (X, y),
        (X, y[::-1], weights),
        (1.01 * X, y, weights),
    ):
        for method in (model.summary, model.anova, model.leverage):
            with pytest.raises(fastglm.InputError, match="that the model was fitted with"):
                method(*data)


def test_a_large_centred_y_in_another_order_is_the_same_data():
    X, y = problem("gaussian")
    y = 1e9 * (y - y.mean())
    model = LinearRegression().fit(X, y)
    assert_allclose(model.summary(X[::-1], y[::-1]).std_errors, model.summary(X, y).std_errors)


def test_softmax_at_a_bound_has_no_tests():
    X, y = problem("softmax")
    summary = MODELS["softmax"](bounds={0: (1, None)}).fit(X, y).summary(X, y)
    assert hidden(summary) == dict.fromkeys(summary.names, "at bound")


def test_unfitted_and_streamed_models_are_refused():
    with pytest.raises(fastglm.NotFittedError):
        GLM().summary(T_X, T_Y)
    with pytest.raises(fastglm.InputError, match="partial_fit"):
        GLM().partial_fit(T_X, T_Y).summary(T_X, T_Y)


@pytest.mark.parametrize("covariance", ["classical", "hc1", "clusters"])
@pytest.mark.parametrize("kind", MODELS)
def test_frequency_weights_are_copies(kind, covariance):
    X, y = problem(kind)
    counts, groups = np.arange(200) % 4, np.arange(200) % 17
    summaries = []
    for rows, weights in ((slice(None), counts), (np.arange(200).repeat(counts), None)):
        options = (
            {"clusters": groups[rows]} if covariance == "clusters" else {"covariance": covariance}
        )
        data = X[rows], y[rows], weights
        summaries.append(
            MODELS[kind]().fit(*data).summary(*data, frequency_weights=True, **options)
        )
    for name in ("covariance", "p_values", "aic", "bic", "df_residual"):
        assert_allclose(*(getattr(summary, name) for summary in summaries), rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("kind", ["softmax", "ordinal"])
def test_class_sandwiches_and_leverages_against_differences(kind):
    X, y = problem(kind, 90, 2)
    offset = np.random.default_rng(0).normal(size=(90, 3) if kind == "softmax" else 90)
    model, groups = MODELS[kind]().fit(X, y, offset=offset), np.arange(90) % 8
    classical = model.summary(X, y, offset=offset)

    def logs(values):
        if kind == "softmax":
            eta = np.c_[np.zeros(90), np.c_[np.ones(90), X] @ values.reshape(2, 3).T] + offset
            return eta[np.arange(90), y] - np.log(np.exp(eta).sum(axis=1))
        edges, eta = np.r_[-np.inf, values[:3], np.inf], X @ values[3:] + offset
        return np.log(stats.logistic.cdf(edges[y + 1] - eta) - stats.logistic.cdf(edges[y] - eta))

    at, bread = classical.estimates, classical.covariance
    steps = 1e-4 * np.eye(len(at))
    scores = np.array([logs(at + step) - logs(at - step) for step in steps]).T / 2e-4
    robust = model.summary(X, y, offset=offset, covariance="hc0").covariance
    assert_allclose(robust, bread @ scores.T @ scores @ bread, atol=1e-7)
    sums = np.array([scores[groups == g].sum(axis=0) for g in range(8)])
    clustered = model.summary(X, y, offset=offset, clusters=groups).covariance
    assert_allclose(clustered, 8 / 7 * bread @ sums.T @ sums @ bread, atol=1e-7)
    # A row's leverage is minus its Laplacian, in coordinates where the covariance is the identity.
    steps = 1e-3 * np.linalg.cholesky(bread).T
    bends = sum(2 * logs(at) - logs(at + step) - logs(at - step) for step in steps) / 1e-6
    assert_allclose(model.leverage(X, y, offset=offset), bends, atol=1e-6)

    residuals = model.residuals(X, y, offset=offset, kind="response")
    assert_allclose(residuals + model.predict_proba(X, offset), np.eye(y.max() + 1)[y], atol=1e-12)
    assert_allclose((model.residuals(X, y, offset=offset) ** 2).sum(), model.deviance_)
    mean, lower, upper = classical.predict(X, offset)
    assert_allclose(mean, model.predict_proba(X, offset))
    assert ((lower > 0) & (lower < mean) & (mean < upper) & (upper < 1)).all()


def test_several_targets_are_summarised_as_each_alone():
    X, y = problem("gaussian")
    Y = np.column_stack([y, 5 * X[:, 0] ** 2])
    for options in ({}, {"covariance": "hc3"}):
        both = LinearRegression().fit(X, Y).summary(X, Y, **options)
        alone = [LinearRegression().fit(X, y).summary(X, y, **options) for y in Y.T]
        assert_allclose(both.p_values, np.ravel([summary.p_values for summary in alone]), 1e-7)
        assert_allclose(both.aic, sum(summary.aic for summary in alone))


@pytest.mark.parametrize("name", ["Longley", "Filip", "Wampler4"])
def test_certified_standard_errors(name):
    X, y, _, _ = nist(name)
    words = map(str.split, need(f"nist/{name}.dat").read_text().splitlines()[30:60])
    certified = [float(w[2]) for w in words if w and w[0][1:].isdigit()]
    assert_allclose(LinearRegression().fit(X, y).summary(X, y).std_errors, certified, rtol=1e-5)


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "ordinal"])
def test_aliased_columns_have_no_tests(kind):
    X, y = problem(kind)
    wide, plain = np.column_stack([X, X[:, 0] - X[:, 1]]), MODELS[kind]().fit(X, y).summary(X, y)
    summary = MODELS[kind]().fit(wide, y).summary(wide, y)
    assert hidden(summary) == {"x3": "aliased"}
    assert_allclose([*summary.p_values[:-1], summary.aic], [*plain.p_values, plain.aic], 1e-5)
    # This solver spreads the effect over all three columns.
    summary = MODELS[kind](solver="lbfgs", tol=1e-13).fit(wide, y).summary(wide, y)
    assert hidden(summary) == dict.fromkeys(["x0", "x1", "x3"], "aliased")
    assert_allclose(summary.std_errors[-2], plain.std_errors[-1], 1e-4)


def test_an_exact_fit_has_no_tests():
    X = problem("gaussian")[0]
    for rows, y in ((X, 2 * X[:, 0]), (X[:4], [1, 5, 2, 3])):
        summary = LinearRegression().fit(rows, y).summary(rows, y)
        assert hidden(summary) == dict.fromkeys(summary.names, "exact")


def test_a_class_without_weight_is_absent_from_the_summary():
    X, y = problem("softmax")
    summary = LogisticRegression(class_weight={0: 0}).fit(X, y).summary(X, y)
    rest = X[y > 0], y[y > 0]
    assert_allclose(summary.p_values, LogisticRegression().fit(*rest).summary(*rest).p_values)


@pytest.mark.parametrize("covariance", ["classical", "hc0"])
def test_separated_columns_have_no_tests(covariance):
    frame = pd.DataFrame({"g": list("aaabbbbcccc"), "x": np.arange(11.0) % 3})
    y = [0, 0, 0, 1, 3, 0, 2, 4, 1, 1, 2]

    def notes(**options):
        model = fit_quietly(PoissonRegression(**options), frame, y)
        return hidden(model.summary(frame, y, covariance=covariance))

    assert notes(alpha=0) == dict.fromkeys(["intercept", "g[b]", "g[c]"], "separated")
    assert notes(alpha=0, base_levels={"g": "b"}) == {"g[a]": "separated"}
    assert len(notes()) == 5


@pytest.mark.parametrize("kind", MODELS)
def test_penalised_fits_have_no_tests(kind):
    X, y = problem(kind)
    summary = MODELS[kind](alpha=0.05, l1_ratio=0.5).fit(X, y).summary(X, y)
    assert hidden(summary) == dict.fromkeys(summary.names, "penalised")
    assert "std. error" not in str(summary)
    with pytest.raises(fastglm.ParameterError, match="no intervals"):
        summary.predict(X)


def test_degrees_of_freedom_under_penalties():
    X, y = problem("gaussian", 50, 8)
    values = np.linalg.svd(X - X.mean(axis=0))[1] ** 2 / 50
    ridge, lasso = (LinearRegression(alpha=0.2, l1_ratio=ratio).fit(X, y) for ratio in (0, 1))
    assert_allclose(ridge.summary(X, y).df_residual, 49 - (values / (values + 0.2)).sum())
    assert_allclose(ridge.leverage(X, y).sum(), 1 + (values / (values + 0.2)).sum())
    assert_allclose(lasso.summary(X, y).df_residual, 49 - np.count_nonzero(lasso.coef_))


def test_bounds_and_unfinished_fits_have_no_tests():
    X, y = problem("poisson")
    summary = PoissonRegression(bounds={1: (0.5, 1)}).fit(X, y).summary(X, y)
    fixed = PoissonRegression().fit(X[:, ::2], y, offset=0.5 * X[:, 1])
    assert hidden(summary) == {"x1": "at bound"}
    expected = fixed.summary(X[:, ::2], y, offset=0.5 * X[:, 1]).std_errors
    assert_allclose(summary.std_errors[[0, 1, 3]], expected, 1e-5)
    with pytest.warns(fastglm.ConvergenceWarning):
        rough = PoissonRegression(solver="lbfgs", max_iter=1).fit(X + X[:, :1], y)
    assert set(hidden(rough.summary(X + X[:, :1], y)).values()) == {"unconverged"}


@pytest.mark.parametrize(
    "kind", ["gaussian", "logistic", "softmax", "ordinal", "negative_binomial"]
)
def test_nested_models(kind):
    X, y = problem(kind)
    small, large = MODELS[kind]().fit(X[:, :1], y), MODELS[kind]().fit(X, y)
    test, df = large.compare(small), 4 if kind == "softmax" else 2
    statistic = small.summary(X[:, :1], y).aic - large.summary(X, y).aic + 2 * df
    assert_allclose([*test.statistics, *test.df], [statistic, df])
    assert_allclose(small.compare(large).p_values, stats.chi2.sf(statistic, df))
    with pytest.raises(fastglm.InputError, match="different rows"):
        large.compare(MODELS[kind]().fit(X[1:, :1], y[1:]))
    with pytest.raises(fastglm.ParameterError, match="Neither model is nested"):
        large.compare(large)
    with pytest.raises(fastglm.ParameterError, match="has a penalty"):
        large.compare(MODELS[kind](alpha=1).fit(X[:, :1], y))


def test_firth_adds_a_half_to_each_cell():
    model = LogisticRegression(firth=True)
    assert_allclose(model.fit(T_X, [0, 0, 1, 1, 1, 1, 1, 1]).coef_, np.log(9), 1e-6)
    y = T_X.ravel()
    assert_allclose(model.fit(np.c_[T_X, T_X], y).coef_, [[2 * np.log(9), 0]], 1e-6)
    assert_allclose(model.fit(1e-6 * T_X + 7, y).predict_proba([[7]]), [[0.9, 0.1]], 1e-6)
    assert hidden(model.fit(T_X, y).summary(T_X, y)) == {"x0": "separated"}
    # The penalised likelihood is that of the table with those halves.
    assert_allclose(model.anova(T_X, y).statistics, 2 * (9 * np.log(1.8) + np.log(0.2)))


@pytest.mark.parametrize("options", [{"alpha": 1}, {"solver": "sgd"}, {"bounds": (0, 1)}, {}])
def test_firth_refuses_what_it_cannot_do(options):
    with pytest.raises(fastglm.ParameterError, match="firth=True"):
        LogisticRegression(firth=True, **options).fit(T_X, T_Y if options else np.arange(8) % 3)


def test_display_shows_base_levels_and_keeps_names_as_text():
    frame = pd.DataFrame({"<b>": np.where(T_X[:, 0], "<script>", "a&b")})
    model = LogisticRegression(base_levels={"<b>": "a&b"}).fit(frame, T_Y)
    summary = model.summary(frame, T_Y)
    lines = [line.split() for line in str(summary).splitlines()]
    assert ["<b>[a&b]", "0", "1", "base"] in lines
    assert "<b>[<script>] 2.1972 1.633 1.3455 0.178 -1.0034 5.3978 9" in map(" ".join, lines)
    for shown in (summary, model.anova(frame, T_Y)):
        assert "&lt;b&gt;" in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()
    assert_allclose(summary.to_frame(base_levels=True)["exp_estimate"], [1 / 3, 9, 1])
    for library in ("polars", "pyarrow"):
        assert_array_equal(summary.to_frame(library=library)["p_value"], summary.p_values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": "hc2"}, "must be one of"),
        ({"covariance": "classical", "clusters": T_Y}, "clusters take"),
        ({"clusters": np.ones(8)}, "two or more"),
        ({"clusters": [1, 2]}, "clusters has 2"),
        ({"clusters": [*"abcabca", None]}, "row 7"),
        ({"dispersion": -1}, "above 0"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit(T_X, T_Y).summary(T_X, T_Y, **options)
