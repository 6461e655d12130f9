"""Kernel ridge regression, exact or on fewer centres than rows."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from fastglm.kernel.centers import Basis, choose_centers, require_squares
from fastglm.kernel.exact import factor_exactly, fit_with, solve_exactly
from fastglm.kernel.model import Training
from fastglm.kernel.parameters import check_number, is_word
from fastglm.kernel.regression import KernelLeastSquares
from fastglm.optim.objective import Solve


@dataclass(eq=False, repr=False)
class KernelRidge(KernelLeastSquares):
    """Minimises sum of w (y - intercept - f(x))² + alpha ‖f‖², in the kernel's norm.

    Parameters
    ----------
    alpha : float
        As in scikit-learn's `KernelRidge`. The intercept is not penalised.
    centers : "all", "auto", a count, or rows like those of X
        "all" is exact, and needs a matrix of rows x rows. The others restrict f to those centres
        (Nystrom's method), and need memory only for centres x centres.
    tol, max_iter
        With centres, of conjugate gradients: the gap to the optimum as a share of it, and the
        most passes.
    """

    _: KW_ONLY
    alpha: float = 1.0
    centers: Any = "all"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("alpha", self.alpha, zero=True)

    def _borrows_rows(self) -> bool:
        return not is_word(self.centers, "all")

    def _learn(self, training: Training) -> None:
        form, sample, intercept = training.form, training.sample, bool(self.fit_intercept)
        if is_word(self.centers, "all"):
            # Without a ridge, copies of a row would make the matrix singular.
            sample = sample if self.alpha else sample.merged()
            noise = self.alpha / sample.weights
            solve: Solve = partial(solve_exactly, form, sample, noise)
            if training.on_gpu:
                solve = factor_exactly(form, sample, noise, True).solve
            self._keep(training, sample.points, *fit_with(solve, sample, intercept))
            training.note_steps(True)
            return
        centers = choose_centers(self.centers, training, type(self).__name__, self.unseen)
        require_squares(centers.shape[0], 5, "Kernel ridge", training.on_gpu)
        basis = Basis.on(form, centers, training.on_gpu)
        self._solve(training, basis.centers, basis, self.alpha)
