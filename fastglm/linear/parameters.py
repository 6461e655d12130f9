"""The parameters that all linear models share, and their checks."""

from collections.abc import Iterable, Mapping, Sequence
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

FOLDS = 5
CROSS_VALIDATED = ("cv", "cv_1se")
ALPHA_RULES = ("auto", *CROSS_VALIDATED)
SOLVERS = ("auto", "normal", "newton", "lbfgs", *RULES)


@dataclass(eq=False, repr=False)
class LinearParameters(Estimator):
    """
    Parameters of every linear model
    --------------------------------
    alpha : "auto", "cv", "cv_1se" or float
        The objective is the weighted mean of half the unit deviance + alpha / 2 * |coef|^2.
        "auto" is maximum likelihood where that exists, and else a weak ridge, with a warning.
        "cv" takes the least held-out deviance, and "cv_1se" the largest alpha within one standard
        error of that.
    l1_ratio : float
        The share of alpha that goes to sum(|coef|) instead: 1 is the lasso.
    standardize : "auto" or bool
        Penalise each numeric column's coefficient times its standard deviation. "auto" does so for
        dense columns where the library picks the alphas.
    penalty_factor : a number for each feature, or a mapping from names to numbers
        Multiplies alpha; 0 leaves a column unpenalised.
    bounds : (lower, upper), or a mapping from names to such pairs
        Each limit is None, a number, or a number for each feature.
    alphas : int or list of floats
        How many alphas `path` and cross-validation try, or which.
    cv : int, a scikit-learn splitter, or a list of (train, test) rows
    solver : "auto", "normal", "newton", "lbfgs", or a rule from `fastglm.optim` or its name
        "normal" is for least squares, and gives the pseudo-inverse solution if X is singular.
    fit_intercept : bool
    tol : float
        The gap to the optimum that is allowed, relative to the objective.
    max_iter : int
    warm_start : bool
        Start from the last fit, if the columns are the same.
    random_state : None, int or a NumPy generator
        Seeds the shuffling of gradient descent, and the folds, for which None is 0.
    device : "auto", "cpu" or "cuda"
        Where a fit's products with a dense X run. "auto" is the GPU for a CuPy X.
    formula : str
        Such as "y ~ a * b + bs(x, df=5) + offset(log(t))", over the columns of a frame.
    offset, exposure, weights : name or number of a column of X
        The column is used in that role and is not a feature. The log of `exposure` is an offset.
    categorical : list of names or numbers of columns
        Columns to use as factors, beside a frame's text, boolean and categorical ones.
    base_levels : "largest", or a mapping from factors to levels
        The level that an unpenalised fit measures the others against; by default the first.
    unseen : "error" or "average"
        What predictions do with a level that training did not have.
    missing : "error", "drop" or "impute"
        "drop" leaves incomplete rows out and predicts NaN for them. "impute" gives a missing number
        the mean and an indicator, and a missing level a level of its own.
    """

    _: KW_ONLY
    # Penalty
    alpha: float | Literal["auto", "cv", "cv_1se"] = "auto"
    l1_ratio: float = 0.0
    standardize: bool | Literal["auto"] = "auto"
    penalty_factor: Sequence[float] | Mapping[ColumnKey, float] | None = None
    bounds: Sequence[Any] | Mapping[ColumnKey, Sequence[float | None]] | None = None
    alphas: int | Sequence[float] = 100
    cv: Any = FOLDS
    # Solving
    solver: str | Rule = "auto"
    fit_intercept: bool = True
    tol: float = 1e-9
    max_iter: int = 5000
    warm_start: bool = False
    random_state: Any = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    # Columns
    formula: str | None = None
    offset: ColumnKey | None = None
    exposure: ColumnKey | None = None
    weights: ColumnKey | None = None
    categorical: Sequence[ColumnKey] | None = None
    base_levels: Mapping[ColumnKey, Any] | Literal["largest"] | None = None
    unseen: Literal["error", "average"] = "error"
    missing: Literal["error", "drop", "impute"] = "error"

    def __init_subclass__(cls) -> None:
        if cls.__doc__:
            cls.__doc__ += LinearParameters.__doc__ or ""

    def _check_parameters(self, streaming: bool, on_path: bool = False) -> Rule | None:
        """Returns the rule of gradient descent, if that is the solver."""
        alpha = self.alpha
        if not (alpha in ALPHA_RULES if isinstance(alpha, str) else is_number(alpha, 0)):
            raise ParameterError(
                f"alpha must be {listing(ALPHA_RULES)} or a number from 0 up, not {alpha!r}."
            )
        if not (is_number(self.tol) and 0 < self.tol < 1):
            raise ParameterError(f"tol must be a number between 0 and 1, not {self.tol!r}.")
        whole = type(self.max_iter) is int or isinstance(self.max_iter, Integral)
        if not whole or self.max_iter < 1:
            raise ParameterError(f"max_iter must be a whole number from 1, not {self.max_iter!r}.")
        if not (self.unseen == self.missing == "error"):
            check_choice("unseen", self.unseen, ("error", "average"))
            check_choice("missing", self.missing, ("error", "drop", "impute"))
        if not (self.fit_intercept is True and self.warm_start is False):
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
        if on_path or not self._has_plain_penalty():
            self._check_penalty(rule, streaming, on_path)
        return rule

    def _has_plain_penalty(self) -> bool:
        """Whether it is no more than a uniform ridge."""
        return (
            type(self.l1_ratio) is float
            and not self.l1_ratio
            and self.penalty_factor is self.bounds is None
            and type(self.standardize) is str
            and self.standardize == "auto"
            and self.alpha not in CROSS_VALIDATED
        )

    def _check_penalty(self, rule: Rule | None, streaming: bool, on_path: bool) -> None:
        if not (is_number(self.l1_ratio, 0) and self.l1_ratio <= 1):
            raise ParameterError(f"l1_ratio must lie from 0 to 1, not {self.l1_ratio!r}.")
        if not (isinstance(self.standardize, str) and self.standardize == "auto"):
            check_flag("standardize", self.standardize)
        if (
            self.alpha == "auto"
            and not on_path
            and (self.l1_ratio or self.penalty_factor is not None)
        ):
            name = "l1_ratio" if self.l1_ratio else "penalty_factor"
            raise ParameterError(f"{name} needs a penalty. Set alpha to a number, or to 'cv'.")
        if self.l1_ratio and rule is None and self.solver != "auto":
            raise ParameterError(f"l1_ratio needs solver='auto', or one of {listing(RULES)}.")
        if self.bounds is not None and (rule is not None or self.solver != "auto"):
            raise ParameterError("bounds need solver='auto', and fit rather than partial_fit.")
        validates = self.alpha in CROSS_VALIDATED
        if streaming and (validates or self.standardize is True):
            raise ParameterError(
                "partial_fit never sees all rows, so it takes neither alpha='cv' nor standardize."
            )
        if validates and not on_path:
            cv = FOLDS if self.cv is None else self.cv
            listed = hasattr(cv, "split") or isinstance(cv, Iterable)
            if isinstance(cv, str) or not (int(cv) >= 2 if isinstance(cv, Integral) else listed):
                raise ParameterError(
                    f"cv must be 2 or more folds, a splitter or a list of splits, not {cv!r}."
                )

    def _find_roles(self, table: Table, offset: Any) -> dict[str, int]:
        roles: dict[str, int] = {}
        if self.offset is self.exposure is self.weights is None:
            return roles
        for role in (*OFFSET_ROLES, "weights"):
            if (key := getattr(self, role)) is not None:
                roles[role] = find_column(table, key, role)
                if offset is not None and role != "weights":
                    raise ParameterError(
                        f"An offset was passed to fit, and {role}={key!r} names one too. Use one."
                    )
        return roles
