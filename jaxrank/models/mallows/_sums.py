"""Normalizers as sums of positive terms, accurate in float32 together with their derivatives."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core.distance_counts import Counts

# Past this concentration every ranking but the center has weight 0, in float64 too.
_CERTAIN = 1000
IMPOSSIBLE = -1e30
"""What stands for a log-weight of -inf, so that no difference or derivative is NaN."""


def finite(concentration: Array) -> Array:
    return jnp.where(concentration > _CERTAIN, _CERTAIN, concentration)


def log_add(a: Array, b: Array) -> Array:
    """`logaddexp` about the larger term, whose tangent is kept: otherwise the second derivative cancels."""
    high, low = jnp.where(a < b, b, a), jnp.where(a < b, a, b)
    return high + jnp.log1p(jnp.exp(low - high))


def log_terms(counts: Counts, concentration: Array) -> tuple[Array, Array, Array]:
    """The log of each distance's term in Z relative to the largest, that of the largest, and which it is."""
    dtype, concentration = concentration.dtype, finite(concentration)
    # Two floats for each count keep the digits of the differences between them.
    rounded = counts.logs.astype(dtype)
    high, low, distances = (jnp.asarray(x, dtype) for x in (rounded, counts.logs - rounded, counts.distances))
    top = jnp.argmax(high - concentration[..., None] * distances, axis=-1)
    high_gap, low_gap, further = (x - x[top][..., None] for x in (high, low, distances))
    relative = high_gap - concentration[..., None] * further + low_gap
    return relative, high[top] - concentration * distances[top], top[..., None] == np.arange(len(high))


def log_total(counts: Counts, concentration: Array) -> Array:
    relative, largest, is_top = log_terms(counts, concentration)
    return largest + jnp.log1p(jnp.where(is_top, 0, jnp.exp(relative)).sum(-1))
