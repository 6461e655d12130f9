"""Naive Bayes, with a likelihood for each column."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from operator import add
from typing import Any, Self

import numpy as np

from fastglm.backends.lazy import lazily
from fastglm.backends.parts import each
from fastglm.core.checks import (
    as_array,
    check_choice,
    is_number,
    is_sparse,
    only,
    present_rows,
    require,
)
from fastglm.core.errors import InputError, listing
from fastglm.core.labels import encode_labels, holds_text
from fastglm.core.types import Array, ColumnKey, Floats
from fastglm.design.schema import Schema, find_column, listed_factors
from fastglm.design.tables import ArrayTable, Table, refuse_dates
from fastglm.generative._scores import SCORES
from fastglm.generative.classifier import BayesClassifier, as_priors, read_classes
from fastglm.generative.data import BrokenRows, Input, read_input
from fastglm.generative.likelihoods import (
    TOO_LARGE,
    Bernoulli,
    Block,
    Categorical,
    Gaussian,
    Multinomial,
    Rows,
    Smoothing,
)
from fastglm.generative.scores import Scores, log_of

LIKELIHOODS = ("auto", "gaussian", "bernoulli", "multinomial", "categorical")


def smoothed(blocks: list[Block], priors: Floats, smoothing: Smoothing) -> dict[str, Any]:
    """The attributes that follow from the blocks' sums."""
    scores, names = Scores(log_of(priors), []), np.empty(blocks[0].schema.n_inputs, object)
    results = {"_blocks_": blocks, "_smoothing_": smoothing, "_scores_": scores}
    for block in blocks:
        intercepts, part, attributes = block.scores(smoothing)
        scores.intercepts += intercepts
        scores.parts.append(part)
        results |= attributes
        names[block.schema.numeric if len(blocks) > 1 else slice(None)] = block.name
    return results | {"likelihoods_": names}


