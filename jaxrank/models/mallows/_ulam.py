"""The Mallows model under Ulam's distance.

The Robinson-Schensted map pairs each ranking with two tableaux of one shape, whose first row is as long as
its longest increasing subsequence. So Z is a sum over shapes, and a draw is a shape and two uniform tableaux.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core import threefry
from jaxrank._core.choice import categorical
from jaxrank._core.distance_counts import ulam_counts
from jaxrank._core.indexing import take
from jaxrank._core.partitions import partitions
from jaxrank._core.tableaux import random_permutations
from jaxrank.models.mallows._sums import log_terms, log_total

MAX_ITEMS = 60


def log_normalizer(concentration: Array, num_items: int) -> Array:
    return log_total(ulam_counts(num_items), concentration)


def sample(key: Array, concentration: Array, num_rows: int, size: int) -> Array:
    log_weights, dtype = log_terms(ulam_counts(size), concentration)[0], concentration.dtype

    def draw(seed: Array, count: int) -> Array:
        distance = categorical(log_weights, threefry.uniform(seed, 0, (count,), dtype))
        shape = _pick_shape(threefry.bits(seed, 1, (count,)), distance, size)
        return random_permutations(_depths(shape, size), threefry.uniform(seed, 2, (size, 2 * count), dtype))

    return threefry.draw_in_chunks(draw, key, num_rows, 2 * size)


def _depths(shape: Array, size: int) -> Array:
    """The depth of a diagonal is the number of beads from it on. The first diagonal holds none."""
    diagonal = jnp.arange(size + 2, dtype=jnp.int32)[:, None]
    depths = jnp.zeros((size + 2, len(shape)), jnp.int8)
    for low in range(0, size + 1, 32):
        word = take(jnp.asarray((partitions(size).beads >> low).astype(np.uint32)), shape)
        depths += lax.population_count(word >> jnp.maximum(diagonal - low, 0).astype(jnp.uint32)).astype(jnp.int8)
    return jnp.concatenate([depths[:1] + 1, depths, depths[-1:]])


def _pick_shape(bits: Array, distance: Array, size: int) -> Array:
    """Search among the shapes at each row's distance for the last whose threshold its random bits reach."""
    starts, thresholds = partitions(size).starts, jnp.asarray(_thresholds(size))
    first, end = (take(jnp.asarray(starts, jnp.int32), distance + i) for i in (0, 1))
    num_levels = int(np.diff(starts).max()).bit_length()

    def narrow(shape: Array, stride: Array) -> tuple[Array, None]:
        further = jnp.minimum(shape + stride, end - 1)
        return jnp.where(take(thresholds, further) <= bits, further, shape), None

    return lax.scan(narrow, first, 1 << jnp.arange(num_levels, dtype=jnp.int32)[::-1])[0]


@functools.cache
def _thresholds(size: int) -> np.ndarray:
    """The share of the rankings at each shape's distance that belong to earlier shapes, in units of 2^-32."""
    shapes = partitions(size)
    shares = [(counts.cumsum() - counts) / counts.sum() for counts in np.split(shapes.counts, shapes.starts[1:-1])]
    return (np.concatenate(shares) * (2**32 - 1)).astype(np.uint32)
