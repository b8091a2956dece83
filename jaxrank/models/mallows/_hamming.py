"""The Mallows model under Hamming's distance (Fligner and Verducci, 1986)."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core import threefry
from jaxrank._core.batching import rowwise
from jaxrank._core.choice import categorical, column_sums
from jaxrank._core.counting import count_below, places
from jaxrank._core.distance_counts import hamming_counts
from jaxrank._core.indexing import gather, scatter
from jaxrank._core.transpositions import draw_partners, multiply
from jaxrank.models.mallows._kendall import log_weight
from jaxrank.models.mallows._sums import finite, log_total


def log_normalizer(concentration: Array, num_items: int) -> Array:
    return log_total(hamming_counts(num_items), concentration)


def log_prob_with_ties(keys: Array, concentration: Array) -> Array:
    """Each tie group fills its own block of places, so the sum over completions has a factor for each.

    With s members whose home in the center lies outside the block and u whose home is inside, the factor is
    `q^s ∫ t^s (qt + 1 - q)^u exp(-t) dt`. Integration by parts adds one member at a time, and never subtracts.
    """
    size, dtype, q = keys.shape[1], concentration.dtype, jnp.exp(-concentration)
    # A last row with one group gives Z. Long last groups come first, so that they cancel against it term by term.
    keys = jnp.concatenate([keys, jnp.zeros((1, size), keys.dtype)])
    behind, center = count_below(~keys), jnp.arange(size, dtype=jnp.int32)
    at_home = (count_below(keys) <= center) & (center < size - behind)
    labels = 2 * behind + at_home
    labels = rowwise(scatter)(labels, places(labels)).T

    def add(state: tuple[Array, Array], member: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (away, mean), (place, label) = state, member
        before, home = (place - label // 2).astype(dtype), label % 2 == 1
        away, excess = jnp.where(home, jnp.where(before == 0, 0, away), before + 1), jnp.where(before == 0, 0, mean)
        gain = jnp.where(home, q * excess, before)
        mean = away + (before + 1 - away) * q * (excess + 1) / (1 + gain)  # The integrand's mean of t, less 1.
        return (away, mean), jnp.log1p(gain[:-1]) - jnp.log1p(gain[-1])

    _, shares = lax.scan(add, (jnp.zeros(len(keys), dtype),) * 2, (jnp.arange(size, dtype=jnp.int32), labels))
    return log_weight(jnp.sum(~at_home[:-1], axis=1).astype(dtype), concentration) + column_sums(shares)


def sample(key: Array, concentration: Array, num_rows: int, size: int) -> Array:
    """Hold j random items still, with weight `(exp(concentration) - 1)^j / j!`, and shuffle the others."""
    step, concentration = jnp.arange(size, dtype=jnp.int32), finite(concentration)
    log_ratios = concentration + jnp.log(-jnp.expm1(-concentration)) - jnp.log1p(step.astype(concentration.dtype))
    # Summed outward from the mode, where the weights that matter keep their digits.
    rising, falling = jnp.maximum(log_ratios, 0), jnp.minimum(log_ratios, 0)
    log_weights = jnp.pad(falling.cumsum(), (1, 0)) - jnp.pad(lax.cumsum(rising, reverse=True), (0, 1))

    def draw(seed: Array, count: int) -> Array:
        num_free = size - categorical(log_weights, threefry.uniform(seed, 2, (count,), concentration.dtype))
        partners = draw_partners(seed, jnp.ones_like(concentration), 2 * count, size)
        free = step[:, None] < jnp.concatenate([jnp.full_like(num_free, size), num_free])
        labels, shuffle = jnp.split(multiply(jnp.where(free, partners, step[:, None]).T), 2)
        return scatter(gather(labels, shuffle), labels)

    return threefry.draw_in_chunks(draw, key, num_rows, size)
