"""What each picture draws."""

import io
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.collections import LineCollection, PathCollection, PolyCollection, QuadMesh
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binomtest, chi2, norm

import fastglm
from fastglm import plots
from tests.support import T_X, T_Y, fit_quietly, problem, run_python

# Invalid as mathtext, valid as mathtext, and hidden from legends.
AWKWARD = [r"$\nothing$", "from $5 to $9", "_private"]


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def drawn(ax, kind):
    return [artist for artist in ax.collections if isinstance(artist, kind)]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def ticks(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def band_at(ax, x):
    corners = drawn(ax, PolyCollection)[0].get_paths()[0].vertices
    heights = corners[corners[:, 0] == x, 1]
    return heights.min(), heights.max()


def rendered_text(ax):
    svg = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    return set(re.findall(r">([^<]+)</text>", svg.getvalue()))


def test_convergence_draws_each_history_above_the_best_objective():
    X, y = problem("logistic")
    exact = fastglm.LogisticRegression(solver="newton").fit(X, y)
    rough = fastglm.LogisticRegression(solver=fastglm.optim.SGD(epochs=3)).fit(X, y)
    ax = plots.convergence({"exact": exact, "rough": rough})
    assert legend(ax) == ["exact", "rough"]
    assert_array_equal(
        ax.lines[1].get_xydata().T, [[1, 2, 3], rough.history_ - min(exact.history_)]
    )
    assert ax.get_ylim()[0] < 0 == ax.lines[0].get_ydata().min()
    assert_array_equal(plots.convergence(exact, optimum=0).lines[0].get_ydata(), exact.history_)


@pytest.mark.parametrize("exponentiate", [False, True])
def test_coefficients_of_a_known_fit(exponentiate):
    model = fastglm.LogisticRegression().fit(T_X, T_Y)
    ax = plots.coefficients(model, T_X, T_Y, exponentiate=exponentiate, level=0.9)
    scale = np.exp if exponentiate else np.asarray
    reach = norm.ppf(0.95) * np.sqrt(8 / 3)
    ((lower, upper),) = drawn(ax, LineCollection)[0].get_segments()
    assert_allclose([lower[0], upper[0]], scale(np.log(9) + np.array([-reach, reach])), rtol=1e-4)
    assert_allclose(ax.lines[0].get_xdata(), scale([np.log(9)]), rtol=1e-4)
    assert (ticks(ax), ax.get_xscale()) == (["x0"], "log" if exponentiate else "linear")
    assert "90%" in ax.get_xlabel()


@pytest.mark.parametrize(
    ("model", "kind", "names"),
    [
        (fastglm.OrdinalRegression(), "ordinal", ["x0", "x1"]),
        (fastglm.SoftmaxRegression(), "softmax", ["1: x0", "1: x1", "2: x0", "2: x1"]),
        (fastglm.GLM(fit_intercept=False), "gaussian", ["x0", "x1"]),
        (fastglm.GLM(alpha=1), "gaussian", ["x0 (penalised)", "x1 (penalised)"]),
    ],
)
def test_coefficients_leave_out_intercepts_and_thresholds(model, kind, names):
    X, y = problem(kind, n_columns=2)
    assert ticks(plots.coefficients(model.fit(X, y), X, y)) == names


def test_a_separated_coefficient_does_not_set_the_scale():
    X, y = problem("poisson", n_columns=1)
    X = np.column_stack([X, (y == 0) & (X[:, 0] > 0)])
    ax = plots.coefficients(fit_quietly(fastglm.PoissonRegression(alpha=0), X, y), X, y)
    assert ticks(ax) == ["x0", "x1 (separated)"]
    assert -1 < min(ax.get_xlim()) < max(ax.get_xlim()) < 1


def test_a_binomial_glm_of_labels_is_drawn_as_a_classifier():
    y = np.where(T_Y > 0, "yes", "no")
    models = fastglm.GLM("binomial").fit(T_X, y), fastglm.LogisticRegression().fit(T_X, y)
    for picture in (plots.calibration, plots.residuals, plots.fitted_curve):
        one, other = ([line.get_xydata() for line in picture(m, T_X, y).lines] for m in models)
        assert_allclose(np.vstack(one), np.vstack(other), atol=1e-9)


def test_only_the_largest_of_many_coefficients_are_drawn():
    X, noise = problem("gaussian", n_columns=6)
    y = X @ [0, 9, 0, 0, -20, 0] + noise
    ax = plots.coefficients(fastglm.GLM().fit(X, y), X, y, most=2)
    assert (ticks(ax), ax.get_ylabel()) == (["x1", "x4"], "the 2 largest of 6")


@pytest.mark.parametrize("free_axes", [False, True])
def test_penalty_path_with_its_held_out_deviance(free_axes):
    X, noise = problem("gaussian", n_columns=4)
    y = X @ [0, 3, -9, 0] + noise
    model = fastglm.LinearRegression(alpha="cv", l1_ratio=1, alphas=20).fit(X, y)
    ax = plt.figure().add_axes((0.1, 0.1, 0.7, 0.8)) if free_axes else None
    ax = plots.penalty_path(model, X, y, n_named=2, ax=ax)
    path, results, below = model.path(X, y), model.cv_results_, ax.figure.axes[1]
    rest, first, _, least, simplest = ax.lines
    assert legend(ax) == ["x2", "x1"]
    assert_allclose(first.get_xydata().T, [results.alphas, path.coefs[:, 2]])
    assert np.isnan(rest.get_ydata()).sum() == 2
    assert (least.get_xdata()[0], simplest.get_xdata()[0]) == (model.alpha_, results.alpha_1se)
    assert_array_equal(below.lines[0].get_ydata(), results.deviances)
    expected = results.deviances[5] + results.std_errors[5] * np.array([-1, 1])
    assert_allclose(band_at(below, results.alphas[5]), expected)
    ax.figure.canvas.draw()
    assert 0 < below.get_position().y0 < below.get_position().y1 < ax.get_position().y0


def test_the_path_of_an_unfitted_softmax_names_rows_and_columns():
    X, y = problem("softmax", n_columns=1)
    ax = plots.penalty_path(fastglm.SoftmaxRegression(), X, y, alphas=5)
    assert (sorted(legend(ax)), len(ax.figure.axes)) == (["0: x0", "1: x0", "2: x0"], 1)


def test_calibration_of_a_known_fit_has_wilson_intervals():
    y = np.where(T_Y > 0, "yes", "no")
    model = fastglm.LogisticRegression().fit(T_X, y)
    ax = plots.calibration(model, T_X, y)
    assert_allclose(ax.lines[0].get_xydata(), [[0.25, 0.25], [0.75, 0.75]], rtol=1e-5)
    interval = drawn(ax, LineCollection)[0].get_segments()[0][:, 1]
    assert_allclose(interval, binomtest(1, 4).proportion_ci(method="wilson"))
    always = plots.calibration(model, T_X, ["no"] * 8, label="no")
    assert_array_equal(always.lines[0].get_ydata(), [1, 1])


@pytest.mark.parametrize("kind", ["softmax", "poisson"])
def test_calibration_counts_weights_as_copies(kind):
    X, y = problem(kind)
    model = (fastglm.SoftmaxRegression if kind == "softmax" else fastglm.PoissonRegression)()
    copies = np.arange(len(y)) % 3
    weighted = plots.calibration(model.fit(X, y), X, y, copies)
    repeated = plots.calibration(model, X.repeat(copies, axis=0), y.repeat(copies))
    assert len(weighted.lines[0].get_xdata()) == 10
    assert_allclose(*(ax.collections[0].get_segments() for ax in (weighted, repeated)))


def test_calibration_follows_a_column_of_weights_and_skips_gaps():
    X = pd.DataFrame({"x": [0, 0, 1, 1, None, 1], "w": [3, 1, 1, 3, 1, 1]})
    y = np.array(["no", "yes", "no", "yes", "no", None])
    model = fastglm.LogisticRegression(weights="w", missing="drop").fit(X, y)
    assert_allclose(plots.calibration(model, X, y).lines[0].get_ydata(), [0.25, 0.75])


def test_residuals_are_the_models_own_with_their_offset():
    X, y = problem("poisson")
    offset = np.linspace(0, 1, len(y))
    model = fastglm.PoissonRegression().fit(X, y, offset=offset)
    ax, mean = plots.residuals(model, X, y, offset=offset, bins=2), model.predict(X, offset=offset)
    pearson, low = (y - mean) / np.sqrt(mean), mean < np.median(mean)
    assert_allclose(ax.collections[0].get_offsets().T, [mean, pearson])
    assert_allclose(ax.lines[1].get_ydata(), [pearson[low].mean(), pearson[~low].mean()])


def test_residuals_of_two_classes_and_of_a_kernel_model():
    ax = plots.residuals(fastglm.SoftmaxRegression().fit(T_X, T_Y), T_X, T_Y, kind="response")
    assert_allclose(ax.collections[0].get_offsets().sum(axis=1), T_Y, atol=1e-9)
    X, y = problem("gaussian")
    ax = plots.residuals(fastglm.KernelRidge().fit(X, y), X, y)
    assert_allclose(ax.collections[0].get_offsets().sum(axis=1), y)


def test_many_rows_are_thinned_but_all_count_in_the_means():
    X, y = problem("gaussian", 20_000)
    ax = plots.residuals(fastglm.GLM().fit(X, y), X, y, bins=1)
    assert len(ax.collections[0].get_offsets()) == 5000
    assert abs(ax.lines[1].get_ydata()[0]) < 1e-12


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_decision_regions_hold_what_the_model_predicts(frame):
    X, y = problem("softmax", n_columns=2)
    model = fastglm.QuadraticDiscriminantAnalysis().fit(frame({"a": X[:, 0], "b": X[:, 1]}), y)
    shuffled = frame({"b": X[:, 1], "id": np.arange(len(y)), "a": X[:, 0]})
    ax = plots.decision_regions(model, shuffled, y, resolution=150)
    assert (ax.get_xlabel(), ax.get_ylabel(), legend(ax)) == ("a", "b", ["0", "1", "2"])
    regions = [contours for contours in drawn(ax, ContourSet) if contours.filled]
    for label, (region, dots) in enumerate(zip(regions, drawn(ax, PathCollection), strict=True)):
        assert_array_equal(dots.get_offsets(), X[y == label])
        assert_array_equal(region.get_facecolor()[0, :3], dots.get_facecolor()[0, :3])
        inside = region.get_paths()[0].contains_points(X)
        assert np.mean(inside == (model.predict(X) == label)) > 0.97


def test_decision_regions_of_clusters():
    X, y = problem("logistic", n_columns=2)
    model = fastglm.KMeans(3, random_state=0).fit(X)
    dots = drawn(plots.decision_regions(model, X, resolution=20), PathCollection)
    assert_array_equal(dots[2].get_offsets(), X[model.labels_ == 2])
    assert legend(plots.decision_regions(model, X, y > 0, resolution=20)) == ["False", "True"]


def test_fitted_curves_and_their_bands():
    X, y = problem("gaussian", 50, 1)
    line, process = fastglm.GLM().fit(X, y), fastglm.GaussianProcessRegressor().fit(X, y)
    ax = plots.fitted_curve(line, X, y, limits=(-3, 5), level=0.8)
    mean, lower, upper = np.ravel(line.summary(X, y).predict([[5]], level=0.8))
    assert_allclose([*ax.lines[0].get_xydata()[-1], *band_at(ax, 5)], [5, mean, lower, upper])
    assert_array_equal(ax.collections[0].get_offsets().T, [X[:, 0], y])
    mean, deviation = np.ravel(process.predict([[5]], return_std=True))
    ax = plots.fitted_curve(process, X, y, limits=(-3, 5))
    assert_allclose(band_at(ax, 5), norm(mean, deviation).interval(0.95))
    for ax in (
        plots.fitted_curve(fastglm.GLM(alpha=1).fit(X, y), X, y),
        plots.fitted_curve(line, X[:9], y[:9], level=None),
    ):
        assert (len(ax.lines), drawn(ax, PolyCollection)) == (1, [])


def test_the_fitted_curve_of_two_classes_is_a_probability():
    y = pd.Series(np.where(T_Y > 0, "yes", "no"), name="late")
    ax = plots.fitted_curve(fastglm.LogisticRegression().fit(T_X, y), T_X, y, limits=(0, 1))
    assert_allclose(ax.lines[0].get_ydata()[[0, -1]], [0.25, 0.75], rtol=1e-5)
    assert_array_equal(ax.collections[0].get_offsets()[:, 1], T_Y)
    assert ax.get_ylabel() == "P(late = yes)"


def test_densities_of_one_column():
    X, _ = problem("gaussian", n_columns=1)
    histogram, normal = fastglm.Histogram(7).fit(X), fastglm.GaussianMixture().fit(X)
    ax = plots.density([histogram, normal], X)
    assert legend(ax) == ["Histogram(bins=7)", "GaussianMixture()"]
    assert_allclose(ax.patches[0].get_data().values, np.histogram(X, 7, density=True)[0])
    nodes, heights = ax.lines[0].get_xydata().T
    assert_allclose(heights, norm.pdf(nodes, X.mean(), X.std()), rtol=1e-4)
    assert_array_equal(ax.lines[1].get_xdata(), X[:, 0])


def test_a_kernel_density_is_drawn_within_its_bounds_and_over_any_rows():
    X = abs(problem("gaussian", n_columns=1)[0])
    model = fastglm.KernelDensity(bounds=(0, None)).fit(X)
    nodes, heights = plots.density(model, X[:5] - 0.5).lines[0].get_xydata().T
    assert nodes[0] < 0 and nodes[-1] < X.max()
    assert_allclose(heights, np.exp(model.score_samples(nodes[:, None])), atol=1e-4)


def test_contours_enclose_their_share_of_the_mass():
    X = problem("gaussian", 2000, 2)[0] * [1, 50]
    histogram, normal = fastglm.Histogram([3, 5]).fit(X), fastglm.GaussianMixture().fit(X)
    ax = plots.density([histogram, normal], X)
    assert_array_equal(drawn(ax, QuadMesh)[0].get_array(), histogram.density_.T)
    for path, mass in zip(drawn(ax, ContourSet)[0].get_paths(), (0.95, 0.8, 0.5, 0.2), strict=True):
        away = path.vertices - normal.means_
        distances = np.sum(away @ np.linalg.inv(normal.covariances_[0]) * away, axis=1)
        assert_allclose(chi2(2).cdf(distances), mass, atol=0.01)


def test_transitions_have_the_previous_label_in_rows_and_mask_forbidden_ones():
    crf = fastglm.CRF(constraints="bio").fit([["a", "b", "c"]], [["B-X", "I-X", "O"]])
    ax = plots.transitions(crf, labels=["O", "B-X", "I-X"])
    cells = ax.images[0].get_array()
    assert ticks(ax) == ["O", "B-X", "I-X"]
    assert cells[1, 2] == crf.transition_features_["B-X", "I-X"] > 0
    assert np.argwhere(cells.mask).tolist() == [[0, 2]]
    assert (2, 1) in [text.get_position() for text in ax.texts]


def test_users_text_stays_text():
    X, y = problem("softmax")
    frame, labels = pd.DataFrame(X, columns=AWKWARD), np.array(AWKWARD)[y]
    pair, first = frame.iloc[:, :2], frame.iloc[:, :1]
    linear, named = fastglm.GLM().fit(frame, y), pd.Series(y, name=AWKWARD[1])
    for ax in (
        plots.convergence(dict.fromkeys(AWKWARD, linear)),
        plots.coefficients(linear, frame, y),
        plots.penalty_path(linear, frame, y, alphas=3),
        plots.calibration(dict.fromkeys(AWKWARD, linear), frame, y),
        plots.decision_regions(fastglm.NaiveBayes().fit(pair, labels), pair, labels, resolution=9),
        plots.fitted_curve({AWKWARD[2]: fastglm.GLM().fit(first, y)}, first, named),
        plots.density({AWKWARD[2]: fastglm.Histogram().fit(pair)}, pair),
        plots.transitions(fastglm.CRF().fit([AWKWARD], [AWKWARD])),
    ):
        assert rendered_text(ax) >= set(AWKWARD)


def test_pictures_on_the_same_axes_share_a_legend_and_differ_in_colour():
    X, y = problem("gaussian", n_columns=1)
    model, ax = fastglm.GLM().fit(X, y), plt.subplots()[1]
    for name in ("_one", "two"):
        assert plots.fitted_curve({name: model}, X, y, ax=ax) is ax
    assert (legend(ax), [line.get_color() for line in ax.lines]) == (
        ["_one", "two"],
        plt.rcParams["axes.prop_cycle"].by_key()["color"][:2],
    )
    assert len(plt.get_fignums()) == 1


X3, Y3 = problem("softmax")


@pytest.mark.parametrize(
    ("draw", "model", "message"),
    [
        (lambda _: plots.convergence(fastglm.GLM()), fastglm.GLM, "not fitted"),
        (lambda _: plots.convergence([]), fastglm.GLM, "at least one model"),
        (plots.convergence, fastglm.KMeans, "no objective for each step"),
        (plots.transitions, fastglm.GLM, "transition_features_"),
        (lambda m: plots.coefficients(m, X3, Y3), fastglm.NaiveBayes, "with summary"),
        (lambda m: plots.penalty_path(m, X3, Y3), fastglm.NaiveBayes, "a linear model"),
        (lambda m: plots.penalty_path(m, X3, Y3, alphas=[1, 0]), fastglm.GLM, "alphas"),
        (lambda m: plots.calibration(m, X3, Y3, label=7), fastglm.NaiveBayes, "one of 0, 1, 2"),
        (lambda m: plots.calibration(m, X3, Y3 + 1), fastglm.NaiveBayes, "y has 3"),
        (lambda m: plots.calibration(m, X3, Y3[1:]), fastglm.GLM, "y has 199"),
        (lambda m: plots.residuals(m, X3, Y3), fastglm.SoftmaxRegression, "Use calibration"),
        (lambda m: plots.decision_regions(m, X3), fastglm.GLM, "neither classes nor clusters"),
        (lambda m: plots.decision_regions(m, X3), fastglm.NaiveBayes, "room for 2 .* has 3"),
        (lambda m: plots.fitted_curve(m, X3[:, :1], Y3, limits=(1, 0)), fastglm.GLM, "rising"),
        (lambda m: plots.density(m, X3), fastglm.Histogram, "room for 1 or 2"),
    ],
)
def test_refusals_leave_no_figure_open(draw, model, message):
    with pytest.raises(ValueError, match=message):
        draw(model().fit(X3, Y3))
    assert not plt.get_fignums()


def test_without_matplotlib_the_error_says_what_to_install():
    script = """
import sys
sys.modules["matplotlib"] = None
from fastglm import GLM, plots
plots.convergence(GLM().fit([[0], [1], [2]], [0, 1, 3]))
"""
    assert "ImportError: fastglm.plots needs matplotlib" in run_python("-c", script).stderr
