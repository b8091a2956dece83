"""Whether the data tie every item to every other, without which no finite estimate exists (Ford, 1957).

An item points to those it finished ahead of, and each item must reach all the others. Efron's and
Breslow's rules also count the members of an inner tie as ahead of one another, as do drawn comparisons.
"""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy from scipy.sparse import coo_array, csgraph

from jaxrank._core.indexing import row_starts, take
from jaxrank._core.lineup import Lineup
from jaxrank.data import Rankings
from jaxrank.data._sample import Sample
from jaxrank.models._lists import Lists

_NAMED = 5


def is_linked(data: Rankings) -> Array:
    """Whether the rows of positive weight in one data set meet the condition, under exact ties."""
    lists = Lists.of(data)
    return strongly_connected(lists.ids, lists.links(), "exact", (1, data.num_items), jnp.ones(1, bool))[0]


def strongly_connected(ids: Array, lineup: Lineup, ties: str, shape: tuple[int, ...], needed: Array) -> Array:
    """For data sets whose lists lie end to end."""
    num_sets, num_items = shape
    level = _levels(lineup)
    mutual = lineup.ahead & (ties != "exact")
    ids += jnp.repeat(row_starts(num_sets, num_items), ids.shape[1] // num_sets)

    def grow(reached: Array) -> Array:
        flags = jnp.where(lineup.observed, take(reached, ids), 0)
        best = jnp.where(flags & 1, level, len(level) + 1).min(0)
        worst = jnp.where(flags & 2, level, -2).max(0)
        new = (level + mutual > best).astype(flags.dtype) | (level - mutual < worst).astype(flags.dtype) << 1
        return _raise_flags(reached, ids, jnp.where(lineup.observed, flags | new, 0))

    return _reaches_all(grow, shape, needed)


def pairs_connected(first: Array, second: Array, ahead: Array, behind: Array, num_items: int, needed: Array) -> Array:
    """For `[sets, rows]` pairs whose first item has been `ahead` of the second, `behind` it, both or neither."""
    first, second = (ids + row_starts(len(ids), num_items)[:, None] for ids in (first, second))
    forward, backward = ahead.astype(jnp.uint8), behind.astype(jnp.uint8)
    to_second, to_first = forward | backward << 1, backward | forward << 1

    def grow(reached: Array) -> Array:
        left, right = take(reached, first), take(reached, second)
        return _raise_flags(_raise_flags(reached, second, right | left & to_second), first, left | right & to_first)

    return _reaches_all(grow, (len(first), num_items), needed)


def _raise_flags(reached: Array, ids: Array, flags: Array) -> Array:
    """A maximum is not quite a union, but `flags` include an item's own, and the next pass adds the other."""
    target = reached.ravel().at[ids.ravel()]
    return target.max(flags.ravel(), mode="promise_in_bounds", wrap_negative_indices=False).reshape(reached.shape)


def _reaches_all(grow: Callable[[Array], Array], shape: tuple[int, ...], needed: Array) -> Array:
    """Spread two flags from item 0: bit 1 along the arrows, and bit 2 against them."""

    def spread(state: tuple[Array, Array]) -> tuple[Array, Array]:
        reached, _ = state
        grown = grow(reached)
        return grown, jnp.any(needed & jnp.any(grown != reached, 1) & jnp.any(grown != 3, 1))

    start = jnp.zeros(shape, jnp.uint8).at[:, 0].set(3)
    reached, _ = lax.while_loop(lambda state: state[1], spread, (start, needed.any()))
    return jnp.all(reached == 3, axis=1)


def _levels(lineup: Lineup) -> Array:
    """The number of each place's tie group within its list."""
    start = jnp.full_like(lineup.opens[0], -1, jnp.int16 if len(lineup.opens) < 2**15 else jnp.int32)
    return lax.scan(lambda level, opens: (level + opens,) * 2, start, lineup.opens)[1]


def why_unlinked(data: Rankings, ties: str = "exact", *, takes_penalty: bool = False) -> str:
    """Name the items that break the condition in one data set, and the way out. Host only."""
    lists = Lists.of(data)
    lineup = lists.links()
    item, level, observed, ahead = map(np.asarray, (lists.ids, _levels(lineup), lineup.observed, lineup.ahead))
    return str(_why(data, "ranking", item, level, observed, ahead, ahead & (ties != "exact"), takes_penalty))


def why_pairs_unlinked(data: Sample, winners: np.ndarray, losers: np.ndarray) -> str | None:
    """The same for arrows from `winners` to `losers`, or None if they meet the condition. Host only."""
    item = np.stack([winners, losers])
    level = np.broadcast_to([[0], [1]], item.shape)
    return _why(data, "row", item, level, level >= 0, level == 0, level < 0, takes_penalty=True)


def _why(
    data: Sample,
    noun: str,
    item: np.ndarray,
    level: np.ndarray,
    observed: np.ndarray,
    ahead: np.ndarray,
    mutual: np.ndarray,
    takes_penalty: bool,
) -> str | None:
    size = data.num_items
    lost = mutual | observed & (level > np.where(observed, level, len(item)).min(0))
    remedy = "Pass penalty=1.0 to shrink the scores" if takes_penalty else "Add rows that link the items"

    def listed(items: Sequence[int] | np.ndarray) -> str:
        more = f" and {len(items) - _NAMED} more" if len(items) > _NAMED else ""
        return ", ".join(data.label(int(i)) for i in items[:_NAMED]) + more

    compared = np.zeros(size, bool)
    compared[item[observed & ahead.any(0)]] = True
    if not compared.all():
        return f"no {noun} compares {listed(np.flatnonzero(~compared))} with another item. {remedy}, or drop them."
    # A node between each tie group and the next keeps the number of arrows linear in the data.
    before = size + level + len(item) * np.arange(item.shape[1])
    tails = np.concatenate([item[ahead], before[lost], item[mutual]])
    heads = np.concatenate([before[ahead] + 1, item[lost], before[mutual]])
    graph = coo_array((np.ones(len(tails), bool), (tails, heads)), shape=(size + item.size,) * 2).tocsr()
    parts = csgraph.connected_components(graph, connection="weak")[1][:size]
    if len(labels := np.unique(parts)) > 1:
        groups = "; ".join("{" + listed(np.flatnonzero(parts == label)) + "}" for label in labels[:_NAMED])
        return (
            f"the items fall into {len(labels)} disconnected groups that are never compared: {groups}. "
            f"{remedy}, or fit each group alone."
        )
    extremes = [
        f"{listed(np.setdiff1d(np.arange(size), some))} never {verb}"
        for verb, some in (("lost", item[lost]), ("won", item[ahead]))
        if len(np.unique(some)) < size
    ]
    if extremes:
        return f"{', and '.join(extremes)}. {remedy}, or drop those items."
    parts = csgraph.connected_components(graph, connection="strong")[1]
    if (parts[:size] == parts[0]).all():
        return None
    entered = parts[heads][parts[heads] != parts[tails]]
    top = np.flatnonzero(~np.isin(parts[:size], entered))
    group = np.flatnonzero(parts[:size] == parts[top[0]])
    return f"{listed(group)} never lost to an item outside that group. {remedy}, or fit the group alone."
