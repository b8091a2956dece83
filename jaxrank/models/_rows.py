"""Bring samples into the form that a model takes."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxrank._core.checks import spoil
from jaxrank._core.inputs import ArrayLike, as_rows
from jaxrank.data import Rankings


def log_prob_of_rows(
    log_prob: Callable[..., Array], params: tuple[Array, ...], fitted: Rankings, data: Rankings | ArrayLike
) -> Array:
    """`log_prob` of each row of `data`. The axes of a stack of fits come before the rows' axis."""
    rows = data.ranks if isinstance(data, Rankings) else as_rows(data, "ranks")
    num_stacked = fitted.weights.ndim - 1
    if rows.ndim > 1:
        params = tuple(jnp.expand_dims(param, num_stacked) for param in params)
    if not isinstance(data, Rankings):
        return log_prob(rows, *params)
    if data.num_items != fitted.num_items:
        raise ValueError(f"the model was fitted to {fitted.num_items} items, but the data have {data.num_items}.")
    if data.names and fitted.names and data.names != fitted.names:
        raise ValueError("the data name their items differently from those that the model was fitted to.")
    value = log_prob(rows, *params, where=data.where, items=data.items)
    return spoil(value, jnp.broadcast_to(~jnp.isnan(data.weights), value.shape))


def widened(data: Rankings) -> Rankings:
    """The same sample with a column for every item, and no `items`."""
    return data if data.items is None else _widened(data)


@jax.jit
def _widened(data: Rankings) -> Rankings:
    assert data.items is not None
    columns = data.items if data.where is None else jnp.where(data.where, data.items, data.num_items)
    shape = (*data.ranks.shape[:-1], data.num_items)
    ranks, where = (
        jnp.put_along_axis(jnp.zeros(shape, x.dtype), columns, x, axis=-1, inplace=False, mode="drop")
        for x in (data.ranks, jnp.ones(columns.shape, bool))
    )
    return eqx.tree_at(lambda d: (d.ranks, d.where, d.items), data, (ranks, where, None), is_leaf=lambda x: x is None)
