"""Formulas, base levels and missing values. `test_r_statistics` checks the coding against R."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

import fastglm
from fastglm import LinearRegression, LogisticRegression, OrdinalRegression, PoissonRegression
from tests.support import MODELS, means, problem, run_python

FULL = "y ~ a * b + bs(x, df=5) + z:a + cut(z, [-0.5, 0.5]) + offset(log(t))"


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {
        "a": rng.choice(["u", "v", "w"], 400, p=[0.2, 0.5, 0.3]),
        "b": rng.random(400) < 0.4,
        "x": rng.uniform(0, 10, 400),
        "z": rng.normal(size=400),
        "t": rng.uniform(1, 3, 400),
    }
    return pd.DataFrame(columns).assign(y=lambda d: rng.poisson(d.t * np.exp(np.sin(d.x) + d.b)))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_every_frame_library_and_one_row_at_a_time(frame, convert):
    expected = PoissonRegression(formula=FULL).fit(frame).predict(frame)
    model = pickle.loads(pickle.dumps(PoissonRegression(formula=FULL).fit(convert(frame))))
    assert_allclose(model.predict(convert(frame.drop(columns="y").iloc[:, ::-1])), expected)
    assert_allclose([model.predict(frame[i : i + 1]).item() for i in range(5)], expected[:5])
    assert_allclose(model.predict(frame.drop(columns="t"), offset=0), expected / frame.t)
    assert model.score(frame) == model.score(frame, frame.y) > 0.5


def test_factors_stay_codes_and_a_penalty_keeps_every_cell(frame):
    model = PoissonRegression(formula="y ~ a * b").fit(frame)
    assert model.coef_names_ == ["a[v]", "a[w]", "b[True]", "a[v]:b[True]", "a[w]:b[True]"]
    assert model._fitted().schema.n_dense == 1
    assert_allclose(model.predict(frame), frame.groupby(["a", "b"]).y.transform("mean"))
    assert len(model.set_params(alpha=0.1).fit(frame).coef_) == 3 + 2 + 6


def test_a_fitted_formula_is_plain_data_and_predicts_without_the_parser(frame, tmp_path):
    edges, cap = np.array([2.0, 5.0]), 1.5  # noqa: F841
    text = "y ~ cut(x, edges) + ns(z, df=3) + poly(t, 2) + np.minimum(t, cap) + I(a == 'u')"
    model = PoissonRegression(formula=text).fit(frame)
    nodes = model._fitted().formula.nodes
    assert json.loads(json.dumps(nodes)) == nodes
    (tmp_path / "job").write_bytes(pickle.dumps((model, frame)))
    script = "import pickle, sys; m, d = pickle.load(open(sys.argv[1], 'rb')); print(m.score(d))"
    done = run_python("-c", f"{script}; assert 'formulaic' not in sys.modules", tmp_path / "job")
    assert_allclose(float(done.stdout), model.score(frame))
    assert done.returncode == 0


def test_splines_clamp_and_bands_stay_open(frame):
    model = LinearRegression(formula="y ~ bs(x, df=6) + ns(x, knots=[4]):b + cut(x, 3)").fit(frame)
    ends, beyond = (frame[:2].assign(x=x) for x in (frame.x.agg(["min", "max"]).values, [-9, 99]))
    assert_allclose(model.predict(beyond), model.predict(ends))


def test_a_summary_of_the_training_rows_is_kept(frame):
    model = LinearRegression(formula="y ~ I(x / np.mean(x)) + cut(z, 3)").fit(frame)
    assert_allclose(model.predict(frame[:1]), model.predict(frame)[:1])


def root(values):
    return values**0.5


def test_own_functions_odd_names_and_the_dot_under_grid_search(frame):
    odd = frame[["x", "z", "t"]].rename(columns={"x": "my x", "z": "z.1"})
    model = PoissonRegression(formula="~ . + root(`my x`) + exp(z.1 / 9)", exposure="t")
    with pytest.raises(fastglm.ParameterError, match="cannot be read"):
        model.fit(odd, frame.y)
    model.formula = "~ . + root(`my x`) + exp(`z.1`)"
    search = GridSearchCV(model, {"alpha": [0.0, 9.0]}, cv=2).fit(odd, frame.y)
    by_hand = odd.assign(r=frame.x**0.5, e=np.exp(frame.z))
    expected = PoissonRegression(alpha=search.best_params_["alpha"], exposure="t")
    assert_allclose(search.predict(odd), expected.fit(by_hand, frame.y).predict(by_hand))


def test_unseen_levels_in_interactions(frame):
    model, new = PoissonRegression(formula="y ~ x:a").fit(frame), frame[:1].assign(a="new")
    with pytest.raises(fastglm.InputError, match="level 'new' in row 0"):
        model.predict(new)
    slope = model.coef_ @ frame.a.value_counts(normalize=True).sort_index()
    assert_allclose(
        np.log(model.set_params(unseen="average").predict(new)), model.intercept_ + slope * new.x
    )
    with pytest.raises(fastglm.InputError, match="training did not have"):
        PoissonRegression(formula="y ~ a:b").fit(frame).predict(new)


@pytest.mark.parametrize("formula", [None, "~ a * b"])
def test_base_levels(frame, formula):
    X, first = frame[["a", "b"]], PoissonRegression(formula=formula)
    for base_levels, shown in (
        ("largest", "a[u] a[w] b[True]"),
        ({"a": "w", "b": 1}, "a[u] a[v] b[False]"),
    ):
        model = PoissonRegression(formula=formula, base_levels=base_levels).fit(X, frame.y)
        assert (model.coef_names_[:3], model.aliased_) == (shown.split(), [])
        assert_allclose(model.predict(X), first.fit(X, frame.y).predict(X), 1e-6)
    for base_levels, message in (
        ({"a": "q"}, "cannot be 'q'"),
        ({"c": 1}, "names 'c'"),
        (1, "largest"),
    ):
        with pytest.raises(fastglm.ParameterError, match=message):
            first.set_params(base_levels=base_levels).fit(X, frame.y)


def test_a_formula_in_a_stream(frame):
    model = PoissonRegression(formula=FULL, random_state=0)
    for _ in range(30):
        model.partial_fit(frame[:200]).partial_fit(frame[200:])
    assert model.n_features_in_ == 6
    assert model.score(frame) > 0.9 * PoissonRegression(formula=FULL).fit(frame).score(frame)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ nothing", "lacks the column 'nothing'"),
        ("y ~ log(nothing)", "lacks the column 'nothing'"),
        ("y ~ a +* b", "cannot be read"),
        ("y ~ a | b", "joined by"),
        ("y ~ unknown(x)", "not built in"),
        ("y ~ log(a)", "must hold numbers"),
        ("y ~ log(z)", r"NaN in column 'log\(z\)', row"),
        ("y ~ bs(x, df=2)", "df must be"),
        ("y ~ bs(x, knots=[50])", "inside the range"),
        ("y ~ bs(x, colour=1)", "cannot be computed"),
        ("y ~ I(3)", "a value for each row"),
        ("y ~ I(x ^ 2)", r"powers with \*\*"),
        ("y ~ a:offset(t)", "a term of its own"),
        ("y ~ offset(log(2))", "uses no column"),
        ("y ~ 0", "nothing to fit"),
        ("scale(y) ~ x", "functions of one row"),
        ("y ~ np.cumsum(x)", "depends on the other rows"),
        ("~ x", "y is None"),
        (5, "must be text"),
    ],
)
def test_bad_formulas(frame, formula, message):
    with pytest.raises(ValueError, match=message):
        LinearRegression(formula=formula).fit(frame)


def test_conflicting_arguments(frame):
    with pytest.raises(fastglm.ParameterError, match="Use one"):
        LinearRegression(formula="log(y + 1) ~ x").fit(frame, frame.y)
    with pytest.raises(fastglm.ParameterError, match="Use one"):
        PoissonRegression(formula=FULL).fit(frame, offset=1)
    with pytest.raises(fastglm.InputError, match="must be a data frame"):
        LinearRegression(formula="~ x0").fit(np.ones((3, 1)), [1, 2, 3])


def with_gaps(frame):
    rows = frame.index
    return frame.assign(x=frame.x.mask(rows % 9 == 1), a=frame.a.mask(rows % 13 == 2))


@pytest.mark.parametrize("columns", [["x"], ["a"]])
def test_the_default_error_points_to_both_ways_out(frame, columns):
    with pytest.raises(fastglm.InputError, match=r"missing='drop'.*missing='impute'"):
        PoissonRegression().fit(with_gaps(frame)[columns], frame.y)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("options", [{"exposure": "t"}, {"formula": FULL}])
def test_drop_is_the_fit_of_the_complete_rows(frame, options, convert):
    gappy = with_gaps(frame).assign(t=frame.t.mask(frame.index == 3))
    y, weights = frame.y.mask(frame.index == 4), np.where(frame.index == 5, np.nan, 2)
    X, readable = convert(gappy.drop(columns="y")), gappy.notna().all(axis=1)
    complete = frame[readable & (frame.index != 4) & (frame.index != 5)]
    data = complete.drop(columns="y"), complete.y, 2
    model, expected = PoissonRegression(missing="drop", **options), PoissonRegression(**options)
    assert model.fit(X, y, weights).n_dropped_ == len(frame) - len(complete)
    assert_allclose(
        model.predict(X), np.where(readable, expected.fit(*data).predict(frame), np.nan)
    )
    assert_allclose(model.score(X, y, weights), expected.score(*data))
    summary = model.summary(X, y, weights, clusters=frame.index % 7)
    assert_allclose(summary.p_values, expected.summary(*data, clusters=complete.index % 7).p_values)
    assert f"{model.n_dropped_} incomplete rows" in str(summary)
    assert_array_equal(np.isnan(summary.predict(X).lower), ~readable)
    assert_allclose(model.residuals(X, y, weights)[complete.index], expected.residuals(*data))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pd.DataFrame])
@pytest.mark.parametrize("kind", ["gaussian", "softmax", "ordinal"])
def test_impute_is_the_mean_and_an_indicator(kind, form):
    X, y = problem(kind)
    gaps, weights = np.arange(200) % 6 == 0, 1 + np.arange(200) % 5
    filled = np.column_stack([X[:, :2], gaps, X[:, 2]])
    filled[gaps, 1], X[gaps, 1] = np.average(X[~gaps, 1], weights=weights[~gaps]), np.nan
    model = MODELS[kind](missing="impute").fit(form(X), y, weights)
    expected = MODELS[kind]().fit(filled, y, weights)
    assert model.coef_names_[2].endswith("1[missing]")
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    # A column that had no gaps has no indicator.
    X[:, 0], filled[:, 0] = np.nan, np.average(X[:, 0], weights=weights)
    assert_allclose(means(model, form(X)), means(expected, filled), atol=1e-6)


@pytest.mark.parametrize("formula", [None, "~ a * b + log(x)"])
def test_impute_gives_a_factor_a_level(frame, formula):
    gappy, options = with_gaps(frame)[["a", "b", "x"]], {"formula": formula}
    model = PoissonRegression(missing="impute", **options).fit(gappy, frame.y)
    assert {"a[missing]", "x[missing]"} <= set(model.coef_names_)
    by_hand = gappy.fillna({"a": "z", "x": gappy.x.mean()}).assign(m=gappy.x.isna())
    expected = PoissonRegression(formula=formula and f"{formula} + m", unseen="average")
    assert_allclose(model.predict(gappy), expected.fit(by_hand, frame.y).predict(by_hand), 1e-6)
    assert_allclose(
        model.predict(gappy.assign(b=None)), expected.predict(by_hand.assign(b=7)), 1e-6
    )


@pytest.mark.parametrize("labels", [[3, 5], ["no", "yes"]])
@pytest.mark.parametrize("kind", [LogisticRegression, OrdinalRegression])
def test_classifiers_predict_nan_for_dropped_rows(kind, labels):
    X, y = problem("logistic")
    y, X[0, 0] = np.array(labels)[y.astype(int)], np.nan
    options = {"classes": labels} if kind is OrdinalRegression else {}
    for form in (np.asarray, sp.csr_array):
        model = kind(missing="drop", **options).fit(form(X), y)
        predicted = model.predict(form(X))
        assert np.isnan([predicted[0], *model.predict_proba(form(X[:1]))[0]]).all()
        assert predicted[1:].tolist() == model.predict(X[1:]).tolist()
    with pytest.raises(fastglm.InputError, match="leaves none"):
        model.fit(np.nan * X, y)
