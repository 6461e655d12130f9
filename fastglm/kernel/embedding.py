"""How rows of X become points, and the kernel between those. Both are fixed at fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from fastglm.core._scan import dot
from fastglm.core.checks import FLOAT64
from fastglm.core.errors import InputError, ParameterError
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.design.schema import Schema
from fastglm.design.tables import as_table
from fastglm.linear.data import weighted_powers
from fastglm.pairwise._points import Rows
from fastglm.pairwise._sorting import sort_rows
from fastglm.pairwise.forms import ABSOLUTE, PRODUCT, Form
from fastglm.pairwise.kernels import Kernel, Scaled
from fastglm.pairwise.points import Points, is_worth_keeping_sparse, read_points

# None stands for "precomputed".
AnyKernel: TypeAlias = Kernel | Callable[[Any, Any], float] | None


@dataclass(slots=True)
class Embedding:
    """A point is (x - shift) * scale, with a column for each level of a factor.

    With a precomputed kernel it is the number of a training row, as `Form.table` takes it.
    """

    schema: Schema
    kernel: AnyKernel
    # For a kernel that has none of its own.
    gamma: float
    shift: Floats
    scale: Floats
    sparse: bool

    def form(self, table: Floats | None = None) -> Form:
        if isinstance(self.kernel, Kernel):
            return self.kernel.form(self.gamma)
        return Form(PRODUCT, function=self.kernel, table=table)

    @property
    def has_free_width(self) -> bool:
        kernel = self.kernel
        return isinstance(kernel, Scaled) and not kernel.gamma and self.form().falls_with_distance

    def fitted_kernel(self) -> Any:
        if isinstance(self.kernel, Scaled):
            return replace(self.kernel, gamma=float(self.form().gamma))
        return self.kernel or "precomputed"

    def in_place(self, matrix: Matrix) -> Points | None:
        """The user's own arrays, if their rows are the points. Values are not checked."""
        X = matrix.storage
        if X is None or self.kernel is None or self.sparse != matrix.is_sparse:
            return None
        if np.count_nonzero(self.shift[: matrix.n_dense - 1]) or (self.scale != 1).any():
            return None
        if type(X) is tuple and X[2].dtype is FLOAT64 and X[1].itemsize == 4:
            from scipy.sparse import csr_array

            return csr_array(X[::-1], (matrix.n_rows, len(self.scale)))
        is_ready = isinstance(X, np.ndarray) and X.dtype is FLOAT64 and X.flags.c_contiguous
        return X if is_ready else None

    def read(self, matrix: Matrix) -> Points:
        """The points of these rows. Any last columns stand for the factors' unseen levels."""
        width, n_unseen = len(self.scale), matrix.n_columns - 1 - len(self.scale)
        shift, scale = self.shift, self.scale
        if n_unseen:
            shift, scale = np.pad(shift, (0, n_unseen)), np.append(scale, np.ones(n_unseen))
        points = read_points(matrix, shift, scale, self.sparse)
        if points is None:
            self.schema.refuse_non_finite(matrix)
        if not n_unseen:
            return points
        from scipy.sparse import csr_array

        shares = np.zeros((n_unseen, width))
        for row, span in enumerate(self.schema.level_columns()):
            shares[row, span.start - 1 : span.stop - 1] = self.schema.factors[row].shares
        points = points[:, :width] + points[:, width:] @ csr_array(shares * self.scale)
        return points.sorted_indices() if self.sparse else np.ascontiguousarray(points)

    def first_copies(self, matrix: Matrix) -> Indices | None:
        """As of the points, from whole rows only where the first column ties; None if many do."""
        if matrix.n_dense < 2:
            return None
        first = read_points(matrix.strip(1, 2), self.shift[:1], self.scale[:1], False)
        order, is_new = sort_rows(Rows(first), None)
        if is_new.all():
            return order
        places = (~is_new | np.append(~is_new[1:], False)).nonzero()[0]
        if 2 * len(places) > len(order):
            return None
        tied = np.sort(order[places])
        among, is_new[places] = sort_rows(Rows(self.read(matrix.take(tied))), None)
        order[places] = tied[among]
        return order[is_new]

    def in_user_units(self, points: Points) -> Any:
        """Rows of X again, or for a precomputed kernel the numbers of training rows."""
        if self.kernel is None:
            return points[:, 0].astype(np.intp)
        spreads = np.divide(1, self.scale, out=np.zeros(len(self.scale)), where=self.scale > 0)
        if not self.sparse:
            return points * spreads + self.shift
        from scipy.sparse import csr_array

        shifts = csr_array(np.ones((points.shape[0], 1))) @ csr_array(self.shift[None])
        return csr_array(points * spreads + shifts)

    def matrix_of(
        self, X: Any, model: str, unseen: str, weights: Floats | None = None, as_points: bool = True
    ) -> Matrix:
        """Only points need each sparse row's columns in order."""
        table = as_table(X)
        moved = self.schema.locate(table, model)
        return self.schema.matrix(table, moved, unseen == "average", weights, for_fit=as_points)


