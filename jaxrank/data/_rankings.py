"""The container for a sample of rankings."""

import functools
import math
from collections.abc import Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32, Real

from jaxrank._core import inputs
from jaxrank._core.checks import bad_amounts, bad_ranks, mark, report, valid_amounts, valid_ranks
from jaxrank._core.counting import valid_ids
from jaxrank._core.indexing import MAX_CELLS
from jaxrank._core.inputs import ArrayLike
from jaxrank.data._ids import as_names, bad_ids, catalog_size
from jaxrank.data._sample import Sample


class Rankings(Sample):
    """A sample of `n` rankings, with its masks, counts and names. Leading axes hold separate samples.

    Args:
        ranks: `[n, m]`, lower is better. Ties are equal values; a top-k list has its other items tied last.
        where: False for items that were not observed.
        weights: `[n]`. A row counts as this many repeated rows.
        items: For short lists out of a large catalog, the `[n, k]` ids that the columns stand for.
        num_items: The size of that catalog. It is inferred from concrete ids.
        names: One per item, for summaries and errors.

    Bad values raise if they are concrete. Under tracing, the row's weight becomes NaN.

    Example:
        >>> data = Rankings([[0, 1, 2], [1, 0, 1]], weights=[3, 1], names=["tea", "coffee", "milk"])
        >>> data.num_items
        3
    """

    ranks: Real[Array, "*batch n k"]
    where: Bool[Array, "*batch n k"] | None
    weights: Float[Array, "*batch n"]
    items: Int32[Array, "*batch n k"] | None
    num_items: int = eqx.field(static=True)
    names: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        ranks: ArrayLike,
        *,
        where: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        items: ArrayLike | None = None,
        num_items: int | None = None,
        names: Iterable[object] | None = None,
    ) -> None:
        keys, mask = inputs.as_keys(inputs.as_array(ranks, "ranks", ndim=2), "ranks"), inputs.as_mask(where)
        ids = None if items is None else inputs.as_indices(items, "items")
        counts = None if weights is None else inputs.as_array(weights, "weights")
        *rows, width = inputs.common_shape(mask, ranks=keys, items=ids)
        if counts is not None and counts.shape[-1:] not in [(), (rows[-1],)]:
            raise ValueError(f"weights needs one value for each of {rows[-1]} rows, but has shape {counts.shape}.")
        self.names = as_names(names)
        self.num_items = width if ids is None else catalog_size(ids, "items", mask, num_items, self.names)
        if num_items is not None and num_items != self.num_items:
            raise ValueError(f"num_items is {num_items}, but ranks has {width} columns; pass items= for short lists.")
        self._check_names()
        self.ranks, self.where, self.weights, self.items = report(
            _assemble(self.num_items, keys, mask, counts, ids),
            bad_ranks(ranks, where),
            bad_ids(items, "items", where, self.num_items),
            bad_amounts(weights, "weights"),
        )

    @classmethod
    def from_orders(
        cls,
        orders: ArrayLike,
        *,
        num_items: int | None = None,
        unlisted: str | None = None,
        where: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        names: Iterable[object] | None = None,
    ) -> Rankings:
        """Build a sample from lists of item ids, best first.

        Args:
            orders: `[n, k]` ids from 0, or Python lists of differing lengths.
            num_items: Inferred from concrete ids unless given.
            unlisted: What a short list says of the other items: `"below"` if they lost (top-k lists), or
                `"absent"` if they did not take part (subsets). Absent items get `where=False`; lists that
                cover under a quarter of more than 64 items are stored by `items` instead.
            where: False for the slots of `orders` that are padding.
            weights, names: As in `Rankings`.

        Example:
            >>> Rankings.from_orders([[2, 0], [1]], unlisted="below").ranks.tolist()
            [[1, 2, 0], [1, 0, 1]]
        """
        if unlisted is not None:
            inputs.check_option(unlisted, "unlisted", ("below", "absent"))
        if where is None:
            orders, where = _pad_ragged(orders)
        ids = inputs.as_indices(inputs.as_array(orders, "orders", ndim=2), "orders")
        mask, names = inputs.as_mask(where), as_names(names)
        *rows, length = inputs.common_shape(mask, orders=ids)
        size = catalog_size(ids, "orders", mask, num_items, names)
        compact = unlisted == "absent" and size > max(64, 4 * length)
        if not compact and math.prod(rows) * size > MAX_CELLS:
            raise ValueError(f"{math.prod(rows)} rankings of {size} items pass the limit of 2^31 cells.")
        ranks, listed, ok = _ranks_of_orders(size, compact, unlisted, ids, mask)
        report((None, ok), bad_ids(orders, "orders", where, size), lambda: _SHORT)
        if unlisted is None and length < size:
            raise ValueError(_SHORT)
        items = ids if compact else None
        return cls(ranks, where=listed, weights=weights, items=items, num_items=size, names=names)

    def why_unusable(self) -> str | None:
        return bad_ranks(self.ranks, self.where)() or super().why_unusable()


