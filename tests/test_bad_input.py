"""Bad data and parameters get an error that names the cause, and change nothing."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import fastglm
from fastglm import GLM, InputError, LogisticRegression, ParameterError, PoissonRegression
from fastglm.core import resources
from tests.support import MODELS, T_X, T_Y, means, problem


def spoilt(values, at, value):
    values = np.array(values, dtype=float if isinstance(value, int | float) else object)
    values[at] = value
    return values


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array, pd.DataFrame])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("kind", ["gaussian", "logistic", "softmax", "gamma"])
@pytest.mark.parametrize("n_rows", [5, 200, 100_000])
def test_non_finite_x(form, value, word, kind, n_rows):
    X, y = problem(kind, n_rows, 8, seed=1)
    bad = form(spoilt(X, (n_rows - 2, 6), value))
    message = f"{word} in column 6, row {n_rows - 2}"
    for options in ({}, {"alpha": 1}, {"solver": "lbfgs"}):
        with pytest.raises(InputError, match=message):
            MODELS[kind](**options).fit(bad, y)
    with pytest.raises(InputError, match=message):
        means(MODELS[kind](alpha=1).fit(X, y), bad)


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (GLM(), {"y": spoilt(T_Y, 2, np.nan)}, "y contains NaN .* in row 2"),
        (GLM(), {"y": spoilt(T_Y, 2, np.inf), "sample_weight": range(8)}, "infinity in row 2"),
        (GLM(), {"y": ["a"] * 8}, "y must hold numbers, not text"),
        (GLM(), {"y": T_Y[:7]}, "X has 8 rows, but y has 7"),
        (GLM(), {"y": 1.0}, "a value for each row"),
        (GLM(), {"y": sp.csr_array(T_X)}, "y cannot be sparse"),
        (GLM(), {"y": T_Y * 1e200}, "overflows"),
        (GLM(), {"X": T_X * 1e200}, "overflows"),
        (GLM(alpha=1), {"X": T_X * 1e200}, "overflows"),
        (GLM("poisson", alpha=1), {"X": T_X * 1e200}, "overflows"),
        (GLM("poisson"), {"y": spoilt(T_Y, 3, -1)}, r"-1.0 in row 3.*poisson.*y >= 0"),
        (GLM("poisson"), {"y": 0 * T_Y}, "y is 0 in every row"),
        (GLM("poisson"), {"y": np.ones((8, 2))}, "y must be a vector"),
        (GLM("gamma"), {}, r"0.0 in row 0.*y > 0.*Tweedie"),
        (GLM("binomial"), {"y": 2 * T_Y}, "2.0 in row 3.*0 <= y <= 1"),
        (GLM("binomial"), {"y": list("abcabcab")}, "needs two classes"),
        (GLM("poisson", link="identity", fit_intercept=False), {"X": T_X - 0.5}, "No start"),
        (LogisticRegression(), {"y": ["a"] * 8}, "only one class, 'a'"),
        (LogisticRegression(), {"sample_weight": T_Y}, "only one class, 1.0"),
        (LogisticRegression(class_weight={0: 0}), {}, "only one class"),
        (LogisticRegression(), {"y": T_Y / 2}, "continuous.*binomial"),
        (LogisticRegression(), {"y": spoilt(list("abababab"), 4, None)}, "missing.* row 4"),
        (LogisticRegression(), {"y": [*"abababa", np.nan]}, "missing.* row 7"),
        (LogisticRegression(), {"y": spoilt(T_Y, 4, "a")}, "all numbers or all text"),
        (fastglm.SoftmaxRegression(), {"y": np.tile([1, 0, 2], (8, 1))}, "class 1 never occurs"),
        (fastglm.SoftmaxRegression(), {"y": np.tile([1, -1], (8, 1))}, "row 0, column 1"),
        (fastglm.SoftmaxRegression(), {"offset": T_Y}, "a column for each of 2"),
        (GLM(), {"sample_weight": spoilt(T_Y, 5, -2)}, "-2.0 in row 5.*negative"),
        (GLM(), {"sample_weight": spoilt(T_Y, 5, np.nan)}, "sample_weight contains NaN"),
        (GLM(), {"sample_weight": 0 * T_Y}, "Every weight"),
        (GLM(), {"sample_weight": T_Y[1:]}, "sample_weight has 7"),
        (GLM(), {"offset": spoilt(T_Y, 1, -np.inf)}, "offset contains infinity in row 1"),
        (GLM(), {"offset": T_Y[1:]}, "offset has 7"),
        (PoissonRegression(exposure=0), {}, "exposure column 0 contains 0.0 in row 0"),
        (GLM(offset="t"), {}, "offset names the column 't'"),
        (GLM(), {"X": T_Y}, "Reshape your data"),
        (GLM(), {"X": T_X[:0], "y": []}, "0 sample"),
        (GLM(), {"X": [[1, 2], [3]]}, "not a rectangular array"),
        (GLM(), {"X": spoilt(T_X, (3, 0), "red")}, "'red' in row 3, column 0.*categorical="),
        (GLM(), {"X": T_X.astype("datetime64[D]")}, "not dates"),
        (GLM(), {"X": np.ma.masked_equal(T_X, 1)}, "masked value in row 4"),
    ],
)
def test_bad_data(model, change, message):
    with pytest.raises(InputError, match=message):
        model.fit(**{"X": T_X, "y": T_Y, **change})


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GLM(alpha=-1), "alpha"),
        (GLM(alpha=np.nan), "alpha"),
        (GLM(alpha="best"), "alpha"),
        (GLM(tol=0), "tol"),
        (GLM(max_iter=2.5), "max_iter"),
        (GLM(solver="sag"), "solver must be one of"),
        (GLM(fit_intercept="no"), "fit_intercept"),
        (GLM(unseen="zero"), "unseen"),
        (GLM("normal"), "family must be one of 'gaussian'"),
        (GLM("tweedie"), r"Tweedie\(1.5\)"),
        (GLM(link="cauchit"), "link must be one of"),
        (GLM(offset=T_Y), "go to fit"),
        (GLM(exposure=0), "needs the log link"),
        (GLM(weights=0, categorical=[0]), "cannot also"),
        (PoissonRegression(solver="normal"), "least squares only"),
        (LogisticRegression(threshold=1.5), "threshold"),
        (LogisticRegression(class_weight={2: 1}), "names 2, but the classes are 0.0, 1.0"),
        (LogisticRegression(class_weight={1: -1}), "at least 0"),
        (fastglm.SoftmaxRegression(reference=7), "reference is 7"),
    ],
)
def test_bad_parameters(model, message):
    with pytest.raises(ParameterError, match=message):
        model.fit(T_X + 1, T_Y)


@pytest.mark.parametrize(
    "call",
    [
        lambda: fastglm.Tweedie(0.5),
        lambda: fastglm.NegativeBinomial(-1),
        lambda: fastglm.config(threads=0),
        lambda: GLM().set_params(C=1),
    ],
)
def test_parameters_that_are_checked_at_once(call):
    with pytest.raises(ParameterError):
        call()


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("indices", lambda a: np.r_[a[:-1], 10**6].astype(a.dtype)),
        ("indices", lambda a: -a - 1),
        ("indices", lambda a: a[:-1]),
        ("indices", lambda a: a.astype(float)),
        ("indptr", lambda a: np.r_[0, 10**6, a[2:]].astype(a.dtype)),
        ("indptr", lambda a: np.r_[0, -5, a[2:]].astype(a.dtype)),
        ("indptr", lambda a: a * 2),
        ("indptr", lambda a: a[:-1]),
        ("data", lambda a: a[:-1]),
    ],
)
def test_broken_sparse_structure(form, part, damage):
    X, y = problem("gaussian", 20)
    broken = sp.csr_array(X).asformat(form)
    setattr(broken, part, damage(getattr(broken, part)))
    for call in (GLM().fit, GLM(offset=0).fit, GLM().fit(X, y).score):
        with pytest.raises(InputError, match="broken sparse matrix"):
            call(broken, y)
    for model in (GLM(), fastglm.SVC(kernel="linear"), fastglm.KMeans(2)):
        with pytest.raises(InputError, match="broken sparse matrix"):
            model.fit(X, y > 0).predict(broken)


def test_broken_coordinates():
    broken = sp.coo_array(T_X)
    broken.row[0] = 10**6
    with pytest.raises(InputError, match="broken sparse matrix"):
        GLM().fit(broken, T_Y)


def test_a_failed_fit_leaves_the_model_as_it_was():
    model = LogisticRegression().fit(pd.DataFrame({"x": T_X[:, 0]}), T_Y)
    before = pickle.dumps(model)
    with pytest.raises(InputError):
        model.fit(spoilt(T_X, 0, np.nan), T_Y + 5)
    with pytest.raises(fastglm.SeparationWarning):
        model.fit(T_X, T_X[:, 0])
    assert pickle.dumps(model) == before
    assert not hasattr(model.fit(T_X, T_Y), "feature_names_in_")


def test_work_beyond_memory_is_refused_at_once():
    wide = sp.eye_array(3, 2_000_000, format="csr")
    with pytest.raises(fastglm.MemoryLimitError, match="solver='auto' or 'lbfgs'"):
        GLM("poisson", solver="newton", alpha=1).fit(wide, [1, 2, 3])
    with pytest.raises(fastglm.MemoryLimitError, match="solver='auto' or 'lbfgs'"):
        GLM(solver="normal", alpha=1).fit(wide, [1, 2, 3])
    model = fastglm.SoftmaxRegression(alpha=1).fit(np.eye(3, 1).repeat(300, axis=0), range(900))
    with pytest.raises(fastglm.MemoryLimitError, match="fewer rows at a time"):
        model.predict_proba(np.broadcast_to(1.0, (10**10, 1)))
    with pytest.raises(fastglm.MemoryLimitError, match="fewer columns, levels or classes"):
        fastglm.SoftmaxRegression().fit(sp.eye_array(9000, 2_000_000, format="csr"), range(9000))


@pytest.mark.parametrize(
    "files",
    [
        {
            "memory.max": "300000000",
            "memory.stat": "anon 100000000 file 9",
            "cpu.max": "50000 100000",
        },
        {
            "memory/memory.limit_in_bytes": "300000000",
            "memory/memory.stat": "total_rss 100000000",
            "cpu/cpu.cfs_quota_us": "50000",
            "cpu/cpu.cfs_period_us": "100000",
        },
    ],
)
def test_container_limits(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "CGROUP_ROOT", str(tmp_path))
    monkeypatch.setattr(resources, "_cpu_quota", resources._cpu_quota.__wrapped__)
    assert resources.free_memory() == 200_000_000
    assert resources._cpu_quota() == 0.5
