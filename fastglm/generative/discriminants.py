"""Gaussian discriminant analysis: each class is normal, with one covariance or each its own."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from operator import itemgetter
from typing import Any, ClassVar, Literal, Self

import numpy as np

from fastglm.backends.blas import serial_blas
from fastglm.backends.lazy import lazily
from fastglm.backends.parts import Parts, Whole
from fastglm.core.checks import check_choice, check_flag, is_count, is_number, require
from fastglm.core.errors import InputError
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, ColumnKey, Floats
from fastglm.design._matrix import Matrix
from fastglm.design._tile import read_rows
from fastglm.design.census import agree_schema
from fastglm.design.schema import Schema, learn_schema
from fastglm.design.tables import Table, as_table
from fastglm.generative._moments import POOLED, PRODUCTS
from fastglm.generative._scores import SCORES
from fastglm.generative.classifier import BayesClassifier, as_priors, read_classes
from fastglm.generative.data import (
    BrokenRows,
    Data,
    Input,
    as_data,
    naming_broken_rows,
    read_input,
    weighted,
)
from fastglm.generative.moments import Summary, summarize
from fastglm.generative.scores import (
    Scores,
    floored,
    gaussian_scores,
    inverse_roots,
    linear_part,
    log_of,
)
from fastglm.generative.shrinkage import ledoit_wolf, towards_identity


@dataclass
class Classes:
    """What a fit knows of its classes, for the columns that vary."""

    data: Data
    summary: Summary
    priors: Floats
    varies: Array

    def __post_init__(self) -> None:
        self.totals, self.unit = self.summary.totals[:, 0], self.data.weight_of_a_row
        # A column that is constant within each class is taken to vary a little.
        within = self.summary.squares.sum(axis=0) / self.totals.sum()
        self.within = np.where(self.varies, np.maximum(within, 1e-14 * self.summary.variances()), 1)

    def covariance(self, scatter: Floats, total: float, n_means: int, unbiased: bool) -> Floats:
        """With fewer rows than columns, it borrows a row for each from the pooled variances."""
        n_columns, freedom = self.varies.sum(), total - n_means * self.unit
        if n_columns and freedom < self.unit * (n_columns - 1e-6):
            borrowed = n_columns * self.unit
            return (scatter + np.diag(borrowed * self.within)) / (max(freedom, 0) + borrowed)
        return scatter / (freedom if unbiased and freedom > 0 else total)


@dataclass(eq=False, repr=False)
class Discriminant(BayesClassifier):
    """
    priors : array, optional
        By default, the classes' shares of the weight.
    shrinkage : None, "auto" or float
        A number moves the covariance this far towards a multiple of the identity. "auto" moves it
        towards its diagonal, as far as Ledoit and Wolf's rule says.
    unbiased : bool
        Divide by the degrees of freedom, as R does, rather than by the rows.
    tol : float
        No direction's standard deviation is taken to be under this share of the columns'.
    categorical, unseen
        As for the linear models. Factors are one-hot.
    solver, store_covariance
        scikit-learn's. Every solver gives the same fit, and `covariance_` is always kept.
    """

    _is_linear: ClassVar[bool]

    _: KW_ONLY
    priors: Any = None
    shrinkage: float | Literal["auto"] | None = None
    unbiased: bool = False
    tol: float = 1e-4
    categorical: Sequence[ColumnKey] | None = None
    unseen: Literal["error", "average"] = "error"
    solver: str = "svd"
    store_covariance: bool = False

    def __init_subclass__(cls) -> None:
        cls.__doc__ = f"{cls.__doc__}\n{Discriminant.__doc__}"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A weight of k counts as k copies of a row."""
        amount = self.shrinkage
        valid = amount in (None, "auto") or (is_number(amount, 0) and float(amount or 0) <= 1)
        require(valid, "shrinkage", "None, 'auto' or a number from 0 to 1", amount)
        require(is_number(self.tol, 1e-7) and self.tol < 1, "tol", "from 1e-7 to 1", self.tol)
        check_choice("solver", self.solver, ("svd", "lsqr", "eigen"))
        check_choice("unseen", self.unseen, ("error", "average"))
        check_flag("unbiased", self.unbiased)
        table, inputs = read_input(X, sample_weight, y)
        labels, inputs = read_classes(inputs)
        if len(labels) < 2:
            raise InputError("The rows with weight have only one class. A classifier needs two.")
        schema, data = self._read_rows(table, inputs)
        order = POOLED if self._is_linear and amount != "auto" else PRODUCTS
        with naming_broken_rows(schema, data):
            summary = summarize(data, order, len(labels))
            if not summary.is_finite():
                raise BrokenRows
        priors = as_priors(self.priors, summary.totals[:, 0])
        with serial_blas():
            results = self._solve(Classes(data, summary, priors, summary.variances() > 0))
        self._keep(
            schema, results | {"classes_": labels, "priors_": priors, "means_": summary.means}
        )
        return self

    def _read_rows(self, columns: Table, inputs: Parts[Input]) -> tuple[Schema, Data]:
        if isinstance(inputs, Whole):
            table, weights, codes = inputs.value
            schema, matrix = learn_schema(table, {}, self.categorical, weights)
            return schema, replace(weighted(matrix, weights), classes=codes)
        schema = agree_schema(columns, inputs.map(itemgetter(0, 1)), {}, self.categorical)
        parts = inputs.map(lambda rows: replace(as_data(schema, rows), classes=rows.y))
        return schema, Data.joining(parts)

    def _solve(self, classes: Classes) -> dict[str, Any]:
        raise NotImplementedError

    def _covariances(self, classes: Classes, n_means: int) -> Floats:
        """One for each scatter matrix, shrunk."""
        scatters, totals = classes.summary.scatters, classes.totals
        totals = totals if len(scatters) > 1 else totals.sum(keepdims=True)
        if not self.shrinkage and not getattr(self, "reg_param", 0):
            pairs = zip(scatters, totals, strict=True)
            return np.array([classes.covariance(*pair, n_means, self.unbiased) for pair in pairs])
        divisors = np.maximum(totals - self.unbiased * n_means * classes.unit, classes.unit)
        covariances = scatters / divisors[:, None, None]
        # A class of one row has nothing to shrink.
        covariances[covariances.trace(0, 1, 2) == 0] = np.diag(classes.within)
        if isinstance(self.shrinkage, str):
            return ledoit_wolf(covariances, classes.data, classes.summary)
        return towards_identity(covariances, self.shrinkage or 0.0)

    def _roots(self, covariances: Floats, classes: Classes) -> Floats:
        """Constant columns are left out."""
        kept = np.ix_(classes.varies, classes.varies)
        roots = np.zeros(covariances.shape)
        for c in range(len(roots) if classes.varies.any() else 0):
            safe = floored(covariances[c][kept], classes.within[classes.varies], self.tol**2)
            roots[c][kept] = inverse_roots(safe[None])[0]
        return roots

    def _matrix(self, table: Table, weights: Floats | None = None) -> Matrix:
        schema = self._result("_schema_")
        if self.unseen != "average" or not schema.factors:
            return super()._matrix(table, weights)
        matrix = schema.matrix(table, schema.locate(table, type(self).__name__), True, weights)
        require_memory(
            8 * matrix.n_rows * matrix.n_columns, "X with its factors one-hot", "Pass fewer rows."
        )
        rows = read_rows(matrix, 0, matrix.n_rows)
        spans = zip(schema.factors, schema.level_columns(), strict=True)
        for number, (factor, span) in enumerate(spans):
            rows[:, span] += np.outer(rows[:, schema.n_columns + number], factor.shares)
        return Matrix(len(rows), rows[:, 1 : schema.n_columns])

    def _apply(self, scores: Scores, table: Table, output: int, weights: Floats | None) -> Floats:
        data = weighted(self._matrix(table, weights), weights)
        if self._is_linear:
            # Dense columns are centred as they are read, so that far from 0 no digits cancel.
            centre, n_dense = self._result("xbar_"), data.matrix.n_dense
            shifted = data.matrix.shifted(np.append(0, centre[: n_dense - 1]))
            coef = scores.parts[0].a[:-8].reshape(len(centre), -1)
            rest = np.einsum("j,jk->k", centre[n_dense - 1 :], coef[n_dense - 1 :])
            data, scores = (
                Data(shifted, expand=False),
                Scores(scores.intercepts - rest, scores.parts),
            )
        with naming_broken_rows(self._result("_schema_"), data):
            return scores.evaluate([data], output)[0]

    def _evaluate(self, table: Table, output: int, weights: Floats | None = None) -> Floats:
        return self._apply(self._result("_scores_"), table, output, weights)

    @lazily
    def decision_function(self, X: Any) -> Floats:
        """The log odds of the second class if there are two, else a score for each class."""
        scores = self._output(X, SCORES)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


