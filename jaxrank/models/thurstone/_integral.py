"""The probability of a ranking under independent noise, by recursive integration from the last place up.

With H(t) the chance that the items behind some place are all below t and in their order, the next item
turns H into the integral up to t of its density times H. The last tie group starts H as the product
of its distribution functions. An inner tie group sums that step over which member is on top, subset by subset.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core.costly_rows import costly_rows
from jaxrank._core.inputs import Data, is_traced
from jaxrank.models.thurstone._grid import Grid, place_nodes
from jaxrank.models.thurstone._groups import Groups, inner_ties
from jaxrank.models.thurstone._noise import NOISES, Noise
from jaxrank.models.thurstone._rule import log_running_integral

MAX_RANKED = 200
LIMITS = (
    f"thurstone takes up to {MAX_RANKED} items ahead of the last tie group, and inner ties of up to 8 items "
    "(4 where more than 64 items are observed). plackett_luce has no such limits."
)
_SHORT = 32

LogCurve = tuple[Array, Array]
"""`log H` and its slope at the nodes."""


class Bounds(NamedTuple):
    """Static limits on the rows of a batch, which set the size of the compiled code."""

    width: int
    """The most items observed."""

    depth: int
    """The most items ahead of the last tie group."""

    tie: int
    """The largest inner tie group."""

    @classmethod
    def of(cls, ranks: Data, where: Data | None) -> Bounds:
        """As tight as concrete rows allow, but rounded up so that similar batches share their code.

        Raises:
            ValueError: If concrete rows are past the limits.
        """
        size = ranks.shape[-1]
        width, depth, tie = size, size, size
        if concrete := not is_traced(ranks, where):
            ties = inner_ties(ranks, where)
            depth, tie = int(np.count_nonzero(ties, 1).max(initial=1)), int(ties.max(initial=1))
            if where is not None:
                width = int(np.broadcast_to(where, (*where.shape[:-1], size)).sum(-1).max(initial=1))
        largest_tie = 8 if width <= 64 else 4
        if concrete and (depth > MAX_RANKED or tie > largest_tie):
            raise ValueError(LIMITS)
        tie = 1 if tie == 1 else 4 if tie <= 4 else largest_tie
        if size <= _SHORT:
            width, depth = size, size
        width = min(size, 1 << (width - 1).bit_length())
        depth = min(width - 1, MAX_RANKED, 1 << (depth - 1).bit_length())
        return cls(width, depth, min(tie, depth))

    def admit(self, groups: Groups) -> Array:
        return (groups.depth <= self.depth) & (groups.size.max(-1) <= self.tie)


def log_integral(noise: str, bounds: Bounds, scores: Array, scale: Array, groups: Groups, needed: Array) -> Array:
    """For the needed rows, and 0 for others. `scale` has m columns or one, and `groups` every leading axis."""
    common = scale.shape[-1] == 1
    x = jnp.concatenate([jnp.broadcast_to(a, (*needed.shape, a.shape[-1])) for a in (scores, scale)], -1)
    if bounds.depth == 0:
        return jnp.where(False, x[..., 0], 0)
    # A long last group shapes the grid only through its best members, unless their scales differ.
    num_centers = min(bounds.width, MAX_RANKED + 1, 4 * bounds.depth + 16 if common else bounds.width)
    num_nodes = _num_nodes(noise, common, num_centers, x.dtype)
    tied, needed = groups.size.max(-1) > 1, needed & (groups.depth > 0)

    def run(tie: int, rows: Array) -> Array:
        kernel = functools.partial(_log_integral, NOISES[noise], bounds._replace(tie=tie), num_centers, num_nodes)
        # Wider chunks repay the loops over nodes, as long as the gradient's scratch memory stays small.
        least = 32 if tie == 1 and num_nodes <= 1024 else 8
        return costly_rows(kernel, x, groups, needed & rows, num_nodes * -(-tie // 2), least)

    value = run(1, ~tied) + (run(bounds.tie, tied) if bounds.tie > 1 else 0)
    return value - lax.stop_gradient(jnp.maximum(value, 0))


def _num_nodes(noise: str, common: bool, size: int, dtype: np.dtype) -> int:
    """Enough for the worst case, in which the items pool in pairs that are far apart."""
    factor = {"normal": 1, "gumbel": 2, "logistic": 3}[noise] * (1 if common else 2) * (2 if dtype == np.float64 else 1)
    return round(factor * (14 + 4.6 * size**1.25))


def _log_integral(noise: Noise, bounds: Bounds, num_centers: int, num_nodes: int, x: Array, groups: Groups) -> Array:
    size = groups.start.shape[1]
    scores, scale = x[:, :size], jnp.broadcast_to(x[:, size:], groups.start.shape)
    order = jnp.lexsort((-lax.stop_gradient(scores), groups.start))[:, : bounds.width]
    scores, scale, start, tie = (jnp.take_along_axis(a, order, 1).T for a in (scores, scale, *groups))
    observed = start < size
    grid = place_nodes(noise, scores[:num_centers], scale[:num_centers], observed[:num_centers], num_nodes)

    def add_last(curve: LogCurve, item: tuple[Array, ...]) -> tuple[LogCurve, None]:
        last, score, scale = item
        value, slope = noise.log_cdf(grid.standardize(score, scale))
        return (curve[0] + jnp.where(last, value, 0), curve[1] + jnp.where(last, slope / scale, 0)), None

    last, flat = observed & (tie == 0), jnp.zeros_like(grid.offset)
    curve, _ = lax.scan(_skipping(add_last, None), (flat, flat), (last, scores, scale))
    ahead = [a[: bounds.depth] for a in (scores, scale, start, tie)]
    climb = functools.partial(_climb_ties, bounds.tie) if bounds.tie > 1 else _climb
    return climb(noise, grid, curve, *ahead)


def _skipping(step: Callable, idle: Any) -> Callable:
    """A scan's step that is skipped if its first input flags no row, and recomputed for the gradient."""

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def skipping(state: Any, item: tuple[Array, ...]) -> Any:
        return lax.cond(item[0].any(), lambda: step(state, item), lambda: (state, idle))

    return skipping


