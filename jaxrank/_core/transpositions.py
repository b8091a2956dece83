"""Permutations as products of swaps: step j swaps j with a partner `i <= j`, and opens a cycle if `i == j`."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core import threefry
from jaxrank._core.batching import rowwise
from jaxrank._core.indexing import row_starts, take

_SCATTER_ABOVE = 127
_COARSE_ABOVE = 1024
_CHUNK = 12


def draw_partners(seed: Array, stay: Array, num_rows: int, size: int) -> Array:
    """`[m, n]` partners, from streams 0 and 1. Each earlier index has weight 1, and the step's own has `stay`."""
    step = jnp.arange(size, dtype=jnp.int32)[:, None]
    point = threefry.uniform(seed, 0, (size, num_rows), stay.dtype) * (step + stay)
    if size <= _COARSE_ABOVE:
        return jnp.minimum(point, step).astype(jnp.int32)
    # One float is too coarse to pick among so many values.
    earlier = (threefry.bits(seed, 1, point.shape) % jnp.maximum(step, 1).astype(jnp.uint32)).astype(jnp.int32)
    return jnp.where(point < step, earlier, step)


@rowwise
def multiply(partners: Array) -> Array:
    """The product of each row's swaps."""
    return _by_scatter(partners.T) if partners.shape[1] > _SCATTER_ABOVE else _by_selection(partners.T)


def _by_selection(partners: Array) -> Array:
    """Exchange the two values wherever they stand: quadratic, but in bytes with the rows innermost."""
    size, num_rows = partners.shape
    num_chunks = -(-size // _CHUNK)
    padding = (0, -size % num_chunks)
    index = jnp.arange(size, dtype=jnp.int8)
    partners = lax.optimization_barrier(jnp.pad(partners.astype(jnp.int8), (padding, (0, 0))))

    def swap(x: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
        for step, partner in zip(*chunk, strict=True):
            x = jnp.where(x == step, partner, jnp.where(x == partner, step, x))
        return x, None

    width = len(partners) // num_chunks
    chunks = jnp.pad(index, padding).reshape(num_chunks, width), partners.reshape(num_chunks, width, num_rows)
    x, _ = lax.scan(swap, jnp.broadcast_to(index[:, None], (size, num_rows)), chunks)
    return lax.optimization_barrier(x).T.astype(jnp.int32)


def _by_scatter(partners: Array) -> Array:
    size, num_rows = partners.shape
    starts = row_starts(num_rows, size)

    def swap(step: Array, order: Array) -> Array:
        there = starts + partners[step]
        values = jnp.concatenate([take(order, there), jnp.full(num_rows, step)])
        return order.at[jnp.concatenate([starts + step, there])].set(values, mode="promise_in_bounds")

    identity = jnp.tile(jnp.arange(size, dtype=jnp.int32), num_rows)
    return lax.fori_loop(jnp.int32(0), jnp.int32(size), swap, identity).reshape(num_rows, size)