def learn_embedding(
    schema: Schema,
    matrix: Matrix,
    weights: Floats,
    kernel: AnyKernel,
    standardize: bool,
    center: bool,
) -> Embedding:
    """Scale and centre the dense numeric columns if asked, and take a width from their spread."""
    if kernel is None:
        if schema.factors or standardize:
            raise ParameterError("A precomputed kernel holds numbers, and cannot be standardised.")
        return Embedding(schema, None, 1.0, np.zeros(1), np.ones(1), False)
    width, n_numeric = matrix.n_columns - 1, matrix.n_dense - 1
    require_memory(80 * width, f"A model of {width:,} columns", "Use fewer columns or levels.")
    centred = matrix.centred()
    means, squares = weighted_powers(centred, weights / weights.sum())[:, 1:]
    if not math.isfinite(squares.max(initial=0)):
        schema.refuse_non_finite(matrix)
    if matrix.is_sparse:
        used = (squares != 0).nonzero()[0]
        means, squares = means[used], squares[used]
    variances = np.maximum(squares - means**2, 0)
    assert centred.shift is not None
    means[:n_numeric] += centred.shift[1:]
    variances *= np.sqrt(variances) > 2 * schema.rounding * abs(means)

    form = kernel.form(1.0) if isinstance(kernel, Kernel) else Form(PRODUCT)
    shift, scale, numeric = np.zeros(width), np.ones(width), slice(n_numeric)
    # Distances lose no digits near the origin, and unshifted rows need no copy.
    far = 4 * dot(means[numeric], means[numeric]) > variances[numeric].sum()
    if center or (form.falls_with_distance and far):
        shift[numeric] = means[numeric]
    means[numeric] -= shift[numeric]
    if standardize:
        # A column that is now all zero has no unit to measure a later change in, so it is left out.
        spreads = np.hypot(np.sqrt(variances[numeric]), means[numeric])
        scale[numeric] = np.divide(1, spreads, out=np.zeros(n_numeric), where=spreads > 0)
        means[numeric] *= scale[numeric]
        variances[numeric] *= scale[numeric] ** 2
    if form.measure == ABSOLUTE:
        # A rare indicator differs between two rows about as often as its variance says.
        filled = np.divide(means**2, squares, out=np.ones(len(means)), where=squares > 0)
        variances[n_numeric:] *= filled[n_numeric:].clip(0, 1)
        variances = np.sqrt(variances)
    total = float(variances.sum()) + (dot(means, means) if form.measure == PRODUCT else 0)
    if not total < 1e300 or 0 < total < 1e-300:
        raise InputError("X has values too large or too small to square in float64. Rescale it.")
    sparse = is_worth_keeping_sparse(matrix) and isinstance(kernel, Kernel)
    return Embedding(schema, kernel, 1 / (total or 1), shift, scale, sparse)
