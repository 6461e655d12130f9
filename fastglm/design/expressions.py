"""The expressions within a formula's terms, as trees of plain data that need no `eval`.

A node is one of

    ["column", name]                   ["value", constant]
    ["factor", node]                   ["transform", name, node, what it has learnt]
    ["call", name, nodes, keywords]    ["own", the user's function, nodes, keywords, its name]
    ["gaps", name]
"""

import ast
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from fastglm.backends.parts import Parts, Whole
from fastglm.core.checks import as_floats
from fastglm.core.errors import InputError, ParameterError, listing, shown
from fastglm.core.types import Array, Floats, Indices
from fastglm.design.tables import Coded, Table, code_values, refuse_dates
from fastglm.design.transforms import TRANSFORMS
from fastglm.design.values import Values

Node = list[Any]
OPERATORS: dict[type, str] = {
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.Invert: "logical_not",
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: value for name, value in vars(np).items() if isinstance(value, np.ufunc)},
    **{name: getattr(np, name) for name in ("clip", "round", "where", "nan_to_num")},
    "pmin": np.minimum,
    "pmax": np.maximum,
    "cbind": lambda *columns: np.array(columns),
}
# The user's names are looked for in the nearest frame that belongs to none of these.
GO_BETWEENS = ("fastglm", "sklearn", "joblib", "contextlib")


class Source:
    """A frame's columns by name, with `means` in place of missing numbers."""

    def __init__(self, table: Table, means: dict[str, float]) -> None:
        self.table, self.means = table, means
        self.positions = {str(key): at for at, key in enumerate(table.keys or ())}

    def position(self, name: str) -> int:
        if name not in self.positions:
            has = f"It has {listing(self.positions)}." if self.positions else "Pass a data frame."
            raise InputError(f"X lacks the column {shown(name)}, which the formula uses. {has}")
        return self.positions[name]

    def raw_numbers(self, name: str) -> Floats:
        if self.table.kind(self.position(name)) == "date":
            refuse_dates(shown(name))
        return as_floats(self.table.numbers(self.position(name)), f"Column {name!r} of X")

    def numbers(self, name: str) -> Floats:
        values = self.raw_numbers(name)
        return (
            np.where(np.isnan(values), self.means[name], values) if name in self.means else values
        )


def evaluate(node: Node, source: Source) -> Any:
    """A number, a vector, (columns, rows) of a basis, or a factor's codes."""
    kind, subject = node[:2]
    if kind == "value":
        return subject
    if kind == "column":
        return source.numbers(subject)
    if kind == "gaps":
        return np.isnan(source.raw_numbers(subject))
    if kind == "factor":
        if subject[0] == "column":
            return source.table.coded(source.position(subject[1]))
        values = evaluate(subject, source)
        return values if isinstance(values, Coded) else code_values(values)
    with np.errstate(all="ignore"):  # what is not finite is reported with its row
        if kind == "transform":
            return TRANSFORMS[subject].apply(evaluate(node[2], source), **node[3])
        arguments = [_decoded(evaluate(argument, source)) for argument in node[2]]
        keywords = {name: evaluate(argument, source) for name, argument in node[3].items()}
        if kind == "own":
            return np.asarray(subject(*arguments, **keywords))
        result = np.asarray(FUNCTIONS[subject](*arguments, **keywords))
    if (result.dtype.kind == "b" and not subject.startswith("is")) or subject == "where":
        # A test of a missing value has no answer.
        for tested in arguments[: 1 if subject == "where" else None]:
            tested = np.asarray(tested)
            gaps = np.equal(tested, None) if tested.dtype.kind == "O" else tested != tested  # type: ignore[call-overload]
            result = np.where(gaps, None if result.dtype.kind in "OU" else np.nan, result)  # type: ignore[arg-type]
    return result.astype(np.float64) if result.dtype.kind == "b" else result


