"""The centers under the footrule and Hamming's distance, which are assignments of items to positions."""

import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxrank.distances._metrics import ITEMWISE


def assign(metric: str, counts: Array) -> tuple[Array, Array]:
    """The best ranks and their cost, from one sample's `position_counts`."""
    costs = place_costs(metric, counts)
    ranks = cheapest_places(costs)
    return ranks, jnp.take_along_axis(costs, ranks[:, None], axis=1).sum()


def place_costs(metric: str, counts: Array) -> Array:
    """`[i, p]` is what giving item i position p adds to the total distance."""
    index = jnp.arange(len(counts), dtype=counts.dtype)
    return jnp.matmul(counts, ITEMWISE[metric].term(index[:, None] - index), precision="highest")


def cheapest_places(costs: Array) -> Array:
    # The solver would never finish on NaN. Each item's least cost is paid anyway, and would only use up digits.
    costs = lax.stop_gradient(costs - costs.min(1, keepdims=True))
    items, positions = optax.assignment.hungarian_algorithm(jnp.where(jnp.isfinite(costs), costs, 0))
    return jnp.zeros(len(costs), jnp.int32).at[items].set(positions.astype(jnp.int32))
