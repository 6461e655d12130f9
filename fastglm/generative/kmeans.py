"""k-means clustering."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from operator import add
from typing import Any, Literal, Self

import numpy as np

from fastglm.backends.lazy import lazily, lazy_output
from fastglm.backends.parts import Whole, each, is_dask
from fastglm.core.checks import (
    as_floats,
    as_generator,
    check_choice,
    is_count,
    is_number,
    require,
)
from fastglm.core.errors import ConvergenceWarning, warn
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats
from fastglm.design.schema import Schema
from fastglm.design.tables import as_table
from fastglm.generative._lloyd import BY_ROW
from fastglm.generative.data import BrokenRows, Data, Model, naming_broken_rows, require_rows
from fastglm.generative.lloyd import Assignment, Clustering, Clusters, finished, lloyd
from fastglm.generative.moments import summarize
from fastglm.generative.seeding import plus_plus, random_rows
from fastglm.pairwise.points import without_empty_columns


@dataclass(eq=False, repr=False)
class KMeans(Model):
    """Centres that make the weighted sum of squared distances to the nearest one small.

    init : "k-means++", "random", or an array with a row for each centre
    n_init : "auto" or int
        How many starts to try. "auto" is 10 for "random", and else 1.
    max_iter, tol
        Stop when no row changes cluster, or when the centres' squared moves add up to under `tol`
        times the columns' mean variance.
    algorithm, copy_x, verbose
        scikit-learn's, with nothing to act on: the result is Lloyd's, and X is never changed.
    """

    _estimator_type = "clusterer"
    _takes_dask = True

    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means++"
    n_init: int | Literal["auto"] = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    random_state: Any = None
    algorithm: str = "lloyd"
    copy_x: bool = True
    verbose: int = 0

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows. A weight of k counts as k copies of a row."""
        return self._fit(X, sample_weight, 1)

    def _fit(self, X: Any, sample_weight: Any, usual_starts: int) -> Self:
        schema, data = self._read_numbers(X, sample_weight)
        data = data.centred(expand=False)
        with naming_broken_rows(schema, data):
            found = self._cluster(data, usual_starts)
        totals = found.totals
        if not totals.all():
            warn(
                f"Only {np.count_nonzero(totals)} of the {self.n_clusters} clusters have rows. "
                "X may have too few distinct ones; use fewer clusters.",
                ConvergenceWarning,
            )
        steps = {"n_iter_": len(found.shifts), "converged_": found.converged}
        self._finish(schema, X, data, found, totals, steps | {"history_": np.array(found.shifts)})
        return self

    def _cluster(self, data: Data, usual_starts: int) -> Clustering:
        k, n_init = self.n_clusters, self.n_init
        require(is_count(k), "n_clusters", "a count from 1", k)
        require(n_init == "auto" or is_count(n_init), "n_init", "'auto' or a count", n_init)
        require(is_count(self.max_iter), "max_iter", "a count from 1", self.max_iter)
        require(is_number(self.tol, least=0), "tol", "at least 0", self.tol)
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        require_rows(data, k, "n_clusters")
        require_memory(
            100 * k * data.n_columns + 48 * data.n_rows * isinstance(data.parts, Whole),
            f"Finding {k:,} centres of {data.n_columns:,} columns",
            "Use fewer clusters or columns, or partial_fit.",
        )
        rng, summary = as_generator(self.random_state), summarize(data)
        if not summary.is_finite():
            raise BrokenRows
        tolerance = self.tol * float(summary.variances().mean())
        if not isinstance(self.init, str):
            given = as_floats(self.init, "init")
            valid = given.shape == (k, data.n_columns) and bool(np.isfinite(given).all())
            require(valid, "init", f"finite, with shape {k, data.n_columns}", self.init)
            return lloyd(data, given - data.origin, self.max_iter, tolerance, "KMeans")
        check_choice("init", self.init, ("k-means++", "random"))
        in_memory = data.is_sparse and isinstance(data.parts, Whole)
        narrow, kept = (in_memory and without_empty_columns(data.matrix)) or (None, np.arange(0))
        if narrow is None or len(kept) < 2:
            return self._best_start(data, rng, tolerance, usual_starts)
        found = self._best_start(replace(data, matrix=narrow), rng, tolerance, usual_starts)
        centres = np.zeros((k, data.n_columns))
        centres[:, kept[1:] - 1] = found.centres
        return replace(found, centres=centres)

    def _best_start(
        self, data: Data, rng: "np.random.Generator", tolerance: float, usual_starts: int
    ) -> Clustering:
        k, n_init = self.n_clusters, self.n_init
        is_random = self.init == "random"
        starts = (
            random_rows(data, k, rng) if is_random else plus_plus(data, k, rng, tolerance)
            for _ in range(
                (10 if is_random else usual_starts) if isinstance(n_init, str) else n_init
            )
        )
        runs = (lloyd(data, start, self.max_iter, tolerance, "KMeans") for start in starts)
        return min(runs, key=lambda run: run.inertia)

    def _finish(
        self,
        schema: Schema,
        X: Any,
        data: Data,
        found: Clustering,
        totals: Floats,
        results: dict[str, Any],
    ) -> None:
        origin, labels = data.origin, found.labels
        results |= {"_origin_": origin, "_centres_": found.centres, "_totals_": totals}
        results |= {"inertia_": found.inertia, "objective_": found.inertia, "labels_": labels}
        self._keep(schema, results | {"cluster_centers_": found.centres + origin})
        if labels is None:
            self.__dict__["labels_"] = lazy_output(self, "_label_any", X, {})
        elif data.matrix.rows is not None:
            self.__dict__["labels_"] = self._label_any(X)

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels would take all of X along."""
        return self.__dict__ | ({"labels_": None} if is_dask(self.__dict__.get("labels_")) else {})

    def _label_any(self, X: Any) -> Array:
        """Rows without weight get a label too, whatever they hold."""
        data, centres = self._placed(self._new_data(X))
        return Assignment(data, strict=False).update(centres)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Move each centre to the mean of all the rows that it has been nearest to, in any batch.

        The first batch is clustered as by `fit`, by default from five starts. `labels_` and
        `inertia_` are the latest batch's.
        """
        if not self.__sklearn_is_fitted__():
            return self._fit(X, sample_weight, 5)
        schema, (data, centres) = (
            self._result("_schema_"),
            self._placed(self._data_to_score(X, sample_weight)),
        )
        with naming_broken_rows(schema, data):
            clusters = data.parts.map(Clusters)
            _, added, sums = clusters.reduce(partial(Clusters.follow, centres=centres), each(add))
            totals = self._result("_totals_") + added
            centres = (
                centres + (sums - added[:, None] * centres) / np.where(totals, totals, 1)[:, None]
            )
            found = finished(clusters, centres, [], False)
        self._finish(schema, X, data, found, totals, {"n_iter_": self._result("n_iter_") + 1})
        return self

    def _placed(self, data: Data) -> tuple[Data, Floats]:
        """New data, and the centres, about the origin that the fit used."""
        origin, centres, own = (
            self._result(f"{name}_") for name in ("_origin", "cluster_centers", "_centres")
        )
        if data.matrix.is_sparse:
            return data.about(None, expand=False), as_floats(centres, "cluster_centers_")
        # Adding the origin and taking it off again could tip a row on a boundary.
        placed = own if np.array_equal(own + origin, centres) else centres - origin
        return data.about(np.append(0, origin), expand=False), placed

    @lazily
    def predict(self, X: Any) -> Array:
        """The nearest centre of each row."""
        schema, table = self._result("_schema_"), as_table(X)
        # |x|^2 is the same for every centre, so a sparse row may hold a column twice.
        matrix = schema.matrix(table, schema.locate(table, "KMeans"), False, None)
        data, centres = self._placed(Data(matrix))
        with naming_broken_rows(schema, data):
            return Assignment(data).update(centres)

    @lazily
    def transform(self, X: Any) -> Floats:
        """The distance from each row to each centre."""
        data, centres = self._placed(self._new_data(X))
        with naming_broken_rows(self._result("_schema_"), data):
            squares = Assignment(data).squared_distances(centres, BY_ROW)
        return np.sqrt(squares, out=squares)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances to the nearest centres."""
        data, centres = self._placed(self._data_to_score(X, sample_weight))
        with naming_broken_rows(self._result("_schema_"), data):
            return -data.parts.reduce(partial(_inertia, centres))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, then `labels_`."""
        return self.fit(X, y, sample_weight)._result("labels_")

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Floats:
        """`fit`, then `transform`."""
        return self.fit(X, y, sample_weight).transform(X)


def _inertia(centres: Floats, data: Data) -> float:
    assignment = Assignment(data)
    assignment.update(centres)
    return assignment.inertia(centres)
