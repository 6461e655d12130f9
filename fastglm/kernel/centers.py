"""The choice of centres, and a basis on them in which the kernel is an inner product."""

from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from fastglm.backends.blas import threaded_blas
from fastglm.backends.cuda import beside, cholesky, cupy, require_device_memory, solve_upper
from fastglm.backends.threads import share_out
from fastglm.core.checks import is_on_device
from fastglm.core.errors import InputError, ParameterError
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats
from fastglm.kernel.model import Training
from fastglm.kernel.parameters import check_count, is_word
from fastglm.kernel.sample import at_most
from fastglm.pairwise.device_operator import DeviceOperator
from fastglm.pairwise.forms import Form
from fastglm.pairwise.operator import Operator
from fastglm.pairwise.points import Points, first_copies

AUTO_CENTERS = 2000
# A centre adds nothing once the others explain all but this share of the kernel's variance.
REDUNDANT = 1e-11
# Rows of up to this many values are multiplied on the pool, in runs that stay in cache.
SHORT_ROW, RUN = 128, 512


def require_squares(size: int, n_arrays: float, what: str, on_gpu: bool = False) -> None:
    (require_device_memory if on_gpu else require_memory)(
        8 * n_arrays * size**2,
        f"{what} on {size:,} centres",
        "Pass centers= a smaller count, such as centers=2000, to fit all rows on that many.",
    )


def count_of_centers(centers: Any, n_rows: int) -> int | None:
    """How many training rows are wanted; None if `centers` are rows of their own."""
    if isinstance(centers, str) or centers is None:
        if not (is_word(centers, "auto") or is_word(centers, "all")):
            raise ParameterError(
                f"centers must be 'auto', 'all', a count or rows like X's, not {centers!r}."
            )
        return AUTO_CENTERS if centers == "auto" else n_rows
    if not isinstance(centers, Number):
        return None
    count: Any = centers
    check_count("centers", count)
    return int(count)


def choose_centers(
    centers: Any, training: Training, model: str, unseen: str, in_row_order: bool = True
) -> Points:
    """The given centres, or distinct training rows in their own order or a dictionary's."""
    sample, embedding = training.sample, training.embedding
    if count := count_of_centers(centers, len(sample)):
        chosen = at_most(first_copies(sample.points), count, training.rng)
        return sample.points[np.sort(chosen) if in_row_order else chosen]
    if embedding.kernel is None:
        raise ParameterError("With a precomputed kernel, centers is 'auto', 'all' or a count.")
    try:
        points = embedding.read(embedding.matrix_of(centers, model, unseen))
    except InputError as error:
        raise ParameterError(f"centers must be rows like those of X. Read as X: {error}") from error
    if not points.shape[0]:
        raise ParameterError("centers has no rows.")
    return points


@dataclass(slots=True)
class Basis:
    """Nystrom's features z(x) = K(x, centers) @ transform, with z(x) . z(y) near K(x, y)."""

    centers: Points
    # Upper triangular, in Fortran order.
    transform: Floats

    @classmethod
    def on(cls, form: Form, centers: Points, on_gpu: bool = False) -> "Basis":
        """Pivoted Cholesky leaves out the centres that the others make redundant."""
        if on_gpu and (basis := cls._on_device(form, centers)):
            return basis
        square = Operator(form, centers).square()
        floor = REDUNDANT * square.diagonal().max()
        if floor <= 0:
            return cls(centers[:1], np.zeros((1, 1)))
        with threaded_blas(len(square) ** 3 / 3, len(square)):
            factor, pivots, rank, _ = lapack.dpstrf(square.T, tol=floor, lower=1, overwrite_a=1)
            inverse = lapack.dtrtri(np.tril(factor[:rank, :rank]), lower=1)[0]
        return cls(centers[pivots[:rank] - 1], np.asfortranarray(inverse.T))

    @classmethod
    def _on_device(cls, form: Form, centers: Points) -> "Basis | None":
        """CuPy cannot pivot, so redundant centres stay, damped by that share of the variance."""
        square = DeviceOperator(form, centers).square()
        diagonal = square.ravel()[:: len(square) + 1]
        diagonal += REDUNDANT * diagonal.max()
        lower = cholesky(square)
        return (
            None
            if lower is None
            else cls(centers, solve_upper(lower.T, cupy().eye(len(lower)), False))
        )

    def whiten(self, values: Floats) -> Floats:
        """The features of rows of kernel values, in their place."""
        return times_upper(values, self.transform)

    def unexplained(self, form: Form, points: Points, features: Floats) -> Floats:
        """K(x, x) - z(x) . z(x): the prior variance that the centres cannot express."""
        if form.table is not None:
            return np.zeros(len(features))  # a table does not hold K(x, x) of new rows
        return np.maximum(Operator(form, points).diagonal() - row_squares(features), 0)


def times_upper(rows: Floats, upper: Floats) -> Floats:
    """rows @ upper, in the place of `rows` unless they are on the GPU."""
    if is_on_device(rows):
        return rows @ beside(rows, upper)
    if len(upper) <= SHORT_ROW and len(rows) > RUN:
        # BLAS's triangular product is slow for short rows, and holds the GIL.
        def multiply(_: None, first: int, last: int) -> None:
            for start in range(first * RUN, last * RUN, RUN):
                rows[start : start + RUN] = rows[start : start + RUN] @ upper

        share_out(-(-len(rows) // RUN), 0.02 * RUN * upper.size, lambda: None, multiply)
        return rows
    with threaded_blas(len(rows) * upper.size):
        return blas.dtrmm(1.0, upper, rows.T, trans_a=1, overwrite_b=1).T if len(rows) else rows


def row_squares(rows: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows, rows)
