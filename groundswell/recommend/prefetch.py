"""A cache prefetch hint for compiled kernels, which read the rows of large sparse matrices in random order."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_READ, _MAX_LOCALITY, _DATA_CACHE = 0, 3, 1  # The arguments of `llvm.prefetch`.


def _define_prefetch(typing_context: Any, array: Any, index: Any) -> tuple[Any, Callable[..., None]]:
    """Start loading `array[index]` of a contiguous array into the cache. It never faults, and changes no result."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        byte_pointer, int32 = ir.PointerType(ir.IntType(8)), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [byte_pointer, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        builder.call(
            function, [builder.bitcast(pointer, byte_pointer), *map(int32, (_READ, _MAX_LOCALITY, _DATA_CACHE))]
        )

    return types.void(array, types.intp), generate_code


prefetch_element: Any = intrinsic(_define_prefetch)  # Called as `prefetch_element(array, index)`, in kernels only.
