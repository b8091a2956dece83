"""Count the cycles of permutations."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.indexing import gather, row_starts, take
from jaxrank._core.sums import integer_sum


def count_cycles(x: Array) -> Array:
    """The number of cycles, fixed points included, in each row of `[n, m]`."""
    return _by_walking(x) if x.shape[1] <= 128 else _by_doubling(x)


def _by_walking(x: Array) -> Array:
    """Follow all rows' cycles in step, holding the entries not yet visited as bits."""
    num_rows, size = x.shape
    starts = row_starts(num_rows, size)
    lowest = range(0, size, 32)

    def step(_: Array, state: tuple[Array, list[Array], Array]) -> tuple[Array, list[Array], Array]:
        here, left, count = state
        there = take(x, here.astype(jnp.int32) + starts).astype(jnp.uint32)
        left = [word & ~(1 << here - low) for low, word in zip(lowest, left, strict=True)]
        unvisited, goes_on = zero, zero
        for low, word in zip(lowest, left, strict=True):
            unvisited = jnp.where(word != 0, low + 31 - lax.clz(word), unvisited)
            goes_on |= (word >> there - low) & 1
        return jnp.where(goes_on, there, unvisited), left, count - goes_on

    zero = jnp.zeros_like(x[:, 0], jnp.uint32)
    everything = [zero + jnp.uint32(2 ** min(32, size - low) - 1) for low in lowest]
    return lax.fori_loop(0, size, step, (zero, everything, zero + size))[2].astype(jnp.int32)


def _by_doubling(x: Array) -> Array:
    return integer_sum((lowest_on_cycle(x) == jnp.arange(x.shape[1], dtype=jnp.uint32)).astype(jnp.int32))


def lowest_on_cycle(x: Array) -> Array:
    """The lowest index on each entry's cycle, by pointer doubling."""
    size = x.shape[1]
    rounds = (size - 1).bit_length()
    index = jnp.arange(size, dtype=jnp.uint32)
    low_bits = jnp.uint32(2**rounds - 1)

    def double(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        ahead, lowest = state
        return gather(ahead, ahead), jnp.minimum(lowest, gather(lowest, ahead))

    def double_packed(_: Array, state: Array) -> Array:
        ahead = gather(state, (state >> rounds).astype(jnp.int32))
        return ahead & ~low_bits | jnp.minimum(state & low_bits, ahead & low_bits)

    if rounds > 16:
        _, lowest = lax.fori_loop(0, rounds, double, (x, jnp.zeros_like(x, jnp.uint32) + index))
    else:  # The pointer and the index fit in one word, which halves the gathers.
        lowest = lax.fori_loop(0, rounds, double_packed, x.astype(jnp.uint32) << rounds | index) & low_bits
    return lowest
