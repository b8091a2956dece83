"""The dynamic program over subsets: sum, maximize or sample over all m! orders in O(2^m m) steps."""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

MAX_SUBSET_ITEMS = 20

Step = Callable[[Array], Array]
"""From `[m, k]` flags of the items that fill the last places, the score of each being the first of them."""


def impossible(dtype: jnp.dtype) -> float:
    """What stands for a score of -inf. It is finite, so that no derivative meets a NaN."""
    return float(jnp.finfo(dtype).min) / 2**14


def log_sum(scores: Array, axis: int) -> Array:
    """`logsumexp` of finite scores."""
    top = lax.stop_gradient(scores).max(axis, keepdims=True)
    return top.squeeze(axis) + jnp.log(jnp.exp(scores - top).sum(axis))


def subset_table(
    step: Step, num_items: int, combine: Callable[..., Array], dtype: jnp.dtype, ahead: Array | None = None
) -> Array:
    """`table[S] = combine over i in S of step(S)[i] + table[S - i]`, indexed by the bits of S.

    `combine=jnp.max` finds the best order and `log_sum` sums over orders. With `ahead[i, row]`, the bits of the
    items that must precede item i, each row gets a column of the table, which counts only the orders it allows.
    """

    def fill(table: Array, subsets: Array) -> tuple[Array, None]:
        # An addition to zeros, since `set` has a slow derivative.
        return table.at[subsets].add(combine(_options(table, step, subsets, ahead), axis=0), mode="drop"), None

    empty = jnp.zeros((2**num_items, *(() if ahead is None else ahead.shape[1:])), dtype)
    return lax.scan(fill, empty, jnp.asarray(_schedule(num_items)))[0]


def best_ranks(table: Array, step: Step) -> Array:
    """The best ranking in a table of maxima. Of equal choices, lower ids come earlier."""
    return _walk(table, step, lambda options, _: options.argmax(0), jnp.zeros((_num_items(table), 1)))[0]


def draw_ranks(key: Array, table: Array, step: Step, num_draws: int) -> Array:
    """`[num_draws, m]` rankings from a table of sums, each in proportion to its weight."""

    def choose(options: Array, u: Array) -> Array:
        # Added one by one, so that an item of weight zero adds exactly nothing and is never chosen.
        *below, total = itertools.accumulate(jnp.exp(options - options.max(0)))
        return sum((mass <= u * total for mass in below), jnp.zeros(num_draws, jnp.int32))

    return _walk(table, step, choose, jax.random.uniform(key, (_num_items(table), num_draws), table.dtype))


def _walk(table: Array, step: Step, choose: Callable[[Array, Array], Array], noise: Array) -> Array:
    """Fill the places best first. An item's rank is the number of places that pass it over."""
    size, num_walks = noise.shape

    def place(state: tuple[Array, Array], u: Array) -> tuple[tuple[Array, Array], None]:
        subsets, ranks = state
        subsets ^= 1 << choose(_options(table, step, subsets), u).astype(jnp.int32)
        return (subsets, ranks + (subsets & _bits(size) > 0)), None

    start = jnp.full(num_walks, 2**size - 1, jnp.int32), jnp.zeros(noise.shape, jnp.int32)
    return lax.scan(place, start, noise)[0][1].T


def _options(table: Array, step: Step, subsets: Array, ahead: Array | None = None) -> Array:
    bits, lowest = _bits(_num_items(table)), impossible(table.dtype)
    allowed = subsets & bits > 0
    scores = jnp.maximum(step(allowed), lowest)
    if ahead is not None:
        scores, allowed = scores[..., None], allowed[..., None] & (subsets[:, None] & ahead[:, None] == 0)
    later = table.at[subsets ^ bits].get(mode="clip", wrap_negative_indices=False)
    # Below any sum of impossible steps, so that a walk never leaves its subset.
    return jnp.where(allowed, scores + later, 64 * lowest)


def _num_items(table: Array) -> int:
    return len(table).bit_length() - 1


def _bits(num_items: int) -> Array:
    return 1 << jnp.arange(num_items, dtype=jnp.int32)[:, None]


@functools.cache
def _schedule(num_items: int) -> np.ndarray:
    """The subsets by size, in rows that each hold one size and are padded with an index past the table's end."""
    sizes = np.bitwise_count(np.arange(2**num_items))
    width = min(int(np.bincount(sizes).max()), max(10, 2**num_items // (3 * num_items)))
    layers = (np.flatnonzero(sizes == size) for size in range(1, num_items + 1))
    padded = [np.pad(layer, (0, -len(layer) % width), constant_values=2**num_items) for layer in layers]
    return np.concatenate(padded).astype(np.int32).reshape(-1, width)
