"""Importance sampling of a `Mixture`, by filling the places one at a time."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core import threefry
from jaxrank._core.choice import categorical, choose
from jaxrank._core.indexing import take
from jaxrank.models.mallows._mixtures import Mixture
from jaxrank.models.mallows._sums import IMPOSSIBLE

_BATCH = 64
_SCALINGS = 30


def weighted_draws(parts: Mixture, seed: Array, num_samples: int, size: int) -> tuple[Array, Array, Array]:
    """The log-weights and distances of `[batches, 64]` draws, and each batch's component.

    The mean weight within a component estimates its part of Z. Every component gets one batch, and then
    `num_samples` draws are dealt out in proportion to those first estimates.
    """
    count, num_batches, dtype = len(parts.settings), -(-num_samples // _BATCH), parts.settings.dtype

    def run(log_masses: Array, batch: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        dealt = categorical(log_masses, (batch - count + 0.5).astype(dtype) / num_batches)
        component = jnp.where(batch < count, batch, dealt)
        log_weights, cost = _fill(parts, component, threefry.uniform(seed, batch, (size, _BATCH), dtype))
        log_weights += parts.log_shares[component] + parts.log_correction(cost)
        log_masses = log_masses.at[batch].set(jax.nn.logsumexp(log_weights), mode="drop")
        return log_masses, (log_weights, parts.metric.finish(cost), component)

    return lax.scan(run, jnp.zeros(count, dtype), jnp.arange(count + num_batches, dtype=jnp.int32))[1]


def _fill(parts: Mixture, component: Array, uniforms: Array) -> tuple[Array, Array]:
    """An item takes a place by its odds against all later places, under the doubly stochastic scaling of the factors.

    That scaling (Sinkhorn, 1964) is close to the true chance of each item at each place.
    """
    size, dtype = len(uniforms), uniforms.dtype
    terms, index = parts.place_terms(component, size), jnp.arange(size, dtype=jnp.int32)
    factors = jnp.exp(terms)

    def rescale(_: Array, scales: Array) -> Array:
        return jnp.sqrt(scales / jnp.matmul(factors, scales, precision="highest"))

    scaled = terms + jnp.log(lax.fori_loop(0, _SCALINGS, rescale, jnp.ones(size, dtype)))[:, None]

    def look_ahead(later: Array, here: Array) -> tuple[Array, Array]:
        return jnp.logaddexp(later, here), jnp.minimum(here - later, 60)

    log_odds = lax.scan(look_ahead, jnp.full(size, IMPOSSIBLE, dtype), scaled, reverse=True)[1]

    def place(state: tuple[Array, Array], step: tuple[Array, Array]) -> tuple:
        (used, last), (odds, uniform) = state, step
        used |= index[:, None] == last
        item, total = choose(jnp.where(used, 0, odds[:, None]), uniform)
        return (used, item), (item, total)

    start = jnp.zeros(uniforms.shape, bool), jnp.full(uniforms.shape[1], -1, jnp.int32)
    odds = jnp.exp(log_odds)
    path: tuple[Array, Array] = lax.scan(place, start, (odds, uniforms))[1]
    items, totals = path
    cells = size * index[:, None] + items
    log_weights = take(terms, cells) + jnp.log(totals / take(odds, cells))
    return log_weights.sum(0), parts.combined(items - index[:, None])
