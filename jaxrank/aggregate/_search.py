"""Centers for the metrics that have no shortcut: try every ranking, or descend from several good ones."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import anywhere, in_chunks
from jaxrank._core.sums import Tally
from jaxrank.aggregate import _edits
from jaxrank.aggregate._assignment import cheapest_places, place_costs
from jaxrank.distances._metrics import measure
from jaxrank.permutations._group import all_rankings

MAX_DESCENDING_ITEMS = 200
_RULES = "spearman", "footrule", "hamming"
_NUM_TARGETS = 16
_NUM_ROWS_TRIED = 32
_MANY_ROWS = 1000
"""With fewer, local minima abound and trying both swaps and insertions costs little."""


def total_distances(metric: str, centers: Array, rows: Array, weights: Array) -> Array:
    """From each of `[k, m]` centers to `[n, m]` permutations."""

    def of_chunk(centers: Array) -> Array:
        return jnp.sum(measure(metric, centers[:, None], rows, None)[0] * weights, axis=1)

    return in_chunks(of_chunk, max(1, rows.size // 4))(centers)


def try_all(metric: str, rows: Array, weights: Array) -> Array:
    centers = all_rankings(rows.shape[1])
    return centers[jnp.argmin(total_distances(metric, centers, rows, weights))]


def _moves(center: Array, item: Array, targets: Array) -> Array:
    """`[2k, m]`: the center with an item moved to each of k positions, and swapped with the item at each."""
    here, there = center[item], targets[:, None]
    inserted = center - ((here < center) & (center <= there)) + ((there <= center) & (center < here))
    swapped = jnp.where(center == there, here, center)
    return jnp.concatenate([jnp.where(center == here, there, others) for others in (inserted, swapped)])


def descend(metric: str, rows: Array, weights: Array) -> Array:
    """Make each item's best move in turn, until none has one. Long rankings do so only from the best start."""
    size = rows.shape[1]
    index = jnp.arange(size, dtype=jnp.int32)
    counts = Tally.of(index * size + rows, 1, size**2, row_axis=0).total(weights[:, None] + 0 * rows).reshape(size, -1)
    # These are the centers of Borda, the footrule and Hamming, and then the heaviest rows.
    assigned = lax.map(cheapest_places, jnp.stack([place_costs(name, counts) for name in _RULES]))
    starts = jnp.concatenate([assigned, rows[lax.top_k(weights, min(len(rows), _NUM_ROWS_TRIED))[1]]])
    costs = total_distances(metric, starts, rows, weights)
    if size > MAX_DESCENDING_ITEMS:
        return starts[jnp.argmin(costs)]
    margin = 1 - 4 * jnp.finfo(costs.dtype).eps

    def attempt(state: tuple[Array, ...]) -> tuple[Array, ...]:
        center, cost, item, refused = state
        targets = index
        if size > _NUM_TARGETS:  # The nearest positions, and those where the rows most often put the item.
            targets = lax.top_k(jnp.where(abs(index - center[item]) <= 4, jnp.inf, counts[item]), _NUM_TARGETS)[1]
        options = _moves(center, item, targets)
        costs = total_distances(metric, options, rows, weights)
        better = costs.min() < margin * cost
        center, cost = jnp.where(better, options[jnp.argmin(costs)], center), jnp.where(better, costs.min(), cost)
        return center, cost, (item + 1) % size, jnp.where(better, 0, refused + 1)

    def from_start(start: Array) -> tuple[Array, ...]:
        if metric in ("cayley", "ulam") and (size > _NUM_TARGETS or len(rows) > _MANY_ROWS):
            center = _edits.descend(metric, rows, weights, starts[start])
            return center, total_distances(metric, center[None], rows, weights)[0]
        state: tuple[Array, ...] = starts[start], costs[start], jnp.int32(0), jnp.int32(0)
        return lax.while_loop(lambda state: anywhere(state[3] < size), attempt, state)[:2]

    chosen = jnp.argmin(costs)[None]
    if size <= _NUM_TARGETS:
        chosen = jnp.append(jnp.arange(len(_RULES)), len(_RULES) + jnp.argmin(costs[len(_RULES) :]))
    centers, found = lax.map(from_start, chosen)
    return centers[jnp.argmin(found)]
