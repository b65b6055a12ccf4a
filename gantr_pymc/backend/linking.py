"""Passing functions and arrays to compiled code by address. This leans on Numba's internals.

Numba copies a callee's code into each caller and optimises it again, and at each call from Python
it inspects every argument. Either would take longer than the work itself.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba.core import cgutils
from numba.extending import intrinsic


def address_of(function: Any, types: tuple) -> int:
    """Where the machine code of a Numba function is, for arguments of these types."""
    if types not in function.overloads:
        function.compile(types)
    found = function.overloads[types]
    return found.library.get_pointer_to_function(found.fndesc.llvm_func_name)


def by_name(function: Any, types: tuple) -> Any:
    """What compiled code should call in place of ``function``, with its arguments in one tuple.

    The arguments must be laid out in memory as ``types`` say, though they may be read-only.
    A caller can be cached on disk, provided that each process calls this before loading it.
    """
    symbol = f"{function.__module__}.{function.__qualname__}"
    binding.add_symbol(symbol, address_of(function, types))
    result = function.overloads[types].signature.return_type

    def generate(context: Any, builder: Any, signature: Any, given: list[Any]) -> Any:
        kind = context.call_conv.get_function_type(result, types)
        callee = cgutils.get_or_insert_function(builder.module, kind, symbol)
        values = cgutils.unpack_tuple(builder, given[0])
        status, value = context.call_conv.call_function(builder, callee, result, types, values)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return value

    return intrinsic(lambda context, arguments: (result(arguments), generate))


def by_address(result: Any, types: tuple) -> Any:
    """The same for a function that is only known at the call, from `address_of` and a tuple.

    It gives the value, and whether the function raised instead. Numba's own ``try`` would miss an
    exception from an Op that runs in Python, and go on with a value of zero.
    """
    pair = numba.types.Tuple([result, numba.boolean])

    def generate(context: Any, builder: Any, signature: Any, given: list[Any]) -> Any:
        kind = context.call_conv.get_function_type(result, types)
        callee = builder.inttoptr(given[0], kind.as_pointer())
        values = cgutils.unpack_tuple(builder, given[1])
        status, value = context.call_conv.call_function(builder, callee, result, types, values)
        return context.make_tuple(builder, pair, [value, status.is_error])

    return intrinsic(lambda context, address, arguments: (pair(address, arguments), generate))


def pack(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """A tuple of arrays as compiled code holds it. The arrays must be kept alive."""
    fields = [(0, 0, x.size, x.itemsize, x.ctypes.data, *x.shape, *x.strides) for x in arrays]
    return np.array([field for each in fields for field in each], np.intp)


def unpacking(kind: Any) -> Any:
    """What compiled code calls with the address of `pack`'s result, to get a tuple of this type."""

    def generate(context: Any, builder: Any, signature: Any, given: list[Any]) -> Any:
        return builder.load(builder.inttoptr(given[0], context.get_value_type(kind).as_pointer()))

    return intrinsic(lambda context, address: (kind(address), generate))