_SHORT = (
    'some orders leave items out, so say what that means: unlisted="below" if those items lost to all the '
    'listed ones (top-k lists), or unlisted="absent" if they did not take part (subsets). The results differ.'
)


def as_rankings(data: Rankings | ArrayLike) -> Rankings:
    """`data` itself, or a bare `[n, m]` array of ranks as a `Rankings`. It must have rows."""
    data = data if isinstance(data, Rankings) else Rankings(data)
    if data.ranks.ndim < 2 or data.ranks.size == 0:
        raise ValueError(f"the sample holds no rankings: its ranks have shape {data.ranks.shape}.")
    return data


def _pad_ragged(orders: ArrayLike) -> tuple[ArrayLike, np.ndarray | None]:
    if not isinstance(orders, list | tuple) or not all(hasattr(row, "__len__") for row in orders):
        return orders, None
    lengths = np.array([len(row) for row in orders])
    if len(set(lengths)) <= 1:
        return orders, None
    listed = np.arange(lengths.max()) < lengths[:, None]
    flat = inputs.as_array([item for row in orders for item in row], "orders")
    padded = np.zeros(listed.shape, flat.dtype)
    padded[listed] = flat
    return padded, listed


@functools.partial(jax.jit, static_argnums=0)
def _assemble(
    num_items: int, ranks: Array, where: Array | None, weights: Array | None, items: Array | None
) -> tuple[tuple, Array]:
    """Give every array the full shape, and spoil the weights of bad rows."""
    weights = jnp.ones(()) if weights is None else weights
    shape = inputs.common_shape(where, ranks=ranks, items=items)
    shape = (*inputs.broadcast_shape(rows=shape[:-1], weights=weights.shape), shape[-1])
    floating = jnp.issubdtype(ranks.dtype, jnp.floating)
    if ranks.dtype.itemsize < 4:
        ranks = ranks.astype(jnp.float32 if floating else jnp.int32)
    ok = valid_ranks(ranks, where) & valid_amounts(weights)
    if items is not None:
        items = inputs.to_int32(items)
        ok &= valid_ids(items, where, num_items)
        items = jnp.clip(items, 0, num_items - 1)
    weights, all_ok = mark(weights.astype(inputs.float_dtype()), jnp.broadcast_to(ok, shape[:-1]))
    ranks, where, items = jax.tree.map(lambda x: jnp.broadcast_to(x, shape), (ranks, where, items))
    return (ranks, where, weights, items), all_ok


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _ranks_of_orders(
    num_items: int, compact: bool, unlisted: str | None, orders: Array, where: Array | None
) -> tuple[Array, Array | None, Array]:
    """Ranks (-1 in bad rows), their mask, and whether all rows were good."""
    orders, listed = jnp.broadcast_arrays(inputs.to_int32(orders), True if where is None else where)
    length = listed.sum(-1, keepdims=True, dtype=jnp.int32)
    ok = valid_ids(orders, where, num_items)[..., None] & (unlisted is not None or length == num_items)
    ranks = jnp.broadcast_to(jnp.arange(orders.shape[-1], dtype=jnp.int32), orders.shape)
    if where is not None:
        ranks = listed.cumsum(-1, dtype=jnp.int32) - 1
    if not compact:
        last = jnp.broadcast_to(length, (*orders.shape[:-1], num_items))
        columns = jnp.where(listed, orders, num_items)
        ranks = jnp.put_along_axis(last, columns, ranks, axis=-1, inplace=False, mode="drop")
        where = ranks < length if unlisted == "absent" else None
    return jnp.where(ok, ranks, -1), None if where is None else where | ~ok, ok.all()
