"""3×3 convolution by Winograd's method, a group of 4×4 tiles at a time. A share is a range of tiles.

A transformed group is 36 matrices, called planes, with a row for each tile.
"""

from typing import Any, NamedTuple

from keras_densenet.kernels.cpu.compiler import inline, kernel, subroutine
from keras_densenet.kernels.cpu.elementwise import (
    CHUNK,
    Activation,
    Dropout,
    Input,
    InputGradient,
    Share,
    activate,
    activate_backward,
    activation_of,
    add_moments,
    add_sums,
    chunk_of,
    drop,
    prefetch_rows,
    store_gradient,
)
from keras_densenet.kernels.cpu.matmul import matmul, transpose
from keras_densenet.kernels.cpu.simd import CACHE_LINE, LANES, Address, Vector, load, splat, store, widen
from keras_densenet.kernels.cpu.winograd import Four, Six, transform_patch, transform_products, transform_tile

GROUP = 24
PLANES = 36
# Planes are padded, so that they do not compete for the same cache sets.
CHUNK_PLANE = GROUP * CHUNK + CACHE_LINE
PATCH = PLANES * LANES


class Tiling(NamedTuple):
    patches: Any  # From `winograd.patches`.
    image_size: int
    kernel_transform: Address


def cost(tiles: int, channels: int, filters: int) -> int:
    """In multiply-adds. A transform takes about as long as 16 more filters would."""
    return tiles * PLANES * channels * (filters + 16)


def forward_scratch(channels: int, filters: int) -> int:
    return PATCH + PLANES * (CHUNK_PLANE + GROUP * filters + CACHE_LINE + channels * filters)


def backward_scratch(channels: int, filters: int) -> int:
    return forward_scratch(channels, filters) + (PLANES * channels + 9 * CHUNK) * filters


@inline
def _load_six(address: Address, step: int, count: int) -> Six:
    a, b, c, d = _load_four(address, step, count)
    return a, b, c, d, load(address + 4 * step, count), load(address + 5 * step, count)


@inline
def _load_four(address: Address, step: int, count: int) -> Four:
    return (
        load(address, count),
        load(address + step, count),
        load(address + 2 * step, count),
        load(address + 3 * step, count),
    )


@inline
def _store_all(address: Address, step: int, values: tuple[Vector, ...], count: int) -> None:
    for index in range(len(values)):
        store(address + index * step, values[index], count)


@inline
def _locate(tiling: Tiling, tile: int) -> tuple[int, Any]:
    """The first position of a tile's image, and its patch's positions within that image."""
    image, index = divmod(tile, len(tiling.patches))
    return image * tiling.image_size, tiling.patches[index]


@subroutine
def _transform_inputs(
    x: Input,
    chunk: int,
    tiling: Tiling,
    tiles: tuple[int, int],
    planes: tuple[Address, int, int],
    patch: Address,
    whole: bool,
) -> None:
    """Activate and transform a chunk: its `whole` 6×6 patches, or else its 4×4 tiles."""
    (address, stride, first, width), (target, row, plane) = chunk_of(x, chunk), planes
    for tile in range(*tiles):
        origin, positions = _locate(tiling, tile)
        for c in range(0, width, LANES):
            count, to = width - c, target + (tile - tiles[0]) * row + c
            source = address + origin * stride + c, stride, count, activation_of(x, first + c, count)
            if whole:
                for i in range(6):
                    edges = _read(source, positions[i, 0]), _read(source, positions[i, 5])
                    inner = _read_inner(source, positions, i)
                    values = transform_patch((edges[0], inner[0], inner[1], inner[2], inner[3], edges[1]))
                    _store_all(patch + 6 * i * LANES, LANES, values, LANES)
                for j in range(6):
                    column = transform_patch(_load_six(patch + j * LANES, 6 * LANES, LANES))
                    _store_all(to + j * plane, 6 * plane, column, count)
            else:
                for i in range(4):
                    values = transform_tile(_read_inner(source, positions, i + 1))
                    _store_all(patch + 6 * i * LANES, LANES, values, LANES)
                for j in range(6):
                    column = transform_tile(_load_four(patch + j * LANES, 6 * LANES, LANES))
                    _store_all(to + j * plane, 6 * plane, column, count)


@inline
def _read(source: tuple[Address, int, int, Activation], position: int) -> Vector:
    address, stride, count, activation = source
    return splat(0) if position < 0 else activate(load(address + position * stride, count), activation)


@inline
def _read_inner(source: tuple[Address, int, int, Activation], positions: Any, i: int) -> Four:
    return (
        _read(source, positions[i, 1]),
        _read(source, positions[i, 2]),
        _read(source, positions[i, 3]),
        _read(source, positions[i, 4]),
    )


@subroutine
def _transform_outputs(address: Address, plane: int, count: int, patch: Address) -> None:
    """From one vector of each plane to a tile, whose element (i, j) is then vector 6i + j of `patch`."""
    for j in range(6):
        column = transform_products(_load_six(address + j * plane, 6 * plane, count))
        _store_all(patch + j * LANES, 6 * LANES, column, LANES)
    for row in range(patch, patch + 24 * LANES, 6 * LANES):
        _store_all(row, LANES, transform_products(_load_six(row, LANES, LANES)), LANES)


@subroutine
def _prefetch_tile(tiling: Tiling, tile: int, address: Address, stride: int, width: int) -> None:
    origin, positions = _locate(tiling, tile)
    for i in range(1, 5):
        for j in range(1, 5):
            prefetch_rows(address + (origin + positions[i, j]) * stride, 0, 1, width)


