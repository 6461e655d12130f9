"""The CRF's parameters: sklearn-crfsuite's, and our own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastglm.core._scan import dot
from fastglm.core.checks import check_flag, is_count, is_number, require
from fastglm.core.errors import ParameterError, listing
from fastglm.core.estimator import Estimator
from fastglm.optim.descent import remaining_partial
from fastglm.optim.objective import Point
from fastglm.optim.rules import RULES, AdaGrad, Rule
from fastglm.structured.constraints import Constraints
from fastglm.structured.functions import Function
from fastglm.structured.training import PERCEPTRON, Plan

ALGORITHMS: dict[str, Rule | None] = {
    "lbfgs": None,
    "l2sgd": AdaGrad(),
    "ap": PERCEPTRON,
    **RULES,
}
LONG_NAMES = {"averaged-perceptron": "ap", "passive-aggressive": "pa"}
MAX_ITERATIONS = 10_000
# The templates' features overlap, and do best with less penalty than CRFsuite's 1.
TEMPLATE_C2 = 0.1


@dataclass(eq=False, repr=False, kw_only=True)
class CRFParameters(Estimator):
    """
    Features
    --------
    features : list of templates and functions, optional
        Templates such as "suffix3" or "lower[-1]|lower" read string tokens; "default" is the
        built-in set. A function f(y_prev, y, x, i) gives a number or a dict of numbers.
    min_freq : float, default 0
        Leave out features whose weighted sum of |value| in training is less.
    all_possible_states : bool, default False (True for arrays)
        Pair each attribute with every label, not just those that it was seen with.
    all_possible_transitions : bool, default True (False for fully labelled feature dicts or lists)
        Learn a weight for every pair of labels, not just those seen in a row.
    constraints : "bio", "bioes", "bilou", forbidden (previous, label) pairs, or a function
        The function says whether a pair is allowed. None in a pair is the start or the end.

    Training
    --------
    algorithm : "lbfgs" (default), "l2sgd", "ap", or a rule from fastglm.optim or its name
    c1, c2 : float, default 0 and 1 (c2 is 0.1 with templates)
        The objective is the summed negative log-likelihood + c1 sum |w| + c2 sum w^2.
    max_iterations : int, optional
        Steps of L-BFGS, or epochs.
    period, delta : default 10 and 1e-5 (1e-6 for stochastic rules)
        Stop once the objective has gained under `delta`, relatively, in `period` steps, and the
        trend leaves no more than that to gain.
    epsilon : float, default 1e-5
        Stop once |gradient| <= epsilon max(1, |w|), or the perceptron errs on this share of tokens.
    num_memories : int, default 6
    early_stopping, validation_fraction, patience
        Keep the step with the least loss on X_dev, or else on a held-out share of the sequences,
        and stop `patience` steps after it.
    warm_start, random_state, verbose

    sklearn-crfsuite's settings for its line search, rate calibration and temporary files are
    accepted, and have nothing to act on.
    """

    algorithm: str | Rule | None = field(default=None, kw_only=False)
    features: str | Function | Sequence[str | Function] | None = None
    min_freq: float | None = None
    all_possible_states: bool | None = None
    all_possible_transitions: bool | None = None
    constraints: Constraints = None

    c1: float | None = None
    c2: float | None = None
    max_iterations: int | None = None
    period: int | None = None
    delta: float | None = None
    epsilon: float | None = None
    num_memories: int | None = None
    early_stopping: bool = False
    validation_fraction: float = 0.1
    patience: int = 10
    warm_start: bool = False
    random_state: Any = 0
    verbose: bool = False

    # These steer parts of CRFsuite that have no counterpart here.
    linesearch: str | None = None
    max_linesearch: int | None = None
    calibration_eta: float | None = None
    calibration_rate: float | None = None
    calibration_samples: int | None = None
    calibration_candidates: int | None = None
    calibration_max_trials: int | None = None
    keep_tempfiles: bool = False
    # These are declared so that a program which sets them learns what to use instead.
    pa_type: int | None = None
    c: float | None = None
    error_sensitive: bool | None = None
    averaging: bool | None = None
    variance: float | None = None
    gamma: float | None = None
    model_filename: str | None = None
    trainer_cls: Any = None

    def _check_parameters(self) -> Rule | None:
        """Returns the rule of stochastic training, or None for L-BFGS."""
        rule = self._rule()
        for name in ("c1", "c2", "min_freq", "delta", "epsilon"):
            value = getattr(self, name)
            require(value is None or is_number(value, least=0), name, "at least 0", value)
        for name, least in (("max_iterations", 1), ("period", 0), ("num_memories", 1)):
            value = getattr(self, name)
            require(value is None or is_count(value, least), name, f"a count from {least}", value)
        for name in ("all_possible_states", "all_possible_transitions"):
            value = getattr(self, name)
            require(value in (None, True, False), name, "None, True or False", value)
        share = self.validation_fraction
        require(is_number(share) and 0 < share < 1, "validation_fraction", "in (0, 1)", share)
        require(is_count(self.patience), "patience", "a count from 1", self.patience)
        check_flag("early_stopping", self.early_stopping)
        check_flag("warm_start", self.warm_start)
        if rule is PERCEPTRON and (self.c1 or self.c2):
            raise ParameterError("The perceptron has no penalty. Drop c1 and c2, or use 'lbfgs'.")
        for names, way_out in (
            (("pa_type", "c", "error_sensitive", "averaging"), "Use algorithm='ap' without it."),
            (("variance", "gamma"), "Use algorithm='l2sgd' without it."),
            (("model_filename",), "CRFsuite's files cannot be read. Fit again, and use save."),
            (("trainer_cls",), "Use verbose=True, history_ and dev_history_."),
        ):
            for name in names:
                if getattr(self, name) is not None:
                    raise ParameterError(f"{name} has no counterpart in fastglm. {way_out}")
        return rule

    def _rule(self) -> Rule | None:
        if self.algorithm is None or isinstance(self.algorithm, Rule):
            return self.algorithm
        name = str(self.algorithm).lower()
        name = LONG_NAMES.get(name, name)
        if name in ("pa", "arow"):
            instead = (
                "'ap', the averaged perceptron" if name == "pa" else "'l2sgd', which is AdaGrad"
            )
            raise ParameterError(f"fastglm lacks algorithm={self.algorithm!r}. Use {instead}.")
        wanted = f"a rule from fastglm.optim, or one of {listing(ALGORITHMS, 20)}"
        require(name in ALGORITHMS, "algorithm", wanted, self.algorithm)
        return ALGORITHMS[name]

    def _penalties(self, rule: Rule | None, has_templates: bool) -> tuple[float, float]:
        usual = 0.0 if rule is PERCEPTRON else TEMPLATE_C2 if has_templates else 1.0
        return float(self.c1 or 0), float(usual if self.c2 is None else self.c2)

    def _early_stopping(self, rule: Rule | None) -> tuple[float, int] | None:
        """The share to hold out, and the patience."""
        source = rule if rule and rule.early_stopping else self
        return (source.validation_fraction, source.patience) if source.early_stopping else None

    def _plan(self, rule: Rule | None, n_tokens: int, total_weight: float) -> Plan:
        usual = (
            100 if rule is PERCEPTRON else rule.count_epochs(n_tokens) if rule else MAX_ITERATIONS
        )
        stopping = self._early_stopping(rule)
        return Plan(
            "CRF",
            rule,
            self.max_iterations or usual,
            memory=min(self.num_memories or 6, 64),
            has_settled=self._stopping_rule(rule, total_weight),
            patience=stopping and stopping[1],
            random_state=self.random_state,
            verbose=bool(self.verbose),
        )

    def _stopping_rule(
        self, rule: Rule | None, total_weight: float
    ) -> Callable[[list[float], Point | None], bool]:
        period = 10 if self.period is None else self.period
        delta = (1e-6 if rule else 1e-5) if self.delta is None else self.delta
        epsilon = 1e-5 if self.epsilon is None else self.epsilon

        def has_settled(history: list[float], point: Point | None) -> bool:
            if rule is PERCEPTRON:
                return history[-1] <= epsilon * total_weight
            if point is not None:
                slope, size = dot(point.gradient, point.gradient), dot(point.x, point.x)
                if math.sqrt(slope) <= epsilon * max(1.0, math.sqrt(size)):
                    return True
            if not 0 < period < len(history):
                return False
            gain, allowed = history[-1 - period] - history[-1], delta * history[-1]
            if not 0 <= gain <= allowed:
                return False
            # The estimate of what is left has a margin of 3 built in.
            return gain == 0 or remaining_partial((-np.diff(history)).tolist()) <= 3 * allowed

        return has_settled
