"""Linear models on Dask partitions give what they give in memory."""

import math
import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastglm
from fastglm import (
    GLM,
    InputError,
    LinearRegression,
    LogisticRegression,
    OrdinalRegression,
    ParameterError,
    PoissonRegression,
    SoftmaxRegression,
)
from fastglm.backends.collections import partition
from fastglm.backends.scheduler import Scheduler
from fastglm.design.values import Values
from fastglm.linear import homotopy, partitioned, separation, strategy
from tests.partitions import cut, reloaded, residence  # noqa: F401
from tests.support import problem

N = 400
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 4)) * [1, 1e3, 1e-3, 1] + [0, 0, 0, 1e4]
ETA = X[:, 0] - 500 * X[:, 2]
LATENT = ETA + RNG.logistic(size=N)
WEIGHTS = RNG.integers(0, 4, N) * (np.arange(N) < 350)
OFFSET = RNG.normal(0, 0.2, N)
BINARY, CLASSES = (LATENT > 0).astype(int), np.digitize(LATENT, [-1, 0.5, 2])
COUNTS = RNG.poisson(np.exp(ETA / 2) * RNG.gamma(2, 0.5, N))
AMOUNTS = RNG.gamma(2, np.exp(ETA / 3))
TEXT = np.array(["low", "mid", "high", "top"])[CLASSES]
FRAME = pd.DataFrame(
    {
        "x": X[:, 0],
        "z": X[:, 1],
        "town": RNG.choice(["b", "a", "c", "d"], N),
        "size": pd.Categorical(RNG.choice(["S", "M", "L"], N), ["S", "M", "XL", "L"]),
        "flag": RNG.random(N) < 0.3,
        "code": RNG.choice([10, 9, 300], N),
        "t": RNG.uniform(0.5, 2, N),
    }
)
HUBER = fastglm.Family(
    lambda y, eta: math.sqrt(1 + (eta - y) ** 2) - 1,
    lambda y, eta: (eta - y) / math.sqrt(1 + (eta - y) ** 2),
    lambda y, eta: (1 + (eta - y) ** 2) ** -1.5,
)
FITS = {
    "least squares": (LinearRegression(), LATENT),
    "column of y": (LinearRegression(), LATENT[:, None]),
    "targets": (LinearRegression(alpha=0.1), np.c_[LATENT, AMOUNTS]),
    "no intercept": (LinearRegression(fit_intercept=False), LATENT),
    "logistic": (LogisticRegression(), BINARY),
    "lbfgs": (LogisticRegression(solver="lbfgs", alpha=1e-2, standardize=True), BINARY),
    "balanced": (LogisticRegression(class_weight="balanced", threshold="prior"), TEXT),
    "class without weight": (LogisticRegression(class_weight={0: 0, 1: 2, 2: 1, 3: 1}), CLASSES),
    "firth": (LogisticRegression(firth=True), BINARY),
    "softmax": (SoftmaxRegression(reference="mid"), TEXT),
    "class counts": (SoftmaxRegression(class_weight="balanced"), RNG.poisson(1, (N, 3))),
    "ordinal": (OrdinalRegression(link="probit"), CLASSES / 2),
    "poisson": (PoissonRegression(), COUNTS),
    "negative binomial": (GLM("negative_binomial"), COUNTS),
    "gamma": (GLM("gamma"), AMOUNTS),
    "tweedie": (GLM(fastglm.Tweedie(1.5)), COUNTS * AMOUNTS),
    "successes": (GLM("binomial", link="cloglog"), np.c_[COUNTS, 1 + CLASSES]),
    "binomial text": (GLM("binomial"), np.array(["no", "yes"])[BINARY]),
    "own family": (GLM(HUBER), LATENT),
    "lasso": (PoissonRegression(alpha=0.05, l1_ratio=0.8, standardize=True), COUNTS),
    "bounds": (LogisticRegression(bounds=(0, None)), BINARY),
}
RESULTS = ("deviance_", "log_likelihood_", "alpha_", "class_prior_", "dispersion_", "thresholds_")
NAMES = ("classes_", "coef_names_", "aliased_", "separated_", "n_dropped_", "feature_names_in_")


