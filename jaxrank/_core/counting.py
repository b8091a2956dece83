"""Rank the entries of each row by counting, which beats XLA's CPU sort up to thousands of items."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import rowwise
from jaxrank._core.indexing import scatter
from jaxrank._core.sums import sum_together

_SORT_ABOVE = 4096


class Standing(NamedTuple):
    """Where each entry stands in its row."""

    below: Array
    """How many entries are smaller."""

    tied_before: Array
    """How many equal entries stand to its left."""

    @property
    def place(self) -> Array:
        """Its index after a stable sort."""
        return self.below + self.tied_before


def sort_keys(values: Array, where: Array | None = None, *, descending: bool = False) -> Array:
    """Signed integers in the order of `values`, with the entries that were not observed lowest."""
    values = lax.stop_gradient(values)
    integer = jnp.int64 if values.dtype.itemsize == 8 else jnp.int32
    limits = jnp.iinfo(integer)
    if jnp.issubdtype(values.dtype, jnp.floating):
        bits = lax.bitcast_convert_type(values.astype(jnp.promote_types(values.dtype, jnp.float32)), integer)
        keys = jnp.where(bits < 0, -(bits & limits.max), bits)
    elif jnp.issubdtype(values.dtype, jnp.unsignedinteger):
        keys = values.astype(integer) ^ limits.min
    else:
        keys = values.astype(integer)
    keys = ~keys if descending else keys
    return keys if where is None else jnp.where(where, keys, limits.min)


@rowwise
def standing(keys: Array) -> Standing:
    """Rank integer keys, smallest first."""
    index = jnp.arange(keys.shape[1], dtype=jnp.int32)
    if keys.shape[1] > _SORT_ABOVE:
        ordered, order = lax.sort_key_val(keys, jnp.broadcast_to(index, keys.shape))
        first = lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1, 1), index, 0), 1)
        return Standing(scatter(first, order), scatter(index - first, order))
    own, other = keys[:, :, None], keys[:, None, :]
    tied = (other == own) & (index < index[:, None])
    return Standing(*sum_together((other < own).astype(jnp.int32), tied.astype(jnp.int32)))


def count_better(values: Array, where: Array | None, *, descending: bool = False) -> Array:
    """How many observed entries of the row come strictly before each entry."""
    below = standing(sort_keys(values, where, descending=descending)).below
    if where is None:
        return below
    return below - jnp.sum(~jnp.broadcast_to(where, below.shape), -1, keepdims=True, dtype=jnp.int32)


def valid_ids(ids: Array, where: Array | None, num_ids: int) -> Array:
    """Whether the observed ids of each row are distinct and in range."""
    good = (ids >= 0) & (ids < num_ids) & (standing(sort_keys(ids, where)).tied_before == 0)
    return jnp.all(good if where is None else good | ~where, axis=-1)
