"""Conversions between rank vectors, order vectors and scores."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int32

from jaxrank._core.checks import has_nan, mark, report
from jaxrank._core.counting import count_better
from jaxrank._core.inputs import ArrayLike, as_keys, as_mask, common_shape
from jaxrank.permutations._group import invert, operate


def ranks_from_order(order: ArrayLike) -> Int32[Array, "*batch m"]:
    """The position of each item, from a list of all items, best first.

    Example:
        >>> ranks_from_order([2, 0, 1]).tolist()  # item 2, then item 0, then item 1
        [1, 2, 0]
    """
    return operate(invert, order=order)


def order_from_ranks(ranks: ArrayLike) -> Int32[Array, "*batch m"]:
    """The items listed best first, from the position of each.

    Example:
        >>> order_from_ranks([1, 2, 0]).tolist()
        [2, 0, 1]
    """
    return operate(invert, ranks=ranks)


def ranks_from_scores(scores: ArrayLike, *, where: ArrayLike | None = None) -> Int32[Array, "*batch m"]:
    """For each item, how many items have a higher score. Equal scores share the lowest rank.

    Args:
        scores: Higher is better.
        where: False for items that were not observed. They come back tied last.

    Example:
        >>> ranks_from_scores([0.5, 2.0, 0.5, -1.0]).tolist()
        [1, 0, 1, 3]
    """
    keys, mask = as_keys(scores, "scores"), as_mask(where)
    common_shape(mask, scores=keys)
    return report(_ranks_from_scores(keys, mask), has_nan(scores, "scores", where))


@jax.jit
def _ranks_from_scores(scores: Array, where: Array | None) -> tuple[Array, Array]:
    ranks = count_better(scores, where, descending=True)
    observed = jnp.broadcast_to(True if where is None else where, ranks.shape)
    ranks = jnp.where(observed, ranks, observed.sum(-1, keepdims=True, dtype=jnp.int32))
    return mark(ranks, ~jnp.any(jnp.isnan(scores) & observed, axis=-1))