def fit_both(model, X, y=None, atol=1e-7, **others):
    """The fits in memory and in partitions, which must agree, and warn alike."""
    fits, warned = [], []
    for prepare in (lambda values: values, cut):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fresh, rest = type(model)(**model.get_params()), map(prepare, others.values())
            fits.append(fresh.fit(prepare(X), prepare(y), **dict(zip(others, rest, strict=True))))
        warned.append([str(warning.message) for warning in caught])
    whole, parted = fits[0], reloaded(fits[1])
    assert warned[0] == warned[1]
    assert_allclose(parted.objective_, whole.objective_, rtol=1e-9, atol=1e-9)
    assert parted.converged_ == whole.converged_
    for name in NAMES:
        assert_array_equal(getattr(parted, name, None), getattr(whole, name, None))
    if whole.alpha_ or not whole.separated_:
        assert_allclose(parted.coef_, whole.coef_, rtol=1e-3, atol=atol)
        for name in RESULTS:
            assert_allclose(getattr(parted, name, 0), getattr(whole, name, 0), rtol=1e-5)
    return whole, parted


@pytest.mark.parametrize("name", FITS)
def test_every_kind_of_fit_on_rows_sorted_by_outcome(name):
    model, y = FITS[name]
    order = np.argsort(y.reshape(N, -1)[:, 0], kind="stable")
    whole, parted = fit_both(model, X[order], y[order])
    assert_allclose(parted.score(cut(X), cut(y)), parted.score(X, y), rtol=1e-9)
    assert_allclose(parted.score(X, y), whole.score(X, y), rtol=1e-5)


@pytest.mark.parametrize("name", ["least squares", "balanced", "ordinal", "negative binomial"])
@pytest.mark.usefixtures("residence")
def test_weights_and_offsets(name):
    model, y = FITS[name]
    offset = np.outer(OFFSET, range(4)) if name == "balanced" else OFFSET
    model = fit_both(model, X, y, sample_weight=WEIGHTS, offset=offset)[1]
    score = model.score(cut(X), cut(y), cut(WEIGHTS), cut(offset))
    assert_allclose(score, model.score(X, y, WEIGHTS, offset), rtol=1e-9)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, N), max_size=12), st.sampled_from(["poisson", "softmax"]))
def test_the_cuts_do_not_matter(inner, name):
    (model, y), cuts = FITS[name], [0, *sorted(inner), N]
    expected = model.fit(X, y).objective_
    assert_allclose(model.fit(cut(X, cuts), cut(y, cuts)).objective_, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (LogisticRegression(), X[:, 0] > 0),
        (LogisticRegression(), ETA > 0),
        (LogisticRegression(alpha=0), ETA > 0),
        (SoftmaxRegression(), np.digitize(ETA, [-1, 1])),
        (OrdinalRegression(), np.digitize(ETA, [-1, 1])),
    ],
)
@pytest.mark.parametrize("has_matrix", [True, False])
def test_separation(model, y, has_matrix, monkeypatch):
    if not has_matrix:
        monkeypatch.setattr(separation, "MAX_MATRIX_SIZE", 0)
    assert fit_both(model, X, y)[1].separated_


@pytest.mark.parametrize(
    "model", [LinearRegression(), LinearRegression(solver="normal"), GLM("gamma")]
)
def test_aliased_and_nearly_aliased_columns(model):
    nearly = X[:, 0] + 1e-6 * np.sin(np.arange(N))
    parted = fit_both(model, np.c_[X, np.full(N, 0.1), 2 * X[:, 0] - X[:, 2], nearly], AMOUNTS)[1]
    assert parted.aliased_ == ["x4", "x5"]


def test_more_columns_than_rows():
    wide = np.random.default_rng(1).normal(size=(30, 50))
    assert fit_both(LinearRegression(), wide, LATENT[:30])[1].alpha_ > 0
    fits = [LinearRegression(solver="normal").fit(rows, LATENT[:30]) for rows in (wide, cut(wide))]
    assert_allclose(fits[0].coef_, fits[1].coef_, atol=1e-9)


def test_a_start_outside_the_range_of_the_family():
    fit_both(GLM("gamma", link="identity"), X[:, :1], 5 + AMOUNTS, offset=12 * OFFSET)


@pytest.mark.parametrize("order", [lambda rows, y: rows[:, 1], lambda rows, y: y], ids=["x", "y"])
def test_a_sample_of_streamed_partitions_that_are_sorted(order, monkeypatch):
    monkeypatch.setattr("fastglm.backends.scheduler.KEPT_SHARE", 1e-30)
    monkeypatch.setattr(strategy, "MIN_SAMPLED_COST", 0)
    rows, y = problem("poisson", 40_000)
    rows, y = (values[np.argsort(order(rows, y))] for values in (rows, y))
    model = PoissonRegression().fit(da.from_array(rows, (2000, 3)), y)
    assert_allclose(model.objective_, model.fit(rows, y).objective_, rtol=1e-9)


