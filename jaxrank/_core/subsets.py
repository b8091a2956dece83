"""The dynamic program over subsets: combine a score over all m! orders in O(2^m m) steps."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

MAX_SUBSET_ITEMS = 16

Step = Callable[[Array], Array]
"""From `[..., m]` flags of the items in the first places, the score of each being the last of them."""


def subset_table(step: Step, num_items: int, combine: Callable[..., Array], dtype: jnp.dtype) -> Array:
    """`table[S] = combine over i in S of table[S - i] + step(S)[i]`, indexed by the bits of S.

    `combine=jnp.max` finds the best order and `logsumexp` sums over orders.
    """
    bits = 1 << jnp.arange(num_items, dtype=jnp.int32)

    def fill(table: Array, subsets: Array) -> tuple[Array, None]:
        return table.at[subsets].set(combine(_options(table, step, subsets, bits), axis=-1), mode="drop"), None

    return lax.scan(fill, jnp.zeros(2**num_items, dtype), jnp.asarray(_layers(num_items)))[0]


def best_order(table: Array, step: Step, num_items: int) -> Array:
    """Walk a table of maxima back from the full set. Of equal choices, lower ids come earlier."""
    bits = 1 << jnp.arange(num_items, dtype=jnp.int32)

    def remove_last(subset: Array, _: None) -> tuple[Array, Array]:
        item = num_items - 1 - jnp.argmax(_options(table, step, subset, bits)[::-1]).astype(jnp.int32)
        return subset ^ bits[item], item

    return lax.scan(remove_last, jnp.int32(2**num_items - 1), length=num_items, reverse=True)[1]


def _options(table: Array, step: Step, subsets: Array, bits: Array) -> Array:
    members = subsets[..., None] & bits > 0
    earlier = table.at[subsets[..., None] ^ bits].get(mode="clip", wrap_negative_indices=False)
    return jnp.where(members, earlier + step(members), jnp.finfo(table.dtype).min / 64)


@functools.cache
def _layers(num_items: int) -> np.ndarray:
    """The subsets of each size from 1 up, padded with an index past the table's end."""
    sizes = np.bitwise_count(np.arange(2**num_items))
    layers = np.full((num_items, np.bincount(sizes).max()), 2**num_items, np.int32)
    for size, layer in enumerate(layers, start=1):
        subsets = np.flatnonzero(sizes == size)
        layer[: len(subsets)] = subsets
    return layers
