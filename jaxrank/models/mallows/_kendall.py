"""The Mallows model under Kendall's distance.

The digits of a ranking's Lehmer code sum to its distance from the identity. They are independent, and
one with `j` possible values is geometric, with normalizer `psi(j) = 1 + q + ... + q^(j-1)`, where
`q = exp(-concentration)`.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core import lehmer
from jaxrank._core.batching import rowwise
from jaxrank._core.counting import count_below, places
from jaxrank._core.inversions import count_inversions
from jaxrank._core.logspace import SERIES_BELOW, log1mexp, log1mexp_over_x
from jaxrank._core.noise import draw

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


def log_prob_with_ties(keys: Array, concentration: Array) -> Array:
    """Break the ties as the center does; each group's other orders add its own normalizer (Lebanon and Mao, 2008)."""
    place = places(keys)
    # Item by item, so that the long last group of a top-k list cancels exactly.
    shares = log_psi(left_in_group(keys, place), concentration) - log_psi(keys.shape[-1] - place, concentration)
    distance = rowwise(count_inversions)(place).astype(concentration.dtype)
    return log_weight(distance, concentration) + shares.sum(-1)


def sample(key: Array, concentration: Array, shape: tuple[int, ...]) -> Array:
    """Draws around the identity. `shape` ends with the number of items."""
    return sample_by_digit(key, concentration[..., None], shape)


def sample_by_digit(key: Array, concentrations: Array, shape: tuple[int, ...]) -> Array:
    """The same, with a concentration for each digit of the Lehmer code on the last axis."""
    rate = jnp.maximum(lax.stop_gradient(concentrations), 1e-20)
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
