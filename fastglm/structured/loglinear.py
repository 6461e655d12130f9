"""The general log-linear model."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass, replace
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np

from fastglm.core.checks import (
    as_generator,
    as_weights,
    check_choice,
    check_flag,
    is_count,
    is_number,
    require,
)
from fastglm.core.errors import (
    AutoRidgeWarning,
    ConvergenceWarning,
    InputError,
    ParameterError,
    SeparationWarning,
    listing,
    warn,
)
from fastglm.core.estimator import Estimator
from fastglm.core.types import Array, Floats
from fastglm.optim.rules import RULES, Rule
from fastglm.structured.candidates import Candidates, as_examples, as_objects
from fastglm.structured.choices import MOST_FOR_NEWTON, Examples, NewtonLoss
from fastglm.structured.functions import Function, FunctionFeatures, as_functions
from fastglm.structured.problem import Problem, hold_out
from fastglm.structured.training import PERCEPTRON, Outcome, Plan, train

SOLVERS: dict[str, Rule | None] = {"auto": None, "lbfgs": None, "perceptron": PERCEPTRON, **RULES}


@dataclass(eq=False, repr=False)
class LogLinear(Estimator):
    """P(y | x) proportional to exp(sum of w_j F_j(x, y)), for any Python objects x and y.

    features : a function F(x, y), or a list of them
        Each gives a number, or a dict of numbers by name.
    candidates : a list of labels, or a function of x that gives one, optional
        By default, the labels seen in `fit`.
    alpha : "auto" or float
        The objective is the mean negative log-likelihood + alpha (l1_ratio |w|_1 +
        (1 - l1_ratio) / 2 |w|^2). "auto" is maximum likelihood if that exists, else a weak ridge.
    solver : "auto", "lbfgs", "perceptron", or a rule from fastglm.optim or its name
    tol, max_iter, warm_start, random_state : as for the linear models
    """

    _estimator_type = None

    features: Function | Sequence[Function] | None = None
    candidates: Iterable[Any] | Callable[[Any], Iterable[Any]] | None = None
    _: KW_ONLY
    alpha: float | Literal["auto"] = "auto"
    l1_ratio: float = 0.0
    solver: str | Rule = "auto"
    tol: float = 1e-9
    max_iter: int | None = None
    warm_start: bool = False
    random_state: Any = 0

    def _check_parameters(self) -> Rule | None:
        alpha, ratio = self.alpha, self.l1_ratio
        valid = alpha == "auto" if isinstance(alpha, str) else is_number(alpha, least=0)
        require(valid, "alpha", "'auto' or a number from 0 up", alpha)
        require(is_number(ratio, least=0) and ratio <= 1, "l1_ratio", "from 0 to 1", ratio)
        require(is_number(self.tol) and 0 < self.tol < 1, "tol", "between 0 and 1", self.tol)
        require(
            self.max_iter is None or is_count(self.max_iter), "max_iter", "a count", self.max_iter
        )
        check_flag("warm_start", self.warm_start)
        if ratio and alpha == "auto":
            raise ParameterError("l1_ratio needs a number for alpha.")
        if isinstance(self.solver, Rule):
            return self.solver
        check_choice("solver", self.solver, SOLVERS)
        if self.solver == "perceptron" and alpha not in ("auto", 0):
            raise ParameterError("The perceptron has no penalty. Drop alpha, or use solver='auto'.")
        return SOLVERS[self.solver]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Each feature function is called once for each example and candidate."""
        rule = self._check_parameters()
        features = FunctionFeatures(as_functions(self.features))
        inputs, labels, weights, numbers = _labelled(X, y, sample_weight)
        candidates = Candidates.of(self.candidates, labels)
        options = candidates.for_each(inputs, numbers)
        chosen = candidates.places(options, labels, numbers)
        examples = as_examples(features, inputs, options, numbers, learn=True)
        if not len(examples.values):
            raise InputError("Every feature is 0 for every candidate, so there is nothing to fit.")

        held_weights = None
        if rule and rule.early_stopping:
            rng = as_generator(self.random_state)
            weights, held_weights = hold_out(weights, rule.validation_fraction, rng)
        problem = examples.problem(examples.offsets[:-1] + chosen, weights)
        held_out = None if held_weights is None else replace(problem, weights=held_weights)
        names = list(features.number_of)
        earlier = self.__dict__ if self.warm_start else {}
        known = dict(zip(earlier.get("coef_names_", []), earlier.get("coef_", []), strict=True))
        start = np.array([known.get(name, 0.0) for name in names])

        alpha, separated, outcome = self._penalise(problem, examples, rule, names)
        if outcome is None or self.solver != "auto":
            outcome = self._solve(problem, examples, self.solver, rule, start, held_out)
        if not (outcome.converged or rule):
            warn(
                f"LogLinear stopped after {len(outcome.history):,} steps without converging. "
                "Raise max_iter or alpha.",
                ConvergenceWarning,
            )
        results = {
            "_features": features,
            "_candidates": candidates,
            "coef_": outcome.x,
            "coef_names_": names,
            "n_features_in_": len(names),
            "alpha_": alpha,
            "separated_": separated,
            "n_iter_": len(outcome.history),
            "converged_": outcome.converged,
            "objective_": outcome.objective / weights.sum(),
            "history_": np.array(outcome.history) / weights.sum(),
        }
        if candidates.fixed is not None:
            results["classes_"] = as_objects(candidates.fixed)
        self._replace_results(results)
        return self

    def _penalise(
        self, problem: Problem, examples: Examples, rule: Rule | None, names: list[Any]
    ) -> tuple[float, list[Any], Outcome | None]:
        """Set the problem's penalties. Returns alpha, the separated features, and any fit made."""
        total = float(problem.weights.sum())
        if rule is PERCEPTRON:
            return 0.0, [], None
        if not isinstance(self.alpha, str):
            problem.ridge += total * self.alpha * (1 - self.l1_ratio)
            problem.lasso += total * self.alpha * self.l1_ratio
            return float(self.alpha), [], None
        separated: list[Any] = []
        if len(names) <= MOST_FOR_NEWTON:
            outcome = self._solve(problem, examples, "auto", None, np.zeros(len(names)), None)
            running = NewtonLoss(problem, examples).separated(outcome.x)
            if not (outcome.converged and running.any()):
                return 0.0, [], outcome
            separated = [names[j] for j in np.flatnonzero(running)]
        way_out = "A weak ridge is used instead; set alpha to choose your own."
        if separated:
            cause = f"The features {listing(separated)} rule out some candidates for certain"
            warn(f"{cause}, so the likelihood has no maximum. {way_out}", SeparationWarning)
        else:
            cause = (
                f"{len(names):,} features are too many to check that the likelihood has a maximum"
            )
            warn(f"{cause}. {way_out}", AutoRidgeWarning)
        # A normal prior of variance 1 on what each feature adds to a score when it is active.
        problem.ridge += problem.mean_squares
        return 1 / total, separated, None

    def _solve(
        self,
        problem: Problem,
        examples: Examples,
        solver: str | Rule,
        rule: Rule | None,
        start: Floats,
        held_out: Problem | None,
    ) -> Outcome:
        usual = (
            100
            if rule is PERCEPTRON
            else rule.count_epochs(len(problem.weights))
            if rule
            else 10_000
        )
        newton = solver == "auto" and problem.size <= MOST_FOR_NEWTON
        plan = Plan(
            "LogLinear", rule, self.max_iter or usual, self.tol, random_state=self.random_state
        )
        if solver != self.solver:
            plan.max_steps = usual
        if newton:
            plan.tolerance *= 1e-3
        if rule is PERCEPTRON:
            plan.has_settled = lambda mistakes, _: not mistakes[-1]
        if rule and rule.early_stopping:
            plan.patience = rule.patience
        return train(
            problem, plan, start, held_out, NewtonLoss(problem, examples) if newton else None
        )

    def _log_probabilities(
        self, inputs: list[Any], numbers: Sequence[int] | None = None
    ) -> tuple[list[list[Any]], Any]:
        """Each example's candidates, and their log-probabilities: a matrix if those are fixed."""
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()
        fitted, numbers = self.__dict__, numbers or range(len(inputs))
        options = fitted["_candidates"].for_each(inputs, numbers)
        examples = as_examples(fitted["_features"], inputs, options, numbers, learn=False)
        values = examples.choices.log_probabilities(fitted["coef_"])
        if np.isnan(values).any():
            i = int(np.searchsorted(examples.offsets, np.isnan(values).argmax(), "right")) - 1
            raise InputError(
                f"The scores of example {numbers[i]} overflow. Its features are too large."
            )
        if (fixed := fitted["_candidates"].fixed) is not None:
            return options, values.reshape(len(options), len(fixed))
        return options, [values[a:b] for a, b in pairwise(examples.offsets.tolist())]

    def predict_log_proba(self, X: Any) -> Any:
        """A row for each example over `classes_`, or a list of vectors over `candidates(x)`."""
        return self._log_probabilities(_as_inputs(X, "X"))[1]

    def predict_proba(self, X: Any) -> Any:
        """The probabilities, shaped as `predict_log_proba` has them."""
        rows = self.predict_log_proba(X)
        return list(map(np.exp, rows)) if isinstance(rows, list) else np.exp(rows)

    def predict(self, X: Any) -> Array:
        """The most probable candidate of each example."""
        options, rows = self._log_probabilities(_as_inputs(X, "X"))
        return as_objects([own[k] for own, k in zip(options, _best_places(rows), strict=True)])

    def log_probability(self, X: Any, y: Any) -> Floats:
        """log P(y | x) of each example; -inf if y is not among its candidates."""
        inputs, labels, *_ = _labelled(X, y, None)
        options, rows = self._log_probabilities(inputs)
        places = Candidates.places(options, labels, None).tolist()
        return np.array(
            [row[k] if k >= 0 else -np.inf for row, k in zip(rows, places, strict=True)]
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of examples whose label is predicted."""
        inputs, labels, weights, numbers = _labelled(X, y, sample_weight)
        options, rows = self._log_probabilities(inputs, numbers)
        right = Candidates.places(options, labels, None) == _best_places(rows)
        return float(np.average(right, weights=weights))


def _best_places(rows: Any) -> list[int]:
    return [row.argmax() for row in rows] if isinstance(rows, list) else rows.argmax(1).tolist()


def _as_inputs(items: Any, name: str) -> list[Any]:
    if hasattr(items, "columns") and name == "X":
        import narwhals

        return list(narwhals.from_native(items, eager_only=True).iter_rows(named=True))
    if (
        isinstance(items, str | bytes | Mapping | Set)
        or hasattr(items, "columns")
        or not np.iterable(items)
    ):
        raise InputError(
            f"{name} must be a list with an entry for each example, not {items!r:.60}."
        )
    if isinstance(items, np.ndarray) and (items.ndim == 1 or name == "y"):
        return items.tolist()
    return items.to_pylist() if hasattr(items, "to_pylist") else list(items)


def _labelled(X: Any, y: Any, sample_weight: Any) -> tuple[list[Any], list[Any], Floats, list[int]]:
    """The examples that have weight, with their labels, weights and places in X."""
    inputs, labels = _as_inputs(X, "X"), _as_inputs(y, "y")
    if len(inputs) != len(labels) or not inputs:
        raise InputError(
            f"X has {len(inputs):,} examples and y has {len(labels):,}. They must be as many, and "
            "at least one."
        )
    weights = (
        np.ones(len(inputs)) if sample_weight is None else as_weights(sample_weight, len(inputs))
    )
    numbers = np.flatnonzero(weights).tolist()
    return [inputs[i] for i in numbers], [labels[i] for i in numbers], weights[numbers], numbers
