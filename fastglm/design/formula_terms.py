"""From the text of a formula to its terms, which formulaic expands."""

import ast
from importlib import import_module
from typing import Any, NamedTuple

from fastglm.core.errors import InputError, ParameterError
from fastglm.design.expressions import Compiler, Node, Source, columns_in, users_names
from fastglm.design.formula import Formula
from fastglm.design.schema import listed_factors
from fastglm.design.tables import Table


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
        raise ImportError("Formulas need formulaic: pip install formulaic.") from error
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
