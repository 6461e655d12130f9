"""Columns that earlier columns already span."""

import numpy as np

from fastglm.core.types import Floats, Indices, Mask
from fastglm.families._likelihoods import Likelihood
from fastglm.linear._passes import FULL, NO_CURVATURE
from fastglm.linear.data import Data
from fastglm.linear.triangular import TRUSTED_PIVOT, triangular_factor
from fastglm.optim._cholesky import Cholesky
from fastglm.optim.objective import NotFinite

# A column is aliased if earlier ones leave less than this share of its length unexplained.
ALIASED_SHARE = 1e-9


def find_aliased(data: Data, columns: Indices, rounding: float, gram: Floats | None = None) -> Mask:
    """Which of `columns` to drop. `rounding` is the relative error of the stored values.

    X'WX only names suspects, since it squares small remainders out of reach. Each is then
    judged by its remainder in the rows themselves.
    """
    gram = data.moments(FULL)[0] if gram is None else gram
    squares = gram.diagonal()
    if not np.isfinite(squares).all():
        raise NotFinite
    factor = Cholesky(gram, columns, floor=TRUSTED_PIVOT, drop=True)
    aliased = squares[columns] == 0
    suspect = (factor.pivots < TRUSTED_PIVOT) & ~aliased
    if not suspect.any():
        return aliased

    # Column j less its projection on the trusted columns is X @ combination.
    suspects = columns[suspect]
    combinations = null_combinations(gram, factor, suspects)
    likelihood = Likelihood("gaussian", predictors=len(suspects))
    sums = data.unlabelled().sums(likelihood, combinations.ravel(), NO_CURVATURE)
    remainders = np.sqrt(abs((sums.gradient.reshape(-1, len(suspects)) * combinations).sum(axis=0)))

    raw_lengths = np.sqrt(squares)
    if data.matrix.shift is not None:
        raw_lengths[: data.matrix.n_dense] += abs(data.matrix.shift)
    limits = np.zeros(len(columns))
    limits[suspect] = np.maximum(
        ALIASED_SHARE * np.sqrt(squares[suspects]),
        2 * rounding * (abs(combinations) * raw_lengths[:, None]).sum(axis=0),
    )
    aliased[suspect] = remainders <= limits[suspect]
    if (suspect & ~aliased).any():
        left = ~aliased
        aliased[left] = _aliased_by_qr(data, columns[left], limits[left])
    return aliased


def null_combinations(gram: Floats, factor: Cholesky, dropped: Indices) -> Floats:
    """For each dropped column, the coefficients that cancel it with the kept columns."""
    size = len(gram)
    combinations = np.empty((size, len(dropped)))
    for at, j in enumerate(dropped):
        combinations[:, at] = -factor.solve(np.concatenate([gram[j, :j], gram[j:, j]]))
        combinations[j, at] = 1
    return combinations


def _aliased_by_qr(data: Data, columns: Indices, limits: Floats) -> Mask:
    from scipy.linalg import qr_delete

    upper = triangular_factor(data, columns)
    aliased, at = np.zeros(len(columns), dtype=bool), 0
    for number, limit in enumerate(limits):
        if abs(upper[at, at]) <= limit:
            aliased[number] = True
            upper = qr_delete(np.eye(len(upper)), upper, at, which="col")[1]
        else:
            at += 1
    return aliased
