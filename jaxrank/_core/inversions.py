"""Count the inversions of permutations."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.indexing import add_at, row_starts, scatter
from jaxrank._core.inputs import float_dtype
from jaxrank._core.sums import integer_sum

_BLOCKS_ABOVE = 8192


def count_inversions(x: Array) -> Array:
    """The number of pairs `i < j` with `x[i] > x[j]` in each row of `[n, m]`, as a float."""
    return _by_blocks(x) if x.shape[1] > _BLOCKS_ABOVE else _by_bit_set(x)


def _by_bit_set(x: Array) -> Array:
    """Walk along the rows holding the values seen as bits, and count those above each new one."""
    num_rows, size = x.shape
    num_words = -(-size // 32)
    chunk = -(-size // num_words)
    lowest = 32 * jnp.arange(num_words, dtype=jnp.int32)[:, None]

    def walk(state: tuple[Array, Array], values: Array) -> tuple[tuple[Array, Array], None]:
        seen, count = state
        for value in values:  # Unrolled, so that the state stays in registers.
            bit = value.astype(jnp.int32) - lowest
            count += lax.population_count(seen >> jnp.maximum(bit, 0).astype(jnp.uint32))
            seen |= jnp.uint32(1) << bit.astype(jnp.uint32)
        return (seen, count), None

    # The rows go innermost, so that every step is a vector operation.
    dtype = jnp.uint8 if num_words < 8 else jnp.uint16
    padding = ((0, num_words * chunk - size), (0, 0))
    values = jnp.pad(x.T.astype(dtype), padding, constant_values=32 * num_words)
    empty = jnp.zeros_like(x, jnp.uint32, shape=(num_words, num_rows))
    (_, count), _ = lax.scan(walk, (empty, empty), values.reshape(num_words, chunk, num_rows))
    return count.sum(0).astype(float_dtype())


def _by_blocks(x: Array) -> Array:
    """Cut positions and values into blocks of about √m.

    A pair shares a block of positions, or else a block of values, or else neither, and then a
    table of how many entries each pair of blocks holds is enough to count it.
    """
    num_rows, size = x.shape
    x = x.astype(jnp.int32)
    width = 1 << (size.bit_length() // 2 - 1)
    num_blocks = -(-size // width)
    index = jnp.arange(num_blocks * width, dtype=jnp.int32)
    x = jnp.concatenate([x, jnp.broadcast_to(index[size:], (num_rows, len(index) - size))], axis=1)

    def within_blocks(values: Array) -> Array:
        blocks = values.reshape(num_rows, num_blocks, width)
        inverted = (blocks[..., None, :] > blocks[..., None]) & (index[:width] < index[:width, None])
        return integer_sum(inverted.astype(jnp.int32)).sum(-1).astype(float_dtype()).sum(-1)

    def across_blocks(above: Array, row: Array) -> tuple[Array, Array]:
        count = jnp.sum(above.astype(float_dtype()) * row, axis=-1)
        return above + lax.cumsum(row, 1, reverse=True) - row, count

    cell = index // width * num_blocks + x // width + row_starts(num_rows, num_blocks**2)[:, None]
    table = add_at(cell, jnp.ones_like(cell), num_rows * num_blocks**2)
    table = table.reshape(num_rows, num_blocks, num_blocks).swapaxes(0, 1)
    _, across = lax.scan(across_blocks, jnp.zeros_like(table[0]), table)
    return within_blocks(x) + within_blocks(scatter(index // width, x)) + across.sum(0)