@kernel
def forward(
    share: Share, x: Input, weights: Address, filters: int, dropout: Dropout, y: Address, tiling: Tiling
) -> None:
    patch, product_plane = share.scratch, GROUP * filters + CACHE_LINE
    inputs = patch + PATCH
    products = inputs + PLANES * CHUNK_PLANE
    kernels = products + PLANES * product_plane
    for chunk in range(len(x.chunks)):
        _, _, first, width = chunk_of(x, chunk)
        matmul(
            (PLANES, 9, width * filters),
            (tiling.kernel_transform, 9, 1),
            (weights + first * filters, x.channels * filters),
            (kernels + PLANES * first * filters, width * filters),
            False,
        )

    for start in range(share.start, share.stop, GROUP):
        stop = min(start + GROUP, share.stop)
        for chunk in range(len(x.chunks)):
            address, stride, first, width = chunk_of(x, chunk)
            _transform_inputs(x, chunk, tiling, (start, stop), (inputs, CHUNK, CHUNK_PLANE), patch, True)
            for k in range(PLANES):
                if k < GROUP:  # The next group arrives from memory while this one is multiplied.
                    _prefetch_tile(tiling, stop + k, address, stride, width)
                matmul(
                    (stop - start, width, filters),
                    (inputs + k * CHUNK_PLANE, CHUNK, 1),
                    (kernels + (PLANES * first + k * width) * filters, filters),
                    (products + k * product_plane, filters),
                    chunk > 0,
                )
        for c in range(0, filters, LANES):
            moments = widen(splat(0)), widen(splat(0))
            for tile in range(start, stop):
                _transform_outputs(products + (tile - start) * filters + c, product_plane, filters - c, patch)
                origin, positions = _locate(tiling, tile)
                for i in range(4):
                    for j in range(4):
                        position = origin + positions[i + 1, j + 1]
                        if position >= origin:
                            index = position * filters + c
                            value = drop(load(patch + (6 * i + j) * LANES, LANES), index, dropout)
                            store(y + index, value, filters - c)
                            moments = add_moments(moments, value)
            add_sums(share, filters, c, filters - c, *moments)


@kernel
def backward(
    share: Share,
    grad_weights: Address,
    x: Input,
    weights: Address,
    grad_y: Input,
    to: InputGradient,
    tiling: Tiling,
) -> None:
    """The input's gradient is a convolution of `grad_y` with the kernel turned by 180°.

    That convolution is linear in its transformed kernel, so the kernel's gradient comes from the same
    transformed patches of `grad_y`. The wide input is read only in tiles, which do not overlap.
    """
    filters, patch = grad_y.channels, share.scratch
    gradient_plane = GROUP * filters + CACHE_LINE
    planes = patch + PATCH
    gradients = planes + PLANES * CHUNK_PLANE
    kernels = gradients + PLANES * gradient_plane
    grad_kernels = kernels + PLANES * x.channels * filters
    turned, tap = grad_kernels + PLANES * x.channels * filters, x.channels * filters
    for chunk in range(share.first_chunk, share.stop_chunk):
        _, _, first, width = chunk_of(x, chunk)
        size = width * filters
        for k in range(9):
            transpose(weights + (8 - k) * tap + first * filters, width, filters, turned + k * size)
        target = kernels + PLANES * first * filters, size
        matmul((PLANES, 9, size), (tiling.kernel_transform, 9, 1), (turned, size), target, False)

    for start in range(share.start, share.stop, GROUP):
        stop = min(start + GROUP, share.stop)
        for chunk in range(len(grad_y.chunks)):
            into = gradients + grad_y.chunks[chunk, 2], filters, gradient_plane
            _transform_inputs(grad_y, chunk, tiling, (start, stop), into, patch, True)
        for chunk in range(share.first_chunk, share.stop_chunk):
            address, stride, first, width = chunk_of(x, chunk)
            _transform_inputs(x, chunk, tiling, (start, stop), (planes, CHUNK, CHUNK_PLANE), patch, False)
            for k in range(PLANES):
                if k < GROUP:
                    _prefetch_tile(tiling, stop + k, address, stride, width)
                    _prefetch_tile(tiling, start + k, to.address + first, x.channels, width)
                    if to.downstream:
                        _prefetch_tile(tiling, start + k, to.downstream + first, to.downstream_stride, width)
                plane, gradient = planes + k * CHUNK_PLANE, gradients + k * gradient_plane
                offset = (PLANES * first + k * width) * filters
                matmul(
                    (width, stop - start, filters),
                    (plane, 1, CHUNK),
                    (gradient, filters),
                    (grad_kernels + offset, filters),
                    start > share.start,
                )
                shape = stop - start, filters, width
                matmul(shape, (gradient, filters, 1), (kernels + offset, width), (plane, CHUNK), False)
            for c in range(0, width, LANES):
                count, sums = width - c, (splat(0), splat(0))
                activation = activation_of(x, first + c, count)
                for tile in range(start, stop):
                    _transform_outputs(planes + (tile - start) * CHUNK + c, CHUNK_PLANE, count, patch)
                    origin, positions = _locate(tiling, tile)
                    for i in range(4):
                        for j in range(4):
                            position = origin + positions[i + 1, j + 1]
                            if position >= origin:
                                value, sums = activate_backward(
                                    load(patch + (6 * i + j) * LANES, LANES),
                                    load(address + position * stride + c, count),
                                    activation,
                                    sums,
                                )
                                store_gradient(to, x.channels, position, first + c, value, count)
                add_sums(share, x.channels, first + c, count, widen(sums[0]), widen(sums[1]))

    for chunk in range(share.first_chunk, share.stop_chunk):
        _, _, first, width = chunk_of(x, chunk)
        matmul(
            (9, PLANES, width * filters),
            (tiling.kernel_transform, 1, 9),
            (grad_kernels + PLANES * first * filters, width * filters),
            (grad_weights + 8 * tap + first * filters, -tap),  # Turned back.
            False,
        )
