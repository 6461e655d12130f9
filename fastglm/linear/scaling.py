"""The coordinates that gradient descent works in, and the automatic learning rate."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastglm.core._scan import dot
from fastglm.core.types import Floats, Indices
from fastglm.linear._passes import NO_CURVATURE
from fastglm.linear.data import SQUARED_ERROR
from fastglm.linear.problem import Problem
from fastglm.optim.objective import NotFinite
from fastglm.optim.rules import ADAGRAD, MOMENTUM, NESTEROV, Rule

# A sparse column this full is centred like a dense one, which at most doubles its cost.
CENTRED_FILL = 0.5
POWER_ITERATIONS = 8
AMPLE_ROWS_PER_COLUMN = 300
# Adaptive rules step by about their rate, where plain descent steps by rate * gradient.
ADAGRAD_BOOST = 8.0
ADAPTIVE_SHARE = 0.5


class Rates(NamedTuple):
    rate: float
    # The step for a unit of one row's gradient, by which outliers are damped; 0 for no damping.
    row_step: float
    epsilon: float

    @classmethod
    def given(cls, rule: Rule) -> "Rates":
        return cls(float(rule.learning_rate), 0.0, float(rule.constants[2]))

    def times(self, factor: float) -> "Rates":
        return Rates(self.rate * factor, self.row_step * factor, self.epsilon)


@dataclass(slots=True)
class Basis:
    """Column j becomes (x - centres[j]) * scales[j]. A scale of 0 holds its coefficient at zero."""

    centres: Floats
    scales: Floats
    # The columns that every step updates: the dense ones, and centred sparse ones.
    dense: Indices
    # The last of them may be thresholds, held as the logs of their gaps so that none can cross.
    n_cuts: int

    @classmethod
    def plain(cls, problem: Problem) -> "Basis":
        matrix = problem.data.matrix
        scales = np.zeros(matrix.n_columns)
        scales[problem.free] = 1
        dense = np.r_[: matrix.n_dense, problem.cuts]
        return cls(np.zeros(matrix.n_columns), scales, dense, problem.likelihood.n_cuts)

    def to_user(self, w: Floats) -> Floats:
        coef = w * self.scales[:, None]
        coef[0] -= np.einsum("j,jc", self.centres[self.dense], coef[self.dense])
        if self.n_cuts:
            coef[-self.n_cuts :, 0] = np.exp(w[-self.n_cuts :, 0]).cumsum()
        return coef

    def from_user(self, coef: Floats) -> Floats:
        w = coef * (self.scales > 0)[:, None]
        w[0] += np.einsum("j,jc", self.centres[self.dense], w[self.dense])
        if self.n_cuts:
            gaps = np.diff(coef[-self.n_cuts :, 0], prepend=0)
            w[-self.n_cuts :, 0] = np.log(np.maximum(gaps, 1e-12))
        return w / np.where(self.scales > 0, self.scales, 1)[:, None]


@dataclass(slots=True)
class Survey:
    """Weighted means over the rows seen so far, which set the basis and the rate."""

    weight: float
    shift: Floats
    # Of each column less its shift; of the squares of that; and of its being non-zero.
    columns: Floats
    # Where descent stands: of the curvature, and of the squared gradient in eta.
    curvature: float
    noise: float

    @classmethod
    def of(cls, problem: Problem, coef: Floats, earlier: "Survey | None") -> "Survey":
        data, matrix = problem.data, problem.data.matrix
        shift = np.zeros(matrix.n_dense) if matrix.shift is None else matrix.shift
        shift = shift if earlier is None else earlier.shift
        columns = replace(data, matrix=matrix.shifted(shift)).column_moments()
        sample = data.sample(0, share=0)
        terms = sample.row_terms(problem.likelihood, data.from_user(coef))
        k = problem.likelihood.predictors
        noise = float((terms.gradient**2 / sample.shares()).sum()) / k
        survey = cls(data.total_weight, shift, columns, float(terms.curvature.sum()) / k, noise)
        if not math.isfinite(survey.curvature + noise):
            raise NotFinite
        return survey if earlier is None else survey._merged(earlier)

    def _merged(self, other: "Survey") -> "Survey":
        weight = self.weight + other.weight
        a, b = self.weight / weight, other.weight / weight
        return Survey(
            weight,
            self.shift,
            a * self.columns + b * other.columns,
            a * self.curvature + b * other.curvature,
            a * self.noise + b * other.noise,
        )

    def basis(self, problem: Problem, dense: Indices | None) -> Basis:
        """Unit variance for centred columns, unit non-zero values for the others."""
        means, squares, filled = self.columns
        plain, n_dense = Basis.plain(problem), len(self.shift)
        if dense is None:
            centred = np.flatnonzero(problem.intercept & (filled > CENTRED_FILL))
            dense = np.union1d(plain.dense, centred)
        spreads = np.divide(squares, filled, out=np.zeros(len(means)), where=filled > 0)
        if problem.intercept:
            slopes = dense[1:]
            plain.centres[slopes] = means[slopes]
            plain.centres[:n_dense] += self.shift
            variances = squares[slopes] - means[slopes] ** 2
            spreads[slopes] = np.where(variances > 1e-12 * squares[slopes], variances, 0)
        # A column that has not varied yet is scaled by its size.
        spreads = np.where(spreads > 0, spreads, plain.centres**2)
        if problem.ridge is not None:
            # A penalty that outweighs the data would otherwise set the limit on the rate.
            spreads += problem.ridge[:: problem.likelihood.predictors] / self.typical_curvature
        scales = plain.scales / np.sqrt(np.where(spreads > 0, spreads, 1))
        return Basis(plain.centres, scales, dense, plain.n_cuts)

    @property
    def typical_curvature(self) -> float:
        return self.curvature or 1.0

    def rates(self, problem: Problem, basis: Basis, rule: Rule, visits: int) -> Rates:
        """For a run that will visit this many rows; 0 if that is not known."""
        means, squares, _ = self.columns
        batch = min(rule.batch_size or math.inf, problem.data.matrix.n_rows)
        offsets = basis.centres.copy()
        offsets[: len(self.shift)] -= self.shift
        # A step's curvature is about h (largest eigenvalue + mean squared row length / batch).
        length = max(dot(squares - offsets * (2 * means - offsets), basis.scales**2), 1.0)
        top = min(_top_eigenvalue(problem, basis), length) if batch > 1 else 1.0
        memory = rule.constants[0] if rule.code in (MOMENTUM, NESTEROV) else 0.0
        curvature = self.typical_curvature * (1 + problem.likelihood.coupled)
        # A run with rows to spare can afford less noise.
        spare = math.sqrt(max(visits / (AMPLE_ROWS_PER_COLUMN * len(means)), 1.0))
        rate = 0.5 / (curvature * (max(top, 1.0) + spare * length / batch))
        if rule.batch_size is not None:
            rate *= 1 - memory  # momentum lengthens a step, noise and all, by this much
        row_step = rate / (batch * (1 - memory))
        gradient = math.sqrt(self.noise * (1 / batch + 1e-3))
        if rule.code >= ADAGRAD:
            # These rules divide by the gradient's size, and AdaGrad's divisor only grows.
            rate *= gradient * (ADAGRAD_BOOST if rule.code == ADAGRAD else ADAPTIVE_SHARE)
        return Rates(rate, row_step, rule.constants[2] * (gradient or 1.0))


def _top_eigenvalue(problem: Problem, basis: Basis) -> float:
    """Of X'WX in this basis, by power iteration on a sample."""
    data = problem.data.sample(0, share=0).unlabelled()
    data.matrix = data.matrix.shifted(None)
    vector = 1 + np.cos(np.arange(len(basis.scales)))
    top = 1.0
    for _ in range(POWER_ITERATIONS):
        coef = basis.to_user(vector[:, None] / math.sqrt(dot(vector, vector)))
        product = data.sums(SQUARED_ERROR, coef.ravel(), NO_CURVATURE).gradient
        vector = (product - basis.centres * product[0]) * basis.scales
        top = math.sqrt(dot(vector, vector))
        if not top > 0:
            break
    return top
