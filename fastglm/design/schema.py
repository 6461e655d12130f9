"""What each column of X is to a model. It is fixed at fit and applied to every later X."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from numbers import Integral
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastglm.core.errors import InputError, ParameterError, listing, shown
from fastglm.core.types import ColumnKey, Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.design._tile import first_non_finite
from fastglm.design.factors import (
    MISSING_OPTIONS,
    Factor,
    Lookup,
    learn_factor,
    level_label,
    set_bases,
)
from fastglm.design.missing import Fills, tally_known
from fastglm.design.tables import Table, refuse_dates

Positions = Sequence[int]


def find_column(table: Table, key: Any, parameter: str) -> int:
    """The position of a column named in a parameter: by label in a frame, else by number."""
    if not isinstance(key, str | Integral) or isinstance(key, bool):
        raise ParameterError(
            f"{parameter} takes names or numbers of columns of X, not {type(key).__name__}. "
            "Arrays of weights and offsets go to fit."
        )
    if table.keys is not None and key in table.keys:
        return table.keys.index(key)
    if not isinstance(key, str) and -table.n_columns <= int(key) < table.n_columns:
        return int(key) % table.n_columns
    known = f"numbered 0 to {table.n_columns - 1}" if table.keys is None else listing(table.keys)
    raise InputError(f"{parameter} names the column {shown(key)}, but those of X are {known}.")


class Term(NamedTuple):
    """Columns that stand or fall together: those of a column of X, or of a formula's term."""

    key: ColumnKey
    columns: list[int]
    variables: list[ColumnKey]