@dataclass(eq=False, repr=False)
class LinearDiscriminantAnalysis(Discriminant):
    """Normal classes that share a covariance, so that the boundaries are planes.

    n_components : int, optional
        How many directions `transform` keeps: at most one fewer than the classes.
    """

    _is_linear = True

    n_components: int | None = None

    def _solve(self, classes: Classes) -> dict[str, Any]:
        (k, d), priors, count = classes.summary.means.shape, classes.priors, self.n_components
        most = min(k - 1, d)
        valid = count is None or (is_count(count) and count <= most)
        require(valid, "n_components", f"None or a count up to {most}", count)
        covariances = self._covariances(classes, 1 if self.shrinkage == "auto" else k)
        if len(covariances) > 1:
            covariances = np.average(covariances, axis=0, weights=classes.totals, keepdims=True)
        root, centre = self._roots(covariances, classes)[0], priors @ classes.summary.means
        whitened = (classes.summary.means - centre) @ root.T
        coef, intercepts = whitened @ root, log_of(priors) - 0.5 * (whitened**2).sum(axis=1)

        _, spreads, axes = np.linalg.svd(priors[:, None] ** 0.5 * whitened, full_matrices=False)
        # Each direction's sign puts the class that is furthest along it on the positive side.
        places = whitened @ axes[:most].T
        signs = np.where(places.max(axis=0) >= -places.min(axis=0) * (1 + 1e-9), 1, -1)
        scalings = np.ascontiguousarray(root.T @ axes[:most].T * signs)
        plain = intercepts - coef @ centre
        return {
            "_scores_": Scores(intercepts, [linear_part(coef)]),
            "_n_kept_": count or most,
            "xbar_": centre,
            "covariance_": covariances[0],
            "coef_": np.diff(coef, axis=0) if k == 2 else coef,
            "intercept_": np.diff(plain) if k == 2 else plain,
            "scalings_": scalings,
            "explained_variance_ratio_": spreads[: count or most] ** 2 / (spreads @ spreads or 1),
        }

    @lazily
    def transform(self, X: Any) -> Floats:
        """Coordinates along the directions that best part the classes, whose variance is 1."""
        scalings = self._result("scalings_")[:, : self._result("_n_kept_")]
        scores = Scores(np.zeros(scalings.shape[1]), [linear_part(scalings.T)])
        return self._apply(scores, as_table(X), SCORES, None)

    def fit_transform(self, X: Any, y: Any, sample_weight: Any = None) -> Floats:
        """`fit`, then `transform`."""
        return self.fit(X, y, sample_weight).transform(X)


@dataclass(eq=False, repr=False)
class QuadraticDiscriminantAnalysis(Discriminant):
    """Normal classes, each with its own covariance.

    reg_param : float
        Each covariance becomes (1 - reg_param) times itself, plus reg_param times the identity.
    """

    _is_linear = False

    _: KW_ONLY
    reg_param: float = 0.0

    def _solve(self, classes: Classes) -> dict[str, Any]:
        share, means = self.reg_param, classes.summary.means
        require(is_number(share, 0) and share <= 1, "reg_param", "from 0 to 1", share)
        covariances = (1 - share) * self._covariances(classes, 1) + share * np.eye(means.shape[1])
        scores = gaussian_scores(classes.priors, means, self._roots(covariances, classes))
        return {"_scores_": scores, "covariance_": covariances}
