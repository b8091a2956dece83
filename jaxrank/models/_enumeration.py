"""Sums over completions for models with no structure to exploit, by listing all m! rankings."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core.batching import in_chunks
from jaxrank._core.counting import is_observed
from jaxrank._core.sums import Tally

MAX_LISTED_ITEMS = 8
"""Their 28 pairs fit in one word."""


@functools.cache
def listed(num_items: int) -> np.ndarray:
    """All rank vectors, in lexicographic order."""
    return np.array(list(itertools.permutations(range(num_items))), np.int32)


def pair_bits(keys: Array) -> tuple[Array, Array]:
    """For each row of sort keys, a bit per pair: whether the row orders it, and whether the lower id is ahead."""
    first, second = (keys[..., ids] for ids in np.triu_indices(keys.shape[-1], 1))
    ordered = is_observed(first) & is_observed(second) & (first != second)
    shifts = jnp.arange(first.shape[-1], dtype=jnp.int32)
    known, ahead = (jnp.sum(x << shifts, -1, dtype=jnp.int32) for x in (ordered, ordered & (first < second)))
    return known, ahead


def completions(known: Array, ahead: Array, num_items: int) -> Array:
    """From the `pair_bits` of `n` rows, `[n, m!]` flags of the rankings that agree with each."""
    _, full = pair_bits(jnp.asarray(listed(num_items)))
    return full & known[:, None] == ahead[:, None]


def log_mass(keys: Array, log_weights: Array) -> Array:
    """The log of the total weight of the completions of each of `[n, m]` rows, from `[m!]` log-weights."""

    @jax.checkpoint
    def of_chunk(known: Array, ahead: Array) -> Array:
        return jax.nn.logsumexp(jnp.where(completions(known, ahead, keys.shape[1]), log_weights, -jnp.inf), axis=1)

    return in_chunks(of_chunk, len(log_weights))(*pair_bits(keys))


def distinct_rows(keys: Array, weights: Array) -> tuple[Array, Array]:
    """The `completions` of a sample's rows and their weights. A long sample of few items has its repeats merged."""
    size, (known, ahead) = keys.shape[1], pair_bits(keys)
    num_pairs = size * (size - 1) // 2
    if size <= 6 and len(keys) > (most := _num_incomplete(size)):
        codes, index = jnp.unique(known << num_pairs | ahead, return_inverse=True, size=most, fill_value=0)
        known, ahead = codes >> num_pairs, codes & (2**num_pairs - 1)
        weights = Tally.of(index.ravel(), 1, most, row_axis=0).total(weights)[0]
    return completions(known, ahead, size), weights


def _num_incomplete(size: int) -> int:
    """How many ways there are to choose the observed items and rank them with ties."""
    with_ties = [1]
    for n in range(1, size + 1):
        with_ties.append(sum(math.comb(n, k) * with_ties[k] for k in range(n)))
    return 2 * with_ties[size]
