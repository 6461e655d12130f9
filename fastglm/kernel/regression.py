"""Least squares on kernel basis functions."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from fastglm.core.checks import check_flag
from fastglm.kernel.centers import Basis, choose_centers, require_squares
from fastglm.kernel.least_squares import Regression, pseudo_inverse_solution, solve_in_one_pass
from fastglm.kernel.model import KernelRegressor, Training
from fastglm.kernel.parameters import check_count, check_number
from fastglm.kernel.selection import choose
from fastglm.pairwise.operator import Operator
from fastglm.pairwise.points import Points


@dataclass(eq=False, repr=False)
class KernelLeastSquares(KernelRegressor):
    _: KW_ONLY
    fit_intercept: bool = True
    tol: float = 1e-7
    max_iter: int = 500

    def _check_parameters(self) -> None:
        check_flag("fit_intercept", self.fit_intercept)
        check_number("tol", self.tol)
        check_count("max_iter", self.max_iter)

    def _solve(
        self, training: Training, centers: Points, basis: Basis | None, ridge: float
    ) -> None:
        operator, progress = training.operator(centers), training.progress
        arguments = operator, training.sample, bool(self.fit_intercept), basis
        if not training.on_gpu and (found := solve_in_one_pass(*arguments, ridge)):
            solution = found[0]
            progress.record(found[1])
        else:
            problem = Regression.of(*arguments)
            solution = problem.fit(ridge, self.tol, self.max_iter, training.rng, progress)
        self._keep(training, operator.centers, solution.coef, solution.intercept)
        training.note_steps(solution.converged)
        training.results["objective_"] = progress.values[-1]


@dataclass(eq=False, repr=False)
class KernelRegression(KernelLeastSquares):
    """y = intercept + sum of coef[i] K(x, centre i), fitted by least squares.

    Parameters
    ----------
    centers : "auto", "all", a count, or rows like those of X
        "auto" is every distinct training row, or a seeded 2,000 of them if there are more.
    alpha : "auto" or float
        The ridge, as `LinearRegression` has it. 0 gives the pseudo-inverse solution. "auto"
        picks it, and the kernel's width if none is given, by leave-one-out or GCV.
    tol, max_iter
        Of conjugate gradients: the gap to the optimum as a share of it, and the most passes.
    """

    _: KW_ONLY
    centers: Any = "auto"
    alpha: float | Literal["auto"] = "auto"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("alpha", self.alpha, zero=True, auto=True)

    def _learn(self, training: Training) -> None:
        sample, embedding, intercept = training.sample, training.embedding, bool(self.fit_intercept)
        centers = choose_centers(self.centers, training, type(self).__name__, self.unseen)
        require_squares(centers.shape[0], 16 if self.alpha == "auto" else 5, "Kernel regression")
        if self.alpha == "auto":
            free = embedding.has_free_width
            choice = choose(training.form, centers, sample, intercept, free, training.rng)
            embedding.gamma, alpha = choice.gamma, choice.ridge / sample.weights.sum()
            training.results["cv_score_"] = 1 - float(choice.error)
        else:
            alpha = self.alpha
        training.results["alpha_"] = float(alpha)
        if alpha:
            self._solve(training, centers, None, alpha * sample.weights.sum())
        else:
            operator = Operator(training.form, centers)
            self._keep(training, centers, *pseudo_inverse_solution(operator, sample, intercept)[:2])
            training.note_steps(True)

    @property
    def coef_(self) -> Any:
        """A coefficient for each centre, or a row of them for each target."""
        return self._fitted("dual_coef_").T
