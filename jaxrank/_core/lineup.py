"""Lists sorted into finishing order, stored `[place, list]` so that a scan over places is a vector operation."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.counting import standing
from jaxrank._core.indexing import add_at, row_starts, scatter, take


class Lineup(NamedTuple):
    """Items that were not observed stand first, where they are behind nobody."""

    cell: Array
    """The flat index, in the `[list, item]` input, of the item at each place."""

    observed: Array

    ahead: Array
    """Whether the item beat another: it is observed and outside the last tie group."""

    opens: Array
    """Whether the item is the first of its tie group."""

    def has_inner_ties(self) -> Array:
        return jnp.any(self.ahead & ~self.opens)


def line_up(keys: Array, where: Array | None) -> Lineup:
    """Sort `[n, m]` lists by their `sort_keys`."""
    num_lists, size = keys.shape
    position = standing(keys)
    observed = jnp.ones_like(keys, bool) if where is None else where
    ahead = observed & (keys < keys.max(1, keepdims=True))
    # One scatter carries the item and its three flags.
    item = jnp.arange(size, dtype=jnp.int16 if size <= 2**12 else jnp.int32)
    flags = (observed, ahead, position.tied_before == 0)
    packed = item << 3 | sum(flag.astype(item.dtype) << bit for bit, flag in enumerate(flags))
    packed = scatter(packed, position.place).T
    return Lineup((packed >> 3) + row_starts(num_lists, size), *(packed & (1 << bit) > 0 for bit in range(3)))


class Groups(NamedTuple):
    """The tie groups of a lineup. Each method gives every place its group's value."""

    first: Array
    last: Array

    @classmethod
    def of(cls, lineup: Lineup) -> "Groups":
        size, num_lists = lineup.opens.shape
        flat = jnp.arange(size * num_lists, dtype=jnp.int32).reshape(size, num_lists)

        def spread(marks: Array, reverse: bool) -> Array:
            def step(held: Array, place: tuple[Array, Array]) -> tuple[Array, Array]:
                held = jnp.where(*place, held)
                return held, held

            return lax.scan(step, jnp.zeros_like(marks[0], jnp.int32), (marks, flat), reverse=reverse)[1]

        return cls(spread(lineup.opens, False), spread(jnp.roll(lineup.opens, -1, 0), True))

    @property
    def size(self) -> Array:
        return (self.last - self.first) // self.first.shape[1] + 1

    @property
    def remaining(self) -> Array:
        """How many members stand at or after each place."""
        return self.last // self.last.shape[1] - jnp.arange(len(self.last), dtype=jnp.int32)[:, None] + 1

    def sum(self, values: Array) -> Array:
        return take(add_at(self.first, values, values.size), self.first)
