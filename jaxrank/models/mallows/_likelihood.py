"""The probability of rows of any kind, by the cheapest sum over completions that covers the batch."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core import inputs
from jaxrank._core.batching import anywhere, per_parameter
from jaxrank._core.counting import places, sort_keys
from jaxrank._core.fingerprint import are_permutations
from jaxrank._core.subsets import MAX_SUBSET_ITEMS
from jaxrank.distances._metrics import ITEMWISE, measure
from jaxrank.models import _enumeration
from jaxrank.models._kinds import FULL, MISSING, TIED, TOP_K, Known, kinds, known_kind
from jaxrank.models._stagewise import MAX_INCOMPLETE_ITEMS, Terms
from jaxrank.models.mallows._kendall import log_weight
from jaxrank.models.mallows._metrics import METRICS

PLAIN = FULL - 1
"""A kind below all others: permutations of `0..m-1`, which need no sorting."""

_STAGEWISE = ("kendall", "footrule", "spearman", "hamming")
Method = Callable[[Array, Array, Array], Array]


def known_rows(ranks: inputs.Data, where: inputs.Data | None) -> Known:
    if not inputs.is_traced(ranks, where) and not inputs.is_traced(plain := _all_plain(ranks, where)) and plain:
        return PLAIN, PLAIN
    return known_kind(ranks, where)


def highest_kind(metric: str, size: int) -> int:
    """Of the rows that have a probability at this size."""
    return max([FULL, *_methods(metric, size)])


def limit_message(metric: str, size: int) -> str:
    kind, stagewise = highest_kind(metric, size), metric in _STAGEWISE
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

    def by(method: Method) -> Callable[[], Array]:
        # Without the checkpoint, a gradient would fill the residuals of the paths that are not taken.
        return lambda: per_parameter(jax.checkpoint(method), sort_keys(ranks, where), (center, concentration), (1, 0))

    paths = {FULL: of_full_rows} | {top: by(method) for top, method in _methods(metric, size).items()}
    highest = max(paths)
    first, last = (min(top for top in paths if top >= min(bound, highest)) for bound in known)
    tops = [top for top in paths if first <= top <= last]
    index = sum((anywhere((kind > top) & (kind <= highest)) for top in tops[:-1]), jnp.int32(0))
    return lax.switch(index, [paths[top] for top in tops]), kind <= highest


def _methods(metric: str, size: int) -> dict[int, Method]:
    """By the highest kind of row that each covers, in rising order."""
    entry, methods = METRICS[metric], dict[int, Method]()
    if entry.closed_form is not None:
        methods[entry.closed_kind] = entry.closed_form
    elif metric in _STAGEWISE and size <= MAX_SUBSET_ITEMS:
        methods[TOP_K] = lambda keys, *params: _terms(metric, *params).log_prob(keys, (TOP_K, TOP_K))
    if size <= (MAX_INCOMPLETE_ITEMS if metric in _STAGEWISE else _enumeration.MAX_LISTED_ITEMS):
        methods[MISSING] = functools.partial(_of_any_rows, metric)
    return methods


def _of_any_rows(metric: str, keys: Array, center: Array, concentration: Array) -> Array:
    """The marginal on a subset of the items is not a Mallows model, so missing items cannot be dropped."""
    if metric in _STAGEWISE:
        mass = _terms(metric, center, concentration).log_mass(keys)
    else:
        distances = measure(metric, jnp.asarray(_enumeration.listed(len(center))), center, None)[0]
        mass = _enumeration.log_mass(keys, log_weight(distances.astype(concentration.dtype), concentration))
    return mass - METRICS[metric].log_normalizer(concentration, len(center))


def _terms(metric: str, center: Array, concentration: Array) -> Terms:
    dtype = concentration.dtype
    if metric == "kendall":
        return Terms(pairs=log_weight((center[:, None] > center).astype(dtype), concentration))
    moves = (center[:, None] - jnp.arange(len(center))).astype(dtype)
    return Terms(places=log_weight(ITEMWISE[metric].term(moves), concentration))


@jax.jit
def _all_plain(ranks: Array, where: Array | None) -> Array:
    return are_permutations(inputs.to_int32(ranks)).all() & (where is None or where.all())