@dataclass(slots=True)
class Schema:
    """Positions count the columns of the training X.

    The matrix's columns are the ones, the numeric columns, any indicators of missing numbers, and
    then every level of each factor.
    """

    n_inputs: int
    keys: list[ColumnKey] | None
    numeric: Positions
    factors: list[Factor]
    # Columns that serve as "offset", "exposure" or "weights", and so are not features.
    roles: dict[str, int]
    # The relative rounding error of the coarsest numeric column.
    rounding: float = 0.0
    # The model's `missing` parameter, if it has one.
    missing: str | None = None
    fills: Fills | None = None
    # From a formula: its terms, with positions as their columns, and the positions of the numeric
    # columns that an unpenalised fit leaves out.
    terms: list[Term] | None = None
    held: Positions = ()

    def label(self, position: int) -> str:
        return shown(self.key(position))

    def key(self, position: int) -> ColumnKey:
        return position if self.keys is None else self.keys[position]

    @property
    def flagged(self) -> Positions:
        """Which of the numeric columns have an indicator."""
        return () if self.fills is None else self.fills.flagged

    @property
    def is_numeric(self) -> bool:
        """Whether every fit's columns are just the numeric ones, in order."""
        return not (self.factors or self.held or (self.fills and self.fills.flagged))

    @property
    def n_dense(self) -> int:
        return 1 + len(self.numeric) + len(self.flagged)

    @property
    def n_columns(self) -> int:
        return self.n_dense + sum(len(factor.levels) for factor in self.factors)

    def level_columns(self) -> list[range]:
        """The matrix columns of each factor."""
        spans, first = [], self.n_dense
        for factor in self.factors:
            spans.append(range(first, first + len(factor.levels)))
            first += len(factor.levels)
        return spans

    def columns(self, intercept: bool, drop_base: bool) -> Indices:
        """The matrix columns that a fit uses, in the order of the user's columns."""
        if self.is_numeric:
            return np.arange(0 if intercept else 1, 1 + len(self.numeric))
        positions, used = self._positions(), np.ones(self.n_columns, bool)
        used[0] = intercept
        if drop_base:
            if self.held:
                used[np.isin(positions, self.held)] = False
            for number, span in enumerate(self.level_columns()):
                # Without an intercept the first factor takes its place, as in R.
                if intercept or number > 0 or self.terms is not None:
                    used[span.start : span.stop][self.factors[number].bases] = False
        order = positions.argsort(kind="stable")
        return order[used[order]]

    def _positions(self) -> Indices:
        """Where in X each matrix column comes from; -1 for the ones."""
        others = [self.numeric[number] for number in self.flagged]
        for factor in self.factors:
            others += [factor.position] * len(factor.levels)
        return np.array([-1, *self.numeric, *others], np.intp)

    def term_columns(self) -> list[Term]:
        """The terms in order, with their matrix columns."""
        parts: dict[int, list[int]] = {}
        for j, position in enumerate(self._positions()[1:].tolist(), start=1):
            parts.setdefault(position, []).append(j)
        terms = self.terms
        if terms is None:
            terms = [Term(self.key(at), [at], [self.key(at)]) for at in sorted(parts)]
        return [
            Term(key, [j for at in positions for j in parts[at]], variables)
            for key, positions, variables in terms
        ]

    def names(self, columns: Indices) -> list[str]:
        """The names of matrix columns other than the ones."""
        if not len(columns):
            return []
        if self.keys is None and self.is_numeric and not self.roles:
            return [f"x{j}" for j in (columns - 1).tolist()]

        def name(position: int) -> str:
            return f"x{position}" if self.keys is None else str(self.keys[position])

        levels = [level_label(name(self.numeric[number]), None) for number in self.flagged]
        levels += [
            label for factor in self.factors for label in factor.labels(name(factor.position))
        ]
        count = len(self.numeric)
        return [
            name(self.numeric[j - 1]) if j <= count else levels[j - 1 - count]
            for j in columns.tolist()
        ]

    def locate(self, table: Table, model: str, roles: Iterable[str] = ()) -> dict[int, int] | None:
        """Where a new table keeps the features and these roles; None if they have not moved."""
        if self.keys is None or table.keys is None:
            if table.n_columns != self.n_inputs:
                raise InputError(
                    f"X has {table.n_columns} features, but {model} is expecting "
                    f"{self.n_inputs} features as input."
                )
            return None
        if table.keys == self.keys:
            return None
        found = {key: position for position, key in enumerate(table.keys)}
        needed = [*self.numeric, *(factor.position for factor in self.factors)]
        needed += [self.roles[role] for role in roles if role in self.roles]
        if missing := [self.keys[at] for at in needed if self.keys[at] not in found]:
            raise InputError(
                f"X lacks the column {listing(missing)}, which {model} was fitted with. "
                f"It has {listing(table.keys)}."
            )
        return {position: found[self.keys[position]] for position in needed}

    def roles_in(self, moved: dict[int, int] | None) -> dict[str, int]:
        if moved is None:
            return self.roles
        return {role: moved[at] for role, at in self.roles.items() if at in moved}

    def matrix(
        self,
        table: Table,
        moved: dict[int, int] | None,
        average: bool,
        weights: Floats | None,
        for_fit: bool = False,
    ) -> Matrix:
        """A new table's matrix. With `average`, each factor gets a last column for new levels.

        So it does where values are imputed, unless the matrix is for a fit.
        """
        block = table.block(self.numeric if moved is None else [moved[at] for at in self.numeric])
        if self.fills is not None:
            block = self.fills.apply(block)
        if not self.factors:
            return _assemble(table.n_rows, block, [], 0, for_fit)
        lookups, first = [], 0
        n_levels = self.n_columns - self.n_dense
        imputes = self.missing == "impute" and not for_fit
        for number, factor in enumerate(self.factors):
            coded = table.coded(factor.position if moved is None else moved[factor.position])
            name, spare = self.label(factor.position), n_levels + number
            unseen, gap = spare if average else None, spare if imputes else None
            lookups.append(factor.match(coded, name, first, unseen, weights, self.missing, gap))
            first += len(factor.levels)
        n_indexed = n_levels + (average or imputes) * len(self.factors)
        return _assemble(table.n_rows, block, lookups, n_indexed, for_fit)

    def mean_effects(self, coef: Floats) -> Floats:
        """Each factor's coefficients, averaged over the training rows."""
        spans = zip(self.factors, self.level_columns(), strict=True)
        return np.array([factor.shares @ coef[span.start : span.stop] for factor, span in spans])

    def check_finite(self, matrix: Matrix) -> None:
        """Name the first NaN or infinity. The kernels notice one for free; this finds it."""
        found = first_non_finite(matrix)
        if found is not None:
            row, column, value = found
            raise InputError(
                f"X contains {'NaN' if np.isnan(value) else 'infinity'} in column "
                f"{self.label(self.numeric[column - 1])}, row "
                f"{row if matrix.rows is None else matrix.rows[row]}. "
                "Drop that row or fill in the value."
                + MISSING_OPTIONS
                * bool(self.missing == "error" and np.isnan(value))
            )

    def refuse_non_finite(self, matrix: Matrix) -> NoReturn:
        """Explain a fit whose sums were not finite."""
        self.check_finite(matrix)
        refuse_overflow()


