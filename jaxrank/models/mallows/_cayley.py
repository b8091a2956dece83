"""The Mallows model under Cayley's distance, which is Ewens's distribution.

A ranking is a product of m independent swaps. Swap j has j ways to add 1 to the distance, and one to add nothing.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core import threefry
from jaxrank._core.counting import places
from jaxrank._core.indexing import gather
from jaxrank._core.transpositions import draw_partners, multiply
from jaxrank.models.mallows._kendall import log_weight
from jaxrank.models.mallows._sums import finite, log_add


def log_normalizer(concentration: Array, num_items: int) -> Array:
    return _log_factors(concentration, num_items).sum(-1)


def log_prob_of_tops(keys: Array, concentration: Array) -> Array:
    """Each listed item adds 1 unless it closes a cycle. The open chains then act as the items of a smaller ranking."""
    size = keys.shape[1]
    unlisted, index = keys == keys.max(1, keepdims=True), jnp.arange(size, dtype=jnp.int32)

    def double(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        ahead, lowest = state
        return gather(ahead, ahead), jnp.minimum(lowest, gather(lowest, ahead))

    # Every item learns the lowest index ahead of it, which is -1 on a chain.
    _, lowest = lax.fori_loop(0, size.bit_length(), double, (places(keys), jnp.where(unlisted, -1, index)))
    distance = jnp.sum(~unlisted & (lowest != index), axis=1).astype(concentration.dtype)
    shares = jnp.where(index[1:] >= unlisted.sum(1, keepdims=True), _log_factors(concentration, size), 0)
    return log_weight(distance, concentration) - shares.sum(1)


def sample(key: Array, concentration: Array, num_rows: int, size: int) -> Array:
    def draw(seed: Array, count: int) -> Array:
        return multiply(draw_partners(seed, jnp.exp(concentration), count, size).T)

    return threefry.draw_in_chunks(draw, key, num_rows, size)


def _log_factors(concentration: Array, size: int) -> Array:
    log_odds = jnp.log(jnp.arange(1, size, dtype=concentration.dtype)) - finite(concentration)[..., None]
    return log_add(jnp.zeros_like(log_odds), log_odds)
