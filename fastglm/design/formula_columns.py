"""From a formula's terms and the training rows to its columns. The coding is R's."""

import math
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from fastglm.backends.parts import Parts, Whole
from fastglm.core.errors import InputError, ParameterError, shown
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix
from fastglm.design.census import Question, Weighed, agree_factors, agree_schema
from fastglm.design.expressions import Node, Source, columns_in, learn
from fastglm.design.factors import Factor, learn_factor, level_label, set_bases
from fastglm.design.formula import Formula, FormulaTable, Output
from fastglm.design.formula_terms import Draft
from fastglm.design.missing import Fills, tally_known
from fastglm.design.schema import Schema, Term, learn_schema
from fastglm.design.tables import Coded, Table


class Coding(NamedTuple):
    terms: list[Term]
    # The numeric outputs of base levels; and for each factor's output, its contrasted parts.
    held: list[int]
    contrasts: dict[int, set[str]]

    def write_into(self, schema: Schema, table: FormulaTable) -> None:
        schema.terms, schema.held = self.terms, self.held
        schema.rounding = _rounding(table.formula, table.raw)
        for factor in schema.factors:
            _mark_bases(factor, table.formula, self.contrasts[factor.position])


def learn_formula(
    draft: Draft,
    raw: Table,
    weights: Floats | None,
    intercept: bool,
    base_levels: Any,
    streaming: bool,
) -> tuple[FormulaTable, Schema, Matrix]:
    table, terms, questions = _learn_expressions(draft, raw, Whole((raw, weights)))
    formula, table.weights = table.formula, weights
    for text, question in questions.items():
        coded, name, may_be_id = table.value(text), question.name, question.text_column is not None
        formula.factors[text] = learn_factor(
            coded, 0, name, 0, weights, may_be_id, streaming, formula.missing
        )[0]
    coding = _add_outputs(table, terms, intercept, base_levels)
    schema, matrix = learn_schema(
        table, formula.roles, None, weights, streaming, formula.missing, fill=False
    )
    coding.write_into(schema, table)
    return table, schema, matrix


def agree_formula(
    draft: Draft, columns: Table, rows: Parts[Weighed], intercept: bool, base_levels: Any
) -> tuple[Formula, Schema]:
    """As `learn_formula` on all the partitions. `columns` is the table without any rows."""
    table, terms, questions = _learn_expressions(draft, columns, rows)
    formula = table.formula
    factors = agree_factors(rows, list(questions.values()), formula.missing)
    formula.factors |= zip(questions, factors, strict=True)
    coding = _add_outputs(table, terms, intercept, base_levels)
    made = rows.map(lambda part: (FormulaTable(formula, part[0], weights=part[1]), part[1]))
    schema = agree_schema(table, made, formula.roles, None, formula.missing, fill=False)
    for factor in schema.factors:
        if len(texts := formula.outputs[factor.position].cells) > 1:
            _order_cells(factor, [formula.factors[text] for text in texts])
    coding.write_into(schema, table)
    return formula, schema


def _order_cells(factor: Factor, parts: list[Factor]) -> None:
    """The first part's levels change fastest."""
    numbers = [{level: at for at, level in enumerate(part.levels)} for part in parts]
    keys = [list(map(dict.__getitem__, numbers, cell))[::-1] for cell in factor.levels]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    factor.levels, factor.shares = [factor.levels[at] for at in order], factor.shares[order]


def _learn_expressions(
    draft: Draft, raw: Table, rows: Parts[Weighed]
) -> tuple[FormulaTable, list[list[str]], dict[str, Question]]:
    """Also returns the terms, and the expressions that are factors, whose levels are still due."""
    formula = replace(draft.formula, nodes=dict(draft.formula.nodes), factors={}, outputs=[])
    terms, questions = list(draft.terms), {}
    if formula.missing == "impute":
        _learn_means(formula, terms, rows)
    table, means = FormulaTable(formula, raw), formula.means
    sources = rows.map(lambda part: (Source(part[0], means), part[1]))
    for text, node in formula.nodes.items():
        try:
            formula.nodes[text] = learn(node, sources)
            values = table.value(text)
        except (InputError, ParameterError):
            raise
        except (TypeError, ValueError) as error:
            raise ParameterError(f"The formula's {text} cannot be computed: {error}.") from error
        if isinstance(values, Coded):
            column = table.source.position(text) if _column_of(node) == text else None
            column = column if column is not None and raw.kind(column) == "text" else None
            questions[text] = Question(0, shown(text), partial(_value, formula, text), column)
    return table, terms, questions


