"""How often a sample puts each item before each other."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import over_leading
from jaxrank._core.counting import is_observed, sort_keys
from jaxrank._core.sums import sum_together
from jaxrank.data._rankings import Rankings


def pair_counts(data: Rankings) -> Array:
    """`[..., i, j]` is the total weight of the rows that observe both items and rank i strictly better."""
    return over_leading(_pair_counts, data.weights.ndim - 1)(data)


def _pair_counts(data: Rankings) -> Array:
    keys, size = sort_keys(data.ranks, data.where).T, data.num_items
    winners = jnp.where(is_observed(keys), keys, jnp.iinfo(keys.dtype).max)
    if data.items is None:
        wins = jnp.where(winners[:, None] < keys, data.weights, 0)
        return lax.max(*sum_together(wins, wins))

    ids = data.items.T

    def add_column(counts: Array, column: tuple[Array, Array]) -> tuple[Array, None]:
        winner, item = column
        return counts.at[item * size + ids].add(jnp.where(winner < keys, data.weights, 0)), None

    return lax.scan(add_column, jnp.zeros(size**2, data.weights.dtype), (winners, ids))[0].reshape(size, size)
