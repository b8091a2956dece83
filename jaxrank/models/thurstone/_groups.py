"""The tie groups of rankings, which are all that a Thurstonian likelihood asks of them."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core.counting import count_below, is_observed, sort_keys
from jaxrank._core.inputs import Data


class Groups(NamedTuple):
    """For each item of `[..., m]` rankings, its tie group."""

    start: Array
    """How many observed items are strictly better. Items that were not observed get m."""

    size: Array
    """The size of the group, or 0 for the last group and for items that were not observed."""

    @classmethod
    def of(cls, ranks: Array, where: Array | None) -> Groups:
        keys = sort_keys(ranks, where)
        observed, width = is_observed(keys), keys.shape[-1]
        keys = jnp.where(observed, keys, jnp.iinfo(keys.dtype).max)
        start, behind = count_below(jnp.stack([keys, ~keys]))
        end = width - behind
        ahead = observed & (end < observed.sum(-1, keepdims=True))
        return cls(jnp.where(observed, start, width), jnp.where(ahead, end - start, 0))

    @property
    def observed(self) -> Array:
        return self.start < self.start.shape[-1]

    @property
    def depth(self) -> Array:
        """How many items of each row are ahead of its last group."""
        return jnp.sum(self.size > 0, -1)


def inner_ties(ranks: Data, where: Data | None) -> np.ndarray:
    """For concrete rows, on the host: by place, 1, 2, ... along each tie group, and 0 from the last group on."""
    keys = np.minimum(np.asarray(ranks, float), 1e300)
    # Invalid ranks are left out, so that they are reported as such and not as a long tie.
    keys = np.where((keys >= 0) & (True if where is None else np.asarray(where)), keys, np.inf)
    keys = np.sort(keys.reshape(-1, keys.shape[-1]))
    places, last = np.arange(keys.shape[1]), keys.max(1, keepdims=True, where=keys < np.inf, initial=-1)
    start = np.maximum.accumulate(places * (keys != np.roll(keys, 1, 1)), 1)
    return (places - start + 1) * (keys < last)


def representatives(groups: Groups) -> Array:
    """For each of `[n, m]` rows, the index of one that is equal to it. Long rows seldom repeat, and keep their own."""
    num_rows, size = groups.start.shape
    if (size + 1) ** size >= 2**31 or num_rows == 0:
        return jnp.arange(num_rows)
    codes = jnp.sum(groups.start * (size + 1) ** jnp.arange(size, dtype=jnp.int32), -1)
    order = jnp.argsort(codes)
    return order[jnp.searchsorted(codes[order], codes)]


def merge_repeats(groups: Groups, weights: Array) -> tuple[Array, Array]:
    """Move the weight of equal rows to one of them, and flag those."""
    keeper = representatives(groups)
    return jnp.zeros_like(weights).at[keeper].add(weights), keeper == jnp.arange(len(keeper))


def without_repeats(of_rows: Callable[[Groups, Array], Array], groups: Groups, needed: Array) -> Array:
    """`of_rows(groups, needed)` for rows that share their parameters, computed once for those that are equal."""
    keeper = representatives(Groups(*(x.reshape(-1, x.shape[-1]) for x in groups)))
    kept = jnp.zeros(needed.size, bool).at[keeper].max(needed.ravel())
    return of_rows(groups, kept.reshape(needed.shape)).ravel()[keeper].reshape(needed.shape)
