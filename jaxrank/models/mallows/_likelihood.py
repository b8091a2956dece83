"""The probability of rows of any kind, by the cheapest sum over completions that covers the batch."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxrank._core import inputs
from jaxrank._core.batching import anywhere, in_chunks, per_parameter, rowwise, stacked
from jaxrank._core.counting import places, sort_keys
from jaxrank._core.fingerprint import are_permutations
from jaxrank._core.indexing import scatter
from jaxrank._core.subsets import MAX_SUBSET_ITEMS
from jaxrank.distances._metrics import measure
from jaxrank.models import _enumeration
from jaxrank.models._kinds import FULL, TIED, TOP_K, Known, kinds, known_kind
from jaxrank.models._stagewise import MAX_INCOMPLETE_ITEMS
from jaxrank.models.mallows._incomplete import STAGEWISE, Method, methods
from jaxrank.models.mallows._kendall import log_weight
from jaxrank.models.mallows._metrics import METRICS

PLAIN = FULL - 1
"""A kind below all others: permutations of `0..m-1`, which need no sorting."""


def known_rows(ranks: inputs.Data, where: inputs.Data | None) -> Known:
    if not inputs.is_traced(ranks, where) and not inputs.is_traced(plain := _all_plain(ranks, where)) and plain:
        return PLAIN, PLAIN
    return known_kind(ranks, where)


def highest_kind(metric: str, size: int) -> int:
    """Of the rows that have a probability at this size."""
    return max([FULL, *methods(metric, size)])


def limit_message(metric: str, size: int) -> str:
    kind, stagewise = highest_kind(metric, size), metric in STAGEWISE
    rows = {FULL: "full rankings", TOP_K: "full and top-k rankings", TIED: "rows that have every item"}.get(kind)
    limit = f"{MAX_INCOMPLETE_ITEMS} items" if stagewise else f"{_enumeration.MAX_LISTED_ITEMS} items"
    tops = f" (top-k lists: beyond {MAX_SUBSET_ITEMS})" if metric == "footrule" and kind == FULL else ""
    return (
        f'beyond {limit}{tops}, Mallows with metric="{metric}" takes only {rows}, as any other needs a sum over '
        f'{"2^m subsets" if stagewise else "m! rankings"}. With metric="kendall" or "hamming" ties have no limit; '
        "Plackett-Luce has none on ties or missing items."
    )


def kinds_and_places(known: Known, ranks: Array, where: Array | None) -> tuple[Array, Array]:
    """The kind of each row, and the permutation that it stands for if it is full."""
    ranks = jnp.broadcast_to(ranks, inputs.common_shape(where, ranks=ranks))

    def as_they_are() -> tuple[Array, Array]:
        return jnp.full(ranks.shape[:-1], FULL, jnp.int32), inputs.to_int32(ranks)

    def by_sorting() -> tuple[Array, Array]:
        keys = sort_keys(ranks, where)
        return as_they_are()[0] if known[1] == FULL else kinds(keys), places(keys)

    if known[0] == known[1]:
        return as_they_are() if known[1] == PLAIN else by_sorting()
    return lax.cond(anywhere(~_all_plain(ranks, where)), by_sorting, as_they_are)


def log_prob(
    metric: str, known: Known, ranks: Array, where: Array | None, center: Array, concentration: Array
) -> tuple[Array, Array]:
    """For arrays that broadcast; and whether each row is within the limits."""
    size, (kind, positions) = center.shape[-1], kinds_and_places(known, ranks, where)

    def of_full_rows() -> Array:
        distance = measure(metric, positions, center, None)[0].astype(concentration.dtype)
        return log_weight(distance, concentration) - METRICS[metric].log_normalizer(concentration, size)

    def by(method: Method) -> Array:
        kernel = _in_turn(lambda keys, concentration: method.at(concentration)(keys), method.table_cells)
        return per_parameter(kernel, relabeled(sort_keys(ranks, where), center), [concentration], [0])

    paths = {FULL: of_full_rows} | {top: functools.partial(by, method) for top, method in methods(metric, size).items()}
    return cheapest(paths, known, kind), kind <= max(paths)


def cheapest(paths: Mapping[int, Callable[[], Array]], known: Known, kind: Array) -> Array:
    """Take the first path that is enough for these rows. Each is keyed by the highest kind that it covers."""
    highest = max(paths)
    first, last = (min(top for top in paths if top >= min(bound, highest)) for bound in known)
    tops = [top for top in paths if first <= top <= last]
    index = sum((anywhere((kind > top) & (kind <= highest)) for top in tops[:-1]), jnp.int32(0))
    return lax.switch(index, [paths[top] for top in tops])


def relabeled(keys: Array, center: Array) -> Array:
    """With the items in the center's order."""
    return rowwise(scatter)(keys, center)


def _in_turn(kernel: Callable[[Array, Array], Any], cells: int) -> Callable[[Array, Array], Any]:
    """Keep the memory of `kernel(keys[n, m], concentration) -> [n]` to a few tables, under `vmap` and `grad`.

    Memory is set aside even for a path that is not taken, so otherwise traced full rankings would pay for it too.
    """
    batched = custom_vmap(kernel)

    @batched.def_vmap
    def _(size: int, has: list[bool], keys: Array, concentration: Array) -> tuple[Any, Any]:
        if has[1]:
            each = in_chunks(jax.vmap(kernel), cells)
            result = stacked(each, keys if has[0] else lax.broadcast(keys, [size]), concentration, num_axes=1)
        else:
            joined = batched(keys.reshape(-1, keys.shape[-1]), concentration)
            result = jax.tree.map(lambda x: x.reshape(keys.shape[:2]), joined)
        return result, jax.tree.map(lambda _: True, result)

    def with_slopes(keys: Array, concentration: Array) -> Any:
        return jax.jvp(functools.partial(kernel, keys), (concentration,), (jnp.ones_like(concentration),))

    function = jax.custom_jvp(lambda keys, concentration: batched(keys, concentration))

    @function.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        values, slopes = _in_turn(with_slopes, cells)(*primals)
        return values, jax.tree.map(lambda slope: slope * tangents[1], slopes)

    return function


@jax.jit
def _all_plain(ranks: Array, where: Array | None) -> Array:
    return are_permutations(inputs.to_int32(ranks)).all() & (where is None or where.all())
