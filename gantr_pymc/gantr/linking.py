"""Calling the compiled kernel from a compiled graph by its address.

Numba copies a callee's code into each caller and optimises it again. A graph has several layers
of callers, so every new model would compile the kernel several times over.
"""

from typing import Any

from llvmlite import binding
from numba.core import cgutils
from numba.extending import intrinsic


def by_address(function: Any, example: tuple) -> Any:
    """What compiled code should call in place of ``function``, with its arguments in one tuple.

    They must be laid out in memory as those of ``example`` are, though they may be read-only.
    A caller can be cached on disk, provided that each process calls this before loading it.
    """
    types = tuple(map(function.typeof_pyval, example))
    function.compile(types)
    compiled, symbol = function.overloads[types], f"gantr_pymc.{function.__qualname__}"
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    binding.add_symbol(symbol, address)
    result = compiled.signature.return_type

    def generate(context: Any, builder: Any, signature: Any, given: list[Any]) -> Any:
        convention = context.call_conv
        kind = convention.get_function_type(result, types)
        callee = cgutils.get_or_insert_function(builder.module, kind, symbol)
        values = cgutils.unpack_tuple(builder, given[0])
        status, value = convention.call_function(builder, callee, result, types, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    return intrinsic(lambda context, arguments: (result(arguments), generate))
