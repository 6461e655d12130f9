"""Systems in K + diag(noise) for all the training rows."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastglm.backends.blas import LARGEST_THREADED_SQUARE, threaded_blas
from fastglm.backends.cuda import beside, cholesky, solve_upper
from fastglm.core.checks import is_on_device, on_host
from fastglm.core.errors import InputError
from fastglm.core.types import Array, Floats
from fastglm.kernel.centers import require_squares
from fastglm.kernel.sample import Sample
from fastglm.optim.conjugate import conjugate_gradients
from fastglm.pairwise.device_operator import operator_for
from fastglm.pairwise.forms import Form
from fastglm.pairwise.operator import Operator

# Shares of the mean diagonal, added in turn until a matrix that rounding left indefinite factors.
JITTERS = (0.0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4)
# From this many rows, factoring in float32 saves more than refining costs.
WORTH_REFINING = 2500
MAX_REFINEMENTS = 25
BLOCK = 2048
# Triangles are cleared and inverted in squares of this side.
STAIR = 64
ABOVE = ~np.tri(STAIR, dtype=bool)


def _factor_whole(square: Array) -> bool:
    if not square.flags.c_contiguous:
        raise ValueError("expected a C-ordered matrix")
    factorize = lapack.spotrf if square.itemsize == 4 else lapack.dpotrf
    return not factorize(square.T, lower=0, clean=0, overwrite_a=1)[1]


def _factor_by_blocks(square: Array) -> bool:
    # L[i, j] = (A[i, j] - L[i, :j] L[j, :j]') L[j, j]^-T
    blocks = [slice(start, start + BLOCK) for start in range(0, len(square), BLOCK)]
    for number, j in enumerate(blocks):
        left = square[j, : j.start]
        corner = np.tril(square[j, j]) - left @ left.T
        if not _factor_whole(corner):
            return False
        square[j, j] = corner
        for i in blocks[number + 1 :]:
            rest = square[i, j] - square[i, : j.start] @ left.T
            square[i, j] = solve_triangular(corner.T, rest.T, "T", check_finite=False).T
    return True


def _inverted(upper: Floats) -> Floats:
    """By halves, which at middling sizes is quicker than LAPACK's own blocks."""
    if not STAIR < len(upper) < 16 * STAIR:
        return lapack.dtrtri(upper, overwrite_c=1)[0]
    a, b = slice(len(upper) // 2), slice(len(upper) // 2, None)
    first, last = _inverted(upper[a, a]), _inverted(upper[b, b])
    upper[a, a], upper[a, b], upper[b, b] = first, -(first @ upper[a, b]) @ last, last
    return upper


class Factor:
    """The Cholesky factor of a C-ordered matrix, in its place. Only the lower triangle is read."""

    def __init__(self, square: Array) -> None:
        if is_on_device(square):
            lower = cholesky(square)
            self.upper, self.exists = (square if lower is None else lower).T, lower is not None
            return
        # LAPACK sees the transpose, and so an upper factor.
        self.upper = square.T
        with threaded_blas(len(square) ** 3 / 3):
            whole = len(square) <= LARGEST_THREADED_SQUARE
            self.exists = _factor_whole(square) if whole else _factor_by_blocks(square)

    @classmethod
    def with_jitter(cls, build: Callable[[], Array], diagonal: Floats | float) -> "Factor":
        """Of `build()` + diag(diagonal), and as little more as it takes."""
        for jitter in JITTERS:
            square = build()
            own = square.ravel()[:: len(square) + 1]
            own += beside(square, diagonal + jitter * ((jitter and abs(float(own.mean()))) or 1.0))
            if (factor := cls(square)).exists:
                return factor
            del square, own, factor
        raise InputError(
            "The kernel's matrix is not positive semidefinite, as that of a kernel must be. "
            "Check the function or the precomputed values."
        )

    def solve(self, right: Floats) -> Floats:
        # Columns of unit size stay within the range of float32.
        sizes = abs(right).max(axis=0) + 1e-300
        x = (right / sizes).astype(self.upper.dtype)
        if type(self.upper) is np.ndarray:
            return (lapack.spotrs if x.itemsize == 4 else lapack.dpotrs)(self.upper, x)[0] * sizes
        return on_host(solve_upper(self.upper, solve_upper(self.upper, x, True), False)) * sizes

    def cleaned(self) -> Array:
        """The upper factor with zeros below, where stale memory would otherwise be pickled."""
        if is_on_device(self.upper):
            return on_host(self.upper)
        lower = self.upper.T
        for start in range(0, len(lower), STAIR):
            stop = min(start + STAIR, len(lower))
            lower[start:stop, stop:] = 0
            np.copyto(lower[start:stop, start:stop], 0, where=ABOVE[: stop - start, : stop - start])
        return self.upper

    def inverse(self) -> Floats:
        """Of the upper factor, in its place."""
        with threaded_blas(len(self.upper) ** 3 / 3):
            return _inverted(self.cleaned())

    def log_determinant(self) -> float:
        return 2 * float(np.log(self.upper.diagonal()).sum())


def fit_with(
    solve: Callable[[Floats], Floats], sample: Sample, intercept: bool
) -> tuple[Floats, Floats]:
    """Coefficients and a free intercept b, given a solver of (K + diag(noise)) coef = y - b."""
    if not intercept:
        return solve(sample.y), np.zeros(sample.y.shape[1])
    mean = sample.mean_y()
    solved = solve(np.column_stack([sample.y - mean, np.ones(len(sample))]))
    # The best b leaves coefficients that sum to zero.
    rest = solved[:, :-1].sum(axis=0) / solved[:, -1].sum()
    return solved[:, :-1] - solved[:, -1:] * rest, mean + rest


def factor_exactly(form: Form, sample: Sample, noise: Floats, on_gpu: bool = False) -> Factor:
    require_squares(len(sample), 1 + 1.1 * on_gpu, "An exact fit", on_gpu)
    return Factor.with_jitter(operator_for(form, sample.points, on_gpu).lower, noise)


def solve_exactly(form: Form, sample: Sample, noise: Floats, right: Floats) -> Floats:
    """In float64 accuracy, from a float32 factor where conditioning allows."""
    if len(sample) >= WORTH_REFINING:
        require_squares(len(sample), 0.5, "An exact fit")
        operator = Operator(form, sample.points)
        # Errors of this size in each entry move eigenvalues by about sqrt(n) times as much.
        error = operator.single_precision_error() * np.sqrt(len(sample))
        if 10 * error < noise.min() and noise.max() < 1e30:
            square = Operator(form, sample.points.astype(np.float32)).lower()
            np.einsum("ii->i", square)[:] += noise
            factor = Factor(square)
            x, converged = right, False
            if factor.exists:
                x, converged = conjugate_gradients(
                    lambda v: operator.product(sample.points, v) + noise[:, None] * v,
                    factor.solve,
                    right,
                    lambda gains, gaps: bool((gaps <= 1e-22 * gains).all()),
                    MAX_REFINEMENTS,
                    nearly_exact=True,
                )
            if converged:
                return x
            del square, factor
    return factor_exactly(form, sample, noise).solve(right)