def _decoded(values: Any) -> Any:
    if not isinstance(values, Coded):
        return values
    levels = values.values_at(np.arange(values.n_places))
    return np.fromiter(levels, object, len(levels))[values.codes.astype(np.intp) - values.lowest]


def columns_in(node: Node, as_factor: bool = False) -> Iterator[tuple[str, bool]]:
    """The name of each column that a node reads, and whether it reads it as a factor."""
    if node[0] in ("column", "gaps"):
        yield node[1], as_factor
    elif node[0] == "factor":
        yield from columns_in(node[1], True)
    elif node[0] != "value":
        for child in [node[2]] if node[0] == "transform" else [*node[2], *node[3].values()]:
            yield from columns_in(child)


def learn(node: Node, rows: Parts[tuple[Source, Floats | None]]) -> Node:
    """The node with each transform's options replaced by what it learns from rows with weight."""
    if node[0] == "factor":
        return ["factor", learn(node[1], rows)]
    if node[0] in ("call", "own"):
        keywords = {name: learn(child, rows) for name, child in node[3].items()}
        node = [*node[:2], [learn(child, rows) for child in node[2]], keywords, *node[4:]]
        if node[0] == "call":
            return node
        if isinstance(rows, Whole):
            return _learn_own(node, *rows.value)
        if rows.reduce(lambda part: _learn_own(node, *part)[0] == "value"):
            raise ValueError("your function sums up the rows, which lie apart. Write in its value")
        return node
    if node[0] != "transform":
        return node
    argument, (options, keywords) = learn(node[2], rows), node[3]
    x = Values(rows.map(partial(_finite_values, node[1], argument)).shelved())
    if not x.size:
        raise ValueError("it has no finite values")
    return ["transform", node[1], argument, TRANSFORMS[node[1]].learn(x, *options, **keywords)]


def _finite_values(transform: str, node: Node, rows: tuple[Source, Floats | None]) -> Floats:
    source, weights = rows
    x = evaluate(node, source)
    if np.shape(x) != (source.table.n_rows,) or x.dtype.kind == "O":
        raise ValueError(f"{transform} takes one column of numbers")
    return x[np.isfinite(x) & (True if weights is None else weights > 0)]


