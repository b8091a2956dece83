"""The Borda count."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrank._core.batching import over_leading
from jaxrank._core.checks import report
from jaxrank._core.counting import count_better, places, sort_keys
from jaxrank._core.inputs import ArrayLike
from jaxrank._core.sums import Tally
from jaxrank.aggregate._consensus import Consensus, checked
from jaxrank.data._rankings import Rankings, as_rankings


def borda(data: Rankings | ArrayLike) -> Consensus:
    """Sort the items by mean rank, which minimizes the total Spearman distance to the rows.

    A tied or incomplete row stands for its completions, all equally likely: its items take their
    expected ranks, and its cost is the mean distance. Of items with equal means, the lower id comes first.

    Example:
        >>> result = borda([[0, 1, 2], [1, 0, 2], [2, 0, 1]])
        >>> result.ranks.tolist(), float(result.cost)
        ([1, 0, 2], 4.0)
    """
    data = as_rankings(data)
    return report(count(data), data.why_unusable)


@jax.jit
def count(data: Rankings) -> tuple[Consensus, Array]:
    return checked(data, *over_leading(_count, data.weights.ndim - 1)(data), optimal=True)


def _count(data: Rankings) -> tuple[Array, Array]:
    m, weights = float(data.num_items), data.weights
    observed = jnp.broadcast_to(True if data.where is None else data.where, data.ranks.shape)
    better, worse = (count_better(data.ranks, data.where, descending=down) for down in (False, True))
    n = observed.sum(1, keepdims=True).astype(weights.dtype)
    # Ranks are measured from the middle position, where an item that was not observed is expected.
    stretch = 1 + (m - n) / (n + 1)
    expected = jnp.where(observed, (better - worse) * stretch / 2, 0)
    ids = jnp.broadcast_to(jnp.arange(data.num_items) if data.items is None else data.items, expected.shape)
    totals = Tally.of(ids, 1, data.num_items, row_axis=0).total(weights[:, None] * expected)[0]
    ranks = places(sort_keys(totals))

    # The mean distance is the distance to the expected ranks plus their variance, and neither cancels.
    position = (ranks - (m - 1) / 2).astype(weights.dtype)[ids]
    distance = jnp.sum((position - expected) ** 2, axis=1)
    if data.items is not None:
        distance += (m**3 - m) / 12 - jnp.sum(position**2, axis=1)
    tied = jnp.where(observed, (n - better - worse) ** 2 - 1, 0).sum(1, keepdims=True)
    variance = stretch * ((m - n) * (m * n + m + n - 1) + stretch * tied) / 12
    return ranks, jnp.sum(weights * (distance + variance[:, 0]))