def _value(formula: Formula, text: str, raw: Table) -> Coded:
    return FormulaTable(formula, raw).value(text)


def _add_outputs(
    table: FormulaTable, terms: list[list[str]], intercept: bool, base_levels: Any
) -> Coding:
    formula, coding = table.formula, Coding([], [], {})
    if base_levels is not None:
        bare = {_column_of(formula.nodes[text]): f for text, f in formula.factors.items()}
        set_bases({k: f for k, f in bare.items() if k is not None} | formula.factors, base_levels)
    for term, contrasted in zip(terms, _contrasts(terms, formula.factors, intercept), strict=True):
        first, name = len(formula.outputs), ":".join(term)
        if all(text in formula.factors for text in term):
            coding.contrasts[first] = contrasted
            formula.outputs.append(Output(name, [], term))
        else:
            coding.held.extend(_add_products(table, term, contrasted))
        coding.terms.append(Term(name, list(range(first, len(formula.outputs))), list(term)))
    return coding


def _column_of(node: Node) -> str | None:
    """The column of X that a factor is, if it is one."""
    return node[1][1] if node[0] == "factor" and node[1][0] == "column" else None


def _numeric_columns(formula: Formula) -> list[str]:
    used = (column for node in formula.nodes.values() for column in columns_in(node))
    return list(dict.fromkeys(name for name, is_factor in used if not is_factor))


def _rounding(formula: Formula, raw: Table) -> float:
    positions = map(Source(raw, {}).position, _numeric_columns(formula))
    return 2.0**-24 if any(raw.numbers(at).dtype.char == "f" for at in positions) else 2.0**-53


def _learn_means(formula: Formula, terms: list[list[str]], rows: Parts[Weighed]) -> None:
    """A column is filled in before it is transformed, and its indicator is a further term."""
    names = _numeric_columns(formula)

    def tally(part: Weighed) -> Floats:
        return tally_known(list(map(Source(part[0], {}).raw_numbers, names)), part[1])

    fills = Fills.of(rows.reduce(tally))
    formula.means = dict(zip(names, fills.means.tolist(), strict=True))
    for name in map(names.__getitem__, fills.flagged):
        formula.nodes[level_label(name, None)] = ["gaps", name]
        terms.append([level_label(name, None)])


def _contrasts(
    terms: list[list[str]], factors: dict[str, Factor], intercept: bool
) -> list[set[str]]:
    """For each term, the factors whose base level the terms before it already stand for."""
    earlier: list[set[str]] = [set()] * intercept
    result = []
    for term in map(set, terms):
        contrasted = set()
        for text in term & factors.keys():
            rest = term - {text}
            if any(rest <= other and other - rest <= factors.keys() for other in earlier):
                contrasted.add(text)
        result.append(contrasted)
        earlier.append(term)
    return result


def _add_products(table: FormulaTable, term: list[str], contrasted: set[str]) -> list[int]:
    """Add a column for each combination of the term's columns and levels; return those of bases."""
    formula, labels, held = table.formula, [], []
    for text in term:
        if text in formula.factors:
            labels.append(formula.factors[text].labels(text))
        else:
            width = len(table.value(text))
            labels.append([text] if width == 1 else [f"{text}[{j + 1}]" for j in range(width)])
    require_memory(
        8 * math.prod(map(len, labels)) * (table.n_rows + 100),
        f"The term {':'.join(term)}, with a numeric column for each level,",
        "Band the numbers with cut(), since factors and their interactions stay codes.",
    )
    for backwards in product(*(range(len(names)) for names in reversed(labels))):
        parts = list(zip(term, backwards[::-1], strict=True))
        if any(text in contrasted and at in formula.factors[text].bases for text, at in parts):
            held.append(len(formula.outputs))
        name = ":".join(names[at] for names, (_, at) in zip(labels, parts, strict=True))
        formula.outputs.append(Output(name, parts, []))
    return held


def _mark_bases(factor: Factor, formula: Formula, contrasted: set[str]) -> None:
    texts = formula.outputs[factor.position].cells
    if len(texts) == 1:
        factor.bases = formula.factors[texts[0]].bases if contrasted else []
        return
    parts = [formula.factors[text] for text in texts]
    bases = [
        (at, part.levels[part.bases[0]]) for at, part in enumerate(parts) if texts[at] in contrasted
    ]
    factor.parts = texts
    factor.bases = [
        number
        for number, cell in enumerate(factor.levels)
        if any(cell[at] == base for at, base in bases)
    ]
