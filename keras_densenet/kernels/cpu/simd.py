"""Vectors for Numba, as wide as the processor's registers, in LLVM's portable instructions.

Memory is reached by addresses: integers that count float32 elements, so that `address + 1` is the next
element. Nothing checks bounds. Loads and stores take `count`, the number of lanes that are valid.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import float32, intp, types, void
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from keras_densenet.kernels.cpu.compiler import vector_registers

type Address = int
type Vector = Any
type Builder = ir.IRBuilder
type Value = Any  # An LLVM value.

LANES, REGISTERS = vector_registers()
CACHE_LINE = 16
INT32 = ir.IntType(32)
INTEGERS = ir.VectorType(INT32, LANES)


class VectorType(types.Type):
    def __init__(self, element: str) -> None:
        self.element = element
        super().__init__(f"{LANES} x {element}")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType() if self.element == "f32" else ir.DoubleType(), LANES)


register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))
FLOATS, DOUBLES = VectorType("f32"), VectorType("f64")


def instruction(result: Any, *parameters: Any, name: Any = None) -> Callable[[Callable[..., Any]], Any]:
    """Let compiled code call `emit(builder, *values)`, which writes LLVM instructions, by its values."""

    def define(emit: Callable[..., Any]) -> Any:
        key = name or emit
        typing = type("Typing", (ConcreteTemplate,), {"key": key, "cases": [result(*parameters)]})
        infer_global(key, types.Function(typing))
        lower_builtin(key, *parameters)(lambda context, builder, signature, values: emit(builder, *values))
        return emit

    return define


def pointer(builder: Builder, address: Value, to: ir.Type) -> Value:
    # LLVM may rewrite an address as an offset from 0, and would later take that for unreachable code.
    set.add(builder.function.attributes, "null_pointer_is_valid")  # llvmlite does not list this one.
    return builder.inttoptr(builder.shl(address, address.type(2)), to.as_pointer())


def call_llvm(builder: Builder, name: str, result: ir.Type, *values: Value) -> Value:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), values)


def first_lanes(builder: Builder, count: Value) -> Value:
    return builder.icmp_signed("<", INTEGERS(list(range(LANES))), splat(builder, builder.trunc(count, INT32)))


def masked_load(builder: Builder, source: Value, mask: Value, kind: VectorType = FLOATS) -> Value:
    name = f"masked.load.v{LANES}{kind.element}.p0"
    return call_llvm(builder, name, kind.llvm, source, INT32(4), mask, kind.llvm(None))


def masked_store(
    builder: Builder, target: Value, value: Value, mask: Value, kind: VectorType = FLOATS
) -> None:
    name = f"masked.store.v{LANES}{kind.element}.p0"
    call_llvm(builder, name, ir.VoidType(), value, target, INT32(4), mask)


def _is_whole(builder: Builder, count: Value) -> Value:
    """Masks are for the last channels only: they are slow on many processors, and defeat prefetchers."""
    return builder.icmp_signed(">=", count, count.type(LANES))


@instruction(FLOATS, float32)
def splat(builder: Builder, scalar: Value) -> Value:
    empty = ir.VectorType(scalar.type, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, INT32(0)), empty, INTEGERS(None))


@instruction(FLOATS, intp, intp)
def load(builder: Builder, address: Value, count: Value) -> Value:
    """The lanes from `count` on are zero."""
    source, result = pointer(builder, address, FLOATS.llvm), cgutils.alloca_once(builder, FLOATS.llvm)
    with builder.if_else(_is_whole(builder, count)) as (whole, partial):
        with whole:
            builder.store(builder.load(source, align=4), result)
        with partial:
            builder.store(masked_load(builder, source, first_lanes(builder, count)), result)
    return builder.load(result)


@instruction(void, intp, FLOATS, intp)
def store(builder: Builder, address: Value, vector: Value, count: Value) -> None:
    target = pointer(builder, address, FLOATS.llvm)
    with builder.if_else(_is_whole(builder, count)) as (whole, partial):
        with whole:
            builder.store(vector, target, align=4)
        with partial:
            masked_store(builder, target, vector, first_lanes(builder, count))


@instruction(void, intp, intp)
def copy_element(builder: Builder, source: Value, target: Value) -> None:
    value = builder.load(pointer(builder, source, ir.FloatType()))
    builder.store(value, pointer(builder, target, ir.FloatType()))


@instruction(void, intp)
def prefetch(builder: Builder, address: Value) -> None:
    """Start to fetch a line into the second-level cache. Any address is safe."""
    source = pointer(builder, address, ir.IntType(8))
    call_llvm(builder, "prefetch.p0", ir.VoidType(), source, INT32(0), INT32(2), INT32(1))


@instruction(FLOATS, FLOATS, FLOATS, FLOATS, FLOATS)
def where_less(builder: Builder, left: Value, right: Value, then: Value, otherwise: Value) -> Value:
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


@instruction(FLOATS, FLOATS, FLOATS)
def maximum(builder: Builder, left: Value, right: Value) -> Value:
    """NaN if either is."""
    return call_llvm(builder, f"maximum.v{LANES}f32", FLOATS.llvm, left, right)


@instruction(DOUBLES, FLOATS)
def widen(builder: Builder, vector: Value) -> Value:
    return builder.fpext(vector, DOUBLES.llvm)


@instruction(void, intp, DOUBLES, intp)
def add_doubles(builder: Builder, address: Value, vector: Value, count: Value) -> None:
    """Add to the float64 values at `address`, each of which takes two addresses."""
    target, mask = pointer(builder, address, DOUBLES.llvm), first_lanes(builder, count)
    total = builder.fadd(masked_load(builder, target, mask, DOUBLES), vector)
    masked_store(builder, target, total, mask, DOUBLES)


@instruction(FLOATS, intp, intp, intp)
def uniform(builder: Builder, index: Value, key: Value, other_key: Value) -> Value:
    """Random numbers in [0, 1) for the elements from `index` on: MurmurHash3's finaliser, with two keys."""
    index, key, other_key = (splat(builder, builder.trunc(each, INT32)) for each in (index, key, other_key))
    bits = builder.add(index, INTEGERS(list(range(LANES))))
    for mixed_in, shift, factor in ((key, 16, 0x85EBCA6B), (other_key, 13, 0xC2B2AE35)):
        bits = builder.add(bits, mixed_in)
        bits = builder.mul(builder.xor(bits, builder.lshr(bits, INTEGERS(shift))), INTEGERS(factor))
    top_bits = builder.sitofp(builder.lshr(bits, INTEGERS(8)), FLOATS.llvm)
    return builder.fmul(top_bits, FLOATS.llvm(2.0**-24))


def _define_operator(function: Any, name: str) -> None:
    def emit(builder: Builder, left: Value, right: Value) -> Value:
        left = left if left.type == right.type else splat(builder, left)
        return getattr(builder, name)(left, right, flags=["contract"])  # Allows a fused multiply-add.

    for left, right in ((FLOATS, FLOATS), (float32, FLOATS), (DOUBLES, DOUBLES)):
        instruction(right, left, right, name=function)(emit)


for _operator in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define_operator(*_operator)
