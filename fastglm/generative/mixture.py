"""The Gaussian mixture."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from fastglm.backends.blas import quiet_blas
from fastglm.backends.lazy import lazily
from fastglm.backends.parts import pooled
from fastglm.core.checks import (
    as_floats,
    as_generator,
    check_choice,
    check_flag,
    is_count,
    is_number,
    require,
)
from fastglm.core.errors import ConvergenceWarning, ParameterError, warn
from fastglm.core.types import Floats, Indices
from fastglm.generative._scores import LOG_TOTAL, PROBABILITIES, TOP_CLASS
from fastglm.generative.data import (
    BrokenRows,
    Data,
    Model,
    check_sample_size,
    naming_broken_rows,
    require_rows,
)
from fastglm.generative.em import EM, ORDERS, Components, Run
from fastglm.generative.moments import Summary, state_size, summarize
from fastglm.generative.starts import STARTS, first_labels, nearest_of


@dataclass(eq=False, repr=False)
class GaussianMixture(Model):
    """A weighted sum of normal densities, fitted by EM.

    covariance_type : "full", "tied", "diag" or "spherical"
    tol, max_iter
        Stop when a step adds under `tol` to the mean log-likelihood.
    reg_covar : "auto" or float
        A number is added to each variance. "auto" keeps variances above 1e-6 of the typical ones,
        and those of a component that collapses onto a point above 1e-2.
    n_init, init_params
        How many starts to try, from "kmeans", "k-means++", "random" or "random_from_data".
    weights_init, means_init, precisions_init, warm_start, random_state
        As in scikit-learn.
    """

    _estimator_type = "density_estimator"
    _takes_dask = True

    n_components: int = 1
    _: KW_ONLY
    covariance_type: str = "full"
    tol: float = 1e-3
    reg_covar: float | Literal["auto"] = "auto"
    max_iter: int = 100
    n_init: int = 1
    init_params: str = "kmeans"
    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None
    warm_start: bool = False
    random_state: Any = None

    def _check_parameters(self) -> None:
        for name in ("n_components", "max_iter", "n_init"):
            require(is_count(getattr(self, name)), name, "a count from 1", getattr(self, name))
        require(is_number(self.tol, least=0), "tol", "at least 0", self.tol)
        added = self.reg_covar
        require(added == "auto" or is_number(added, 0), "reg_covar", "'auto' or at least 0", added)
        check_choice("covariance_type", self.covariance_type, ORDERS)
        check_choice("init_params", self.init_params, STARTS)
        check_flag("warm_start", self.warm_start)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture. A weight of k counts as k copies of a row."""
        self._check_parameters()
        schema, data = self._read_numbers(X, sample_weight)
        require_rows(data, self.n_components, "n_components")
        state_size(ORDERS[self.covariance_type], self.n_components, data.n_columns)
        with naming_broken_rows(schema, data), quiet_blas():
            em, run = self._best_run(data)
            components, scores = run.components, run.components.scores()
            roots = components.roots()
            is_full = roots.ndim == 3
            factors = roots.transpose(0, 2, 1) if is_full else roots
            precisions = factors @ roots if is_full else roots**2
            history = run.history or [em.expect(components)[0]]
        if not run.converged:
            warn(
                f"GaussianMixture was still gaining after {run.n_steps:,} steps. Raise max_iter.",
                ConvergenceWarning,
            )
        part: Any = {"tied": np.s_[0], "spherical": np.s_[:, 0]}.get(self.covariance_type, np.s_[:])
        results = {
            "_components_": components,
            "_scores_": scores,
            "_state_": (self.covariance_type, em.typical, em.collapsed),
            "weights_": components.weights,
            "means_": components.means,
            "covariances_": components.covariances[part],
            "precisions_": precisions[part],
            "precisions_cholesky_": factors[part],
            "collapsed_": sorted(em.collapsed),
            "converged_": run.converged,
            "n_iter_": run.n_steps,
            "lower_bound_": history[-1],
            "lower_bounds_": history,
            "objective_": -history[-1],
            "history_": -np.array(history),
        }
        self._keep(schema, results)
        return self

    def _best_run(self, data: Data) -> tuple[EM, Run]:
        k, kind = self.n_components, self.covariance_type
        whole, rng = summarize(data), as_generator(self.random_state)
        if not whole.is_finite():
            raise BrokenRows
        variances = np.where(whole.variances() > 0, whole.variances(), 1)
        added = None if isinstance(self.reg_covar, str) else float(self.reg_covar)
        given = self._given(k, data.n_columns)

        def start(labelled: Data) -> tuple[EM, Components]:
            summary = summarize(labelled, ORDERS[kind], k)
            em = EM(data, kind, added, _typical(summary, variances))
            found = em.maximize(summary)
            if "covariances" in given:
                em.collapsed.clear()
            # A given mean that is nearest to no row still needs some weight, to find its own.
            found.weights = np.where(found.weights > 0, found.weights, 1 / data.n_rows)
            return em, replace(found, **{"weights": found.weights / found.weights.sum()} | given)

        def rank(pair: tuple[EM, Components]) -> tuple[int, float]:
            return -len(pair[0].collapsed), pair[0].expect(pair[1])[0]

        def fresh() -> tuple[EM, Components]:
            labels = first_labels(
                data, k, self.init_params, variances**0.5, kind == "spherical", rng
            )
            pairs = list(map(start, labels))
            return max(pairs, key=rank) if len(pairs) > 1 else pairs[0]

        earlier = self.__dict__.get("_components_") if self.warm_start else None
        if earlier and (earlier.means.shape, self._result("_state_")[0]) == (
            (k, data.n_columns),
            kind,
        ):
            _, typical, collapsed = self._result("_state_")
            starts = [(EM(data, kind, added, typical, set(collapsed)), earlier)]
        elif "means" in given:
            starts = [start(nearest_of(data, given["means"], variances**0.5))]
        else:
            starts = [fresh() for _ in range(self.n_init)]
        runs = [(em, em.run(first, self.max_iter, self.tol)) for em, first in starts]
        return max(runs, key=lambda pair: (-len(pair[0].collapsed), pair[1].history[-1:]))

    def _given(self, k: int, d: int) -> dict[str, Floats]:
        """The starting values that the user set, as fields of `Components`."""
        kind = self.covariance_type
        shape = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[kind]
        given: dict[str, Any] = {}
        for name, wanted in (("weights", (k,)), ("means", (k, d)), ("precisions", shape)):
            if (value := getattr(self, f"{name}_init")) is not None:
                given[name] = array = as_floats(value, f"{name}_init")
                valid = array.shape == wanted and bool(np.isfinite(array).all())
                require(valid, f"{name}_init", f"finite, with shape {wanted}", value)
        if (weights := given.get("weights")) is not None:
            valid = bool((weights >= 0).all() and abs(weights.sum() - 1) < 1e-6)
            require(valid, "weights_init", "shares that add up to 1", weights)
        if (precisions := given.pop("precisions", None)) is not None:
            is_full = kind in ("full", "tied")
            stack = (
                precisions.reshape(-1, d, d) if is_full else precisions.reshape(k, -1) * np.ones(d)
            )
            is_symmetric = not is_full or np.allclose(stack, stack.transpose(0, 2, 1))
            if not is_symmetric or (np.linalg.eigvalsh(stack) if is_full else stack).min() <= 0:
                raise ParameterError("precisions_init must be symmetric and positive definite.")
            given["covariances"] = np.linalg.inv(stack) if is_full else 1 / stack
        return given

    def _evaluate(self, data: Data, output: int) -> Floats:
        with naming_broken_rows(self._result("_schema_"), data):
            return self._result("_scores_").evaluate([data], output)[0]

    @lazily
    def predict(self, X: Any) -> Indices:
        """The most probable component of each row."""
        return self._evaluate(self._new_data(X), TOP_CLASS).astype(np.intp)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Indices:
        """`fit`, then `predict`."""
        return self.fit(X, y, sample_weight).predict(X)

    @lazily
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each component."""
        return self._evaluate(self._new_data(X), PROBABILITIES)

    @lazily
    def score_samples(self, X: Any) -> Floats:
        """The log density at each row."""
        return self._evaluate(self._new_data(X), LOG_TOTAL)

    def _mean_and_count(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        data = self._data_to_score(X, sample_weight)
        scores = self._result("_scores_")

        def of_part(part: Data) -> tuple[float, float]:
            logs = scores.evaluate([part], LOG_TOTAL)[0]
            return float(np.average(logs, weights=part.weights)), part.total_weight

        with naming_broken_rows(self._result("_schema_"), data):
            mean, weight = data.parts.reduce(of_part, pooled)
        return mean, weight / data.weight_of_a_row

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The weighted mean log density."""
        return self._mean_and_count(X, sample_weight)[0]

    @property
    def n_parameters_(self) -> int:
        """How many free numbers the mixture has, as `aic` and `bic` count them."""
        k, d = self._result("means_").shape
        pairs = d * (d + 1) // 2
        spreads = {"full": k * pairs, "tied": pairs, "diag": k * d, "spherical": k}
        return k - 1 + k * d + spreads[self._result("_state_")[0]]

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Schwarz's criterion; lower is better."""
        mean, count = self._mean_and_count(X, sample_weight)
        return self.n_parameters_ * math.log(count) - 2 * mean * count

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's criterion; lower is better."""
        mean, count = self._mean_and_count(X, sample_weight)
        return 2 * self.n_parameters_ - 2 * mean * count

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Floats, Indices]:
        """Random rows, and the component of each. The seed is by default the model's."""
        components = self._result("_components_")
        (k, d), covariances = components.means.shape, components.covariances
        check_sample_size(n_samples, d)
        rng = as_generator(self.random_state if random_state is None else random_state)
        labels, rows = (
            rng.choice(k, n_samples, p=components.weights),
            rng.normal(size=(n_samples, d)),
        )
        for c, mean in enumerate(components.means):
            own, covariance = labels == c, covariances[c % len(covariances)]
            if covariance.ndim == 2:
                rows[own] = mean + rows[own] @ np.linalg.cholesky(covariance).T
            else:
                rows[own] = mean + rows[own] * covariance**0.5
        return rows, labels


def _typical(summary: Summary, variances: Floats) -> Floats:
    """Each column's variance within the first clusters, or over all rows if they have none."""
    within = summary.squares.sum(axis=0) / summary.totals.sum()
    return np.where(within > 1e-24 * variances, within, variances)
