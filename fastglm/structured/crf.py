"""The linear-chain conditional random field."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np

from fastglm.backends.parts import Block, is_dask
from fastglm.core.checks import is_count, require
from fastglm.core.errors import ConvergenceWarning, InputError, ParameterError, listing, warn
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats
from fastglm.structured.batch import Batch
from fastglm.structured.parameters import CRFParameters
from fastglm.structured.posing import Poser, labelled_parts
from fastglm.structured.tagger import Tagger
from fastglm.structured.tags import Weighed, encode, flat_labels
from fastglm.structured.training import train

Key = TypeVar("Key")


@dataclass(eq=False, repr=False, kw_only=True)
class CRF(Poser):
    """A linear-chain CRF: P(y | x) is proportional to exp(sum over i of g_i(y[i - 1], y[i])).

    X is a list of sequences. Their tokens are strings, CRFsuite's feature dicts or lists, or rows
    of numbers; rows may also come stacked in one array, with `lengths`. y has a list of labels for
    each sequence, in which None is an unknown label.
    """

    __doc__ = f"{__doc__}{CRFParameters.__doc__}"
    _estimator_type = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        X_dev: Any = None,
        y_dev: Any = None,
        *,
        sample_weight: Any = None,
        lengths: Any = None,
        lengths_dev: Any = None,
    ) -> Self:
        """`sample_weight` has a weight for each sequence. X_dev's loss goes in `dev_history_`.

        X may be a Dask bag of (sequence, labels) or (sequence, labels, weight), without y.
        """
        rule = self._check_parameters()
        if (X_dev is None) != (y_dev is None) and not is_dask(X_dev):
            raise InputError("Pass both X_dev and y_dev, or neither.")
        if rule and is_dask(X):
            raise ParameterError(
                "Stochastic training takes its sequences in turn, so it cannot share them out "
                "with Dask. Use algorithm='lbfgs'."
            )
        dev = None if X_dev is None else labelled_parts(X_dev, y_dev, None, lengths_dev)
        training, problem, held_out = self._pose(
            labelled_parts(X, y, sample_weight, lengths), dev, rule
        )
        plan = self._plan(rule, training.n_tokens, training.total_weight)
        start = training.start_from(self.__dict__.get("_tagger") if self.warm_start else None)
        outcome = train(problem, plan, start, held_out)
        if not (outcome.converged or rule or self.max_iterations):
            warn(
                f"The CRF stopped after {len(outcome.history):,} steps without converging. "
                "Raise c2, or bring the features' values to one scale.",
                ConvergenceWarning,
            )
        tagger = training.tagger(outcome.x)
        self._replace_results(
            {
                "_tagger": tagger,
                "classes_": list(tagger.reader.labels),
                "n_features_in_": tagger.reader.n_attributes,
                "n_iter_": len(outcome.history),
                "converged_": outcome.converged,
                "objective_": outcome.objective,
                "history_": np.array(outcome.history),
                "dev_history_": np.array(outcome.held_out_history),
            }
        )
        return self

    @property
    def _fitted(self) -> Tagger:
        if "_tagger" not in self.__dict__:
            raise self._not_fitted()
        return self.__dict__["_tagger"]

    def _read(
        self, X: Any, lengths: Any, labels: Any, name: str = "forced"
    ) -> tuple[Batch, Array | None]:
        reader = self._fitted.reader
        batch = reader.batch(X, lengths)
        if labels is None and name == "forced":
            return batch, None
        return batch, encode(flat_labels(labels, batch, name), reader.labels, batch, name, True)

    def _lazy(self, method: str, X: Any, lengths: Any, forced: Any, **keywords: Any) -> Any:
        from fastglm.structured.bags import lazy_bag

        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()
        return lazy_bag(self, method, X, lengths, forced, **keywords)

    def _labels_of(self, codes: Array) -> list[Any]:
        return list(map(self._fitted.reader.labels.__getitem__, codes.tolist()))

    def predict(self, X: Any, *, lengths: Any = None, forced: Any = None) -> Any:
        """The most probable labels: a list for each sequence, or a vector if X is stacked.

        `forced` is shaped like y. Its labels are kept, and its Nones are filled in.
        """
        if is_dask(X):
            return self._lazy("predict", X, lengths, forced)
        batch, given = self._read(X, lengths, forced)
        codes = self._fitted.best_labels(batch, given)
        if batch.stacked:
            return np.array(self._fitted.reader.labels)[codes]
        return _by_sequence(self._labels_of(codes), batch)

    def predict_single(self, xseq: Any, *, forced: Any = None) -> list[Any]:
        """The labels of one sequence."""
        if forced is None and (labels := self._fitted.labels_of_one(xseq)):
            return labels
        return self.predict([xseq], forced=None if forced is None else [forced])[0]

    def predict_proba(self, X: Any, *, lengths: Any = None, forced: Any = None) -> Any:
        """Each token's marginals, in the order of `classes_`: an array for each sequence."""
        if is_dask(X):
            return self._lazy("predict_proba", X, lengths, forced)
        batch, given = self._read(X, lengths, forced)
        return _by_sequence(self._fitted.marginals(batch, given), batch)

    def predict_marginals(self, X: Any, *, lengths: Any = None, forced: Any = None) -> Any:
        """As `predict_proba`, but with a dict from label to probability for each token."""
        if is_dask(X):
            return self._lazy("predict_marginals", X, lengths, forced)
        batch, given = self._read(X, lengths, forced)
        labels = self._fitted.reader.labels
        require_memory(
            batch.n_tokens * (100 + 70 * len(labels)), "A dict for each token", "Use predict_proba."
        )
        rows = self._fitted.marginals(batch, given)
        return _by_sequence([dict(zip(labels, row.tolist(), strict=True)) for row in rows], batch)

    def predict_marginals_single(self, xseq: Any, *, forced: Any = None) -> list[dict[Any, float]]:
        """The marginals of one sequence."""
        return self.predict_marginals([xseq], forced=None if forced is None else [forced])[0]

    def predict_nbest(
        self, X: Any, n: int = 5, *, lengths: Any = None, forced: Any = None
    ) -> list[list[tuple[list[Any], float]]]:
        """For each sequence, up to `n` (labels, probability) pairs, the most probable first."""
        require(is_count(n), "n", "a count from 1", n)
        if is_dask(X):
            return self._lazy("predict_nbest", X, lengths, forced, n=n)
        batch, given = self._read(X, lengths, forced)
        return [
            [(self._labels_of(codes), probability) for codes, probability in paths]
            for paths in self._fitted.best_paths(batch, int(n), given)
        ]

    def log_probability(self, X: Any, y: Any, *, lengths: Any = None) -> Floats:
        """log P(y | x) of each sequence, summed over any None; -inf if y breaks a constraint."""
        batch, codes = self._read(X, lengths, y, "y")
        assert codes is not None
        return self._fitted.log_probabilities(batch, codes)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, lengths: Any = None
    ) -> float:
        """The share of known labels that are predicted."""
        tagger = self._fitted

        def hits(block: Block) -> Floats:
            batch = tagger.reader.batch(block["X"], block["lengths"])
            part = Weighed.of(batch, block["y"], block["sample_weight"])
            data = part.encoded(tagger.reader.labels, strict=False)
            is_right = tagger.best_labels(data.batch, None) == data.codes
            weights = data.by_token()
            return np.array(
                [weights[m].sum() for m in (is_right, data.codes != -1, data.codes >= 0)]
            )

        right, known, among_classes = labelled_parts(X, y, sample_weight, lengths, True).reduce(
            hits
        )
        if not among_classes:
            raise InputError(f"y has none of the classes, {listing(tagger.reader.labels)}.")
        return float(right / known)

    @property
    def attributes_(self) -> list[Any]:
        """The attributes that have a weight; for arrays, the columns."""
        return list(self._fitted.reader.attribute_names())

    @property
    def num_attributes_(self) -> int:
        """The length of `attributes_`."""
        return self._fitted.reader.n_attributes

    @property
    def state_features_(self) -> dict[tuple[Any, Any], float]:
        """The weights that are not 0, by (attribute, label)."""
        tagger = self._fitted
        if tagger.listed_states is None:
            names, features = self.attributes_, tagger.features
            attributes = map(names.__getitem__, features.attributes.tolist())
            keys = zip(attributes, self._labels_of(features.labels), strict=True)
            tagger.listed_states = _nonzero(keys, features.parts(tagger.weights).states)
        return tagger.listed_states

    @property
    def transition_features_(self) -> dict[tuple[Any, Any], float]:
        """The weights that are not 0, by (previous label, label)."""
        features = self._fitted.features
        keys = zip(*map(self._labels_of, np.nonzero(features.transitions)), strict=True)
        return _nonzero(keys, features.parts(self._fitted.weights).transitions)

    @property
    def function_features_(self) -> dict[Any, float]:
        """The weights of your functions' features that are not 0, by name."""
        tagger = self._fitted
        weights = tagger.features.parts(tagger.weights).functions
        return _nonzero(tagger.reader.function_names(), weights)

    @property
    def intercept_(self) -> Floats:
        """A score for each label at every token. Only a model of arrays learns it."""
        features = self._fitted.features
        intercepts = features.parts(self._fitted.weights).intercepts
        return intercepts.copy() if features.has_intercepts else np.zeros(features.n_labels)

    def top_features(
        self, n: int = 20, *, label: Any = None, negative: bool = False
    ) -> list[tuple[Any, Any, float]]:
        """(attribute, label, weight) for the highest weights, or the lowest."""
        require(label is None or label in self._fitted.reader.labels, "label", "in classes_", label)
        weights = self.state_features_.items()
        return _top([(*key, w) for key, w in weights if label in (None, key[1])], n, negative)

    def top_transitions(
        self, n: int = 20, *, negative: bool = False
    ) -> list[tuple[Any, Any, float]]:
        """(previous label, label, weight) for the highest weights, or the lowest."""
        return _top([(*key, w) for key, w in self.transition_features_.items()], n, negative)


def _by_sequence(values: Any, batch: Batch) -> Any:
    if batch.stacked:
        return values
    return [values[start:stop] for start, stop in pairwise(batch.offsets.tolist())]


def _nonzero(keys: Iterable[Key], weights: Floats) -> dict[Key, float]:
    return {key: weight for key, weight in zip(keys, weights.tolist(), strict=True) if weight}


def _top(
    rows: list[tuple[Any, Any, float]], n: int, negative: bool
) -> list[tuple[Any, Any, float]]:
    require(is_count(n, least=0), "n", "a count", n)
    return sorted(rows, key=lambda row: row[2], reverse=not negative)[:n]
