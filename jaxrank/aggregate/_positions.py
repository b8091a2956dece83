"""How often a sample puts each item at each position."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import anywhere
from jaxrank._core.counting import count_better
from jaxrank._core.fingerprint import are_permutations
from jaxrank._core.inputs import to_int32
from jaxrank._core.sums import Tally
from jaxrank.data import Rankings


def position_counts(data: Rankings) -> Array:
    """`[i, p]` is the weight that one sample gives item i at position p. A row shares its own among its completions."""
    size, weights = data.num_items, jnp.broadcast_to(data.weights[:, None], data.ranks.shape)
    ids = jnp.arange(size, dtype=jnp.int32) if data.items is None else data.items

    def tally(positions: Array, amounts: Array) -> Array:
        cells = ids * size + jnp.clip(positions, 0, size - 1)
        return Tally.of(cells, 1, size**2, row_axis=0).total(amounts).reshape(size, size)

    def of_any_rows() -> Array:
        observed = jnp.broadcast_to(True if data.where is None else data.where, data.ranks.shape)
        length = observed.sum(1, keepdims=True, dtype=jnp.int32)
        first, behind = (count_better(data.ranks, data.where, descending=down) for down in (False, True))
        last = length - 1 - behind
        shares = jnp.where(observed, weights, 0) / jnp.maximum(last - first + 1, 1)

        def among_observed(shares: Array) -> Array:
            """Each member of a tie group has a share at the group's first position, which runs on to its last."""
            tied = jnp.where(first < last, shares, 0)
            running = jnp.cumsum(tally(first, tied) - tally(last, tied), axis=1)
            return tally(last, shares) + running

        def add_item(counts: Array, n: Array) -> tuple[Array, None]:
            """Insert an item at a uniform place into the rows of n - 1, and let the rows of n join them."""
            moving = counts * jnp.arange(1, size + 1, dtype=counts.dtype) / n
            counts += jnp.pad(moving[:, :-1], ((0, 0), (1, 0))) - moving
            joining = jnp.where(length == n, shares, 0)
            return lax.cond(anywhere(length == n), lambda: counts + among_observed(joining), lambda: counts), None

        if data.where is None and data.ranks.shape[1] == size:
            return among_observed(shares)
        counts, _ = lax.scan(add_item, jnp.zeros((size, size), weights.dtype), jnp.arange(1, size + 1, dtype=jnp.int32))
        missing = jnp.maximum(data.weights.sum() - counts.sum(1, keepdims=True), 0)
        return counts + missing / size

    if data.ranks.shape[1] < size:
        return of_any_rows()
    ranks = to_int32(data.ranks)
    plain = are_permutations(ranks).all() & (data.where is None or data.where.all())
    return lax.cond(anywhere(~plain), of_any_rows, lambda: tally(ranks, weights))
