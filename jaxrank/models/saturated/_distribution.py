"""Probabilities and draws of the saturated model."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxrank._core.inputs import ArrayLike
from jaxrank.models._enumeration import MAX_LISTED_ITEMS, listed, log_mass
from jaxrank.models._kinds import FULL, Known, by_kind
from jaxrank.models._verbs import Parameter, Verbs


class Params(NamedTuple):
    logits: Float[Array, "*batch factorial"]


def log_prob(ranks: ArrayLike, logits: ArrayLike, *, where: ArrayLike | None = None) -> Float[Array, "*batch"]:
    """The log-probability of a ranking; for an incomplete one, of all its completions together.

    Args:
        ranks: Lower is better, and equal values are ties.
        logits: One for each rank vector, in lexicographic order; -inf for one that never occurs.
        where: False for items that were not observed.

    Example:
        >>> round(float(jnp.exp(log_prob([1, 0], jnp.log(jnp.array([1.0, 3.0]))))), 4)
        0.75
    """
    return _VERBS.log_prob(ranks, where, logits)


def sample(key: PRNGKeyArray, logits: ArrayLike, *, shape: tuple[int, ...] = ()) -> Int32[Array, "*shape m"]:
    """Draw rank vectors of shape `[*shape, *batch, m]`, exactly."""
    return _VERBS.sample(key, shape, logits)


def lexicographic_index(keys: Array) -> Array:
    """The place of each full ranking among all of them: its Lehmer code, read with factorial place values."""
    size = keys.shape[-1]
    values = jnp.array([[math.factorial(size - 1 - i) * (j > i) for j in range(size)] for i in range(size)], jnp.int32)
    return jnp.where(keys[..., None, :] < keys[..., None], values, 0).sum((-2, -1), dtype=jnp.int32)


def _num_items(logits: tuple[int, ...]) -> int:
    for size in range(1, MAX_LISTED_ITEMS + 1):
        if logits[0] == math.factorial(size):
            return size
    raise ValueError(f"logits needs m! entries, for m up to {MAX_LISTED_ITEMS} items, but has {logits[0]}.")


def _of_rows(known: Known, keys: Array, logits: Array) -> tuple[Array, Array]:
    logits = jax.nn.log_softmax(logits)
    value = by_kind(keys, known, FULL, lambda: logits[lexicographic_index(keys)], lambda: log_mass(keys, logits))
    return value, jnp.ones(len(keys), bool)


def _draw(key: Array, num_draws: int, logits: Array) -> Array:
    weights = jnp.exp(logits - logits.max())
    # A parallel sum rounds unevenly, which must not open a gap for a ranking of weight zero.
    ends = lax.cummax(jnp.where(weights > 0, weights.cumsum(), 0))
    index = jnp.searchsorted(ends, jax.random.uniform(key, (num_draws,), ends.dtype) * ends[-1], side="right")
    return jnp.asarray(listed(_num_items(logits.shape)))[index]


def _usable(logits: Array) -> Array:
    return (logits < math.inf) & (logits > -math.inf).any(-1, keepdims=True)


_VERBS = Verbs((Parameter("logits", 1, _usable, "finite or -inf, and not all -inf"),), _num_items, _of_rows, _draw)
