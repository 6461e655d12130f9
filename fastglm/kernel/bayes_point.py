"""The Bayes point machine."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import log_ndtr, log_softmax

from fastglm.backends.blas import quiet_blas
from fastglm.core.checks import check_flag
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats
from fastglm.design._matrix import Matrix
from fastglm.families._likelihoods import Likelihood
from fastglm.kernel.centers import (
    AUTO_CENTERS,
    Basis,
    choose_centers,
    require_squares,
    row_squares,
    times_upper,
)
from fastglm.kernel.model import KernelClassifier, Training
from fastglm.kernel.parameters import check_count, check_number, is_word
from fastglm.kernel.propagation import Prior, propagate
from fastglm.kernel.queries import Queries
from fastglm.kernel.sites import FEW_ROWS, NARROW
from fastglm.linear._passes import PROBABILITIES
from fastglm.linear.data import Data, predict
from fastglm.pairwise.kernels import Linear
from fastglm.pairwise.operator import Operator
from fastglm.pairwise.points import Points, as_dense, as_matrix

# With a tuned prior, the intercept's variance is that of f(x) plus this many of the noise's.
INTERCEPT_VARIANCE = 10.0
# The prior variance of an intercept that is not wanted.
PINNED = 1e-200
PROBIT = Likelihood("binomial", "probit")


def _log_probabilities(scores: Floats) -> Floats:
    if scores.ndim == 1:
        return log_ndtr(np.outer(scores, [-1, 1]))
    return log_softmax(log_ndtr(scores), axis=1)


def _probabilities(scores: Floats) -> Floats:
    if scores.ndim == 1:
        return predict(Matrix(len(scores)), PROBIT, scores.ravel(), np.zeros(1), PROBABILITIES)[0]
    return np.exp(_log_probabilities(scores))


@dataclass(eq=False, repr=False)
class BayesPointMachine(KernelClassifier):
    """y = sign(f(x) + intercept + noise), with the posterior of f by expectation propagation.

    More than two classes get a machine for each against the rest.

    Parameters
    ----------
    prior_variance : "auto" or float
        Of each weight and the intercept, or the factor of the kernel. "auto" maximises the
        evidence, which also finds how noisy the labels are. With the linear kernel, a number
        refers to the columns as they are.
    noise_variance : float
        Only its ratio to the prior's matters for probabilities.
    centers : "auto", "all", a count, or rows like those of X
        For a kernel, the rows that f is built on: "auto" is all, or a seeded 2,000 if there are
        more. A linear machine uses them only if X has over 2,000 columns and fewer rows.
    class_weight : None, "balanced" or a mapping from class to weight
    tol, max_iter
        Stop when a sweep moves the mean by under `tol` standard deviations.
    """

    kernel: Any = "linear"
    _: KW_ONLY
    prior_variance: float | Literal["auto"] = "auto"
    noise_variance: float = 1.0
    centers: Any = "auto"
    fit_intercept: bool = True
    tol: float = 1e-4
    max_iter: int = 1000

    def _has_own_units(self) -> bool:
        linear = is_word(self.kernel, "linear") or isinstance(self.kernel, Linear)
        return linear and not is_word(self.prior_variance, "auto")

    def _check_parameters(self) -> None:
        check_number("prior_variance", self.prior_variance, auto=True)
        check_number("noise_variance", self.noise_variance)
        check_number("tol", self.tol)
        check_flag("fit_intercept", self.fit_intercept)
        check_count("max_iter", self.max_iter)

    def _features(self, training: Training, n_machines: int) -> tuple[Points, Basis | None]:
        points = training.sample.points
        n_rows, width = points.shape
        if isinstance(training.embedding.kernel, Linear) and width <= max(n_rows, AUTO_CENTERS):
            require_memory(
                8 * (6 + n_machines) * width**2,
                f"The posterior of {width:,} weights",
                "Use fewer columns, or kernel=Polynomial(degree=1) with centers= a count.",
            )
            return points, None
        centers = choose_centers(self.centers, training, type(self).__name__, self.unseen)
        size = centers.shape[0]
        require_squares(size, 7 + n_machines + n_rows / size, "A Bayes point machine")
        basis = Basis.on(training.form, centers)
        return basis.whiten(Operator(training.form, basis.centers).matrix(points)), basis

    def _prior(self, features: Points, weights: Floats) -> Prior:
        fixed, scaled = np.zeros(features.shape[1] + 1), np.ones(features.shape[1] + 1)
        if self.prior_variance == "auto":
            dense = isinstance(features, np.ndarray)
            squares = row_squares(features) if dense else features.power(2).sum(axis=1)
            spread = float(np.average(squares, weights=weights)) or 1.0
            fixed[0], scaled[0] = INTERCEPT_VARIANCE * self.noise_variance, spread
            prior = Prior(fixed, scaled, self.noise_variance / spread, tuned=True)
        else:
            prior = Prior(fixed, scaled, self.prior_variance, tuned=False)
        if not self.fit_intercept:
            fixed[0], scaled[0] = PINNED, 0
        return prior

    def _learn(self, training: Training) -> None:
        if len(training.sample) <= FEW_ROWS:
            # Sites that move one by one then take the same path for any order of the rows.
            training.sample = training.sample.merged()
        sample, n_classes = training.sample, len(training.results["classes_"])
        labels = range(n_classes) if n_classes > 2 else [1]
        features, basis = self._features(training, len(labels))
        prior, matrix, outcomes = self._prior(features, sample.weights), as_matrix(features), []
        settings = (self.noise_variance, prior, self.tol, self.max_iter, training.progress)
        for label in labels:
            signs = np.where(sample.y == label, 1.0, -1.0)
            outcomes.append(propagate(Data.of(matrix, signs, sample.weights), *settings))
        training.note_steps(all(outcome.converged for outcome in outcomes))
        training.results.update(
            _basis_=basis,
            _posteriors_=[outcome.posterior for outcome in outcomes],
            _noise_=float(self.noise_variance),
            prior_variance_=np.array([outcome.scale for outcome in outcomes], dtype=float),
            log_evidence_=sum(outcome.log_evidence for outcome in outcomes),
        )
        training.results["objective_"] = -training.results["log_evidence_"]
        if basis is not None:
            training.results["_centers_"] = basis.centers

    def _decide(self, queries: Queries, finish: Callable[[Floats], Array]) -> Array:
        """The scores are the mean of f(x) + intercept + noise over its standard deviation."""
        posteriors, noise = self._fitted("_posteriors_"), self._fitted("_noise_")
        size, sparse = len(posteriors[0].mean), queries.embedding.sparse
        # A sparse row's variance takes the whole covariance, which few rows do not repay.
        if self._fitted("_basis_") or size > max(queries.matrix.n_rows * sparse, NARROW):
            return self._decide_by_blas(queries, finish)
        with quiet_blas() if sparse else nullcontext():
            pairs = [(posterior, posterior.spread(sparse)) for posterior in posteriors]

        def compute(points: Points) -> Array:
            matrix = as_matrix(points)
            scores = [posterior.scores(matrix, spread, noise) for posterior, spread in pairs]
            return finish(np.column_stack(scores) if len(scores) > 1 else scores[0])

        return queries.map(compute, 2 * len(pairs))

    def _decide_by_blas(self, queries: Queries, finish: Callable[[Floats], Array]) -> Array:
        basis, posteriors = self._fitted("_basis_"), self._fitted("_posteriors_")
        operator = None if basis is None else queries.operator(basis.centers)
        size = len(posteriors[0].mean)

        def compute(points: Points) -> Array:
            z, unexplained = np.ones((points.shape[0], size)), np.zeros(points.shape[0])
            features = (
                as_dense(points) if operator is None else basis.whiten(operator.matrix(points))
            )
            z[:, 1:] = features
            if operator is not None:
                unexplained = basis.unexplained(operator.form, points, features)
            scores = np.empty((len(z), len(posteriors)))
            for at, scale in enumerate(self._fitted("prior_variance_")):
                mean, root = posteriors[at]
                variances = (
                    row_squares(times_upper(z.copy(), root))
                    + scale * unexplained
                    + self._fitted("_noise_")
                )
                scores[:, at] = z @ mean / np.sqrt(variances)
            return finish(scores if len(posteriors) > 1 else scores[:, 0])

        with quiet_blas():
            return queries.map(compute, 3 * size)

    def predict_log_proba(self, X: Any) -> Floats:
        """The log of `predict_proba`, finite even where that rounds to zero."""
        return self._decide(self._queries(X), _log_probabilities)

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, averaged over the posterior."""
        return self._decide(self._queries(X), _probabilities)

    def _in_user_units(self, columns: Floats, onto_columns: bool) -> Floats:
        """Vectors over the features, as coefficients of X or of the centres, then the intercept."""
        embedding, basis = self._fitted("_embedding_"), self._fitted("_basis_")
        intercept, weights = columns[0] * (abs(columns[0]) > 1e-90), columns[1:]
        if basis is not None:
            weights = basis.transform @ weights
            if not (onto_columns and isinstance(embedding.kernel, Linear)):
                return np.vstack([weights, intercept])
            weights = basis.centers.T @ weights
        weights = weights * embedding.scale[:, None]
        return np.vstack([weights, intercept - embedding.shift @ weights])

    def _means(self) -> Floats:
        means = np.column_stack([posterior.mean for posterior in self._fitted("_posteriors_")])
        return self._in_user_units(means, True).T

    @property
    def coef_(self) -> Floats:
        """The Bayes point of each machine: weights of X's columns, or of K(x, `centers_`)."""
        return self._means()[:, :-1]

    @property
    def intercept_(self) -> Floats:
        """The posterior mean of each machine's intercept."""
        return self._means()[:, -1]

    @property
    def covariance_(self) -> Floats:
        """Each machine's posterior covariance of `coef_` and then the intercept.

        A linear machine that uses centres gives that of their coefficients.
        """
        roots = (
            self._in_user_units(posterior.root, False) for posterior in self._fitted("_posteriors_")
        )
        with quiet_blas():
            return np.array([root @ root.T for root in roots])
