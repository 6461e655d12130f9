"""How a model reads X: its columns, factors and formula."""

from operator import itemgetter
from typing import Any

import numpy as np

from fastglm.design.expressions import FUNCTIONS, Node
from fastglm.design.factors import Factor
from fastglm.design.formula import Formula, Output
from fastglm.design.missing import Fills
from fastglm.design.schema import Schema, Term
from fastglm.files.archive import Json
from fastglm.files.forms import (
    AMOUNT,
    COUNT,
    FINITE,
    FLAG,
    FUNCTION,
    TEXT,
    VALUE,
    Converted,
    Either,
    Field,
    Form,
    Many,
    Named,
    Numbers,
    One,
    OrNone,
    Passed,
    Places,
    Record,
    Sizing,
    Values,
    Wrapper,
    amounts,
    choice,
)
from fastglm.files.values import Writing, expect

ROLES = choice(("offset", "exposure", "weights"))
MISSING = choice(("error", "drop", "impute"))
MAX_DEGREE = 1000
# More arguments or other keywords, such as `out`, would let NumPy write to the user's data.
MOST_ARGUMENTS = {"clip": 3, "round": 2, "where": 3, "nan_to_num": 1}
KEYWORDS = choice(("a_min", "a_max", "min", "max", "decimals", "nan", "posinf", "neginf"))


def _factor(**fields: Any) -> Factor:
    factor = Factor(**fields)
    expect(all(base < len(factor.levels) for base in factor.bases), "a base is no level")
    if factor.parts is not None:
        size = len(factor.parts)
        fits = all(type(cell) is tuple and len(cell) == size for cell in factor.levels)
        expect(fits, "a level does not combine one of each part")
    return factor


FACTOR = Record(
    _factor,
    position=COUNT,
    levels=Values("levels"),
    shares=amounts("levels"),
    bases=Many(COUNT),
    parts=OrNone(Values(text=True)),
)
# None stands for every column in order, of which a sparse X may have millions.
POSITIONS = OrNone(Converted(Places("positions?", distinct=True), np.ndarray.tolist))


def listed_positions(schema: Schema) -> Any:
    return None if schema.numeric == range(schema.n_inputs) else list(schema.numeric)


def _schema(count: int, names: Any, numeric: Any, imputed: Fills | None, **fields: Any) -> Schema:
    numeric = range(count) if numeric is None else numeric
    schema = Schema(count, names, numeric, fills=imputed, **fields)
    others = [*(factor.position for factor in schema.factors), *set(schema.roles.values())]
    expect(len(numeric) + len(others) == count, "some columns have no role, or two")
    if others:
        expect(sorted([*numeric, *others]) == list(range(count)), "some columns have two roles")
    if imputed is not None:
        fits = len(imputed.means) == len(numeric) > max(imputed.flagged, default=-1)
        expect(fits, "what is imputed does not match the numeric columns")
    if schema.terms is not None:
        used = [position for term in schema.terms for position in term.columns]
        whole = len(used) == count - len(schema.roles) and used == list(range(len(used)))
        roles_follow = min(schema.roles.values(), default=count) == len(used)
        expect(whole and roles_follow, "the terms do not share out the columns")
    expect(all(at < count for at in schema.held), "a column that is held at zero is out of range")
    return schema


# "columns" then counts the intercept, the numbers, their indicators and the levels.
SCHEMA = Sizing(
    Record(
        _schema,
        count=("n_inputs", Sizing(COUNT, **{"positions?": int})),
        names=("keys", OrNone(Values("positions?", distinct=True))),
        numeric=(listed_positions, POSITIONS),
        factors=Many(FACTOR),
        roles=Named(COUNT, ROLES),
        rounding=AMOUNT,
        missing=OrNone(MISSING),
        imputed=("fills", OrNone(Record(Fills, means=Numbers(None), flagged=Many(COUNT)))),
        terms=OrNone(Many(Record(Term, key=TEXT, columns=Many(COUNT), variables=Many(TEXT)))),
        held=Many(COUNT),
    ),
    columns=lambda schema: schema.n_columns,
)
# Without a formula, the schema describes X itself.
PLAIN_SCHEMA = Sizing(SCHEMA, inputs=lambda schema: schema.n_inputs)

