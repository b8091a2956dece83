"""The Mallows model under Kendall's distance.

The digits of a ranking's Lehmer code sum to its distance from the identity. They are independent, and
one with `j` possible values is geometric, with normalizer `psi(j) = 1 + q + ... + q^(j-1)`, where
`q = exp(-concentration)`.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from jaxrank._core import lehmer
from jaxrank._core.batching import in_chunks, rowwise
from jaxrank._core.counting import count_below, is_observed, places
from jaxrank._core.indexing import scatter
from jaxrank._core.inversions import count_inversions
from jaxrank._core.logspace import SERIES_BELOW, log1mexp, log1mexp_over_x
from jaxrank._core.noise import draw
from jaxrank._core.subsets import subset_table

_BLOCK = 1024


def log_psi(sizes: Array, concentration: Array) -> Array:
    """`log psi(sizes)` along the last axis, for a concentration from 0 to infinity."""
    sizes, concentration = sizes.astype(concentration.dtype), concentration[..., None]
    weak = concentration < SERIES_BELOW
    low, high = jnp.where(weak, concentration, 0), jnp.where(weak, 1, concentration)
    near_uniform = jnp.log(sizes) + (log1mexp_over_x(sizes * low) - log1mexp_over_x(low))
    return jnp.where(sizes == 1, 0, jnp.where(weak, near_uniform, log1mexp(sizes * high) - log1mexp(high)))


def log_normalizer(concentration: Array, num_items: int) -> Array:
    return log_psi(jnp.arange(1, num_items + 1), concentration).sum(-1)


def log_weight(distance: Array, concentration: Array) -> Array:
    """`-concentration * distance`, where an infinite concentration times 0 is 0."""
    return -jnp.where(distance == 0, 0, concentration) * distance


def left_in_group(keys: Array, place: Array) -> Array:
    """How many members of each item's tie group stand at or after its place."""
    return keys.shape[-1] - count_below(~keys) - place


def log_prob_with_ties(keys: Array, center: Array, concentration: Array) -> Array:
    """Break the ties as the center does; each group's other orders add its own normalizer (Lebanon and Mao, 2008)."""
    keys = rowwise(scatter)(keys, center)
    place = places(keys)
    # Item by item, so that the long last group of a top-k list cancels exactly.
    shares = log_psi(left_in_group(keys, place), concentration) - log_psi(keys.shape[-1] - place, concentration)
    distance = rowwise(count_inversions)(place).astype(concentration.dtype)
    return log_weight(distance, concentration) + shares.sum(-1)


def log_prob_with_gaps(keys: Array, center: Array, concentration: Array) -> Array:
    """Sum over the completions of rows with missing items, whose marginal is not a Mallows model."""
    *batch, size = jnp.broadcast_shapes(keys.shape, center.shape, (*concentration.shape, 1))
    keys, center = (jnp.broadcast_to(x, (*batch, size)).reshape(-1, size) for x in (keys, center))
    sums = in_chunks(jax.vmap(jax.checkpoint(_log_sum)), 2**size)
    total = sums(keys, center, jnp.broadcast_to(concentration, batch).ravel())
    return total.reshape(batch) - log_normalizer(concentration, size)


def _log_sum(keys: Array, center: Array, concentration: Array) -> Array:
    dtype = concentration.dtype
    forbidden = is_observed(keys) & (keys[:, None] > keys)
    # One product counts the earlier items that the center puts later, and flags those that the row does.
    table = jnp.where(forbidden, len(keys), center[:, None] > center).astype(dtype)

    def step(members: Array) -> Array:
        count = jnp.matmul(members.astype(dtype), table, precision="highest")
        return jnp.maximum(jnp.where(count < len(keys), log_weight(count, concentration), -jnp.inf), impossible)

    impossible = jnp.finfo(dtype).min / 2048
    total = subset_table(step, len(keys), logsumexp, dtype)[-1]
    return jnp.where(total < impossible / 2, -jnp.inf, total)


def sample(key: Array, concentration: Array, shape: tuple[int, ...]) -> Array:
    """Draws around the identity. `shape` ends with the number of items."""
    rate = jnp.maximum(lax.stop_gradient(concentration), 1e-20)[..., None]
    sizes = jnp.arange(shape[-1], 0, -1, dtype=jnp.int32)

    def geometric(key: Array, sizes: Array) -> Array:
        u = draw(jax.random.uniform, key, shape, rate.dtype)
        return jnp.minimum((jnp.log1p(u * jnp.expm1(-rate * sizes)) * (-1 / rate)).astype(jnp.int32), sizes - 1)

    code = geometric(key, sizes)
    if shape[-1] > _BLOCK:
        # One float is too coarse to pick among so many values, so a second draw picks within a block.
        code -= code % _BLOCK
        code += geometric(jax.random.fold_in(key, 1), jnp.minimum(sizes - code, _BLOCK))
    return lehmer.decode(code)
