"""Search for a Kemeny consensus by taking out one item at a time and putting it back elsewhere."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank.permutations._group import invert

_NUM_CHAINS = 8
# One for each sweep over the items, in units of a typical margin. The last sweeps are greedy.
_TEMPERATURES = np.concatenate([np.geomspace(1.0, 0.05, 36), np.zeros(4)])


def anneal(regret: Array, start: Array, seed: Array) -> Array:
    """The best ranks that several chains reach, where `regret[i, j]` is the cost of putting i before j."""
    size = len(regret)
    margin = (regret - regret.T) / (regret.sum() / jnp.sum(regret > 0))
    position = jnp.arange(size, dtype=jnp.int32)[:, None]

    def move(orders: Array, item: Array, noise: Array) -> Array:
        """The cheapest position after Gumbel noise is a draw from the Gibbs distribution over them all."""
        here = jnp.sum(jnp.where(orders == item, position, 0), axis=0)
        against = margin[item][orders]
        cost = jnp.where(position < here, against, 0) - jnp.cumsum(against, axis=0)
        there = jnp.argmin(cost - noise, axis=0)
        moved = jnp.where((here <= position) & (position < there), jnp.roll(orders, -1, 0), orders)
        moved = jnp.where((there < position) & (position <= here), jnp.roll(orders, 1, 0), moved)
        return jnp.where(position == there, item, moved)

    def sweep(orders: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        # The moves of a sweep read different windows of one table, as fresh noise would cost more than they do.
        (noise_key, window_key), temperature = step
        noise = temperature * jax.random.gumbel(noise_key, (4 * size, _NUM_CHAINS), margin.dtype)
        windows = jax.random.randint(window_key, (size,), 0, 3 * size)

        def visit(item: Array, orders: Array) -> Array:
            return move(orders, item, lax.dynamic_slice_in_dim(noise, windows[item], size))

        return lax.fori_loop(jnp.int32(0), jnp.int32(size), visit, orders), None

    keys = jax.random.split(jax.random.key(seed), (len(_TEMPERATURES), 2))
    orders = jnp.tile(invert(start[None]).T, _NUM_CHAINS)
    orders, _ = lax.scan(sweep, orders, (keys, jnp.asarray(_TEMPERATURES, margin.dtype)))
    candidates = jnp.concatenate([start[None], invert(orders.T)])
    costs = lax.map(lambda ranks: jnp.where(ranks[:, None] < ranks, regret, 0).sum(), candidates)
    return candidates[jnp.argmin(costs)]
