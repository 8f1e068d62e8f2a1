"""How the kernels are compiled, and the vector operations that they spend their time in."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FUSED = ("contract",)
# Without reference counting, compilation is much shorter and passing an array costs nothing.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function called from Python, and cached on disk wherever a folder is writable."""
    # Numba notices a change to the function's own file only, not to the files of those that it calls.
    function.__qualname__ += f"_{_DIGEST:08x}"
    compiled = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # there is no such folder
        compiled.enable_caching()
    return compiled


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function called from kernels only."""
    options: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}
    return njit(**options)(function)


def _operation(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that emits its own machine code. Callers leave out its first argument."""
    return intrinsic(function)


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def aligned(*shape: int, make: Callable[[int], np.ndarray] = np.zeros) -> np.ndarray:
    """An array that starts on a vector boundary, with its last axis padded to whole vectors."""
    shape = (*shape[:-1], padded(shape[-1]))
    size = 1
    for length in shape:
        size *= length
    room = make(size + LANES)
    start = -room.__array_interface__["data"][0] // room.itemsize % LANES
    return room[start : start + size].reshape(shape)


def _vectors(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _each_vector(builder: Any, count: Any) -> Any:
    return cgutils.for_range(builder, builder.sdiv(builder.add(count, count.type(LANES - 1)), count.type(LANES)))


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), LANES), lanes))


# Rows are 8 to 100 numbers long, where a loop vectorised by the compiler spends most of its time in the remainder.
# These operations address arrays by flat offset and run on to the end of the last vector, so rows must be padded.


@_operation
def dot(typing: Any, a: Any, a_start: Any, b: Any, b_start: Any, count: Any) -> Any:
    """The sum of a[a_start + i] * b[b_start + i]."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = (_vectors(context, builder, signature.args[i], *values[i : i + 2]) for i in (0, 2))
        total = cgutils.alloca_once_value(builder, ir.Constant(_VECTOR, [0.0] * LANES))
        with _each_vector(builder, values[4]) as loop:
            x, y = (builder.load(builder.gep(side, [loop.index]), align=8) for side in (left, right))
            builder.store(builder.fadd(builder.load(total), builder.fmul(x, y, flags=_FUSED), flags=_FUSED), total)
        result = builder.load(total)
        for half in (4, 2, 1):
            result = builder.fadd(result, _shuffled(builder, result, [lane ^ half for lane in range(LANES)]))
        return builder.extract_element(result, ir.IntType(32)(0))

    return types.float64(a, types.intp, b, types.intp, types.intp), generate


def _scaled(adds: bool) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target, source = (_vectors(context, builder, signature.args[i], *values[i : i + 2]) for i in (0, 3))
        first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), values[2], ir.IntType(32)(0))
        factors = _shuffled(builder, first, [0] * LANES)
        with _each_vector(builder, values[5]) as loop:
            place = builder.gep(target, [loop.index])
            result = builder.fmul(factors, builder.load(builder.gep(source, [loop.index]), align=8), flags=_FUSED)
            if adds:
                result = builder.fadd(builder.load(place, align=8), result, flags=_FUSED)
            builder.store(result, place, align=8)
        return context.get_dummy_value()

    return generate


@_operation
def add_scaled(typing: Any, a: Any, a_start: Any, factor: Any, b: Any, b_start: Any, count: Any) -> Any:
    """a[a_start + i] += factor * b[b_start + i]."""
    return types.void(a, types.intp, types.float64, b, types.intp, types.intp), _scaled(adds=True)


@_operation
def copy_scaled(typing: Any, a: Any, a_start: Any, factor: Any, b: Any, b_start: Any, count: Any) -> Any:
    """a[a_start + i] = factor * b[b_start + i]."""
    return types.void(a, types.intp, types.float64, b, types.intp, types.intp), _scaled(adds=False)


@_operation
def clear(typing: Any, a: Any, start: Any, count: Any) -> Any:
    """a[start + i] = 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = _vectors(context, builder, signature.args[0], *values[:2])
        with _each_vector(builder, values[2]) as loop:
            builder.store(ir.Constant(_VECTOR, [0.0] * LANES), builder.gep(target, [loop.index]), align=8)
        return context.get_dummy_value()

    return types.void(a, types.intp, types.intp), generate