def refuse_overflow() -> NoReturn:
    raise InputError(
        "X, y or the offset has values so large that float64 overflows. Rescale them."
    ) from None


def learn_schema(
    table: Table,
    roles: dict[str, int],
    categorical: Any,
    weights: Floats | None,
    streaming: bool = False,
    missing: str | None = None,
    base_levels: Any = None,
    fill: bool = True,
) -> tuple[Schema, Matrix]:
    """Decide what each training column is, and build the matrix.

    With `streaming`, factors keep the declared levels that these rows lack. Without `fill`, numbers
    are not imputed, since that was done before a formula's transforms.
    """
    numeric: Positions = range(table.n_columns)
    factors: list[Factor] = []
    lookups: list[Lookup] = []
    keys = None if table.keys is None else list(table.keys)
    schema = Schema(table.n_columns, keys, numeric, factors, roles, 0.0, missing)
    n_levels = 0
    if keys is not None or roles or categorical is not None:
        listed = listed_factors(table, categorical, roles)
        others = set(roles.values())
        for position in sorted({*listed, *table.doubtful_columns()} - others):
            kind = "category" if position in listed else table.kind(position)
            if kind == "number":
                continue
            others.add(position)
            name = schema.label(position)
            if kind == "date":
                refuse_dates(name)
            coded, may_be_id = table.coded(position), kind == "text"
            factor, lookup = learn_factor(
                coded, position, name, n_levels, weights, may_be_id, streaming, missing
            )
            factors.append(factor)
            lookups.append(lookup)
            n_levels += len(factor.levels)
        numeric = schema.numeric = positions_without(others, table.n_columns)
    if base_levels is not None:
        set_bases({schema.key(factor.position): factor for factor in factors}, base_levels)
    block = table.block(numeric)
    kinds = [part.dtype.char for part in block] if type(block) is list else block.dtype.char
    schema.rounding = 2.0**-24 if "f" in kinds else 2.0**-53
    if missing == "impute" and fill:
        schema.fills = Fills.of(tally_known(block, weights))
        block = schema.fills.apply(block)
    return schema, _assemble(table.n_rows, block, lookups * (table.n_rows > 0), n_levels, True)


def positions_without(others: set[int], count: int) -> Positions:
    """A range where that will do, since a range compares at once."""
    if not others or min(others) == count - len(others):
        return range(count - len(others))
    return list(filterfalse(others.__contains__, range(count)))


def listed_factors(table: Table, categorical: Any, roles: dict[str, int]) -> set[int]:
    if categorical is None:
        return set()
    several = isinstance(categorical, Iterable) and not isinstance(categorical, str)
    keys = categorical if several else [categorical]
    listed = {find_column(table, key, "categorical") for key in keys}
    for role, position in roles.items():
        if position in listed:
            raise ParameterError(f"The {role} column cannot also be listed in categorical.")
    return listed


def _assemble(
    n_rows: int, block: Any, lookups: list[Lookup], n_indexed: int, for_fit: bool
) -> Matrix:
    if type(block) is np.ndarray or type(block) is list:
        return Matrix(n_rows, block, lookups, None, n_indexed)
    from fastglm.design.sparse import canonical_matrix, compressed_matrix

    # Squares of a row's values need each column once; products with it do not.
    return canonical_matrix(block) if for_fit else compressed_matrix(block, read_once=True)