def _learn_own(node: Node, source: Source, weights: Floats | None) -> Node:
    """A summary of the rows, such as a mean, is kept. Else no row may depend on another."""
    n_rows = source.table.n_rows
    arguments = [_decoded(evaluate(argument, source)) for argument in node[2]]
    keywords = {name: evaluate(argument, source) for name, argument in node[3].items()}

    def of_rows(rows: Indices) -> Array:
        def part(value: Any) -> Any:
            return value[rows] if isinstance(value, np.ndarray) and value.ndim == 1 else value

        with np.errstate(all="ignore"):
            named = {name: part(value) for name, value in keywords.items()}
            return np.asarray(node[1](*map(part, arguments), **named))

    rows = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
    whole = of_rows(rows)
    if whole.shape[:1] != rows.shape:
        return ["value", whole.tolist()]
    some = slice(len(rows) // 2, len(rows) // 2 + min(len(rows) // 3 + 1, 100))
    alone, among = of_rows(rows[some]), whole[some]
    if alone.shape != among.shape or not (
        np.allclose(alone, among, 1e-6, 0, True)
        if whole.dtype.kind == "f"
        else (alone == among).all()
    ):
        raise ValueError("a row's value depends on the other rows. Add it to X as a column")
    return node


def users_names() -> dict[str, Any]:
    """The variables of the code that called the model."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in GO_BETWEENS:
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals} if frame else {}


class Compiler:
    """Turns the text of one expression into a node. `factors` names the columns of that kind."""

    def __init__(self, text: str, source: Source, factors: set[str], names: dict[str, Any]) -> None:
        self.text, self.source, self.factors, self.names = text, source, factors, names
        # Names in backticks become identifiers that Python can parse.
        pieces = text.split("`")
        self.quoted = {f"_quoted_{at}": name for at, name in enumerate(pieces) if at % 2}
        pieces[1::2] = self.quoted
        self.tree = ast.parse("".join(pieces).strip(), mode="eval").body

    def refuse(self, cause: str) -> NoReturn:
        raise ParameterError(f"The formula's {self.text} cannot be used: {cause}.")

    def column(self, name: str) -> Node:
        self.source.position(name)
        return ["factor", ["column", name]] if name in self.factors else ["column", name]

    def node(self, tree: ast.expr) -> Node:
        if isinstance(tree, ast.Name):
            name = self.quoted.get(tree.id, tree.id)
            if name in self.source.positions or not np.isscalar(self.names.get(name)):
                return self.column(name)
        if isinstance(tree, ast.Attribute) and ast.unparse(tree) in self.source.positions:
            return self.column(ast.unparse(tree))
        if isinstance(tree, ast.BinOp):
            return self._operation(tree.op, tree.left, tree.right)
        if isinstance(tree, ast.UnaryOp):
            return self._operation(tree.op, tree.operand)
        if isinstance(tree, ast.Compare) and len(tree.ops) == 1:
            return self._operation(tree.ops[0], tree.left, tree.comparators[0])
        if isinstance(tree, ast.Call):
            return self._call(tree)
        return ["value", self.constant(tree)]

    def _operation(self, operator: ast.AST, *operands: ast.expr) -> Node:
        if type(operator) not in OPERATORS:
            self.refuse("it has an operator that formulas lack; write powers with **")
        nodes = list(map(self.node, operands))
        if type(operator) not in (ast.Eq, ast.NotEq):
            nodes = list(map(_as_numbers, nodes))
        return ["call", OPERATORS[type(operator)], nodes, {}]

    def _call(self, tree: ast.Call) -> Node:
        written = ast.unparse(tree.func)
        name = written.removeprefix("np.").removeprefix("numpy.")
        keywords = {str(keyword.arg): keyword.value for keyword in tree.keywords}
        if not tree.args:
            self.refuse("a call takes its column as an argument, as in abs(x)")
        if name == "Q":
            return self.column(self.constant(tree.args[0]))
        first = self.node(tree.args[0])
        if name in ("I", "C", "factor"):
            if tree.args[1:] or keywords:
                self.refuse(f"{name} takes one argument; base_levels= chooses a factor's base")
            return first if name == "I" or first[0] == "factor" else ["factor", first]
        if name in TRANSFORMS:
            options = [self.constant(argument) for argument in tree.args[1:]]
            named = {key: self.constant(value) for key, value in keywords.items()}
            return ["transform", name, _as_numbers(first), (options, named)]
        nodes = [first, *map(self.node, tree.args[1:])]
        named = {key: self.node(value) for key, value in keywords.items()}
        if name in FUNCTIONS:
            return ["call", name, list(map(_as_numbers, nodes)), named]
        root, *attributes = written.split(".")
        function = np if root in ("np", "numpy") else self.names.get(root)
        for attribute in attributes:
            function = getattr(function, attribute, None)
        if not callable(function):
            self.refuse(f"{written} is not built in, nor a function where the model is fitted")
        return ["own", function, nodes, named, written]

    def constant(self, tree: ast.expr) -> Any:
        """An option such as knots, which may use the caller's variables, as plain data."""
        scope = {"np": np, "c": lambda *values: values, "Inf": np.inf, "TRUE": True, "FALSE": False}
        try:
            value = eval(compile(ast.Expression(tree), "<formula>", "eval"), scope | self.names)
        except Exception as error:
            self.refuse(f"{ast.unparse(tree)} is neither a column nor a constant ({error})")
        return value if value is None else np.asarray(value).tolist()


def _as_numbers(node: Node) -> Node:
    """Arithmetic reads a boolean column, or one listed in `categorical`, as numbers."""
    return node[1] if node[0] == "factor" else node
