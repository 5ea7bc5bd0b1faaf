"""A SIMD vector of sixteen float32 values for kernels, with `+`, `-`, `*`, `/`, `exp` and `log`.

numba unrolls a loop of sixteen iterations into scalar code, which takes three times as long. LLVM compiles this type
to the vector instructions that the processor has.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_VECTOR, _INTEGERS = (ir.VectorType(element, LANES) for element in (ir.FloatType(), ir.IntType(32)))
_MAX_EXPONENT = 80.0  # exp(80) leaves room for sums in float32
_intrinsic: Any = intrinsic  # callers omit the typing context argument


class _Lanes(types.Type):
    def __init__(self, name: str = "Lanes") -> None:
        super().__init__(name)


_lanes = _Lanes()
register_model(_Lanes)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _VECTOR))


def allocate_table(row_count: int) -> np.ndarray:
    """(row_count, LANES) zeros, with each row in one cache line."""
    buffer = np.zeros((row_count + 1) * LANES, np.float32)
    return buffer[-buffer.ctypes.data // 4 % LANES :][: row_count * LANES].reshape(row_count, LANES)


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    if (array_type.dtype, array_type.layout) != (types.float32, "C"):
        raise TypeError(f"Lanes need a C-contiguous float32 array, not {array_type}.")
    data = context.make_array(array_type)(context, builder, array).data
    offset = index if array_type.ndim == 1 else builder.mul(index, index.type(LANES))
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _to_vector(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    if numba_type == _lanes:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_VECTOR(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _evaluate_polynomial(builder: Any, argument: Any, coefficients: list[float]) -> Any:
    """Horner's rule, with the highest degree first."""
    result = _VECTOR(coefficients[0])
    for coefficient in coefficients[1:]:
        product = builder.fmul(result, argument, flags=["contract"])
        result = builder.fadd(product, _VECTOR(coefficient), flags=["contract"])
    return result


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Row `index` of a (rows, LANES) table, or the LANES values from `index` on of a one-dimensional array."""
    return _lanes(array, types.intp), lambda context, builder, _, values: builder.load(
        _get_pointer(context, builder, array, *values), align=4
    )


@_intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """The inverse of `load`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _get_pointer(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, _lanes), generate


@_intrinsic
def broadcast(_: Any, scalar: Any) -> Any:
    """`scalar` in every lane."""
    return _lanes(scalar), lambda context, builder, _, values: _to_vector(context, builder, scalar, values[0])


@_intrinsic
def get_first(_: Any, value: Any) -> Any:
    """Lane 0."""
    return types.float32(_lanes), lambda _, builder, __, values: builder.extract_element(values[0], ir.IntType(32)(0))


@_intrinsic
def set_first(_: Any, value: Any, scalar: Any) -> Any:
    """`value` with `scalar` in lane 0."""
    return _lanes(_lanes, types.float32), lambda _, builder, __, values: builder.insert_element(
        *values, ir.IntType(32)(0)
    )


@_intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        add = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(add, [ir.FloatType()(0), values[0]], fastmath=["reassoc", "nsz"])

    return types.float32(_lanes), generate


@_intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda _, builder, __, values: builder.select(
        builder.fcmp_ordered(">", *values), *values
    )


@_intrinsic
def exp(_: Any, value: Any) -> Any:
    """exp(x) = 2^n exp(r) for x = n log 2 + r, with a Taylor series for exp(r). x is clipped to [-80, 80]."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        argument = values[0]
        for comparison, bound in (">", _VECTOR(-_MAX_EXPONENT)), ("<", _VECTOR(_MAX_EXPONENT)):
            argument = builder.select(builder.fcmp_ordered(comparison, argument, bound), argument, bound)
        # Truncation rounds to nearest after adding 0.5 and the exponent bias, 127.
        biased = builder.fptosi(_evaluate_polynomial(builder, argument, [1 / math.log(2), 127.5]), _INTEGERS)
        exponent = builder.sitofp(builder.sub(biased, _INTEGERS(127)), _VECTOR)
        multiple = builder.fmul(exponent, _VECTOR(math.log(2)), flags=["contract"])
        remainder = builder.fsub(argument, multiple, flags=["contract"])
        series = _evaluate_polynomial(builder, remainder, [1 / math.factorial(degree) for degree in range(5, -1, -1)])
        return builder.fmul(series, builder.bitcast(builder.shl(biased, _INTEGERS(23)), _VECTOR))

    return _lanes(_lanes), generate


@_intrinsic
def log(_: Any, value: Any) -> Any:
    """log(x) = n log 2 + 2 artanh((m - 1) / (m + 1)) for a positive x = 2^n m, with m from 0.71 to 1.41."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits, sqrt_half_bits = builder.bitcast(values[0], _INTEGERS), _INTEGERS(0x3F3504F3)
        exponent = builder.ashr(builder.sub(bits, sqrt_half_bits), _INTEGERS(23))
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _INTEGERS(23))), _VECTOR)
        ratio = builder.fdiv(builder.fsub(mantissa, _VECTOR(1.0)), builder.fadd(mantissa, _VECTOR(1.0)))
        series = _evaluate_polynomial(builder, builder.fmul(ratio, ratio), [2 / 7, 2 / 5, 2 / 3, 2.0])
        multiple = builder.fmul(builder.sitofp(exponent, _VECTOR), _VECTOR(math.log(2)))
        return builder.fadd(builder.fmul(ratio, series), multiple)

    return _lanes(_lanes), generate


def _define_operator(operation: Any, instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [_to_vector(context, builder, *operand) for operand in zip(signature.args, values, strict=True)]
        return getattr(builder, instruction)(*vectors, flags=["contract"])

    type_callable(operation)(lambda _: lambda left, right: _lanes if _lanes in (left, right) else None)
    for operand_types in (_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes):
        lower_builtin(operation, *operand_types)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
