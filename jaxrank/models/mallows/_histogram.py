"""The likelihood of incomplete rows of a few items, from how many completions each has at each distance."""

import jax.numpy as jnp
from jax import Array

from jaxrank.models._family import Objective


def num_distances(size: int) -> int:
    """A bound on how many values a metric takes. Spearman's takes the most."""
    return (size**3 - size) // 6 + 1


def likelihood(completions: Array, weights: Array, distances: Array, levels: Array) -> Objective:
    """From `[n, m!]` flags, the center's distance to each ranking, and the distinct `levels` of those, rising.

    Each row is measured from its nearest completion, since an outlier's probability can underflow at the maximum.
    """
    with_normalizer = jnp.pad(completions, ((0, 1), (0, 0)), constant_values=True).astype(levels.dtype)
    counts = jnp.matmul(with_normalizer, (distances[:, None] == levels).astype(levels.dtype), precision="highest")
    first = jnp.argmax(counts > 0, axis=1)
    nearest, leading = levels[first], jnp.take_along_axis(counts, first[:, None], axis=1)[:, 0]
    further = jnp.maximum(levels - nearest[:, None], 0)
    shares = jnp.where(further > 0, counts / leading[:, None], 0)

    def total(x: Array) -> Array:
        masses = jnp.log(leading) - x[0] * nearest + jnp.log1p(jnp.sum(shares * jnp.exp(-x[0] * further), axis=1))
        return jnp.sum(weights * (masses[:-1] - masses[-1]))

    return total