def test_samples_and_blocks_by_class(monkeypatch):
    monkeypatch.setattr(partitioned, "WORTH_SAMPLING", 0)
    monkeypatch.setattr(strategy, "MIN_SAMPLED_COST", 0)
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(40_000, 5)) @ rng.normal(size=(5, 5))
    y = np.digitize(rows[:, 0] + rng.logistic(size=len(rows)), [-1, 1])
    fit_both(LogisticRegression(), rows, y > 0)
    monkeypatch.setattr(strategy, "MAX_MATRIX_SIZE", 10)
    monkeypatch.setattr(strategy.DiagonalObjective, "curvature", None)
    plan = strategy._plan
    monkeypatch.setattr(strategy, "_plan", lambda *arguments: plan(*arguments)[1:])
    fit_both(SoftmaxRegression(alpha=1e-3), rows[:3000], y[:3000], atol=1e-5)


@pytest.mark.parametrize("model", [LogisticRegression(alpha=1e-3), LogisticRegression()])
def test_sparse_partitions(model):
    rows = sparse.random_array((N, 500), density=0.02, format="csr", rng=0)
    parted = fit_both(model, rows, BINARY)[1]
    assert_allclose(parted.predict_proba(cut(rows)).compute(), parted.predict_proba(rows))


@pytest.mark.parametrize("kind", [LinearRegression, LogisticRegression, SoftmaxRegression])
def test_a_lasso_without_a_hessian(kind, monkeypatch):
    rows = sparse.random_array((N, 60), density=0.1, format="csr", rng=0)
    y = np.digitize(rows[:, :5].sum(axis=1) + OFFSET, [0.1, 0.5][: 1 + (kind is SoftmaxRegression)])
    model = kind(alpha=2e-3, l1_ratio=0.9, penalty_factor={"x0": 0}, alphas=3)
    expected, path = model.fit(rows, y).objective_, model.path(rows, y)
    monkeypatch.setattr(homotopy, "_suits_matrix", lambda *_: False)
    monkeypatch.setattr(homotopy, "MAX_PARTITIONED_MATRIX", 0)
    halves = cut(rows, [0, 150, N]), cut(y, [0, 150, N])
    assert_allclose(model.fit(*halves).objective_, expected, rtol=1e-9)
    assert_allclose(model.path(*halves, alphas=1).alphas, path.alphas[:1], rtol=1e-4)


@pytest.mark.parametrize("n_columns", [5, 1200])
def test_a_lasso_refuses_a_sparse_column_that_it_cannot_centre(n_columns):
    rest = sparse.random_array((N, n_columns), density=0.02, rng=0)
    rows = sparse.hstack([1.7e9 + X[:, :1], rest], format="csr")
    with pytest.raises(ValueError, match="Subtract its mean"):
        LogisticRegression(alpha=1e-3, l1_ratio=1).fit(cut(rows), BINARY)


def test_a_path_and_cross_validation():
    model = LogisticRegression(alpha="cv", l1_ratio=1, alphas=6, cv=3)
    thirds = [cut(values, [0, 100, 100, 250, N]) for values in (X, BINARY)]
    path, parted = model.path(X, BINARY), model.path(*thirds)
    assert_allclose([parted.alphas, parted.objectives], [path.alphas, path.objectives], rtol=1e-7)
    expected, scores = (model.fit(*data).cv_results_ for data in ((X, BINARY), thirds))
    assert (abs(scores.deviances - expected.deviances) < 0.03).all()
    assert (scores.deviances[1:] > path.deviances[1:] / N).all()
    assert_array_equal(model.fit(*thirds).cv_results_.deviances, scores.deviances)


def with_gaps(frame):
    gaps = np.random.default_rng(3).random(frame.shape) < 0.05
    gaps[-20:] = True
    return frame.mask(gaps & frame.columns.isin(["x", "town", "size"]))


@pytest.mark.parametrize(
    "options",
    [
        {"categorical": ["code"], "exposure": "t"},
        {"alpha": 0.01, "weights": "t"},
        {"base_levels": "largest", "fit_intercept": False},
        {"missing": "drop"},
        {"missing": "impute"},
        {"formula": "~ town * size + flag:x + offset(log(t))", "missing": "impute"},
        {"formula": "~ bs(x, df=5) + ns(z, 3) + poly(t, 2) + scale(code):C(town)"},
        {"formula": "~ cut(x, 3) + np.sinc(t) + center(z)", "base_levels": {}, "missing": "drop"},
    ],
)
@pytest.mark.usefixtures("residence")
def test_frames_whose_partitions_lack_levels(options):
    frame = FRAME.sort_values(["town", "size"], ascending=False)
    frame, y = with_gaps(frame) if "missing" in options else frame, pd.Series(COUNTS[frame.index])
    whole, parted = fit_both(PoissonRegression(unseen="average", **options), frame, y)
    new = frame.assign(town="new")
    assert_allclose(parted.predict(cut(new)).compute(), whole.predict(new), rtol=1e-5)


