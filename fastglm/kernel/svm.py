"""Support vector classification."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from fastglm.core.checks import check_flag
from fastglm.core.errors import ParameterError
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats
from fastglm.kernel.calibration import fit_sigmoids, log_probabilities
from fastglm.kernel.model import KernelClassifier, Training
from fastglm.kernel.pairs import Pairs, Settings, Trainer, votes
from fastglm.kernel.parameters import check_count, check_number
from fastglm.kernel.queries import Queries
from fastglm.pairwise.kernels import Linear

# Merging copies of rows costs a linear fit more than it saves above this many.
FEW_ROWS = 2000


@dataclass(eq=False, repr=False)
class SVC(KernelClassifier):
    """Minimises ‖f‖² / 2 + C sum of w max(0, 1 - y (f(x) + intercept)), for each pair of classes.

    Parameters
    ----------
    C : float
    probability : bool
        Calibrate the decisions on five folds, for `predict_proba`. `predict` and
        `decision_function` then follow the probabilities.
    class_weight : None, "balanced" or a mapping from class to weight
    tol : float
        The greatest violation of the optimality conditions, as in LIBSVM. The linear kernel
        stops at a duality gap of tol / 10 of the objective.
    max_iter : int, optional
        The most steps for a pair of classes: SMO steps, or for the linear kernel passes.
    cache_size : float
        Megabytes for kernel values that are dear to compute again.
    """

    _: KW_ONLY
    C: float = 1.0
    probability: bool = False
    tol: float = 1e-3
    max_iter: int | None = None
    cache_size: float = 1000

    def _check_parameters(self) -> None:
        for name in ("C", "tol", "cache_size"):
            check_number(name, getattr(self, name))
        check_flag("probability", self.probability)
        if self.max_iter is not None:
            check_count("max_iter", self.max_iter)

    def _centers_linear_kernel(self, standardize: bool) -> bool:
        return True  # the free intercept undoes it, and the solvers lose no digits

    def _learn(self, training: Training) -> None:
        sample, results, k = training.sample, training.results, len(training.results["classes_"])
        if not 1e-100 < self.C * sample.weights.min() <= self.C * sample.weights.max() < 1e100:
            raise ParameterError("C times each weight must lie between 1e-100 and 1e100.")
        form = None if isinstance(training.embedding.kernel, Linear) else training.form
        size = len(sample) * k if form else k * k * sample.points.shape[1]
        require_memory(32 * size + 200 * k * k, f"An SVM of {k:,} classes", "Use fewer classes.")
        if form or self.probability or len(sample) <= FEW_ROWS:
            sample = training.sample = sample.merged()
        most = self.max_iter and min(self.max_iter, 2**62)
        settings = Settings(self.C, self.tol, most, self.cache_size * 2**20, training.progress)
        trainer = Trainer(form, sample, k, settings)
        pairs, support, machines = trainer.fit(np.arange(len(sample)))
        training.note_steps(all(m.converged for m in machines), sum(m.n_steps for m in machines))
        results.update(_pairs_=pairs, objective_=sum(m.objective for m in machines))
        # As in scikit-learn, a decision of more than two classes is positive for the earlier one.
        sign = 1 if k == 2 else -1
        if pairs.starts is None:
            slopes = sign * pairs.coef.T * training.embedding.scale
            intercepts = sign * pairs.intercepts - slopes @ training.embedding.shift
            results.update(coef_=slopes, intercept_=intercepts)
        else:
            results.update(
                _centers_=pairs.centers,
                _single_=training.single and trainer.single,
                support_=sample.rows[support],
                n_support_=np.diff(pairs.starts),
                dual_coef_=sign * pairs.coef.T,
                intercept_=sign * pairs.intercepts,
            )
        if self.probability:
            results["_sigmoids_"] = fit_sigmoids(trainer, form, training.rng)

    def _predicts_from_points(self) -> bool:
        return self._fitted("_pairs_").centers is not None

    def _decide(self, queries: Queries, finish: Callable[[Floats], Array]) -> Array:
        pairs: Pairs = self._fitted("_pairs_")
        sigmoids, k = self.__dict__.get("_sigmoids_"), pairs.n_classes

        def conclude(decisions: Floats) -> Array:
            if sigmoids is not None:
                decisions = decisions * sigmoids[0][:, None] + sigmoids[1][:, None]
            if k == 2:
                return finish(decisions[0])
            return finish((votes if sigmoids is None else log_probabilities)(decisions, k))

        if pairs.centers is None:
            return queries.map_rows(
                lambda some: conclude(some.linear(pairs.coef, pairs.intercepts).T),
                2 * k * k if k > 2 else 1,
            )
        dtype = np.float32 if self._fitted("_single_") else np.float64
        operator = queries.fastest_operator(pairs.centers.astype(dtype, copy=False))
        return queries.map(lambda points: conclude(pairs.decide(operator, points)), 2 * k * k)

    def _require_probabilities(self) -> None:
        if not self.probability or (
            self.__sklearn_is_fitted__() and "_sigmoids_" not in vars(self)
        ):
            raise AttributeError("Probabilities need SVC(probability=True) before fit.")

    @property
    def predict_log_proba(self) -> Callable[[Any], Floats]:
        """The log of `predict_proba`."""
        self._require_probabilities()
        return self._log_probabilities

    @property
    def predict_proba(self) -> Callable[[Any], Floats]:
        """The probability of each class, in the order of `classes_`. Needs `probability=True`."""
        self._require_probabilities()

        def predict_proba(X: Any) -> Floats:
            return np.exp(logs := self._log_probabilities(X), out=logs)

        return predict_proba

    def _log_probabilities(self, X: Any) -> Floats:
        def finish(scores: Floats) -> Floats:
            return -np.logaddexp(0, np.outer(scores, [1, -1])) if scores.ndim == 1 else scores

        return self._decide(self._queries(X), finish)

    @property
    def support_vectors_(self) -> Any:
        """The rows `support_`, with factors one-hot."""
        return self.centers_
