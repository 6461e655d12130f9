"""The methods for a fitted model's statistics. It keeps no data, so they take the rows."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from fastglm.core._scan import summarize
from fastglm.core.errors import InputError
from fastglm.core.types import Floats, Indices
from fastglm.linear.fitting import Fit
from fastglm.linear.predictor import Predictor
from fastglm.linear.problem import Problem, y_of
from fastglm.linear.reading import Batch, Reader

if TYPE_CHECKING:
    from fastglm.linear.comparisons import Tests
    from fastglm.linear.diagnostics import Revisit
    from fastglm.linear.summary import Summary


@dataclass(slots=True)
class Record:
    """What a fit solved, apart from the rows."""

    # The number of rows, their total weight and the weighted sum of y.
    totals: tuple[int, float, float]
    columns: Indices
    # The ridge, the lasso and the bounds, for one of the predictors.
    penalties: list[Floats | None]
    separated: Indices
    firth: bool

    @classmethod
    def of(cls, fit: Fit) -> "Record":
        problem = fit.problem
        penalties, k = [problem.ridge, problem.lasso, problem.bounds], problem.likelihood.predictors
        if k > 1:
            penalties = [None if part is None else part[..., ::k].copy() for part in penalties]
        return cls(
            totals_of(problem), problem.columns, penalties, fit.separated, fit.prior is not None
        )

    def restore(self, problem: Problem) -> Problem:
        """The fitted problem, on this one's rows."""
        k = problem.likelihood.predictors
        ridge, lasso, bounds = (None if p is None else p.repeat(k, axis=-1) for p in self.penalties)
        return replace(problem, columns=self.columns, ridge=ridge, lasso=lasso, bounds=bounds)

    def has_totals(self, totals: tuple[int, float, float], size: float) -> bool:
        """`size` is that of y's values, whose sum may be all rounding."""
        floor = 1e-12 * self.totals[1] * size
        return (
            totals[0] == self.totals[0]
            and math.isclose(totals[1], self.totals[1], rel_tol=1e-11)
            and math.isclose(totals[2], self.totals[2], rel_tol=1e-11, abs_tol=floor)
        )


def totals_of(problem: Problem) -> tuple[int, float, float]:
    data, is_vector = problem.data, problem.likelihood.y_width == 1
    y_total = data.y_total() if is_vector else data.parts.reduce(lambda p: summarize(y_of(p))[2])
    return data.matrix.n_rows, data.total_weight, y_total


class Statistics(Reader):
    def _fitted(self) -> Predictor:
        try:
            return self.__dict__["_predictor"]
        except KeyError:
            raise self._not_fitted() from None

    def _deviance(self, problem: Problem, twice_loss: Any) -> Any:
        return twice_loss

    def _revisit(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> "Revisit":
        """These rows as a problem, at the fitted coefficients."""
        from fastglm.linear.diagnostics import Revisit

        predictor, state = self._fitted(), self.__dict__
        posed = self._pose(X, y, sample_weight, offset, Batch(state.get("classes_"), predictor))
        problem, record = posed.problem, state["_record"]
        if "_model" in state:  # with the dispersion that the fit estimated
            distribution, link = state["_model"]
            likelihood = distribution.likelihood(link, problem.likelihood.predictors)
            problem = Problem(problem.data, distribution, link, likelihood, problem.columns)
        fitted = record.restore(problem)
        x = predictor.start_for(fitted)
        if x is None:
            raise InputError("y has other classes than the model was fitted with.")
        return Revisit(self, replace(posed, problem=problem), fitted, x, record)

    def summary(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        covariance: Literal["classical", "hc0", "hc1", "hc3"] | None = None,
        clusters: Any = None,
        dispersion: Literal["pearson"] | float | None = None,
        frequency_weights: bool = False,
        level: float = 0.95,
    ) -> "Summary":
        """Standard errors, tests and measures of fit, from the same data as `fit` had.

        Parameters
        ----------
        covariance : "classical", "hc0", "hc1" or "hc3"
            By default classical; with `clusters`, "hc1" for least squares and else "hc0".
        clusters : a label for each row, or the name of a column of X
        dispersion : "pearson" or float
            In place of the family's own. "pearson" on a Poisson model gives quasi-Poisson.
        frequency_weights : bool
            Whether a weight of k is k observations, rather than one with k times the precision.
        level : float
            The coverage of the intervals.
        """
        from fastglm.linear.inference import summarise

        revisit = self._revisit(X, y, sample_weight, offset)
        return summarise(revisit, X, covariance, clusters, dispersion, frequency_weights, level)

    def anova(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        dispersion: Literal["pearson"] | float | None = None,
        frequency_weights: bool = False,
    ) -> "Tests":
        """A likelihood-ratio test of each term, after all others that do not contain it."""
        from fastglm.linear.comparisons import term_tests

        return term_tests(self._revisit(X, y, sample_weight, offset), dispersion, frequency_weights)

    def compare(self, other: "Statistics") -> "Tests":
        """The likelihood-ratio test between this and another fit of the same rows, one nested."""
        from fastglm.linear.comparisons import nested_test

        return nested_test(self, other)

    def residuals(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        kind: Literal["deviance", "pearson", "response"] = "deviance",
    ) -> Floats:
        """Residuals of any rows, and NaN for those without weight.

        With more than two classes, the response and Pearson ones have a column for each class.
        """
        return self._revisit(X, y, sample_weight, offset).residuals(kind)

    def leverage(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Floats:
        """The diagonal of the hat matrix, from the same data as `fit` had."""
        revisit = self._revisit(X, y, sample_weight, offset)
        revisit.require_fitted_data("leverage")
        return revisit.spread(revisit.leverages())