def test_a_formula_too_large_to_keep_is_computed_in_each_pass(monkeypatch):
    model, rows = GLM("gamma", formula="~ bs(x, df=20)"), FRAME[["x"]]
    for room, is_kept in [(1e9, True), (8 * 20 * N, False)]:
        monkeypatch.setattr(Scheduler, "has_room", lambda _, n_bytes, room=room: n_bytes < room)
        data = model._pose(cut(rows, [0, 100, N]), AMOUNTS, None, None, None).problem.data
        assert data.parts.is_kept == is_kept
    fit_both(model, rows, AMOUNTS)


def test_categories_that_each_partition_finds_for_itself():
    frame = FRAME[["town", "x"]].assign(y=COUNTS).sort_values("town", ascending=False)
    lazy = dd.from_pandas(frame.reset_index(drop=True), 5).astype({"town": "category"})
    expected, model = (PoissonRegression(formula="y ~ .").fit(rows) for rows in (frame, lazy))
    assert model.coef_names_ == expected.coef_names_
    assert_allclose(model.coef_, expected.coef_, rtol=1e-6)


def test_y_whose_type_names_or_orders_the_classes():
    ordered = pd.Series(pd.Categorical(TEXT, ["low", "mid", "none", "high", "top"], ordered=True))
    assert fit_both(OrdinalRegression(), FRAME, ordered)[1].classes_[2] == "high"
    counts = pd.DataFrame(FITS["class counts"][1], columns=["u", "w", "v"])
    assert fit_both(SoftmaxRegression(), FRAME, counts)[1].classes_[2] == "v"


def test_arguments_that_are_cut_elsewhere_or_not_at_all(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=COUNTS, key=np.arange(N) % 7, unused=0)
    expected = PoissonRegression().fit(X, COUNTS).coef_
    dd.from_pandas(frame, 4).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    shuffled, columns = lazy.shuffle("key"), list("abcd")
    for rows, y in [
        (da.from_array(X, (70, 3)), da.from_array(COUNTS, 90)),
        (da.from_array(X, (70, 3)), list(COUNTS)),
        (da.from_array(X, (100, 4)), lazy["y"]),
        (lazy[columns], frame["y"]),
        (lazy[columns], cut(frame["y"])),
        (lazy[columns], dd.from_pandas(frame["y"], 4)),
        (lazy[columns].values, lazy["y"].values),
        (shuffled[columns], shuffled["y"]),
    ]:
        assert_allclose(PoissonRegression().fit(rows, y, 2.0).coef_, expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["column of y", "targets", "logistic", "softmax", "ordinal"])
def test_predictions_are_lazy(name):
    model, y = FITS[name]
    frame = pd.DataFrame(X, index=np.arange(N) * 2)
    offset = np.outer(OFFSET, np.ones(model.fit(X, y)._fitted().coef.shape[1]))
    for method in [m for m in dir(model) if m.startswith(("predict", "decision"))]:
        expected = getattr(model, method)(X, offset)
        array = getattr(model, method)(cut(X), offset)
        assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
        assert_array_equal(array.compute(), expected)
        lazy = getattr(model, method)(cut(frame), offset=cut(pd.DataFrame(offset)))
        assert_array_equal(lazy.compute(), expected)
        assert_array_equal(lazy.compute().index, frame.index)


def test_a_lazy_prediction_is_that_of_the_model_as_it_was():
    gappy = with_gaps(FRAME)
    model = LogisticRegression(missing="drop").fit(gappy, BINARY)
    lazy, expected = cut(gappy), model.predict(gappy)
    labels, probabilities = model.predict(lazy), model.predict_proba(lazy)
    model.fit(gappy, np.where(BINARY, "no", "yes"))
    assert_array_equal(lazy.assign(label=labels).compute()["label"], expected)
    assert list(probabilities.columns) == [0, 1]
    assert list(model.predict_proba(lazy).columns) == ["no", "yes"]


