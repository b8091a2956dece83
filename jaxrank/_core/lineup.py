"""Lists sorted into finishing order, stored `[place, list]` so that a scan over places is a vector operation."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.counting import is_observed, places
from jaxrank._core.indexing import add_at, row_starts, scatter, take
from jaxrank._core.sums import integer_sum

_RUN = 64


class Lineup(NamedTuple):
    """Items that were not observed stand first, where they are behind nobody."""

    cell: Array
    """The flat index, in the `[list, item]` input, of the item at each place."""

    observed: Array

    ahead: Array
    """Whether the item beat another: it is observed and outside the last tie group."""

    opens: Array
    """Whether the item is the first of its tie group."""

    @classmethod
    def of(cls, keys: Array, place: Array | None = None) -> Lineup:
        """Sort `[n, m]` lists by their `sort_keys`, whose `places` may be known."""
        num_lists, size = keys.shape
        item = jnp.arange(size, dtype=jnp.uint8 if size <= 2**8 else jnp.int32)
        cell = scatter(item, places(keys) if place is None else place).T + row_starts(num_lists, size)
        keys = take(keys, cell)
        opens = jnp.concatenate([jnp.ones_like(keys[:1], bool), keys[1:] != keys[:-1]])
        return cls(cell, is_observed(keys), is_observed(keys) & (keys < keys[-1]), opens)

    def arrange(self, values: Array) -> Array:
        """`[list, item]` values by place, with 0 for items that were not observed."""
        return jnp.where(self.observed, take(values, self.cell), 0)

    def has_inner_ties(self) -> Array:
        return integer_sum((self.ahead & ~self.opens).ravel().astype(jnp.int32)) > 0


class Groups(NamedTuple):
    """The tie groups of a lineup. Each method gives every place its group's value."""

    first: Array
    last: Array

    @classmethod
    def of(cls, lineup: Lineup) -> Groups:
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
        return take(self.collect(values), self.first)

    def collect(self, values: Array) -> Array:
        """A flat array with each group's sum at its first place."""
        if len(values) <= 2 * _RUN:
            return add_at(self.first, values, values.size)
        # A scatter adds one value at a time and loses digits, so long groups are summed in runs first.
        flat = jnp.arange(values.size, dtype=jnp.int32).reshape(values.shape)
        starts = flat[::_RUN]
        runs = add_at(jnp.maximum(self.first, starts.repeat(_RUN, 0)[: len(flat)]), values, values.size)
        carried = jnp.where(self.first[::_RUN] < starts, take(runs, starts), 0)
        return runs.at[self.first[::_RUN]].add(carried)
