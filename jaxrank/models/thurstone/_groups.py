"""The tie groups of rankings, which are all that a Thurstonian likelihood asks of them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrank._core.counting import count_below, is_observed, sort_keys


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


def merge_repeats(groups: Groups, weights: Array) -> tuple[Array, Array]:
    """Move the weight of equal `[n, m]` rows to one of them, and flag those. Long rows seldom repeat, and stay."""
    num_rows, size = groups.start.shape
    if (size + 1) ** size >= 2**31:
        return weights, jnp.ones(num_rows, bool)
    codes = jnp.sum(groups.start * (size + 1) ** jnp.arange(size, dtype=jnp.int32), -1)
    order = jnp.argsort(codes)
    keeper = order[jnp.searchsorted(codes[order], codes)]
    return jnp.zeros_like(weights).at[keeper].add(weights), keeper == jnp.arange(num_rows)