@pytest.mark.parametrize("name", ["targets", "balanced", "ordinal", "tweedie", "firth"])
@pytest.mark.parametrize("covariance", [None, "hc1"])
def test_summaries(name, covariance):
    model, y = FITS[name]
    model = type(model)(**model.get_params() | {"alpha": "auto"}).fit(X, y, WEIGHTS)
    whole, parted = (
        model.summary(*data, covariance=covariance, frequency_weights=True)
        for data in ((X, y, WEIGHTS), map(cut, (X, y, WEIGHTS)))
    )
    assert_allclose(parted.std_errors, whole.std_errors, rtol=1e-6)
    assert_allclose([parted.aic, parted.null_deviance], [whole.aic, whole.null_deviance])


def test_anova():
    model = GLM("gamma").fit(FRAME, AMOUNTS)
    whole, parted = model.anova(FRAME, AMOUNTS), model.anova(cut(FRAME), AMOUNTS)
    assert_allclose(parted.statistics, whole.statistics, atol=1e-6)
    with pytest.raises(InputError, match="y or the weights differ"):
        model.anova(cut(FRAME), 2 * AMOUNTS)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.floats(-1e100, 1e100) | st.sampled_from([0.0, -0.0, 1.0]), min_size=4))
def test_quantiles_across_partitions(values):
    column, shares = np.array(values)[:, None], np.array([0, 0.3, 0.5, 1])
    parts = partition(cut(column, [0, 1, 3, len(values)])).map(lambda block: block["X"][:, 0])
    found = Values(parts).quantiles(shares, -np.inf, np.inf)
    assert_allclose(found, np.quantile(values, shares), atol=1e-15 * abs(column).max())


def spoilt(values, row, value):
    values = values.astype(float)
    values[row] = value
    return cut(values, [0, 100, N])


IDS = FRAME.assign(town=[f"id{row}" for row in range(N)])
OBJECTS = FRAME.astype({"x": object})
FITTED = LogisticRegression().fit(X, BINARY)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GLM().fit(spoilt(X, 103, np.nan), LATENT), "partition 1: X contains NaN.*row 3"),
        (lambda: GLM("poisson").fit(cut(X, [0, 100, N]), spoilt(COUNTS, 107, -1)), "1: y .*row 7"),
        (lambda: GLM().fit(cut(X * 1e200), LATENT), "overflows"),
        (lambda: GLM().fit(cut(X), LATENT[1:]), "X has 400 rows, but y has 399"),
        (lambda: GLM().fit(cut(X), cut(LATENT[1:])), "X has 400 rows, but y has 399"),
        (lambda: GLM().fit(cut(FRAME[9:], [0, 0, 391]), cut(FRAME.x, [0, 9, N])), "0 rows, but y"),
        (lambda: GLM().fit(cut(X)), "y is None"),
        (lambda: GLM().fit(cut(X[:0], [0, 0]), LATENT[:0]), "no rows"),
        (lambda: GLM().fit(cut(X), LATENT, 0), "no rows"),
        (lambda: GLM().fit(cut(LATENT), LATENT), r"X\[:, None\]"),
        (lambda: GLM("poisson").fit(cut(X), 0 * COUNTS), "0 in every row"),
        (lambda: LogisticRegression().fit(cut(X), 0 * COUNTS), "only one class"),
        (lambda: OrdinalRegression().fit(cut(X), LATENT), "continuous"),
        (lambda: GLM().fit(cut(IDS), LATENT), "'town' of X looks like an id"),
        (lambda: GLM().fit(cut(OBJECTS), LATENT), "'x' of X holds numbers.*astype"),
        (lambda: GLM(formula="~ I(x - np.mean(x))").fit(cut(FRAME), LATENT), "sums up the rows"),
        (lambda: GLM(solver="adam").fit(cut(X), LATENT), "partial_fit"),
        (lambda: GLM(device="cuda").fit(cut(X), LATENT), "device='cpu'"),
        (lambda: GLM(alpha="cv", cv=[([0], [1])]).fit(cut(X), LATENT), "count of folds"),
        (lambda: GLM().partial_fit(cut(X), LATENT), "Pass the Dask collection to fit"),
        (lambda: GLM().predict(cut(X)), "not fitted"),
        (lambda: FITTED.predict(cut(X[:, :2])), "expecting 4 features"),
        (lambda: FITTED.predict(spoilt(X, 103, np.inf)).compute(), "partition of X.*infinity"),
        (lambda: FITTED.residuals(cut(X), BINARY), r"X.compute\(\)"),
        (lambda: FITTED.summary(cut(X), BINARY, covariance="hc3"), r"X.compute\(\)"),
        (lambda: fastglm.SVC().fit(cut(X), BINARY), r"X.compute\(\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((InputError, ParameterError, fastglm.NotFittedError), match=message):
        call()
