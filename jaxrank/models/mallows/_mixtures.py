"""The metrics that combine one cost per item, as mixtures of distributions with one factor per item.

The normalizer of such a component is a permanent, so the subset DP can sample it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core import threefry
from jaxrank._core.batching import anywhere
from jaxrank._core.choice import categorical, fold
from jaxrank._core.distance_counts import chebyshev_counts, spearman_counts
from jaxrank._core.subsets import draw_ranks
from jaxrank.distances._metrics import ITEMWISE, Itemwise
from jaxrank.models._stagewise import Terms
from jaxrank.models.mallows._sums import IMPOSSIBLE, finite


class Mixture(NamedTuple):
    """Component k weighs a ranking by `exp(log_shares[k] + log_factor(settings[k], its combined cost))`."""

    metric: Itemwise
    concentration: Array
    log_shares: Array
    settings: Array
    log_factor: Callable[[Array, Array], Array] = lambda rate, cost: -rate * cost

    def place_terms(self, component: Array, size: int) -> Array:
        """`[i, p]` is the log of item i's factor at place p."""
        index = jnp.arange(size, dtype=self.settings.dtype)
        return self.log_factor(self.settings[component], self.metric.term(index[:, None] - index))

    def combined(self, moves: Array) -> Array:
        """The cost of each column of `[m, n]` changes of position."""
        costs = self.metric.term(moves.astype(self.settings.dtype))
        return fold(lambda total, _, cost: self.metric.combine(total, cost), jnp.zeros_like(costs[0]), costs)

    def log_weights(self, cost: Array) -> Array:
        """`[..., k]`, for rankings of this combined cost."""
        return self.log_shares + self.log_factor(self.settings, cost[..., None])

    def log_correction(self, cost: Array) -> Array:
        """The model's weight over the mixture's. It is 1 for all metrics but the Euclidean."""
        return -self.concentration * self.metric.finish(cost) - jax.nn.logsumexp(self.log_weights(cost), axis=-1)


def mixture(metric: str, concentration: Array, size: int) -> Mixture:
    rate, dtype = finite(concentration), concentration.dtype
    if metric == "chebyshev":
        # One uniform distribution for each reach, over the rankings that move no item further.
        reach = jnp.arange(size, dtype=dtype)
        log_shares = jnp.where(reach < size - 1, jnp.maximum(jnp.log(-jnp.expm1(-rate)), IMPOSSIBLE), 0) - rate * reach
        return Mixture(
            ITEMWISE[metric], rate, log_shares, reach, lambda reach, move: jnp.where(move <= reach, 0, IMPOSSIBLE)
        )
    if metric == "euclidean":
        # Each chord of the square root gives a Spearman model, which bounds this one from above between its ends.
        longest = math.sqrt(max((size**3 - size) / 3, 4))
        count = math.ceil(math.log(longest) * math.sqrt(size) / 2) + 1
        ends = np.r_[0, np.geomspace(math.sqrt(2), longest, count)]
        low, high = ends[:-1].astype(dtype), ends[1:].astype(dtype)
        return Mixture(ITEMWISE[metric], rate, -rate * (low * high / (low + high)), rate / (low + high))
    return Mixture(ITEMWISE[metric], rate, jnp.zeros(1, dtype), rate[None])


def sample_spearman(key: Array, concentration: Array, num_rows: int, size: int) -> Array:
    terms = Terms(places=mixture("spearman", concentration, size).place_terms(jnp.int32(0), size))
    return terms.sample(key, num_rows)


def sample(metric: str, key: Array, concentration: Array, num_rows: int, size: int) -> Array:
    """Draw each row's component by its exact mass, then walk that component's table, rejecting to correct it."""
    parts, dtype = mixture(metric, concentration, size), concentration.dtype
    counts = (spearman_counts if metric == "euclidean" else chebyshev_counts)(size)
    costs, log_counts = (jnp.asarray(x, dtype) for x in counts)
    correction = parts.log_correction(costs)
    log_masses = jax.nn.logsumexp((log_counts + correction)[:, None] + parts.log_weights(costs), axis=0)
    choice_key, walk_key = jax.random.split(key)
    seed = threefry.as_seeds(choice_key)
    components = categorical(log_masses, threefry.uniform(seed, 0, (num_rows,), dtype))
    chunk = min(num_rows, max(64, min(num_rows // 8, 4096)))

    def walk(terms: Terms, table: Array, turn: Array) -> tuple[Array, Array]:
        ranks = draw_ranks(jax.random.fold_in(walk_key, turn), table, terms.step, chunk)
        if metric != "euclidean":
            return ranks, jnp.ones(chunk, bool)
        cost = parts.combined((ranks - jnp.arange(size)).T)
        chance = jnp.exp(parts.log_correction(cost) - correction.max())
        return ranks, ~(threefry.uniform(seed, turn + 1, (chunk,), dtype) > chance)

    def fill(state: tuple[Array, Array, Array], component: Array) -> tuple[tuple[Array, Array, Array], None]:
        """The pool holds the draws of one component after another, and each row notes its slot there."""
        (pool, slots, start), chosen = state, components == component
        terms, end = Terms(places=parts.place_terms(component, size)), start + chosen.sum(dtype=jnp.int32)

        def draw_all() -> Array:
            table = terms.table()

            def draw(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
                pool, filled, turn = state
                ranks, accepted = walk(terms, table, turn)
                ends = filled + accepted.cumsum(dtype=jnp.int32)
                pool = pool.at[jnp.where(accepted & (ends <= end), ends - 1, num_rows)].set(ranks, mode="drop")
                return pool, ends[-1], turn + len(log_masses)

            return lax.while_loop(lambda state: anywhere(state[1] < end), draw, (pool, start, component))[0]

        pool = lax.cond(anywhere(chosen), draw_all, lambda: pool)
        return (pool, jnp.where(chosen, start + chosen.cumsum(dtype=jnp.int32) - 1, slots), end), None

    empty = jnp.zeros((num_rows, size), jnp.int32), jnp.zeros_like(components), jnp.int32(0)
    (pool, slots, _), _ = lax.scan(fill, empty, jnp.arange(len(log_masses), dtype=jnp.int32))
    return pool[slots]
