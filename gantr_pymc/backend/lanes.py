"""A Numba type for `WIDTH` doubles that are worked on at once: score nodes, or break points.

Loops over a few dozen nodes are too short for a compiler to vectorise well: as such loops, ties
take nearly twice as long. With this type the kernel is written as if for one node, and LLVM maps it
to whatever vector unit the processor has.
``+ - * /`` work between lanes, and between lanes and numbers. Only compiled code can use it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from gantr_pymc.backend.jit import inlined

WIDTH = 16

#: For annotations only: Python never sees a value of this type.
type Lanes = Any

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
_FUSABLE = ("contract",)  # lets a multiply and an add become one instruction
_FRACTION_BITS = 52
_EXPONENT_BIAS = 1023
# A whole number added to this sits in the lowest bits. Before AVX-512, a real conversion between
# integers and doubles would go lane by lane.
_SHIFT = 2.0**_FRACTION_BITS


class _LanesType(types.Type):
    pass


_LANES = _LanesType("lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _DOUBLES)


def _select(builder: Any, vector: Any, positions: Any) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(positions)), list(positions))
    return builder.shuffle_vector(vector, vector, mask)


def _widen(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _LANES:
        return value
    number = context.cast(builder, value, numba_type, types.float64)
    first = builder.insert_element(_DOUBLES(ir.Undefined), number, ir.IntType(32)(0))
    return _select(builder, first, [0] * WIDTH)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type, index_type = signature.args[:2]
    assert array_type.layout == "C"
    index = cgutils.unpack_tuple(builder, args[1])
    index = [
        context.cast(builder, i, kind, types.intp)
        for i, kind in zip(index, index_type, strict=True)
    ]
    array = context.make_array(array_type)(context, builder, args[0])
    row = [*index, context.get_constant(types.intp, 0)][: array_type.ndim]
    start = cgutils.get_item_pointer(context, builder, array_type, array, row)
    return builder.bitcast(start, _DOUBLES.as_pointer())


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Read along the last axis, from where ``index`` says or else from its start."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8)

    return _LANES(array, index), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write where `load` reads."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = _widen(context, builder, args[2], signature.args[2])
        builder.store(lanes, _address(context, builder, signature, args), align=8)

    return types.void(array, index, value), emit


@inlined
def add(array: Any, index: tuple[int, ...], value: Lanes) -> None:
    """Add to what `load` reads."""
    store(array, index, load(array, index) + value)


def _lanewise(instruction: Callable[..., Any]) -> Any:
    """An intrinsic of two arguments, either of which may be a number."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pairs = zip(args, signature.args, strict=True)
            return instruction(builder, *(_widen(context, builder, *pair) for pair in pairs))

        return _LANES(left, right), emit

    return apply


def _unary(instruction: Callable[..., Any], result: Any = _LANES) -> Any:
    @intrinsic
    def apply(typing: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return instruction(builder, _widen(context, builder, args[0], signature.args[0]))

        return result(value), emit

    return apply


def _folding(combine: Callable[..., Any]) -> Any:
    """An intrinsic that combines all lanes into one number, half against half."""

    def fold(builder: Any, vector: Any) -> Any:
        while half := vector.type.count // 2:
            low, high = (_select(builder, vector, range(at, at + half)) for at in (0, half))
            vector = combine(builder, low, high)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return _unary(fold, types.float64)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, x, y: getattr(builder, name)(x, y, flags=_FUSABLE)


def _choosing(comparison: str) -> Callable[..., Any]:
    return lambda builder, x, y: builder.select(builder.fcmp_ordered(comparison, x, y), x, y)


_add, _subtract, _multiply, _divide = map(_arithmetic, ("fadd", "fsub", "fmul", "fdiv"))


def _compound(builder: Any, x: Any, y: Any) -> Any:
    return _add(builder, _add(builder, x, y), _multiply(builder, x, y))


def _square_root(builder: Any, x: Any) -> Any:
    kind = ir.FunctionType(_DOUBLES, [_DOUBLES])
    root = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f64")
    return builder.call(root, [x])


def _exponent(builder: Any, x: Any) -> Any:
    field = builder.lshr(builder.bitcast(x, _INTEGERS), _INTEGERS(_FRACTION_BITS))
    shifted = builder.or_(field, builder.bitcast(_DOUBLES(_SHIFT), _INTEGERS))
    return builder.fsub(builder.bitcast(shifted, _DOUBLES), _DOUBLES(_SHIFT + _EXPONENT_BIAS))


def _mantissa(builder: Any, x: Any) -> Any:
    fraction = builder.and_(builder.bitcast(x, _INTEGERS), _INTEGERS(2**_FRACTION_BITS - 1))
    one = _INTEGERS(_EXPONENT_BIAS << _FRACTION_BITS)
    return builder.bitcast(builder.or_(fraction, one), _DOUBLES)


def _power_of_two(builder: Any, x: Any) -> Any:
    field = builder.bitcast(builder.fadd(x, _DOUBLES(_SHIFT + _EXPONENT_BIAS)), _INTEGERS)
    return builder.bitcast(builder.shl(field, _INTEGERS(_FRACTION_BITS)), _DOUBLES)


#: The same number in every lane.
splat = _unary(lambda builder, x: x)
sqrt = _unary(_square_root)
#: For positive x, ``x == mantissa(x) * 2 ** exponent(x)`` with the mantissa in [1, 2).
mantissa = _unary(_mantissa)
exponent = _unary(_exponent)
#: ``2 ** x`` for whole x.
power_of_two = _unary(_power_of_two)
maximum = _lanewise(_choosing(">"))
minimum = _lanewise(_choosing("<"))
total = _folding(_add)
largest = _folding(_choosing(">"))
#: ``prod(1 + x) - 1``, with full relative precision however small x is.
compounded = _folding(_compound)


def _define(instruction: Callable[..., Any], *operators: Callable[..., Any]) -> None:
    apply = _lanewise(instruction)

    def choose(x: Any, y: Any) -> Any:
        def implementation(x: Any, y: Any) -> Any:
            return apply(x, y)

        return implementation if _LANES in (x, y) else None

    for python_operator in operators:
        overload(python_operator, strict=False, jit_options={"forceinline": True})(choose)


_define(_add, operator.add, operator.iadd)
_define(_subtract, operator.sub, operator.isub)
_define(_multiply, operator.mul, operator.imul)
_define(_divide, operator.truediv, operator.itruediv)
