"""The summary of a fitted linear model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, stdtr

from fastglm.core.errors import ParameterError
from fastglm.core.types import Floats
from fastglm.linear.display import Page, Shown, as_frame, left_out, number, probability
from fastglm.linear.intervals import Interval, MeanIntervals, half_width


@dataclass(repr=False, eq=False)
class Summary(Shown):
    """Arrays follow `names`. A coefficient with no sound test has NaN, and a note on why."""

    title: str
    # These two also list the base levels.
    all_names: list[str]
    all_notes: list[str]
    estimates: Floats
    # The covariance is root' root.
    root: Floats
    # Of the t distribution of the tests; infinite for the normal one.
    test_df: float
    level: float
    covariance_type: str
    exponentiates: bool
    n_rows: float
    n_dropped: int
    df_residual: float
    deviance: float
    null_deviance: float
    dispersion: float
    log_likelihood: float
    aic: float
    bic: float
    footnotes: list[str]
    means: MeanIntervals | None

    @property
    def names(self) -> list[str]:
        listed = zip(self.all_names, self.all_notes, strict=True)
        return [name for name, note in listed if note != "base"]

    @property
    def notes(self) -> list[str]:
        return [note for note in self.all_notes if note != "base"]

    @property
    def covariance(self) -> Floats:
        return self.root.T @ self.root

    @property
    def std_errors(self) -> Floats:
        return np.sqrt((self.root**2).sum(axis=0))

    @property
    def statistics(self) -> Floats:
        """The estimates over their standard errors."""
        with np.errstate(all="ignore"):  # an exact fit has errors of 0
            return self.estimates / self.std_errors

    @property
    def p_values(self) -> Floats:
        below = -abs(self.statistics)
        return 2 * (ndtr(below) if self.test_df == math.inf else stdtr(self.test_df, below))

    def intervals(self, level: float | None = None) -> Floats:
        """Wald intervals, as a row of lower and upper limit for each coefficient."""
        reach = half_width(self.level if level is None else level, self.test_df)
        return self.estimates[:, None] + np.outer(self.std_errors, [-reach, reach])

    def predict(self, X: Any, offset: Any = None, level: float | None = None) -> Interval:
        """The `mean` of each row, with the `lower` and `upper` limit of its confidence interval.

        For classes these are probabilities: of each, or of the second in a logistic model.
        """
        if self.means is None:
            raise ParameterError(f"This fit has no intervals. {' '.join(self.footnotes)}")
        reach = half_width(self.level if level is None else level, self.test_df)
        return self.means.predict(X, offset, reach)

    def _columns(self, base_levels: bool) -> dict[str, Any]:
        lower, upper = self.intervals().T
        columns = {
            "estimate": self.estimates,
            "std_error": self.std_errors,
            "statistic": self.statistics,
            "p_value": self.p_values,
            "lower": lower,
            "upper": upper,
        }
        if base_levels:
            others = np.array(self.all_notes) != "base"
            for key, values in columns.items():
                columns[key] = np.full(len(others), 0.0 if key == "estimate" else np.nan)
                columns[key][others] = values
        with np.errstate(over="ignore"):
            columns |= {
                f"exp_{key}": np.exp(columns[key]) for key in ("estimate", "lower", "upper")
            }
        names, notes = (self.all_names, self.all_notes) if base_levels else (self.names, self.notes)
        return {"name": names, **columns, "note": notes}

    def to_frame(self, base_levels: bool = False, library: str = "pandas") -> Any:
        """A row for each coefficient, and with `base_levels` one for each of those too."""
        return as_frame(self._columns(base_levels), library)

    def _page(self, most_rows: int) -> Page:
        columns, tail = self._columns(base_levels=True), 50 * (1 - self.level)
        letter = "z" if self.test_df == math.inf else "t"
        headers = {"estimate": "estimate", "std_error": "std. error", "statistic": letter}
        headers |= {"p_value": "p", "lower": f"{tail:g}%", "upper": f"{100 - tail:g}%"}
        if np.isnan(self.std_errors).all():
            headers = {"estimate": "estimate"}
        headers |= {"exp_estimate": "exp(estimate)"} if self.exponentiates else {}
        cells = [
            map(probability if key == "p_value" else number, columns[key][:most_rows])
            for key in headers
        ]
        rows = zip(self.all_names[:most_rows], *cells, self.all_notes[:most_rows], strict=True)
        dropped = f" ({self.n_dropped:,} incomplete rows left out)" * bool(self.n_dropped)
        measures = {"log-likelihood": self.log_likelihood, "AIC": self.aic, "BIC": self.bic}
        df = f" on {self.df_residual:,.10g} degrees of freedom" * (self.df_residual >= 0)
        above = [
            f"{self.n_rows:,.10g} rows{dropped}; covariance {self.covariance_type}",
            f"deviance {self.deviance:,.7g}{df}; null deviance {self.null_deviance:,.7g}",
            "; ".join(
                f"{name} {value:,.7g}"
                for name, value in ({"dispersion": self.dispersion} | measures).items()
                if not math.isnan(value)
            ),
        ]
        below = left_out(len(self.all_names), most_rows) + self.footnotes
        return Page(self.title, above, ["", *headers.values(), ""], list(map(list, rows)), below)
