"""A ranking as an orthant: each item but the best is below one other. Inner ties sum over their orders."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core.costly_rows import costly_rows
from jaxrank._core.inputs import Data, is_traced
from jaxrank.models.thurstone._groups import Groups, inner_ties
from jaxrank.models.thurstone_correlated._orthant import log_orthant

MAX_ORDERS = 720
LIMIT = (
    f"thurstone_correlated sums over the orders of inner ties, and takes up to {MAX_ORDERS} in a row (one tie of 6 "
    "items). Use thurstone or plackett_luce."
)
_CERTAIN = 12.0


def num_orders(groups: Groups) -> Array:
    """How many ways each row's inner ties can be broken, up to a little past the limit."""
    per_member = jnp.array([0.0] + [math.lgamma(k + 1) / k for k in range(1, 8)])
    return jnp.round(jnp.exp(per_member[jnp.minimum(groups.size, 7)].sum(-1).clip(max=7))).astype(jnp.int32)


def most_orders(ranks: Data, where: Data | None) -> int:
    """A static bound: 1 for concrete rows without inner ties. Concrete rows past the limit raise."""
    most = math.factorial(min(ranks.shape[-1] - 1, 6))
    if is_traced(ranks, where):
        return most
    found = np.maximum(inner_ties(ranks, where), 1.0).prod(1).max(initial=1)
    if found > MAX_ORDERS:
        raise ValueError(LIMIT)
    return 1 if found == 1 else most


def log_likelihood(
    bound: int,
    points: Data,
    scores: Array,
    covariance: Array,
    groups: Groups,
    needed: Array,
    scramble: Array | None = None,
) -> Array:
    """For the needed rows, and 0 for others. `groups` has every leading axis.

    The points are constants. Of a stack of sets of them, `scramble` picks one.
    """
    size = scores.shape[-1]
    upper = covariance[(..., *np.triu_indices(size))]
    x = jnp.concatenate([jnp.broadcast_to(a, (*needed.shape, a.shape[-1])) for a in (scores, upper)], -1)
    if size == 1:
        return jnp.where(False, x[..., 0], 0)
    kernel = functools.partial(_sum_over_orders, bound, points)
    facts = groups, None if scramble is None else jnp.broadcast_to(scramble, needed.shape)
    return costly_rows(kernel, x, facts, needed & (groups.depth > 0), math.prod(points.shape[-2:]))


def _sum_over_orders(bound: int, points: Data, x: Array, facts: tuple[Groups, Array | None]) -> Array:
    groups, scramble = facts
    points = points if scramble is None else jnp.asarray(points)[scramble[0]]
    of_order = jax.vmap(functools.partial(_of_order, bound > 1, points), (None, 0, 0))
    if bound == 1:
        return of_order(jnp.int32(0), x, groups)
    count = num_orders(groups)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def term(index: Array) -> Array:
        value = lax.cond(index < count.max(), lambda: of_order(index, x, groups), lambda: jnp.zeros_like(x[:, 0]))
        return jnp.where(index < count, value, -jnp.inf)

    return jax.nn.logsumexp(lax.map(term, jnp.arange(bound, dtype=jnp.int32)), 0)


def _of_order(tied: bool, points: Data, index: Array, x: Array, groups: Groups) -> Array:
    size = len(groups.start)
    cells = np.zeros((size, size), np.int32)
    cells[np.triu_indices(size)] = size + np.arange(len(x) - size)
    scores, covariance = x[:size], x[np.maximum(cells, cells.T)]

    # The last group goes best first: GHK is most accurate with the tightest cuts early.
    order = jnp.lexsort((-lax.stop_gradient(jnp.diag(covariance)), -lax.stop_gradient(scores), groups.start))
    if tied:
        order = _break_ties(order, (groups.start + groups.size)[order], index)
    lower, upper = order[1:], order[jnp.minimum(jnp.arange(size - 1), groups.depth - 1)]
    live = groups.observed[lower]
    gaps = covariance[upper] - covariance[lower]
    gaps = jnp.where(live & live[:, None], gaps[:, upper] - gaps[:, lower], jnp.eye(size - 1, dtype=x.dtype))
    mean = jnp.where(live, scores[upper] - scores[lower], _CERTAIN)
    return log_orthant(mean, jnp.linalg.cholesky(gaps), jnp.asarray(points, x.dtype))


def _break_ties(order: Array, ends: Array, index: Array) -> Array:
    """Shuffle within the groups as Fisher and Yates do, reading the swaps from the digits of `index`."""

    def swap(place: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        order, index = state
        index, digit = jnp.divmod(index, jnp.maximum(ends[place] - place, 1).astype(index.dtype))
        return order.at[place].set(order[place + digit]).at[place + digit].set(order[place]), index

    return lax.fori_loop(0, len(order), swap, (order, index))[0]
