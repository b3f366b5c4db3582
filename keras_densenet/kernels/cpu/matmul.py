"""The matrix product that all convolutions come down to, for operands that are already in the cache."""

from llvmlite import ir
from numba import boolean, intp, void
from numba.core import cgutils

from keras_densenet.kernels.cpu import simd
from keras_densenet.kernels.cpu.compiler import subroutine
from keras_densenet.kernels.cpu.simd import FLOATS, LANES, REGISTERS, Address, Builder, Value

# A tile of the result stays in registers: ROWS rows of two vectors. The operands need a few more.
ROWS = 8 if REGISTERS == 32 else 6 if LANES == 8 else 4


def _emit_tile(vectors: int, builder: Builder, *arguments: Value) -> None:
    """The innermost loop, unrolled over a tile. A tile of one vector may have fewer columns than lanes."""
    rows, columns, depth, a, a_row, a_step, b, b_row, c, c_row, add = arguments
    number, mask = depth.type, simd.first_lanes(builder, columns)
    a, b, c = (simd.pointer(builder, address, ir.FloatType()) for address in (a, b, c))

    def at(base: Value, index: Value, step: Value) -> Value:
        return builder.gep(base, [builder.mul(index, step)])

    def vector_at(base: Value, column: int) -> Value:
        return builder.bitcast(builder.gep(base, [number(column * LANES)]), FLOATS.llvm.as_pointer())

    def load(source: Value) -> Value:
        return simd.masked_load(builder, source, mask) if vectors == 1 else builder.load(source, align=4)

    # Rows beyond the last repeat the first, and are not stored.
    exists = [builder.icmp_signed("<", number(row), rows) for row in range(ROWS)]
    a_rows = [builder.select(exists[row], at(a, number(row), a_row), a) for row in range(ROWS)]
    sums = [[cgutils.alloca_once_value(builder, FLOATS.llvm(None)) for _ in range(vectors)] for _ in a_rows]
    with cgutils.for_range(builder, depth) as loop:
        rights = [load(vector_at(at(b, loop.index, b_row), column)) for column in range(vectors)]
        for row, row_sums in zip(a_rows, sums, strict=True):
            left = simd.splat(builder, builder.load(at(row, loop.index, a_step)))
            for right, total in zip(rights, row_sums, strict=True):
                product = builder.fmul(left, right, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
    for row in range(ROWS):
        with builder.if_then(exists[row], likely=True):
            targets = [vector_at(at(c, number(row), c_row), column) for column in range(vectors)]
            with builder.if_then(add):
                for target, total in zip(targets, sums[row], strict=True):
                    builder.store(builder.fadd(builder.load(total), load(target)), total)
            for target, total in zip(targets, sums[row], strict=True):
                if vectors == 1:
                    simd.masked_store(builder, target, builder.load(total), mask)
                else:
                    builder.store(builder.load(total), target, align=4)


@simd.instruction(void, *[intp] * 10, boolean)
def _wide_tile(builder: Builder, *arguments: Value) -> None:
    _emit_tile(2, builder, *arguments)


@simd.instruction(void, *[intp] * 10, boolean)
def _narrow_tile(builder: Builder, *arguments: Value) -> None:
    _emit_tile(1, builder, *arguments)


@subroutine
def matmul(
    shape: tuple[int, int, int],
    a: tuple[Address, int, int],
    b: tuple[Address, int],
    c: tuple[Address, int],
    add: bool,
) -> None:
    """`c = a @ b`, or with `add`, `c += a @ b`.

    `shape` is (rows, depth, columns). A matrix is its address and the distance between its rows. `a` also
    has the distance between its columns, so that it can be transposed.
    """
    (rows, depth, columns), (a_at, a_row, a_step), (b_at, b_row), (c_at, c_row) = shape, a, b, c
    wide = columns - columns % (2 * LANES)
    for i in range(0, rows, ROWS):
        left, result = a_at + i * a_row, c_at + i * c_row
        for j in range(0, wide, 2 * LANES):
            _wide_tile(rows - i, 0, depth, left, a_row, a_step, b_at + j, b_row, result + j, c_row, add)
        for j in range(wide, columns, LANES):
            _narrow_tile(
                rows - i, columns - j, depth, left, a_row, a_step, b_at + j, b_row, result + j, c_row, add
            )


@subroutine
def transpose(source: Address, rows: int, columns: int, target: Address) -> None:
    for at in range(source, source + rows * columns, simd.CACHE_LINE):
        simd.prefetch(at)  # Read by columns, it would wait for each line in turn.
    for column in range(columns):
        for row in range(rows):
            simd.copy_element(source + row * columns + column, target + column * rows + row)
