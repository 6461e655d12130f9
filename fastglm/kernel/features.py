"""Kernel basis functions as columns for any other model."""

from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from fastglm.backends.blas import quiet_blas
from fastglm.core.checks import check_flag
from fastglm.core.errors import InputError
from fastglm.core.types import Array, Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.kernel.centers import Basis, choose_centers, count_of_centers, require_squares
from fastglm.kernel.embedding import Embedding
from fastglm.kernel.model import KernelModel, Training
from fastglm.kernel.sample import at_most

# From this size, finding the centres first saves more than it costs.
MANY_VALUES = 50_000


@dataclass(eq=False, repr=False)
class KernelFeatures(KernelModel):
    """Turns each row x into K(x, centre 1), K(x, centre 2), ...: `KernelRegression`'s basis.

    Parameters
    ----------
    centers : "auto", "all", a count, or rows like those of X
        "auto" is every distinct training row, or a seeded 2,000 of them if there are more.
    whiten : bool
        Give Nystrom's features instead, whose inner products approximate the kernel. A ridge on
        them is `KernelRidge`'s. Centres that the others make redundant are left out.
    """

    _estimator_type: ClassVar[Any] = None

    _: KW_ONLY
    centers: Any = "auto"
    whiten: bool = False

    def _check_parameters(self) -> None:
        check_flag("whiten", self.whiten)

    def _read_target(
        self, y: Any, weights: Floats, results: dict[str, Any]
    ) -> tuple[Floats, Floats]:
        return np.zeros(np.count_nonzero(weights)), weights

    def _rows_needed(
        self, embedding: Embedding, matrix: Matrix, rng: np.random.Generator
    ) -> Indices | None:
        count, n_rows = count_of_centers(self.centers, matrix.n_rows), matrix.n_rows
        if count is None or count >= n_rows or n_rows * matrix.n_dense < MANY_VALUES:
            return None
        distinct = embedding.first_copies(matrix)
        return None if distinct is None else np.sort(at_most(distinct, count, rng))

    def _learn(self, training: Training) -> None:
        # The columns come out in an order that shuffling the rows does not change.
        name = type(self).__name__
        centers = choose_centers(self.centers, training, name, self.unseen, in_row_order=False)
        basis = None
        if self.whiten:
            require_squares(centers.shape[0], 4, "Whitening")
            basis = Basis.on(training.form, centers)
        training.results.update(_centers_=basis.centers if basis else centers, _basis_=basis)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Choose the centres, the columns' scales and the width. y is ignored."""
        return super().fit(X, y, sample_weight)

    def transform(self, X: Any) -> Floats:
        """A column for each centre."""
        queries, basis = self._queries(X), self._fitted("_basis_")
        operator = queries.operator(self._fitted("_centers_"))
        out = queries.empty((operator.n_centers,))
        with quiet_blas() if basis else nullcontext():
            for rows, some in queries.blocks(queries.point_size):
                values = operator.matrix(some.points(), out[rows])
                if basis:
                    basis.whiten(values)
        return out

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Floats:
        """`fit`, then `transform` the same rows."""
        return self.fit(X, y, sample_weight).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """center0, center1, ..."""
        count, n_inputs = self._fitted("_centers_").shape[0], self._fitted("n_features_in_")
        if input_features is not None and len(input_features) != n_inputs:
            raise InputError(f"input_features should have length equal to {n_inputs}.")
        return np.array([f"center{number}" for number in range(count)], dtype=object)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.regressor_tags, tags.transformer_tags = None, TransformerTags()
        tags.target_tags.required = False
        return tags
