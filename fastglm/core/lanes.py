"""A vector type for Numba, whose own vectoriser cannot keep a block of sums in registers.

A value spans STRIP_BYTES, which LLVM splits over the registers that the processor has. It takes
+ - * /, with a number on either side, and that number is rounded to the vector's precision.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastglm.core.simd import LEVEL

# Six of these fill three quarters of the vector registers.
STRIP_BYTES = 256 if LEVEL == "v4" else 64
INT32 = ir.IntType(32)


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 8 * STRIP_BYTES // dtype.bitwidth
        super().__init__(f"Lanes({dtype} x {self.count})")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


register_model(Lanes)(_LanesModel)


def _vectors(context: Any, builder: Any, kind: Lanes, given: Any, values: Any) -> list[Any]:
    """The values as vectors of this kind, each number repeated in every lane."""
    blank = ir.Constant(context.get_value_type(kind), ir.Undefined)
    first_lane = ir.Constant(ir.VectorType(INT32, kind.count), None)
    vectors = []
    for value_type, value in zip(given, values, strict=True):
        if not isinstance(value_type, Lanes):
            number = context.cast(builder, value, value_type, kind.dtype)
            in_first = builder.insert_element(blank, number, INT32(0))
            value = builder.shuffle_vector(in_first, blank, first_lane)
        vectors.append(value)
    return vectors


def _lanes_among(*given: Any) -> Any:
    return next((kind for kind in given if isinstance(kind, Lanes)), None)


def _lowered(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's form of `emit(builder, *vectors)`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = _lanes_among(*signature.args)
        return emit(builder, *_vectors(context, builder, kind, signature.args, arguments))

    return build


def _add_operator(function: Any, instruction: str) -> None:
    type_callable(function)(lambda _context: lambda a, b: _lanes_among(a, b))
    build = _lowered(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(build)


_add_operator(operator.add, "fadd")
_add_operator(operator.sub, "fsub")
_add_operator(operator.mul, "fmul")
_add_operator(operator.truediv, "fdiv")


def _place(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = context.get_value_type(Lanes(signature.args[0].dtype))
    return builder.bitcast(builder.gep(arguments[0], [arguments[1]]), vector.as_pointer())


def _load(_typing: Any, pointer: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_place(context, builder, signature, arguments), align=4)

    return Lanes(pointer.dtype)(pointer, types.intp), build


def _store(_typing: Any, pointer: Any, at: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _place(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return types.none(pointer, types.intp, Lanes(pointer.dtype)), build


def _filled(_typing: Any, pointer: Any, value: Any) -> Any:
    """This number in every lane, in the precision of the pointer."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _vectors(context, builder, signature.return_type, [value], arguments[1:])[0]

    return Lanes(pointer.dtype)(pointer, value), build


def _lane_count(_typing: Any, source: Any) -> Any:
    """The number of lanes in a vector, or in those that a pointer yields."""
    count = Lanes(source.dtype).count
    return types.intp(source), lambda context, *_: context.get_constant(types.intp, count)


def _unary(name: str) -> Any:
    def apply(_typing: Any, x: Any) -> Any:
        def emit(builder: Any, vector: Any) -> Any:
            kind = ir.FunctionType(vector.type, [vector.type])
            full_name = f"llvm.{name}.v{x.count}f{x.dtype.bitwidth}"
            function = cgutils.get_or_insert_function(builder.module, kind, full_name)
            return builder.call(function, [vector])

        return x(x), _lowered(emit)

    return intrinsic(apply)


def _bounded(beyond: str) -> Any:
    """x, or the bound where x is beyond it. NaN is kept."""

    def emit(builder: Any, x: Any, bound: Any) -> Any:
        return builder.select(builder.fcmp_ordered(beyond, x, bound), bound, x)

    return intrinsic(lambda _typing, x, bound: (x(x, bound), _lowered(emit)))


def _any_short_of(_typing: Any, x: Any, bound: Any) -> Any:
    """Whether any lane is below the bound, or NaN."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_unordered("<", a, b), ir.IntType(x.count))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(x, bound), _lowered(emit)


def _low_bits_as_exponent(_typing: Any, x: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        bits = ir.VectorType(ir.IntType(x.dtype.bitwidth), x.count)
        places = ir.Constant(bits, [52 if x.dtype.bitwidth == 64 else 23] * x.count)
        return builder.bitcast(builder.shl(builder.bitcast(vector, bits), places), vector.type)

    return x(x), _lowered(emit)


load, store, filled = intrinsic(_load), intrinsic(_store), intrinsic(_filled)
lane_count, any_short_of = intrinsic(_lane_count), intrinsic(_any_short_of)
low_bits_as_exponent = intrinsic(_low_bits_as_exponent)
magnitude, root = _unary("fabs"), _unary("sqrt")
at_least, at_most = _bounded("<"), _bounded(">")