def _put_on_top(noise: Noise, grid: Grid, curve: LogCurve, score: Array, scale: Array) -> LogCurve:
    value, slope = noise.log_pdf(grid.standardize(score, scale))
    return log_running_integral(curve[0] + value - jnp.log(scale), curve[1] + slope / scale, grid.widths)


def _climb(noise: Noise, grid: Grid, curve: LogCurve, scores: Array, scale: Array, start: Array, tie: Array) -> Array:
    def add_item(curve: LogCurve, item: tuple[Array, ...]) -> tuple[LogCurve, Array]:
        ahead, score, scale = item
        value, slope = _put_on_top(noise, grid, curve, score, scale)
        # Taking out the total keeps the values small, and so their differences exact.
        curve = jnp.where(ahead, value - value[-1], curve[0]), jnp.where(ahead, slope, curve[1])
        return curve, jnp.where(ahead, value[-1], 0)

    step = add_item if len(scores) < _SHORT else _skipping(add_item, jnp.zeros_like(scores[0]))
    return lax.scan(step, curve, (tie > 0, scores, scale), reverse=True)[1].sum(0)


def _climb_ties(
    largest: int, noise: Noise, grid: Grid, curve: LogCurve, scores: Array, scale: Array, start: Array, tie: Array
) -> Array:
    """At the j-th place from the bottom of a group, the state holds a curve for each j-subset of the group."""
    members, sources, counts = _subset_tables(largest)
    num_slots, rows = len(members), jnp.arange(scores.shape[1])
    idle = jax.tree.map(jnp.zeros_like, curve)

    def add_layer(table: LogCurve, place: tuple[Array, ...]) -> tuple[LogCurve, Array]:
        layer, first, tie = place

        def add_subset(_: None, slot: tuple[Array, ...]) -> tuple[None, LogCurve]:
            def with_top(member: Array, source: Array) -> LogCurve:
                item = jnp.minimum(first + member[layer], len(scores) - 1), rows
                below = jax.tree.map(lambda a: a[source[layer], :, rows].T, table)
                return _put_on_top(noise, grid, below, scores[item], scale[item])

            value, slope = lax.map(lambda pair: with_top(*pair), slot[1:])
            peak = lax.stop_gradient(value.max(0))
            shares = jnp.exp(value - peak) * (jnp.arange(largest)[:, None, None] < jnp.maximum(layer, 1))
            return None, (peak + jnp.log(shares.sum(0)), (shares * slope).sum(0) / shares.sum(0))

        used = jnp.arange(num_slots)[:, None] < counts[tie, layer]
        _, (value, slope) = lax.scan(_skipping(add_subset, idle), None, (used, members, sources))
        total, ahead = value[0, -1], layer > 0
        table = jnp.where(ahead, value - total, table[0]), jnp.where(ahead, slope, table[1])
        return table, jnp.where(ahead, total, 0)

    layer = jnp.where(tie > 0, start + tie - jnp.arange(len(tie))[:, None], 0)
    table = jax.tree.map(lambda a: lax.broadcast(a, [num_slots]), curve)
    step = jax.checkpoint(add_layer, prevent_cse=False)
    return lax.scan(step, table, (layer, start, tie), reverse=True)[1].sum(0)


def _subset_tables(largest: int) -> tuple[Array, Array, Array]:
    """By `[slot, i, j]`: the i-th member of a j-subset, and the slot of that subset without it. Then `C(k, j)`.

    Subsets are in colexicographic order, so that those of a smaller group come first.
    """
    members, sources = np.zeros((2, math.comb(largest, largest // 2), largest, largest + 1), np.int32)

    def slot(subset: tuple[int, ...]) -> int:
        return sum(math.comb(member, i + 1) for i, member in enumerate(subset))

    for j in range(1, largest + 1):
        for subset, i in itertools.product(itertools.combinations(range(largest), j), range(largest)):
            top = min(i, j - 1)
            members[slot(subset), i, j] = subset[top]
            sources[slot(subset), i, j] = slot(subset[:top] + subset[top + 1 :])
    counts = [[math.comb(k, j) if j else 0 for j in range(largest + 1)] for k in range(largest + 1)]
    return jnp.asarray(members), jnp.asarray(sources), jnp.array(counts)
