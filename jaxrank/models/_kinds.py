"""How incomplete rankings are, which decides the cheapest way to sum over their completions."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import anywhere
from jaxrank._core.counting import count_tied_before, is_observed, sort_keys
from jaxrank._core.inputs import Data, is_traced
from jaxrank.data import Rankings

FULL, TOP_K, TIED, MISSING = range(4)
"""Each kind includes those before it. A top-k list has a tie for last place only."""

Known = tuple[int, int]
"""The least and the most that the highest kind among some rows can be, as far as is known at trace time."""

UNKNOWN = FULL, MISSING


def kinds(keys: Array) -> Array:
    """The kind of each row of `sort_keys`."""
    tied = jnp.where(keys < keys.max(-1, keepdims=True), TIED, TOP_K) * (count_tied_before(keys) > 0)
    return jnp.where(is_observed(keys), tied, MISSING).max(-1).astype(jnp.int32)


def known_kind(ranks: Data, where: Data | None) -> Known:
    """For a static argument, so that concrete rows compile only the code that they need."""
    if is_traced(ranks, where) or is_traced(kind := _highest_kind(ranks, where)):
        return FULL, TIED if where is None else MISSING
    return int(kind), int(kind)


def by_kind[T](keys: Array, known: Known, up_to: int, cheap: Callable[[], T], general: Callable[[], T]) -> T:
    """`cheap()` if no row is of a kind above `up_to`, or else `general()`. The choice holds for the whole batch."""
    if known[1] <= up_to or known[0] > up_to:
        return cheap() if known[1] <= up_to else general()
    return lax.cond(anywhere(kinds(keys) > up_to), general, cheap)


def keys_of(data: Rankings) -> Array:
    return sort_keys(data.ranks, data.where)


def has_full_row(data: Rankings) -> Array:
    return jnp.any((kinds(keys_of(data)) == FULL) & (data.weights > 0))


@jax.jit
def _highest_kind(ranks: Array, where: Array | None) -> Array:
    return kinds(sort_keys(ranks, where)).max(initial=FULL)
