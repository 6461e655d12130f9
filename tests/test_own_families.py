"""Families written as Python functions, and Numba's start-up."""

import math
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from sklearn.base import clone

import fastglm
from examples.huber import HUBER
from fastglm import GLM, Family, PoissonRegression
from fastglm.optim import Adam
from tests.support import problem, run_python

# Without the constant that would make it half a deviance, this loss goes below zero.
POISSON = Family(
    lambda y, eta: math.exp(eta) - y * eta,
    lambda y, eta: math.exp(eta) - y,
    lambda y, eta: math.exp(eta),
    link="log",
)


@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs", "sgd", Adam(0.01, epochs=3)])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_written_poisson_equals_the_built_in_one(solver, form):
    X, y = problem("poisson", 50_000, 12)
    data = (form(X), 5 * y, np.arange(len(y)) % 3, X[:, 0] ** 2 / 10)
    ours = GLM(POISSON, solver=solver, random_state=0).fit(*data)
    built_in = PoissonRegression(solver=solver, random_state=0).fit(*data)
    assert_allclose(ours.coef_, built_in.coef_, atol=1e-6)
    assert_allclose(ours.predict(X, 0), built_in.predict(X, 0), rtol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs", "sgd", "adam"])
@pytest.mark.parametrize("unit", [1, 100])
def test_huber_matches_scipy(solver, unit):
    # At the larger unit nearly every row starts where the curvature is zero.
    X, y = problem("gaussian", 500)
    y = unit * (y + 50 * (np.arange(500) % 25 == 0))
    ones_first = np.column_stack([np.ones(500), X])
    tight = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "max_nfev": 10_000}
    peer = least_squares(lambda b: ones_first @ b - y, np.zeros(4), loss="huber", **tight)
    model = GLM(HUBER, solver=solver, random_state=0).fit(X, y)
    tolerance = 1e-3 if solver in ("sgd", "adam") else 1e-9
    assert model.objective_ == pytest.approx(peer.cost / 500, rel=tolerance)
    assert 0 < model.score(X, y) < 1


def test_clone_stream_and_predict_without_numba(tmp_path):
    X, y = problem("gaussian")
    model = clone(GLM(HUBER)).partial_fit(X, y)
    (tmp_path / "model").write_bytes(pickle.dumps(GLM(HUBER).fit(X, y)))
    assert pickle.loads(pickle.dumps(model)).partial_fit(X, y).n_iter_ == 2
    script = (
        "import pickle, sys; model = pickle.load(open(sys.argv[1], 'rb'));"
        "print(model.predict([[0, 0, 0]])[0] == model.intercept_, 'numba' in sys.modules)"
    )
    assert run_python("-c", script, tmp_path / "model").stdout.split() == ["True", "False"]


def test_functions_that_numba_cannot_compile_are_named():
    family = Family(HUBER.loss, lambda y, eta: Path(y), HUBER.curvature)
    with pytest.raises(fastglm.ParameterError, match="cannot compile the Family's gradient"):
        GLM(family).fit(*problem("gaussian"))


def test_a_wrong_gradient_does_not_pass_for_convergence():
    family = Family(HUBER.loss, lambda y, eta: y - eta, HUBER.curvature)
    with pytest.warns(fastglm.ConvergenceWarning):
        GLM(family).fit(*problem("gaussian"))


def test_the_huber_example():
    done = run_python("examples/huber.py")
    slopes = [float(line.split()[-1].rstrip(".")) for line in done.stdout.splitlines()]
    assert slopes[0] < 1
    assert_allclose(slopes[1:], [2, 2, 2], atol=0.05)


def test_numba_with_no_writable_cache_from_two_threads_and_after_fork(tmp_path):
    copy = tmp_path / "fastglm"
    shutil.copytree(
        Path(fastglm.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file where a folder is due stops even root from writing.
    for blocked in (copy / "linear" / "__pycache__", tmp_path / "home"):
        blocked.touch()
    script = f"""
import os, sys, warnings; sys.path.insert(0, {str(tmp_path)!r})
import numpy as np, fastglm
from concurrent.futures import ThreadPoolExecutor
X = np.random.default_rng(0).random((50_000, 9))
fit = lambda _: fastglm.GLM(solver="sgd", random_state=0).fit(X, X[:, 0]).coef_
first, second = ThreadPoolExecutor(2).map(fit, range(2))
warnings.simplefilter("ignore", DeprecationWarning)
if not os.fork():
    os._exit(7 if (fit(0) == first).all() else 1)
print(fastglm.__file__, (first == second).all(), os.waitstatus_to_exitcode(os.wait()[1]))
"""
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    done = run_python("-c", script, env=os.environ | homes)
    assert done.stdout.split() == [str(copy / "__init__.py"), "True", "7"], done.stderr
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_second_process_reuses_the_compiled_loop(tmp_path):
    script = "import fastglm; fastglm.GLM(solver='sgd').fit([[0], [1], [2]], [0, 1, 3])"
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    assert "data saved" in run_python("-c", script, env=variables).stdout
    assert "data loaded" in run_python("-c", script, env=variables).stdout