NODES: dict[str, Form] = {}
NODE = Either(lambda node: node[node[0] == "transform"], NODES)


def _node(kind: str, **fields: Form) -> Record:
    """The list [kind, *fields]."""
    placed: dict[str, Field] = {
        name: (itemgetter(at), form) for at, (name, form) in enumerate(fields.items(), start=1)
    }
    return Record(lambda **parts: [kind, *parts.values()], **placed)


def _transform(name: str, **learnt: Form) -> Form:
    """The list ["transform", name, its argument, what it has learnt]."""
    fields = {key: (lambda node, key=key: node[3][key], form) for key, form in learnt.items()}
    return Record(
        lambda of, **state: ["transform", name, of, state], of=(itemgetter(2), NODE), **fields
    )


def _checked_call(node: Node) -> Node:
    _, name, arguments, _ = node
    most = getattr(FUNCTIONS[name], "nin", MOST_ARGUMENTS.get(name, len(arguments)))
    expect(len(arguments) <= most, f"{name} takes at most {most} arguments")
    return node


class OwnCall(Wrapper):
    """The function is listed under the name by which the formula calls it."""

    def write(self, value: Node, file: Writing) -> Json:
        data = self.form.write([value[0], None, *value[2:]], file)
        return data | {"function": file.set_aside(value[1], value[4])}


def _rising(values: list[float]) -> list[float]:
    expect(values == sorted(values), "it does not rise")
    return values


RISING = Converted(Many(FINITE), _rising)
DEGREE = One(f"1 to {MAX_DEGREE}", lambda value: type(value) is int and 1 <= value <= MAX_DEGREE)
NODES |= {
    "column": _node("column", name=TEXT),
    "gaps": _node("gaps", name=TEXT),
    "value": _node("value", value=VALUE),
    "factor": _node("factor", of=NODE),
    **{name: _transform(name, centre=FINITE, spread=FINITE) for name in ("center", "scale")},
    "poly": _transform("poly", centres=Many(FINITE), squares=OrNone(Many(AMOUNT))),
    "bs": _transform("bs", knots=RISING, degree=DEGREE),
    "ns": _transform("ns", knots=RISING),
    "cut": _transform("cut", edges=RISING, right=FLAG),
    "call": Converted(
        _node("call", name=choice(FUNCTIONS), arguments=Many(NODE), keywords=Named(NODE, KEYWORDS)),
        _checked_call,
    ),
    "own": Passed(
        OwnCall(
            _node("own", function=FUNCTION, arguments=Many(NODE), keywords=Named(NODE), name=TEXT)
        ),
        "functions",
    ),
}


def _formula(expressions: dict[str, Node], roles: dict[str, Node], **fields: Any) -> Formula:
    formula = Formula(nodes=expressions, role_nodes=roles, **fields)
    for _, numbers, cells in formula.outputs:
        expect(bool(numbers) != bool(cells), "an output is neither a product nor a factor")
        expect(set(cells) <= formula.factors.keys(), "an output crosses what is no factor")
        for text, at in numbers:
            expect(text in expressions, "an output multiplies what is no expression")
            factor = formula.factors.get(text)
            expect(not factor or at < len(factor.levels), "an output multiplies what is no level")
    expect(formula.factors.keys() <= expressions.keys(), "a factor has no expression")
    return formula


PART = Record(
    lambda expression, column: (expression, column),
    expression=(itemgetter(0), TEXT),
    column=(itemgetter(1), COUNT),
)
FORMULA = Record(
    _formula,
    expressions=("nodes", Named(NODE)),
    response=OrNone(NODE),
    intercept=FLAG,
    missing=MISSING,
    roles=("role_nodes", Named(NODE, ROLES)),
    means=Named(FINITE),
    factors=Named(FACTOR),
    outputs=Many(Record(Output, name=TEXT, numbers=Many(PART), cells=Many(TEXT))),
)


def check_formula_makes(formula: Formula, schema: Schema) -> None:
    count = len(formula.outputs) + len(formula.role_nodes)
    factors = [at for at, output in enumerate(formula.outputs) if output.cells]
    made = (count, formula.roles, factors)
    due = (schema.n_inputs, schema.roles, [factor.position for factor in schema.factors])
    expect(made == due, "the formula does not make the model's columns")
