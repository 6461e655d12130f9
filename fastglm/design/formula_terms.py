"""From the text of a formula to its columns. formulaic expands the terms; the coding is R's."""

import ast
import math
from dataclasses import replace
from importlib import import_module
from itertools import product
from typing import Any, NamedTuple

from fastglm.core.errors import InputError, ParameterError, shown
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix
from fastglm.design.expressions import Compiler, Node, Source, columns_in, learn, users_names
from fastglm.design.factors import Factor, learn_factor, level_label, set_bases
from fastglm.design.formula import Formula, FormulaTable, Output
from fastglm.design.missing import known_mean
from fastglm.design.schema import Schema, Term, learn_schema, listed_factors
from fastglm.design.tables import Coded, Table


class Draft(NamedTuple):
    """A formula that has not seen the rows yet, and its terms as lists of expressions."""

    formula: Formula
    terms: list[list[str]]


def _expand(text: Any, available: list[str]) -> tuple[Any, Any]:
    """formulaic's terms of the left and the right side."""
    if not isinstance(text, str):
        raise ParameterError(f"formula must be text such as 'y ~ a + b', not {text!r}.")
    try:
        formulaic = import_module("formulaic")
    except ImportError as error:
        raise ImportError("Formulas need formulaic: pip install 'fastglm[formula]'.") from error
    try:
        context = {"__formulaic_variables_available__": available}
        parsed: Any = formulaic.Formula(text, _context=context)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        cause = str(error).partition("\n")[0]  # the rest is coloured for a terminal
        raise ParameterError(f"The formula {text!r} cannot be read: {cause}") from error
    sides = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
    if not all(side is None or isinstance(side, formulaic.SimpleFormula) for side in sides):
        raise ParameterError(f"The formula {text!r} has parts joined by '|', which are not taken.")
    return sides


def parse_formula(
    text: Any, raw: Table, roles: dict[str, int], categorical: Any, missing: str
) -> Draft:
    if raw.keys is None:
        raise InputError("A formula names columns, so X must be a data frame.")
    keys, source, names = list(map(str, raw.keys)), Source(raw, {}), users_names()
    left, right = _expand(text, [key for at, key in enumerate(keys) if at not in roles.values()])
    listed = listed_factors(raw, categorical, roles)
    mentioned = f"{left} {right} {text}"
    factors = {
        key
        for at, key in enumerate(keys)
        if at in listed or (key in mentioned and raw.kind(at) in ("text", "category"))
    }
    offsets: list[Node] = [["column", keys[roles["offset"]]]] if "offset" in roles else []

    def compile_part(part: Any, alone: bool) -> Node | None:
        """None for an offset, which is set aside."""
        looked_up = part.eval_method.value == "lookup"
        compiler = Compiler(f"`{part.expr}`" if looked_up else part.expr, source, factors, names)
        tree = compiler.tree
        if looked_up:
            return compiler.column(part.expr)
        if not (isinstance(tree, ast.Call) and ast.unparse(tree.func) == "offset"):
            return compiler.node(tree)
        if not alone or len(tree.args) != 1:
            compiler.refuse("an offset is a term of its own on the right, with one argument")
        offsets.append(compiler.node(tree.args[0]))
        if not any(columns_in(offsets[-1])):
            compiler.refuse("it uses no column of X")
        return None

    nodes: dict[str, Node] = {}
    terms = []
    for term in right:
        if term != "1":
            parts = {part.expr: compile_part(part, len(term.factors) == 1) for part in term.factors}
            nodes |= {key: node for key, node in parts.items() if node is not None}
            terms += [list(parts)] if None not in parts.values() else []
    if any(len(term.factors) > 1 for term in left or ()):
        raise ParameterError("The left side of a formula takes arithmetic only within I(...).")
    # A lone name need not be a column yet, since y may be passed in its place.
    targets = [
        ["column", part.expr] if part.eval_method.value == "lookup" else compile_part(part, False)
        for part in (term.factors[0] for term in left or ())
    ]
    response = ["call", "cbind", targets, {}] if targets[1:] else next(iter(targets), None)
    for target in targets:
        if target is not None and _learns(target):
            raise ParameterError(
                "The left side of a formula takes only built-in functions of one row."
            )

    role_nodes: dict[str, Node] = {r: ["column", keys[at]] for r, at in roles.items()}
    for number, node in enumerate(offsets):
        if _learns(node):
            raise ParameterError("An offset in a formula takes only built-in functions of one row.")
        role_nodes["offset"] = ["call", "add", [role_nodes["offset"], node], {}] if number else node
    intercept = any(term == "1" for term in right)
    return Draft(Formula(nodes, response, intercept, missing, role_nodes), terms)


