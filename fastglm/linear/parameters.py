"""The parameters that all linear models share, and their checks."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Literal

from fastglm.core.checks import check_choice, check_flag, is_number
from fastglm.core.errors import ParameterError, listing
from fastglm.core.estimator import Estimator
from fastglm.core.types import ColumnKey
from fastglm.design.schema import find_column
from fastglm.design.tables import Table
from fastglm.linear.inputs import OFFSET_ROLES
from fastglm.optim.rules import RULES, Rule

SOLVERS = ("auto", "normal", "newton", "lbfgs", *RULES)


@dataclass(eq=False, repr=False)
class LinearParameters(Estimator):
    """
    Parameters of every linear model
    --------------------------------
    alpha : "auto" or float
        The objective is the weighted mean of half the unit deviance + alpha / 2 * |coef|^2.
        "auto" is maximum likelihood where that exists, and else a weak ridge, with a warning.
    l1_ratio : float
        The share of alpha that goes to sum(|coef|) instead. It needs gradient descent.
    solver : "auto", "normal", "newton", "lbfgs", or a rule from `fastglm.optim` or its name
        "normal" is for least squares, and gives the pseudo-inverse solution if X is singular.
    fit_intercept : bool
    tol : float
        The gap to the optimum that is allowed, relative to the objective.
    max_iter : int
    warm_start : bool
        Start from the last fit, if the columns are the same.
    random_state : None, int or a NumPy generator
        Seeds the shuffling of gradient descent.
    offset, exposure, weights : name or number of a column of X
        The column is used in that role and is not a feature. The log of `exposure` is an offset.
    categorical : list of names or numbers of columns
        Columns to use as factors, beside a frame's text, boolean and categorical ones.
    unseen : "error" or "average"
        What predictions do with a level that training did not have.
    """

    _: KW_ONLY
    # Penalty
    alpha: float | Literal["auto"] = "auto"
    l1_ratio: float = 0.0
    # Solving
    solver: str | Rule = "auto"
    fit_intercept: bool = True
    tol: float = 1e-9
    max_iter: int = 5000
    warm_start: bool = False
    random_state: Any = None
    # Columns
    offset: ColumnKey | None = None
    exposure: ColumnKey | None = None
    weights: ColumnKey | None = None
    categorical: Sequence[ColumnKey] | None = None
    unseen: Literal["error", "average"] = "error"

    def __init_subclass__(cls) -> None:
        if cls.__doc__:
            cls.__doc__ += LinearParameters.__doc__ or ""

    def _check_parameters(self, streaming: bool) -> Rule | None:
        """Returns the rule of gradient descent, if that is the solver."""
        if not (self.alpha == "auto" if type(self.alpha) is str else is_number(self.alpha, 0)):
            raise ParameterError(f"alpha must be 'auto' or a number from 0 up, not {self.alpha!r}.")
        if not (is_number(self.tol) and 0 < self.tol < 1):
            raise ParameterError(f"tol must be a number between 0 and 1, not {self.tol!r}.")
        whole = type(self.max_iter) is int or isinstance(self.max_iter, Integral)
        if not whole or self.max_iter < 1:
            raise ParameterError(f"max_iter must be a whole number from 1, not {self.max_iter!r}.")
        check_choice("unseen", self.unseen, ("error", "average"))
        check_flag("fit_intercept", self.fit_intercept)
        check_flag("warm_start", self.warm_start)
        if isinstance(self.solver, Rule):
            rule: Rule | None = self.solver
        else:
            check_choice("solver", self.solver, SOLVERS)
            rule = RULES.get("sgd" if streaming and self.solver == "auto" else self.solver)
        if streaming and rule is None:
            raise ParameterError(
                f"partial_fit cannot use solver={self.solver!r}. Use 'auto' or {listing(RULES)}."
            )
        if type(self.l1_ratio) is not float or self.l1_ratio:
            self._check_l1_ratio(rule)
        return rule

    def _check_l1_ratio(self, rule: Rule | None) -> None:
        if not (is_number(self.l1_ratio, 0) and self.l1_ratio <= 1):
            raise ParameterError(f"l1_ratio must lie from 0 to 1, not {self.l1_ratio!r}.")
        if self.l1_ratio and (rule is None or self.alpha == "auto"):
            raise ParameterError(
                f"l1_ratio needs a number for alpha, and one of the solvers {listing(RULES)}."
            )

    def _find_roles(self, table: Table, offset: Any) -> dict[str, int]:
        roles = {}
        for role in (*OFFSET_ROLES, "weights"):
            if (key := getattr(self, role)) is not None:
                roles[role] = find_column(table, key, role)
                if offset is not None and role != "weights":
                    raise ParameterError(
                        f"An offset was passed to fit, and {role}={key!r} names one too. Use one."
                    )
        return roles
