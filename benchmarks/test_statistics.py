"""Ordinal regression, and a fit with robust standard errors."""

from functools import cache, partial

import numpy as np
import pytest
from scipy.special import expit

import fastglm
from benchmarks import datasets
from benchmarks.r_session import RSession

GRADED = {
    "ordinal, white wine": datasets.white_wine,
    "ordinal 1M x 50": partial(datasets.graded, 1_000_000, 50),
}


def with_fastglm(X, y):
    model = fastglm.OrdinalRegression().fit(X, y)
    return model.coef_, model.thresholds_


def with_statsmodels(X, y):
    module = pytest.importorskip("statsmodels.miscmodels.ordinal_model")
    if len(X) > 100_000:
        pytest.skip("its numerical Hessian alone takes thousands of passes")
    model = module.OrderedModel(y, X, distr="logit")
    params = model.fit(method="bfgs", maxiter=5000, disp=False, skip_hessian=True).params
    return params[: X.shape[1]], model.transform_threshold_params(params)[1:-1]


def with_mord(X, y):
    model = pytest.importorskip("mord").LogisticAT(alpha=0, max_iter=10_000).fit(X, y)
    return model.coef_, model.theta_


ORDINAL = {"fastglm": with_fastglm, "statsmodels": with_statsmodels, "mord LogisticAT": with_mord}


@pytest.mark.parametrize("name", [*ORDINAL, "R clm.fit"])
@pytest.mark.parametrize("job", GRADED)
def test_ordinal(race, tmp_path, job, name):
    X, y = GRADED[job]()

    def judge(fit):
        eta, edges, classes = X @ fit[0], np.r_[-np.inf, fit[1], np.inf], y - y.min()
        return -np.log(expit(edges[classes + 1] - eta) - expit(edges[classes] - eta)).mean()

    # mord minimises another loss, whose optimum is near that of the likelihood.
    enter = partial(race, job, 10, name, near_enough=1e-2)
    if name in ORDINAL:
        enter(partial(ORDINAL[name], X, y), judge)
        return
    with RSession(tmp_path, "ordinal") as r:
        r.put("x", X)
        r.put("y", y)
        r.run("x <- cbind(1, x); colnames(x) <- c('(Intercept)', 2:ncol(x)); y <- factor(y)")
        work = partial(r.run, "m <- suppressWarnings(clm.fit(y, x))")
        enter(work, lambda _: judge((r.get("m$beta"), r.get("m$alpha"))))


@cache
def policies():
    table = datasets.mtpl()[0]
    frame = table[datasets.MTPL_FACTORS + datasets.MTPL_NUMBERS]
    return frame, table["ClaimNb"].to_numpy(float), np.log(table["Exposure"].to_numpy())


def summary_by_fastglm(frame, y, offset):
    model = fastglm.PoissonRegression().fit(frame, y, offset=offset)
    summary = model.summary(frame, y, offset=offset, covariance="hc1")
    return summary.to_frame()["std_error"]


def summary_by_glum(frame, y, offset):
    model = pytest.importorskip("glum").GeneralizedLinearRegressor(
        family="poisson", alpha=0, drop_first=True, robust=True
    )
    return model.fit(frame, y, offset=offset).coef_table(frame, y, offset=offset)["se"]


def summary_by_statsmodels(frame, y, offset):
    api = pytest.importorskip("statsmodels.api")
    X = np.column_stack([np.ones(len(y)), datasets.one_hot(frame, drop_first=True, dense=True)])
    model = api.Poisson(y, X, offset=offset, check_rank=False)
    start = np.zeros(X.shape[1])
    start[0] = np.log(y.sum() / np.exp(offset).sum())
    # Its HC1 for this model is HC0, so the small-sample factor is applied here.
    errors = model.fit(start, method="newton", cov_type="HC0", disp=False).bse
    return errors * np.sqrt(len(y) / (len(y) - X.shape[1]))


SUMMARIES = {
    "fastglm": summary_by_fastglm,
    "glum": summary_by_glum,
    "statsmodels Poisson": summary_by_statsmodels,
}


@pytest.mark.parametrize("name", SUMMARIES)
def test_fit_and_robust_summary(race, name):
    """The objective is the sum of the standard errors, on which the libraries should agree."""
    work = partial(SUMMARIES[name], *policies())
    race("fit and HC1 summary, freMTPL2", 8, name, work, np.sum, near_enough=1e-3)
