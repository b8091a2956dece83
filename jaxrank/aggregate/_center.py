"""The center of a sample under any metric."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core import lehmer
from jaxrank._core.batching import anywhere, over_leading
from jaxrank._core.checks import report
from jaxrank._core.counting import count_tied_before, is_observed, places, sort_keys
from jaxrank._core.inputs import ArrayLike, check_option, is_traced
from jaxrank._core.sums import Tally
from jaxrank.aggregate import _borda, _kemeny, _search
from jaxrank.aggregate._assignment import assign
from jaxrank.aggregate._consensus import Consensus, checked
from jaxrank.aggregate._positions import position_counts
from jaxrank.data._rankings import Rankings, as_rankings
from jaxrank.permutations._group import all_rankings

MAX_ITEMS = 2000
_MAX_LISTED_ITEMS = 8
_MAX_DISTANCES = 2**26
_SEARCHED = ("euclidean", "chebyshev", "cayley", "ulam")


def center(data: Rankings | ArrayLike, *, metric: str = "kendall") -> Consensus:
    """The ranking with the least total distance to the rows.

    Under `"kendall"` this is `kemeny`, and under `"spearman"` it is `borda`. Under `"footrule"` and `"hamming"` it
    is an exact assignment. Under `"euclidean"`, `"chebyshev"`, `"cayley"` and `"ulam"` every ranking is tried up
    to 7 items (8, for up to 1,664 full rows); beyond, it is the result of a local search, and `optimal` is false.

    Except under `"kendall"`, a tied or incomplete row costs the mean distance to its completions. The last four
    metrics list those, and so take such rows only up to 8 items.

    Example:
        >>> result = center([[0, 1, 2], [1, 0, 2], [2, 0, 1]], metric="footrule")
        >>> result.ranks.tolist(), float(result.cost), bool(result.optimal)
        ([1, 0, 2], 4.0, True)
    """
    check_option(metric, "metric", ("kendall", "footrule", "spearman", "hamming", *_SEARCHED))
    data = as_rankings(data)
    check_size(metric, data.num_items)
    full = None
    if metric in _SEARCHED and not is_traced(data) and not is_traced(found := _are_full(data)):
        full = bool(found.all())
    limit = (
        f'beyond {_MAX_LISTED_ITEMS} items, a center with metric="{metric}" needs full rankings, as any other row is a '
        'mean over up to m! completions. Use metric="kendall", "footrule", "spearman" or "hamming".'
    )
    if full is False and data.num_items > _MAX_LISTED_ITEMS:  # Refuse before the search is compiled.
        report((None, jnp.array(False)), data.why_unusable, lambda: limit)
    return report(solve(metric, full, data), data.why_unusable, lambda: limit)


def check_size(metric: str, num_items: int) -> None:
    if metric == "kendall":
        _kemeny.check_size(num_items)
    elif metric != "spearman" and num_items > MAX_ITEMS:
        raise ValueError(
            f'a center with metric="{metric}" is limited to {MAX_ITEMS} items, but there are {num_items}. '
            "Use aggregate.borda."
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def solve(metric: str, full: bool | None, data: Rankings) -> tuple[Consensus, Array]:
    """`full` says whether all rows of some weight are full rankings, where that is known at trace time."""
    if metric in ("kendall", "spearman"):
        return (_kemeny.search if metric == "kendall" else _borda.count)(data)
    each = functools.partial(over_leading, num_axes=data.weights.ndim - 1)
    if metric not in _SEARCHED:
        return checked(data, *each(lambda data: assign(metric, position_counts(data)))(data), optimal=True)
    ranks, cost, optimal = each(functools.partial(_by_search, metric, full))(data)
    return checked(data, ranks, cost, optimal=optimal, covered=data.num_items <= _MAX_LISTED_ITEMS or _are_full(data))


def _by_search(metric: str, full: bool | None, data: Rankings) -> tuple[Array, Array, Array]:
    size, keys = data.num_items, _keys(data)

    def best(rows: Array, weights: Array) -> tuple[Array, Array, Array]:
        exact = size <= _MAX_LISTED_ITEMS and len(rows) * math.factorial(size) <= _MAX_DISTANCES
        ranks = (_search.try_all if exact else _search.descend)(metric, rows, lax.stop_gradient(weights))
        cost = _search.total_distances(metric, ranks[None], rows, weights)[0]
        return ranks, cost, exact | (cost == 0)

    def of_full_rows() -> tuple[Array, Array, Array]:
        if size > _MAX_LISTED_ITEMS or len(keys) <= math.factorial(size):
            return best(places(keys), data.weights)
        values = jnp.array([math.factorial(size - 1 - i) for i in range(size)], jnp.int32)
        index = jnp.sum(lehmer.encode(places(keys)) * values, axis=1, dtype=jnp.int32)
        return best(all_rankings(size), Tally.of(index, 1, math.factorial(size), row_axis=0).total(data.weights)[0])

    def of_any_rows() -> tuple[Array, Array, Array]:
        return best(all_rankings(size), _completed(keys, data.weights))

    if full or size > _MAX_LISTED_ITEMS:
        return of_full_rows()
    if full is not None:
        return of_any_rows()
    # A sample of full rows gets the same answer whatever others share its batch.
    complete = _are_full(data)
    found = of_full_rows()
    general = lax.cond(anywhere(~complete), of_any_rows, lambda: found)
    return jax.tree.map(lambda *pair: jnp.where(complete, *pair), found, general)


def _completed(keys: Array, weights: Array) -> Array:
    """The weight of each of the m! rankings, when every row shares its own equally among its completions."""
    size, width = keys.shape[1], min(len(keys), 64)
    full = all_rankings(size).T
    after = (full[:, None] > full).reshape(size**2, -1).astype(weights.dtype)

    @jax.checkpoint
    def shares(keys: Array, weights: Array) -> Array:
        before = is_observed(keys)[:, :, None] & (keys[:, :, None] < keys[:, None])
        agree = jnp.matmul(before.reshape(width, -1).astype(after.dtype), after, precision="highest") == 0
        return jnp.matmul(weights / agree.sum(1), agree.astype(after.dtype), precision="highest")

    padding = (0, -len(keys) % width)
    chunks = jnp.pad(keys, (padding, (0, 0))).reshape(-1, width, size), jnp.pad(weights, padding).reshape(-1, width)
    return lax.scan(lambda total, chunk: (total + shares(*chunk), None), jnp.zeros_like(after[0]), chunks)[0]


def _keys(data: Rankings) -> Array:
    """Sort keys with a column for every item."""
    keys = sort_keys(data.ranks, data.where)
    if data.items is None:
        return keys
    unobserved = jnp.full((*keys.shape[:-1], data.num_items), jnp.iinfo(keys.dtype).min, keys.dtype)
    columns = jnp.where(is_observed(keys), data.items, data.num_items)
    return jnp.put_along_axis(unobserved, columns, keys, axis=-1, inplace=False, mode="drop")


@jax.jit
def _are_full(data: Rankings) -> Array:
    keys = _keys(data)
    return jnp.all(jnp.all(is_observed(keys) & (count_tied_before(keys) == 0), axis=-1) | (data.weights == 0), axis=-1)
