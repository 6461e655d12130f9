"""Prediction, and a whole short job from the start of the interpreter."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks import datasets

# For each library: its import, an unpenalised logistic fit of X and y, and probabilities for Z.
LIBRARIES = {
    "fastglm": ("fastglm", "library.LogisticRegression().fit(X, y)", "model.predict_proba(Z)"),
    "scikit-learn": (
        "sklearn.linear_model",
        "library.LogisticRegression(C=np.inf, solver='newton-cholesky', tol=1e-8).fit(X, y)",
        "model.predict_proba(Z)",
    ),
    "intelex": (
        "sklearnex.linear_model",
        "library.LogisticRegression(C=1e12, tol=1e-8).fit(X, y)",
        "model.predict_proba(Z)",
    ),
    "glum": (
        "glum",
        "library.GeneralizedLinearRegressor(family='binomial', gradient_tol=1e-8).fit(X, y)",
        "model.predict(Z)",
    ),
    # statsmodels has no intercept of its own, so Z needs a column of ones too.
    "statsmodels": (
        "statsmodels.discrete.discrete_model",
        "library.Logit(y, np.column_stack([np.ones(len(X)), X])).fit(disp=False)",
        "model.predict(np.column_stack([np.ones(len(Z)), Z]))",
    ),
}


def log_loss(y, probabilities):
    p = probabilities[:, -1] if probabilities.ndim > 1 else probabilities
    return -np.mean(np.log(np.where(y > 0, p, 1 - p)))


@pytest.mark.parametrize("name", LIBRARIES)
@pytest.mark.parametrize(
    ("job", "n_rows", "n_columns", "goal"),
    [("predict one row of 20", 1, 20, 10), ("predict 1M x 100", 1_000_000, 100, 2)],
)
def test_predict(race, job, n_rows, n_columns, goal, name):
    module, fit, predict = LIBRARIES[name]
    X, y, _ = datasets.correlated(max(n_rows, 20_000), n_columns)
    scope = {"library": pytest.importorskip(module), "np": np, "X": X[:20_000], "y": y[:20_000]}
    scope.update(model=eval(fit, scope), Z=X[:n_rows])
    race(job, goal, name, eval(f"lambda: {predict}", scope), lambda p: log_loss(y[:n_rows], p))


@pytest.mark.parametrize("name", LIBRARIES)
def test_whole_process(race, tmp_path, name):
    module, fit, predict = LIBRARIES[name]
    pytest.importorskip(module)
    X, y, _ = datasets.correlated(10_000, 20)
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", y)
    script = (
        f"import numpy as np, {module} as library\n"
        "X = Z = np.load('X.npy'); y = np.load('y.npy')\n"
        f"model = {fit}\n"
        f"np.save('p.npy', {predict})"
    )
    race(
        "whole process: import, fit 10k x 20, predict",
        3,
        name,
        lambda: subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True),
        lambda _: log_loss(y, np.load(tmp_path / "p.npy")),
    )
