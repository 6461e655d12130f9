"""A fitted formula, and a frame as it sees it. It is plain data, and needs no parser."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastglm.core.checks import as_floats, is_missing
from fastglm.core.errors import InputError, ParameterError, shown
from fastglm.core.types import Array, ColumnKey, Floats, Indices, Mask
from fastglm.design._codes import tally_codes
from fastglm.design.expressions import Node, Source, columns_in, evaluate
from fastglm.design.factors import Factor
from fastglm.design.missing import incomplete_rows
from fastglm.design.tables import Coded, ColumnKind, Table, code_values


class Output(NamedTuple):
    """A column that the formula makes, from expressions that it names by their text."""

    name: str
    # It is the product of these: each is an expression, and one of its columns or levels.
    numbers: list[tuple[str, int]]
    # Or else it is the factor whose levels are the combinations of these.
    cells: list[str]


@dataclass
class Formula:
    nodes: dict[str, Node]
    response: Node | None
    intercept: bool
    missing: str
    # The expressions that stand for "offset", "exposure" and "weights".
    role_nodes: dict[str, Node]
    # What takes the place of missing numbers in the columns of X.
    means: dict[str, float] = field(default_factory=dict)
    factors: dict[str, Factor] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)

    @property
    def roles(self) -> dict[str, int]:
        """The positions of the roles, which follow the outputs."""
        return {role: at for at, role in enumerate(self.role_nodes, start=len(self.outputs))}

    def incomplete_rows(self, raw: Table, roles: Iterable[str]) -> Mask:
        source = Source(raw, {})
        nodes = [*self.nodes.values(), *(self.role_nodes[r] for r in roles if r in self.role_nodes)]
        used = sorted({column for node in nodes for column in columns_in(node)})
        numeric = [source.position(name) for name, is_factor in used if not is_factor]
        factors = [source.position(name) for name, is_factor in used if is_factor]
        return incomplete_rows(raw, numeric, factors)

    def read_response(self, X: Any, raw: Table, y: Any) -> Any:
        """`y` if it is given, else the left side."""
        node, source = self.response, Source(raw, {})
        if node is None:
            return y
        lone = node[1] if node[0] == "factor" else node
        if y is not None and lone[0] != "column":
            raise ParameterError(
                "y was passed, but the formula computes its own on the left of '~'. Use one."
            )
        if y is not None:
            return y
        if lone[0] == "column":
            assert raw.keys is not None
            return X[raw.keys[source.position(lone[1])]]  # with any order that its type declares
        values = evaluate(lone, source)
        if isinstance(values, Coded):
            raise ParameterError("The left side of a formula cannot make a factor. Add it to X.")
        return values.T


class FormulaTable:
    """The outputs and then the roles, each computed when it is asked for."""

    def __init__(
        self, formula: Formula, raw: Table, average: bool = False, weights: Floats | None = None
    ) -> None:
        self.formula, self.raw, self.average = formula, raw, average
        self.source, self.n_rows = Source(raw, formula.means), raw.n_rows
        # Rows without weight may hold any level.
        self.weights = weights
        self.values: dict[str, Any] = {}
        self._level_numbers: dict[str, Indices] = {}

    @property
    def keys(self) -> Sequence[ColumnKey] | None:
        outputs = [output.name for output in self.formula.outputs]
        return outputs + [f"({role})" for role in self.formula.role_nodes]

    @property
    def n_columns(self) -> int:
        return len(self.formula.outputs) + len(self.formula.role_nodes)

    def value(self, text: str) -> Any:
        """An expression's codes, or its (columns, rows) of numbers."""
        if text not in self.values:
            values = evaluate(self.formula.nodes[text], self.source)
            if not isinstance(values, Coded):
                values = np.asarray(values)
                if self.formula.nodes[text][0] == "own":
                    values = values.T
                if values.shape[-1:] != (self.n_rows,) or values.ndim > 2:
                    raise InputError(f"The formula's {text} does not give a value for each row.")
                is_text = values.dtype.kind in "OUT" and values.ndim == 1
                values = code_values(values) if is_text else np.atleast_2d(values)
            self.values[text] = values
        return self.values[text]

    def doubtful_columns(self) -> range:
        return range(self.n_columns)

    def kind(self, column: int) -> ColumnKind:
        outputs = self.formula.outputs
        return "category" if column < len(outputs) and outputs[column].cells else "number"

    def numbers(self, column: int) -> Array:
        outputs = self.formula.outputs
        if column >= len(outputs):
            role, node = list(self.formula.role_nodes.items())[column - len(outputs)]
            values = as_floats(evaluate(node, Source(self.raw, {})), role)
            return np.broadcast_to(values, self.n_rows)
        first, *others = (self._part(*part) for part in outputs[column].numbers)
        for other in others:
            with np.errstate(all="ignore"):
                first = first * other
        return first

    def _part(self, text: str, number: int) -> Floats:
        factor = self.formula.factors.get(text)
        if factor is None:
            return as_floats(self.value(text)[number], text)
        spare = len(factor.levels)
        if text not in self._level_numbers:
            unseen, missing = spare if self.average else None, self.formula.missing
            codes, lowest, numbers = factor.match(
                self.value(text), shown(text), 0, unseen, self.weights, missing, spare
            )
            self._level_numbers[text] = numbers[codes.astype(np.intp) - lowest]
        # A level without a slope of its own takes the mean of the others.
        indicator = np.append(np.arange(spare) == number, factor.shares[number])
        return indicator[self._level_numbers[text]]

    def coded(self, column: int) -> Coded:
        texts = self.formula.outputs[column].cells
        if len(texts) == 1:
            return self.value(texts[0])
        parts = [(self.value(text), self.formula.factors[text]) for text in texts]
        return _crossed(parts, self.formula.missing == "impute")

    def block(self, columns: Sequence[int]) -> Any:
        return [self.numbers(column) for column in columns]


def _crossed(parts: list[tuple[Coded, Factor]], keep_missing: bool) -> Coded:
    """The combinations that occur, as tuples, with the first factor's levels changing fastest."""
    cells: list[tuple[Any, ...]] = [()]
    codes = np.zeros(len(parts[0][0].codes), dtype=np.intp)
    for coded, factor in parts:
        # Values that training did not have are numbered after its levels.
        places = tally_codes(coded.codes, coded.lowest, coded.n_places, None).nonzero()[0]
        number_of = {level: number for number, level in enumerate(factor.levels)}
        numbers = np.zeros(coded.n_places, dtype=np.intp)
        numbers[places] = [
            number_of.setdefault(None if is_missing(value) else value, len(number_of))
            for value in coded.values_at(places)
        ]
        joint = code_values(
            numbers[coded.codes.astype(np.intp) - coded.lowest] * len(cells) + codes
        )
        steps, levels = joint.codes - joint.lowest, list(number_of)
        seen = np.bincount(steps, minlength=joint.n_places) > 0
        pairs = [divmod(number, len(cells)) for number in joint.values_at(np.flatnonzero(seen))]
        cells = [(*cells[earlier], levels[level]) for level, earlier in pairs]
        codes = (seen.cumsum() - 1)[steps]
    values = [cell if keep_missing or None not in cell else None for cell in cells]
    return Coded(codes, 0, len(cells), lambda at: [values[i] for i in at], ordered=True)
