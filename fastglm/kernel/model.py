"""The steps of fitting and predicting that all kernel models share."""

from contextlib import closing
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np

from fastglm.backends.blas import quiet_blas
from fastglm.backends.cuda import wants_gpu
from fastglm.core.checks import (
    as_floats,
    as_generator,
    as_target,
    as_weights,
    check_not_empty,
    finite_range,
    only,
    present_rows,
)
from fastglm.core.errors import ConvergenceWarning, InputError, shown, warn
from fastglm.core.estimator import describe_input
from fastglm.core.labels import ClassWeight, accuracy, encode_labels, weigh_rows
from fastglm.core.progress import Progress
from fastglm.core.types import Array, Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.design.schema import learn_schema
from fastglm.design.tables import as_table
from fastglm.kernel.embedding import Embedding, learn_embedding
from fastglm.kernel.parameters import KernelParameters
from fastglm.kernel.queries import Queries
from fastglm.kernel.sample import Sample
from fastglm.pairwise.device_operator import operator_for
from fastglm.pairwise.forms import Form
from fastglm.pairwise.kernels import Linear
from fastglm.pairwise.operator import Operator
from fastglm.pairwise.points import Points, is_single, plain_points


@dataclass(slots=True)
class Training:
    """A fit under way. The model's attributes collect in `results`."""

    embedding: Embedding
    sample: Sample
    # The training rows' precomputed kernel.
    table: Floats | None
    # Whether X is float32, so that its kernel values need be no better.
    single: bool
    rng: np.random.Generator
    progress: Progress
    on_gpu: bool
    results: dict[str, Any] = field(default_factory=dict)

    @property
    def form(self) -> Form:
        return self.embedding.form(self.table)

    def operator(self, centers: Points) -> Operator:
        return operator_for(self.form, centers, self.on_gpu)

    def note_steps(self, converged: bool, n_steps: int | None = None) -> None:
        history = np.array(self.progress.values)
        steps = len(history) if n_steps is None else n_steps
        self.results.update(converged_=converged, n_iter_=max(steps, 1), history_=history)


