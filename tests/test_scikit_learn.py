"""scikit-learn's protocol."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastglm
from tests.support import MODELS, means, problem

DESCENDERS = [fastglm.LinearRegression(solver="adam"), fastglm.LogisticRegression(solver="sgd")]
NOISY = "a weight changes a row's step, while copies change the number and order of steps"


def exceptions(estimator):
    if isinstance(estimator, fastglm.OrdinalRegression):
        return {"check_classifiers_classes": "text labels have no order"}
    checks = (f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse"))
    return dict.fromkeys(checks, NOISY) if estimator.solver != "auto" else {}


@pytest.mark.filterwarnings("ignore::fastglm.SeparationWarning", "ignore::fastglm.AutoRidgeWarning")
# Some checks use classes that several columns separate, which descent rightly warns of.
@pytest.mark.filterwarnings("ignore:.*Set more epochs")
@pytest.mark.filterwarnings("always::fastglm.DataConversionWarning")
@parametrize_with_checks(
    [fastglm.GLM(), *DESCENDERS, *(MODELS[kind]() for kind in MODELS if kind != "probit")],
    expected_failed_checks=exceptions,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", MODELS)
def test_pickle_and_clone(kind):
    X, y = problem(kind)
    frame = pd.DataFrame({"x": X[:, 0], "g": np.where(X[:, 1] > 0, "p", "q"), "w": abs(X[:, 2])})
    model = MODELS[kind](weights="w").fit(frame, y)
    assert_array_equal(means(pickle.loads(pickle.dumps(model)), frame), means(model, frame))
    assert_array_equal(clone(model).fit(frame, y).coef_, model.coef_)
    assert pickle.loads(pickle.dumps(model)).score(frame, y) == model.score(frame, y)


def test_a_model_keeps_no_data():
    assert len(pickle.dumps(fastglm.PoissonRegression().fit(*problem("poisson", 50_000)))) < 3000


def test_grid_search_over_a_pipeline_in_two_processes():
    pipeline = make_pipeline(StandardScaler(), fastglm.LogisticRegression())
    grid = {"logisticregression__alpha": [1e-2, 1e3]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", n_jobs=2)
    assert search.fit(*problem("softmax", 600)).best_params_ == {"logisticregression__alpha": 1e-2}


def test_metadata_routing_carries_offsets():
    X, y = problem("poisson")
    expected = cross_val_score(fastglm.PoissonRegression(offset=0), X, y)
    with sklearn.config_context(enable_metadata_routing=True):
        model = (
            fastglm.PoissonRegression().set_fit_request(offset=True).set_score_request(offset=True)
        )
        assert_allclose(cross_val_score(model, X[:, 1:], y, params={"offset": X[:, 0]}), expected)


def test_not_fitted_error_is_both_ours_and_theirs():
    with pytest.raises(sklearn.exceptions.NotFittedError) as caught:
        fastglm.GLM().predict([[1]])
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), fastglm.NotFittedError)
    assert not hasattr(fastglm.GLM(), "coef_")


def test_repr_shows_what_differs_from_the_defaults():
    assert repr(fastglm.GLM("gamma", alpha=0.5)) == "GLM(family='gamma', alpha=0.5)"


def test_assigned_coefficients_are_used():
    model = fastglm.LinearRegression().fit(*problem("gaussian"))
    model.coef_, model.intercept_ = [1, 2, 3], 4
    model.coef_[0] = 0
    assert model.predict([[1, 1, 1]]) == 9
