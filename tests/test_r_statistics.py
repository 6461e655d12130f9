"""Summaries, tests, residuals and penalised fits against R, on its classic tables."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone

from fastglm.reference.families import inverse_link
from tests.oracles import classics
from tests.support import means

R = json.loads((Path(__file__).parent / "oracles" / "r_statistics.json").read_text())


def fitted(case):
    frame = classics.table(case.table)
    return clone(case.model).fit(frame), frame


def agree(ours, theirs, digits=5):
    theirs = np.array(theirs, dtype=float)
    assert_allclose(np.ravel(ours), theirs, rtol=10.0**-digits, atol=1e-9)


def agree_on_fit(summary, r):
    agree(summary.estimates, r["estimates"])
    agree(summary.std_errors, r["classical"])
    agree([summary.log_likelihood, summary.aic], r["log_likelihood"] + r["aic"], 8)


@pytest.mark.parametrize("name", classics.GLMS)
def test_glm_summary(name):
    case, r = classics.GLMS[name], R[name]
    (model, frame), options = fitted(case), case.options or {}
    summary = model.summary(frame, **options)
    agree_on_fit(summary, r)
    agree(summary.p_values, r["p_values"], 4)
    for measure in ("bic", "dispersion", "deviance", "null_deviance"):
        agree(getattr(summary, measure), r[measure], 6)
    for kind in ("hc0", "hc1", "hc3"):
        agree(model.summary(frame, covariance=kind, **options).std_errors, r[kind])
    for kind in ("hc0", "hc1"):
        clustered = model.summary(frame, covariance=kind, clusters="cluster", **options)
        agree(clustered.std_errors, r[f"clustered_{kind}"])


@pytest.mark.parametrize("name", classics.GLMS)
def test_glm_rows_and_terms(name):
    case, r = classics.GLMS[name], R[name]
    (model, frame), options = fitted(case), case.options or {}
    for kind in ("response", "pearson", "deviance"):
        agree(model.residuals(frame, kind=kind)[:6], r[f"{kind}_residuals"])
    agree(model.leverage(frame)[:6], r["leverage"])

    summary = model.summary(frame, **options)
    reach = stats.t.ppf(0.95, summary.test_df) * np.array(r["link_errors"])
    link = model._fitted().link
    ends = [[inverse_link(link, eta)[0] for eta in r["link"] + way * reach] for way in (-1, 0, 1)]
    mean, lower, upper = summary.predict(frame[:6], level=0.9)
    agree([lower, mean, upper], np.sort(ends, axis=0).ravel())

    if "term_p" in r:
        tests = model.anova(frame, **options)
        agree(tests.statistics, r["term_statistics"])
        agree(tests.df, r["term_df"])
        agree(tests.p_values, r["term_p"], 4)


@pytest.mark.parametrize("name", classics.ORDINALS)
def test_ordinal(name):
    (model, frame), r = fitted(classics.ORDINALS[name]), R[name]
    summary, tests = model.summary(frame), model.anova(frame)
    agree_on_fit(summary, r)
    agree(summary.p_values, r["p_values"], 4)
    if "offset" not in name:  # there R's scores do not sum to zero; test_inference has that case
        agree(model.summary(frame, covariance="hc0").std_errors, r["hc0"])
    agree(tests.statistics, r["term_statistics"])
    agree(tests.df, r["term_df"])
    agree(model.predict_proba(frame[:3]), r["mean"])
    agree(summary.predict(frame[:3]), r["mean"] + r["lower"] + r["upper"])


def test_multinomial():
    (model, frame), r = fitted(classics.MULTINOMIAL), R["multinomial"]
    summary, tests = model.summary(frame), model.anova(frame)
    # Our classes are sorted, so High comes before Medium.
    assert summary.names[0] == "High: intercept"
    agree(np.roll(summary.estimates, 7), r["estimates"])
    agree(np.roll(summary.std_errors, 7), r["classical"])
    agree([summary.log_likelihood, summary.aic], r["log_likelihood"] + r["aic"], 8)
    agree(tests.statistics, r["term_statistics"])
    agree(tests.df, r["term_df"])


def test_firth():
    (model, frame), r = fitted(classics.FIRTH), R["firth"]
    summary = model.summary(frame)
    assert model.separated_ == ["factor(ptl)[3]"]
    agree(summary.estimates, r["estimates"])
    agree(summary.log_likelihood, r["log_likelihood"], 7)
    tested = np.array(summary.notes) == ""
    assert tested.sum() == len(tested) - 1
    agree(summary.std_errors[tested], np.array(r["classical"])[tested])


def test_tweedie_log_likelihood():
    model, frame = fitted(classics.TWEEDIE)
    agree(model.summary(frame).log_likelihood, R["tweedie"]["log_likelihood"], 8)


@pytest.mark.parametrize("family", classics.NETS)
def test_elastic_net_against_glmnet(family):
    (y, kind, l1_ratio), frame = classics.NETS[family], classics.table("MASS::Boston")
    data = frame[classics.PREDICTORS], frame[y], frame["cluster"] + 1
    options = {"standardize": True, "penalty_factor": classics.FACTORS, "bounds": (-2, 3)}
    model, r = kind(l1_ratio=l1_ratio, **options), R[f"glmnet {family}"]
    agree(model.path(*data, alphas=classics.ALPHAS).deviances, r["deviances"])
    expected = np.reshape(r["means"], (len(classics.ALPHAS), -1, 8))
    for alpha, theirs in zip(classics.ALPHAS, expected, strict=True):
        ours = means(model.set_params(alpha=alpha).fit(*data), data[0][:8])
        agree(ours.reshape(8, -1).T[-len(theirs) :], theirs.ravel(), 4)