def _learns(node: Node) -> bool:
    children = [node[1]] if node[0] == "factor" else node[2] if node[0] == "call" else []
    return node[0] in ("transform", "own") or any(map(_learns, children))


def learn_formula(
    draft: Draft,
    raw: Table,
    weights: Floats | None,
    intercept: bool,
    base_levels: Any,
    streaming: bool,
) -> tuple[FormulaTable, Schema, Matrix]:
    formula, terms = replace(draft.formula, nodes=dict(draft.formula.nodes)), list(draft.terms)
    if formula.missing == "impute":
        _learn_means(formula, terms, raw, weights)
    table = FormulaTable(formula, raw)
    table.weights = weights
    for text, node in formula.nodes.items():
        _learn_expression(table, text, node, streaming)
    if base_levels is not None:
        bare = {_column_of(formula.nodes[text]): f for text, f in formula.factors.items()}
        set_bases({k: f for k, f in bare.items() if k is not None} | formula.factors, base_levels)

    spans, held, contrasts = [], [], {}
    for term, contrasted in zip(terms, _contrasts(terms, formula.factors, intercept), strict=True):
        first = len(formula.outputs)
        if all(text in formula.factors for text in term):
            contrasts[first] = contrasted
            formula.outputs.append(Output(":".join(term), [], term))
        else:
            held += _add_products(table, term, contrasted)
        spans.append(Term(":".join(term), list(range(first, len(formula.outputs))), list(term)))
    schema, matrix = learn_schema(
        table, formula.roles, None, weights, streaming, formula.missing, fill=False
    )
    schema.terms, schema.held, schema.rounding = spans, held, _rounding(formula, raw)
    for factor in schema.factors:
        _mark_bases(factor, formula, contrasts[factor.position])
    return table, schema, matrix


def _column_of(node: Node) -> str | None:
    """The column of X that a factor is, if it is one."""
    return node[1][1] if node[0] == "factor" and node[1][0] == "column" else None


def _numeric_columns(formula: Formula) -> list[str]:
    used = (column for node in formula.nodes.values() for column in columns_in(node))
    return list(dict.fromkeys(name for name, is_factor in used if not is_factor))


def _rounding(formula: Formula, raw: Table) -> float:
    positions = map(Source(raw, {}).position, _numeric_columns(formula))
    return 2.0**-24 if any(raw.numbers(at).dtype.char == "f" for at in positions) else 2.0**-53


def _learn_means(
    formula: Formula, terms: list[list[str]], raw: Table, weights: Floats | None
) -> None:
    """A column is filled in before it is transformed, and its indicator is a further term."""
    source, formula.means = Source(raw, {}), {}
    for name in _numeric_columns(formula):
        formula.means[name], has_gaps = known_mean(source.raw_numbers(name), weights)
        if has_gaps:
            formula.nodes[level_label(name, None)] = ["gaps", name]
            terms.append([level_label(name, None)])


def _learn_expression(table: FormulaTable, text: str, node: Node, streaming: bool) -> None:
    formula, source = table.formula, table.source
    try:
        formula.nodes[text] = learn(node, source, table.weights)
        values = table.value(text)
    except (InputError, ParameterError):
        raise
    except (TypeError, ValueError) as error:
        raise ParameterError(f"The formula's {text} cannot be computed: {error}.") from error
    if isinstance(values, Coded):
        bare = _column_of(node) == text
        may_be_id = bare and source.table.kind(source.position(text)) == "text"
        formula.factors[text] = learn_factor(
            values, 0, shown(text), 0, table.weights, may_be_id, streaming, formula.missing
        )[0]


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