@dataclass(eq=False, repr=False)
class NaiveBayes(BayesClassifier):
    """Columns are independent given the class. A missing value or unseen level is left out.

    likelihood : "auto", "gaussian", "bernoulli", "multinomial" or "categorical"
        One for all columns, a list with one for each, or a mapping from some columns to theirs.
        "auto" is multinomial for a sparse X, categorical for text, booleans and categories, and
        else Gaussian. The multinomial columns together are one vector of counts.
    alpha : float
        Added to every count.
    var_smoothing : float
        This share of a column's variance is added to its variance in each class.
    binarize : float
        A Bernoulli column is on above this.
    priors : array, optional
        By default, the classes' shares of the weight.
    categorical : list of columns, optional
        A short way to call these columns categorical.
    """

    likelihood: str | Sequence[str] | Mapping[ColumnKey, str] = "auto"
    _: KW_ONLY
    alpha: float = 1.0
    var_smoothing: float = 1e-9
    binarize: float = 0.0
    priors: Any = None
    categorical: Sequence[ColumnKey] | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A weight of k counts as k copies of a row."""
        return self._learn(X, y, sample_weight, None, {})

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch; the result is that of one fit on all. The first needs all the `classes`."""
        known = self.__dict__.get("classes_")
        if classes is not None:
            given = encode_labels(as_array(classes, "classes").ravel())[0]
            if known is not None and given.tolist() != known.tolist():
                raise InputError(f"classes is {listing(given)}, but was {listing(known)}.")
            known = given
        if known is None:
            raise InputError("The first call of partial_fit needs classes=, with every label.")
        return self._learn(X, y, sample_weight, known, self.__dict__)

    def _learn(
        self, X: Any, y: Any, sample_weight: Any, known: Array | None, earlier: dict[str, Any]
    ) -> Self:
        for name in ("alpha", "var_smoothing"):
            require(is_number(getattr(self, name), 0), name, "at least 0", getattr(self, name))
        require(is_number(self.binarize), "binarize", "a number", self.binarize)
        table, inputs = read_input(X, sample_weight, y)
        if "_blocks_" in earlier:
            schema, blocks = earlier["_schema_"], earlier["_blocks_"]
        else:
            keys = None if table.keys is None else list(table.keys)
            schema = Schema(table.n_columns, keys, range(table.n_columns), [], {})
            blocks = self._new_blocks(table, schema, is_sparse(getattr(table, "csr", None)))
        moved, (classes, inputs) = schema.locate(table, "NaiveBayes"), read_classes(inputs, known)
        blanks, k = [block.blank(table, moved, inputs) for block in blocks], len(classes)

        def observe(part: Input) -> tuple[Any, ...]:
            rows, weights = Rows(part.table, moved, part.weights), part.weights
            totals = np.bincount(part.y, only(weights, present_rows(weights)), k)
            return totals, *(blank.observed(rows, part.y, k) for blank in blanks)

        with np.errstate(over="ignore", invalid="ignore"):
            totals, *seen = inputs.reduce(observe, each(add, *(type(b).joined for b in blanks)))
            pairs = zip(seen, blocks, strict=True)
            blocks = [new.joined(old) for new, old in pairs] if "_blocks_" in earlier else seen
        totals = totals + earlier.get("class_count_", 0.0)
        priors = as_priors(self.priors, totals)
        results = {"classes_": classes, "class_count_": totals, "class_prior_": priors}
        # With no smoothing at all, a row could be impossible in every class.
        smoothing = Smoothing(max(self.alpha, 1e-10), self.var_smoothing)
        self._keep(schema, results | smoothed(blocks, priors, smoothing))
        return self

    def _new_blocks(self, table: Table, schema: Schema, sparse: bool) -> list[Block]:
        wishes = self._wishes(table)
        columns: dict[str, Any] = {}
        may_hold_text = isinstance(table, ArrayTable) and table.array.dtype.kind in "OUST"
        if isinstance(wishes, str) and table.keys is None and not may_hold_text:
            usual = "multinomial" if sparse else "gaussian"
            columns[usual if wishes == "auto" else wishes] = schema.numeric
        else:
            for at in schema.numeric:
                wish = wishes if isinstance(wishes, str) else wishes.get(at, "auto")
                kind = table.kind(at)
                if isinstance(table, ArrayTable) and holds_text(table.array[:, at]):
                    kind = "text"
                if kind == "date" and wish != "categorical":
                    refuse_dates(schema.label(at))
                usual = (
                    "categorical" if kind != "number" else "multinomial" if sparse else "gaussian"
                )
                columns.setdefault(usual if wish == "auto" else wish, []).append(at)
        is_declared = wishes == "categorical" or (
            not isinstance(wishes, str) and "categorical" in wishes.values()
        )
        make: dict[str, Callable[[Schema], Block]] = {
            "gaussian": Gaussian,
            "multinomial": Multinomial,
            "bernoulli": lambda own: Bernoulli(own, float(self.binarize)),
            "categorical": lambda own: Categorical(own, is_declared),
        }
        return [make[name](replace(schema, numeric=own)) for name, own in columns.items()]

    def _wishes(self, table: Table) -> str | dict[int, str]:
        """One likelihood for all columns, or those of some by position."""
        given, listed = self.likelihood, listed_factors(table, self.categorical, {})
        if isinstance(given, str):
            check_choice("likelihood", given, LIKELIHOODS)
            if not listed:
                return given
            given = [given] * table.n_columns
        if isinstance(given, Mapping):
            wishes = {find_column(table, key, "likelihood"): name for key, name in given.items()}
        else:
            valid = np.iterable(given) and len(list(given)) == table.n_columns
            require(valid, "likelihood", f"a name, a mapping or {table.n_columns} names", given)
            wishes = dict(enumerate(given))
        for name in wishes.values():
            check_choice("likelihood", name, LIKELIHOODS)
        return wishes | dict.fromkeys(listed, "categorical")

    def _evaluate(self, table: Table, output: int, weights: Floats | None = None) -> Floats:
        rows = Rows(table, self._result("_schema_").locate(table, "NaiveBayes"), weights)
        blocks = self._result("_blocks_")
        data = [block.read(rows) for block in blocks]
        try:
            out, least = self._result("_scores_").evaluate(data, output)
            if min(least) >= 0:
                return out
        except BrokenRows:
            pass
        for block, own in zip(blocks, data, strict=True):
            block.refuse_bad_values(own)
        raise InputError(TOO_LARGE)

    @lazily
    def predict_joint_log_proba(self, X: Any) -> Floats:
        """log P(x, class), without the multinomial coefficient."""
        return self._output(X, SCORES)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.positive_only = self.likelihood == "multinomial"
        tags.classifier_tags.poor_score = self.likelihood not in ("auto", "gaussian")
        return tags
