"""The Kemeny consensus."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from jaxrank._core.batching import anywhere, in_chunks, stacked
from jaxrank._core.checks import report
from jaxrank._core.counting import places, sort_keys
from jaxrank._core.inputs import ArrayLike
from jaxrank._core.subsets import best_ranks, subset_table
from jaxrank.aggregate._annealing import anneal
from jaxrank.aggregate._consensus import Consensus, checked
from jaxrank.data._pairs import pair_counts
from jaxrank.data._rankings import Rankings, as_rankings

MAX_ITEMS = 5000
MAX_EXACT_ITEMS = 16


def kemeny(data: Rankings | ArrayLike, *, key: PRNGKeyArray | None = None) -> Consensus:
    """The ranking with the least total Kendall distance to the rows (Kemeny, 1959).

    The cost counts the pairs that a row orders against the consensus; a tied or unobserved pair costs
    nothing. Up to 16 items the result is exact, by dynamic programming over subsets. Up to the limit
    of 5,000 it is the best that annealed insertion moves find, and `optimal` is false.

    Args:
        data: A `Rankings`, or a bare `[n, m]` array of ranks.
        key: Seeds the annealing, which has a fixed seed by default.

    Example:
        >>> result = kemeny([[0, 1, 2], [1, 0, 2], [2, 0, 1]])
        >>> result.ranks.tolist(), float(result.cost), bool(result.optimal)
        ([1, 0, 2], 2.0, True)
    """
    data = as_rankings(data)
    return report(search(data, key), data.why_unusable)


def check_size(num_items: int) -> None:
    if num_items > MAX_ITEMS:
        raise ValueError(
            f"a Kemeny consensus is limited to {MAX_ITEMS} items, but there are {num_items}. Use aggregate.borda."
        )


@jax.jit
def search(data: Rankings, key: PRNGKeyArray | None = None) -> tuple[Consensus, Array]:
    size, batch = data.num_items, data.weights.shape[:-1]
    check_size(size)
    exact = size <= MAX_EXACT_ITEMS
    counts = pair_counts(data)
    seeds = jnp.broadcast_to(jnp.uint32(0) if key is None else jax.random.bits(key, (), jnp.uint32), batch)
    solve = in_chunks(functools.partial(_solve, exact), 2**size if exact else size**2)
    ranks = stacked(solve, lax.stop_gradient(counts), seeds, num_axes=len(batch))
    cost = jnp.where(ranks[..., :, None] > ranks[..., None, :], counts, 0).sum((-2, -1))
    return checked(data, ranks, cost, optimal=exact)


def _solve(exact: bool, counts: Array, seeds: Array) -> Array:
    # What putting i before j costs beyond the pair's minimum. Near the optimum these sums stay small and exact.
    regret = jnp.maximum(counts.swapaxes(1, 2) - counts, 0)
    by_majority = places(sort_keys(jnp.sum(regret > 0, axis=2)))
    disputed = jnp.any((by_majority[:, :, None] < by_majority[:, None, :]) & (regret > 0), axis=(1, 2))

    def settle() -> Array:
        found = jax.vmap(cheapest_ranks)(regret) if exact else jax.vmap(anneal)(regret, by_majority, seeds)
        return jnp.where(disputed[:, None], found, by_majority)

    return lax.cond(anywhere(disputed), settle, lambda: by_majority)


def cheapest_ranks(costs: Array) -> Array:
    """The ranking with the least sum of `costs[i, j]` over the pairs that it puts i before j."""

    def step(members: Array) -> Array:
        return -jnp.matmul(costs, members.astype(costs.dtype), precision="highest")

    return best_ranks(subset_table(step, len(costs), jnp.max, costs.dtype), step)
