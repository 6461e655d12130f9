"""Gaussian process regression."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
from scipy.linalg import eigh

from fastglm.backends.blas import quiet_blas, threaded_blas
from fastglm.backends.cuda import product, solve_upper
from fastglm.core.checks import as_floats, as_generator, check_flag, on_host
from fastglm.core.errors import InputError, ParameterError
from fastglm.core.progress import Progress
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats
from fastglm.kernel.centers import Basis, choose_centers, require_squares, row_squares
from fastglm.kernel.exact import Factor, factor_exactly, fit_with
from fastglm.kernel.least_squares import Regression, feature_gram
from fastglm.kernel.likelihood import NOISE_FLOOR, Search, log_density, maximize, stretched
from fastglm.kernel.model import KernelRegressor, Training
from fastglm.kernel.parameters import check_count, check_number, is_word
from fastglm.kernel.queries import Queries
from fastglm.pairwise.forms import SQUARED
from fastglm.pairwise.operator import Operator
from fastglm.pairwise.points import Points, as_dense


@dataclass(eq=False, repr=False)
class GaussianProcessRegressor(KernelRegressor):
    """y = intercept + f(x) + noise, where f has the covariance signal_variance K.

    Whatever is "auto" is set by maximising the marginal likelihood. Weights divide the noise's
    variance, and exact copies of a row and its y count as one row of their total weight.

    Parameters
    ----------
    alpha : "auto" or float
        The variance of the noise.
    signal_variance : "auto" or float
    length_scale : "auto", "per_column", a number, or a number for each column
        For RBF, Matern and Laplacian kernels without a gamma. "auto" tunes one length for all
        columns, and "per_column" one for each.
    centers : "all", "auto", a count, or rows like those of X
        "all" is exact, and needs a matrix of rows x rows. The others project f on those centres.
    tuning_rows : int
        Tuning uses a seeded sample of at most this many rows.
    tol, max_iter
        Tuning stops when a step promises to gain fewer nats than `tol`.
    """

    _takes_many_targets: ClassVar[bool] = False

    _: KW_ONLY
    alpha: float | Literal["auto"] = "auto"
    signal_variance: float | Literal["auto"] = "auto"
    length_scale: Any = "auto"
    centers: Any = "all"
    fit_intercept: bool = True
    tuning_rows: int = 2000
    tol: float = 1e-4
    max_iter: int = 100

    def _has_own_units(self) -> bool:
        return not isinstance(self.length_scale, str)

    def _check_parameters(self) -> None:
        check_number("alpha", self.alpha, zero=True, auto=True)
        check_number("signal_variance", self.signal_variance, auto=True)
        check_number("tol", self.tol)
        check_flag("fit_intercept", self.fit_intercept)
        check_count("tuning_rows", self.tuning_rows)
        check_count("max_iter", self.max_iter)

    def _starting_gammas(self, training: Training) -> Floats:
        """The gammas to tune. Given length scales are applied here, and leave none."""
        embedding, lengths = training.embedding, self.length_scale
        if is_word(lengths, "auto"):
            return np.full(int(embedding.has_free_width), embedding.gamma)
        if not embedding.has_free_width:
            raise ParameterError(
                "length_scale needs an RBF, Matern or Laplacian kernel without a gamma."
            )
        width = len(embedding.scale)
        if is_word(lengths, "per_column"):
            require_memory(8 * width * len(training.sample), "Dense X", "Use length_scale='auto'.")
            embedding.sparse, training.sample.points = False, as_dense(training.sample.points)
            return np.full(width, embedding.gamma)
        values = np.zeros(1) if isinstance(lengths, str) else as_floats(lengths, "length_scale")
        if values.shape not in ((), (width,)) or not ((values > 1e-150) & (values < 1e150)).all():
            raise ParameterError(
                "length_scale must be 'auto', 'per_column', a positive number, or one for each "
                f"of the {width} columns and levels, not {lengths!r}."
            )
        squared = training.form.measure == SQUARED
        _set_gammas(training, np.atleast_1d(0.5 / values**2 if squared else 1 / values))
        return np.zeros(0)

    def _tune(self, training: Training) -> tuple[float, float]:
        """Set the kernel's width, and return the variances of the signal and the noise."""
        gammas = self._starting_gammas(training)
        sample = training.sample.at_most(self.tuning_rows, training.rng)
        kernel_variance = float(Operator(training.form, sample.points).diagonal().mean())
        kernel_variance = kernel_variance if kernel_variance > 0 else 1.0
        # The search sees y at unit scale, so that its path is the same in any units.
        y = sample.y - bool(self.fit_intercept) * sample.mean_y()
        variance = float(np.average(y[:, 0] ** 2, weights=sample.weights)) or 1.0
        given = (self.signal_variance, self.alpha)
        defaults = (1 / kernel_variance, float(np.median(sample.weights)))
        variances = [
            default if value == "auto" else max(value / variance, 1e-100)
            for value, default in zip(given, defaults, strict=True)
        ]
        logs, converged = np.log([*gammas, *variances]), True
        free = np.array([True] * len(gammas) + [value == "auto" for value in given])
        if free.any():
            require_memory(12 * len(sample) ** 2, "Tuning", "Lower tuning_rows.")
            sample = replace(sample, y=y / math.sqrt(variance))
            intercept = bool(self.fit_intercept)
            search = Search(training.form, sample, intercept, logs, free, kernel_variance)
            logs, converged = maximize(
                search, self.tol, self.max_iter, training.rng, training.progress
            )
        training.note_steps(converged)
        if len(gammas):
            _set_gammas(training, np.exp(logs[:-2]))
        signal, noise = (variance * math.exp(log) for log in logs[-2:])
        noise += NOISE_FLOOR * kernel_variance * signal * defaults[1]
        if math.isinf(noise):
            raise InputError("The kernel's variance overflows float64. Rescale X or y.")
        return (
            float(signal if self.signal_variance == "auto" else self.signal_variance),
            float(noise if self.alpha == "auto" else self.alpha),
        )

    def _borrows_rows(self) -> bool:
        return False

    def _learn(self, training: Training) -> None:
        training.sample, exact = training.sample.merged(), is_word(self.centers, "all")
        if exact:
            require_squares(len(training.sample), 1, "An exact fit")
        signal, noise = self._tune(training)
        fit = self._fit_exactly if exact else self._fit_on_centers
        square, log_determinant = fit(training, noise / signal)
        likelihood = log_density(square, log_determinant, len(training.sample), signal)
        training.results.update(
            signal_variance_=signal, alpha_=noise, log_marginal_likelihood_value_=likelihood
        )
        training.results["objective_"] = -likelihood
        if (form := training.form).falls_with_distance:
            length = (2 * form.gamma) ** -0.5 if form.measure == SQUARED else 1 / form.gamma
            with np.errstate(divide="ignore"):
                training.results["length_scale_"] = length / training.embedding.scale

    def _fit_exactly(self, training: Training, ratio: float) -> tuple[float, float]:
        """Returns the terms of the likelihood that `log_density` takes."""
        sample = training.sample.take(np.argsort(training.sample.rows))
        factor = factor_exactly(training.form, sample, ratio / sample.weights, training.on_gpu)
        coef, intercept = fit_with(factor.solve, sample, bool(self.fit_intercept))
        self._keep(training, sample.points, coef, intercept)
        training.results.update(_basis_=None, _upper_=factor.cleaned())
        return float((coef * (sample.y - intercept)).sum()), factor.log_determinant()

    def _fit_on_centers(self, training: Training, ratio: float) -> tuple[float, float]:
        form, sample = training.form, training.sample
        centers = choose_centers(self.centers, training, type(self).__name__, self.unseen)
        require_squares(centers.shape[0], 6, "A Gaussian process", training.on_gpu)
        basis = Basis.on(form, centers, training.on_gpu)
        operator, total = training.operator(basis.centers), sample.weights.sum()
        problem = Regression.of(operator, sample, bool(self.fit_intercept), basis)
        gram = feature_gram(operator, sample, problem.means, basis)
        ratio = ratio or NOISE_FLOOR * float(gram.trace()) / total or NOISE_FLOOR
        coef, intercept, _ = problem.solve(gram, ratio, 1e-10, 50, progress := Progress())
        self._keep(training, basis.centers, coef, intercept)

        # The weights of the features have the precision (Z'WZ / ratio + I) / signal.
        means = operator.place(product(basis.transform.T, problem.means))
        factor = Factor.with_jitter(lambda: (gram + total * np.outer(means, means)) / ratio, 1.0)
        basis.transform = np.asfortranarray(on_host(basis.transform))
        training.results.update(_basis_=basis, _upper_=factor.cleaned())
        of_noise = float(np.log(ratio / sample.weights).sum())
        return progress.values[-1] / ratio, factor.log_determinant() + of_noise

    def _halver(self, queries: Queries) -> Callable[[Points], tuple[Floats, Floats]]:
        """It gives rows e and r for which the covariance is signal (K - e e' + r r')."""
        operator = queries.fastest_operator(self._fitted("_centers_"))
        basis, upper = self._fitted("_basis_"), operator.place(self._fitted("_upper_").T).T
        basis = basis and Basis(basis.centers, operator.place(basis.transform.T).T)

        def halves(points: Points) -> tuple[Floats, Floats]:
            values = operator.matrix(points)
            features = values if basis is None else basis.whiten(values)
            with threaded_blas(len(features) * upper.size):
                solved = on_host(solve_upper(upper, features.T, True).T)
            return (solved, solved[:, :0]) if basis is None else (on_host(features), solved)

        return halves

    def _deviations(self, queries: Queries, noise: float) -> Floats:
        halves = self._halver(queries)

        def compute(points: Points) -> Floats:
            explained, restored = map(row_squares, halves(points))
            left = np.maximum(queries.operator(points).diagonal() - explained, 0) + restored
            return np.sqrt(self._fitted("signal_variance_") * left + noise)

        return queries.map(compute, len(self._fitted("dual_coef_")))

    def _covariance(self, queries: Queries, noise: float) -> Floats:
        n_rows, n_centers = queries.matrix.n_rows, len(self._fitted("dual_coef_"))
        require_memory(
            8 * n_rows * (4 * n_rows + 2 * n_centers),
            f"The covariance of {n_rows:,} rows",
            "Pass fewer rows, or ask for return_std.",
        )
        points = queries.points()
        explained, restored = self._halver(queries)(points)
        covariance = queries.operator(points).square()
        with threaded_blas(n_rows * explained.size, n_rows):
            covariance -= explained @ explained.T
            covariance += restored @ restored.T
        covariance *= self._fitted("signal_variance_")
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0) + noise)
        return covariance

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, with_noise: bool = False
    ) -> Any:
        """The posterior mean, and if asked the standard deviations or the covariance.

        These are of f(x), or `with_noise` of a new y of weight 1.
        """
        queries = self._queries(X)
        if not (return_std or return_cov):
            return self._means(queries)
        if return_std and return_cov:
            raise ParameterError("Ask for return_std or return_cov, not both.")
        if queries.table is not None:
            raise ParameterError("A precomputed kernel gives means only: it lacks K(new, new).")
        spread = self._deviations if return_std else self._covariance
        with quiet_blas():
            return self._means(queries), spread(queries, bool(with_noise) * self._fitted("alpha_"))

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: Any = 0, with_noise: bool = False
    ) -> Floats:
        """Draws from the posterior at the rows of X, one in each column."""
        check_count("n_samples", n_samples)
        mean, covariance = self.predict(X, return_cov=True, with_noise=with_noise)
        require_memory(24 * len(mean) * n_samples, "The samples", "Draw fewer at a time.")
        with quiet_blas(), threaded_blas(len(mean) ** 3, len(mean)):
            # Unlike Cholesky, this takes the singular covariances of nearby rows.
            values, vectors = eigh(covariance, overwrite_a=True, check_finite=False, driver="evd")
            normals = as_generator(random_state).standard_normal((len(mean), n_samples))
            return mean[:, None] + (vectors * np.sqrt(np.maximum(values, 0))) @ normals


def _set_gammas(training: Training, gammas: Floats) -> None:
    """One gamma goes into the kernel; several go into the columns' scales."""
    embedding, sample = training.embedding, training.sample
    form, factors = stretched(training.form, np.ones(len(embedding.scale)), gammas)
    embedding.gamma, embedding.scale = form.gamma, embedding.scale * factors
    if len(gammas) > 1:
        points = sample.points * factors
        sample.points = points.tocsr() if embedding.sparse else points