class KernelModel(KernelParameters):
    def _check_parameters(self) -> None:
        pass

    def _read_target(
        self, y: Any, weights: Floats, results: dict[str, Any]
    ) -> tuple[Floats, Floats]:
        """y for the rows that have weight, and the weights with any class weights in them."""
        raise NotImplementedError

    def _centers_linear_kernel(self, standardize: bool) -> bool:
        """Centring would bring back an intercept that is not wanted."""
        return standardize and bool(getattr(self, "fit_intercept", True))

    def _borrows_rows(self) -> bool:
        """Whether the fit keeps only copies of its points, which may then be the user's X."""
        return True

    def _rows_needed(
        self, embedding: Embedding, matrix: Matrix, rng: np.random.Generator
    ) -> Indices | None:
        """The only rows that need become points, in order, or None for all."""
        return None

    def _learn(self, training: Training) -> None:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A weight of k counts as k copies of a row."""
        training = self._pose(X, y, sample_weight)
        with quiet_blas(), closing(training.progress):
            self._learn(training)
        results, embedding = training.results, training.embedding
        schema = embedding.schema
        results.update(_embedding_=embedding, kernel_=embedding.fitted_kernel())
        describe_input(results, schema.n_inputs, schema.keys)
        if not results.get("converged_", True):
            warn(
                f"{type(self).__name__} stopped short of the optimum after "
                f"{results['n_iter_']:,} steps. Raise max_iter or tol, or regularise more.",
                ConvergenceWarning,
            )
        self._replace_results(results)
        return self

    def _pose(self, X: Any, y: Any, sample_weight: Any) -> Training:
        self._check_parameters()
        kernel, standardize = self._checked_kernel()
        on_gpu = wants_gpu(self.device, X)
        rng, table = as_generator(self.random_state), as_table(X)
        shape = (table.n_rows, table.n_columns)
        check_not_empty(*shape)
        results: dict[str, Any] = {}
        weights = as_weights(1.0 if sample_weight is None else sample_weight, table.n_rows)
        y, weights = self._read_target(y, weights, results)
        present = present_rows(weights)
        schema, whole = learn_schema(table, {}, self.categorical, weights)
        matrix, weights = whole if present is None else whole.take(present), only(weights, present)
        rows = np.arange(table.n_rows) if present is None else present
        center = self._centers_linear_kernel(standardize) if kernel == Linear() else standardize
        embedding = learn_embedding(schema, matrix, weights, kernel, standardize, center)
        points: Points
        if kernel is None:
            points, given = rows[:, None] * 1.0, plain_points(X, whole, schema, False, False)
            if shape[0] != shape[1]:
                raise InputError(f"A precomputed kernel must be square, but X has shape {shape}.")
        else:
            points, given = embedding.in_place(matrix) if self._borrows_rows() else None, None
            if points is None:
                if (needed := self._rows_needed(embedding, matrix, rng)) is not None:
                    matrix = matrix.take(needed)
                    y, weights, rows = y[needed], weights[needed], rows[needed]
                points = embedding.read(matrix)
        sample, progress = Sample(points, y, weights, rows), Progress(type(self).__name__)
        single = schema.rounding > 2.0**-53 and is_single(X)
        return Training(embedding, sample, given, single, rng, progress, on_gpu, results)

    def _fitted(self, name: str) -> Any:
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()
        if name not in self.__dict__:
            raise AttributeError(f"This {type(self).__name__} was not fitted in a way that has it.")
        return self.__dict__[name]

    def _predicts_from_points(self) -> bool:
        return True

    def _queries(self, X: Any, weights: Floats | None = None) -> Queries:
        """The rows of X that have weight."""
        embedding = self._fitted("_embedding_")
        name, as_points = type(self).__name__, self._predicts_from_points()
        matrix = embedding.matrix_of(X, name, self.unseen, weights, as_points)
        queries = Queries.of(embedding, X, matrix, present_rows(weights))
        queries.on_gpu = wants_gpu(self.device, X, required=False)
        return queries

    def _rows_to_score(self, X: Any, sample_weight: Any) -> tuple[Queries, Floats]:
        n_rows = as_table(X).n_rows
        if not n_rows:
            raise InputError("X has no rows to score.")
        weights = as_weights(1.0 if sample_weight is None else sample_weight, n_rows)
        return self._queries(X, weights), weights

    @property
    def shift_(self) -> Floats:
        """The kernel sees each row x as (x - shift_) * scale_."""
        return self._fitted("_embedding_").shift

    @property
    def scale_(self) -> Floats:
        """A factor for each column and level; see `shift_`."""
        return self._fitted("_embedding_").scale

    @property
    def centers_(self) -> Any:
        """The rows that the kernel is centred on, in the units of X and with factors one-hot."""
        return self._fitted("_embedding_").in_user_units(self._fitted("_centers_"))


class KernelRegressor(KernelModel):
    """Predicts `intercept_` + K(x, `centers_`) @ `dual_coef_`."""

    _estimator_type: ClassVar[Literal["regressor"]] = "regressor"
    _takes_many_targets: ClassVar[bool] = True

    def _read_target(
        self, y: Any, weights: Floats, results: dict[str, Any]
    ) -> tuple[Floats, Floats]:
        rows = present_rows(weights)
        values = as_floats(only(as_target(y, len(weights), self._takes_many_targets), rows), "y")
        low, high, _ = finite_range(values, "y", rows)
        if max(-low, high) > 1e140:
            raise InputError("y is too large to square in float64. Rescale it.")
        results["_flat_"] = values.ndim == 1
        return values.reshape(len(values), -1), weights

    def _keep(self, training: Training, centers: Any, coef: Floats, intercept: Floats) -> None:
        flat = training.results["_flat_"]
        training.results.update(
            _centers_=centers,
            dual_coef_=coef[:, 0].copy() if flat else coef,
            intercept_=float(intercept[0]) if flat else intercept,
        )

    def _means(self, queries: Queries) -> Floats:
        coef, intercept = self._fitted("dual_coef_"), self._fitted("intercept_")
        operator = queries.fastest_operator(self._fitted("_centers_"))
        return queries.map(lambda points: operator.product(points, coef) + intercept, coef[0].size)

    def predict(self, X: Any) -> Floats:
        """The mean of y for each row."""
        return self._means(self._queries(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2. Several targets give the mean of their scores."""
        queries, weights = self._rows_to_score(X, sample_weight)
        y = self._read_target(y, weights, {})[0]
        means = self._means(queries).reshape(len(y), -1)
        if y.shape != means.shape:
            raise InputError(f"y has shape {y.shape}, but the model predicts {means.shape}.")
        weights, spread = weights[weights > 0], y - y[0]
        errors = weights @ (y - means) ** 2
        totals = weights @ (spread - weights @ spread / weights.sum()) ** 2
        return float(1 - np.divide(errors, totals, out=np.sign(errors), where=totals > 0).mean())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._takes_many_targets
        return tags


@dataclass(eq=False, repr=False)
class KernelClassifier(KernelModel):
    _estimator_type: ClassVar[Literal["classifier"]] = "classifier"

    _: KW_ONLY
    class_weight: ClassWeight = None

    def _read_target(
        self, y: Any, weights: Floats, results: dict[str, Any]
    ) -> tuple[Floats, Floats]:
        labels, rows = as_target(y, len(weights), matrix_allowed=False), present_rows(weights)
        classes, codes = encode_labels(only(labels, rows), rows)
        if self.class_weight is not None:
            weights, factors = weigh_rows(self.class_weight, classes, codes, weights)
            renumbered = np.cumsum(factors > 0, dtype=np.float64) - 1
            places = codes.astype(np.intp)[only(weights, rows) > 0]
            classes, codes = classes[factors > 0], renumbered[places]
        if len(classes) < 2:
            found = f"only one class, {shown(classes[0])}" if len(classes) else "no class"
            raise InputError(f"The rows with weight have {found}. A classifier needs two or more.")
        results["classes_"] = classes
        return codes, weights

    def _decide(self, queries: Queries, finish: Any) -> Array:
        """`finish(scores)` of each block, for scores as `decision_function` gives them."""
        raise NotImplementedError

    def _places(self, queries: Queries) -> Indices:
        return self._decide(
            queries,
            lambda scores: (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(1),
        )

    def decision_function(self, X: Any) -> Floats:
        """A score that is positive for the second of two classes, or a score for each class."""
        return self._decide(self._queries(X), lambda scores: scores)

    def predict(self, X: Any) -> Array:
        """The class of each row."""
        return self._fitted("classes_")[self._places(self._queries(X))]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted share of rows whose class is predicted."""
        queries, weights = self._rows_to_score(X, sample_weight)
        rows, places = present_rows(weights), self._places(queries)
        encoded = encode_labels(only(as_target(y, len(weights), False), rows), rows)
        return accuracy(encoded, self._fitted("classes_"), places, only(weights, rows))
