"""Free parameters for scores that are defined up to a common shift."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array


def centered_scores(x: Array) -> Array:
    """The `m` scores with mean zero, and the same sum of squares, that `m - 1` free numbers stand for."""
    return jnp.matmul(jnp.asarray(_contrasts(len(x) + 1), x.dtype), x, precision="highest")


def link_curvature(links: Array) -> Array:
    """In those coordinates, the Hessian of half the sum of `links[i, j] * (scores[i] - scores[j])²`.

    A little is added, so that it is positive definite whatever the links.
    """
    links, basis = links + links.T, jnp.asarray(_contrasts(len(links)), links.dtype)
    links += jnp.finfo(links.dtype).eps * jnp.where(links.any(), 10 * links.max(), 1)
    return jnp.linalg.multi_dot([basis.T, jnp.diag(links.sum(1)) - links, basis], precision="highest")


@functools.cache
def _contrasts(size: int) -> np.ndarray:
    """Helmert's orthonormal basis of the vectors that sum to zero, in columns."""
    item, k = np.arange(size)[:, None], np.arange(1, size)
    return ((item < k) - k * (item == k)) / np.sqrt(k * (k + 1))
