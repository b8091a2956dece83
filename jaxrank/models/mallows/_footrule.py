"""The Mallows model under the footrule, by weighted Motzkin paths (Guay-Paquet and Petersen, 2014).

Meet item t and position t together. The height of the path is the number of items, and so of positions,
that still wait for a partner, and the distance is twice the sum of the heights. From height h there is
one way up, there are 2h + 1 ways to stay level, and h² down.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core import threefry
from jaxrank._core.choice import choose
from jaxrank._core.indexing import row_starts, take
from jaxrank.models.mallows._sums import IMPOSSIBLE, finite, log_add


def log_normalizer(concentration: Array, num_items: int) -> Array:
    return _paths(concentration, num_items)[0].sum(0)


def _paths(concentration: Array, size: int) -> tuple[Array, Array]:
    """Each step's share of log Z, and the log-weights `[step, direction, *batch, height]` of going on from it."""
    height, dtype = np.arange(size // 2 + 2), concentration.dtype
    log_level, log_down = (jnp.asarray(np.log(ways), dtype) for ways in (2 * height[:-1] + 1, height[1:] ** 2))
    cost = 2 * finite(concentration)[..., None]
    edge = jnp.full_like(cost, IMPOSSIBLE)

    def step_back(ratios: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        # The state is the log of the weight ahead at each next height over that at this one. Unlike the
        # weights themselves, these ratios and their tangents stay small, and so keep their digits.
        up = ratios - cost
        down = jnp.concatenate([edge, (log_down - up)[..., :-1]], -1)
        not_down = log_add(up, log_level)
        total = log_add(not_down, down)
        above = log_add(up[..., :-1] + not_down[..., 1:], log_down[:-1])
        options = jnp.stack(jnp.broadcast_arrays(up, log_level, down)) - total
        return jnp.concatenate([above - total[..., :-1], edge], -1), (total[..., 0], options)

    end = jnp.full((*concentration.shape, len(log_level)), IMPOSSIBLE, dtype)
    return lax.scan(step_back, end, length=size, reverse=True)[1]


def sample(key: Array, concentration: Array, num_rows: int, size: int) -> Array:
    chances = jnp.exp(_paths(concentration, size)[1])
    return threefry.draw_in_chunks(functools.partial(_walk, chances), key, num_rows, size)


def _walk(chances: Array, seed: Array, num_rows: int) -> Array:
    """Match arrivals with uniform picks from the pools of waiting items and positions."""
    size, _, width = chances.shape
    pool_starts = row_starts(2 * num_rows, width).reshape(2, num_rows)

    def advance(state: tuple[Array, Array], step: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        (height, pools), (t, weights, uniforms) = state, step
        up, level, down = (take(row, height) for row in weights)
        still = level / (2 * height + 1)
        way, _ = choose(jnp.stack([up, still, still * height, still * height, down]), uniforms[0])
        # For each pool, whether one leaves it to pair with the arrival on the other side, and whether t joins it.
        leaves = jnp.stack([way == 2, way == 3]) | (way == 4)
        picked = pool_starts + jnp.minimum((uniforms[1:] * height).astype(jnp.int32), jnp.maximum(height - 1, 0))
        partners = jnp.where(leaves, take(pools, picked), jnp.where(way == 1, t, size))
        slots = jnp.where(leaves, picked, pool_starts + height)
        filler = jnp.where(way == 4, take(pools, pool_starts + jnp.maximum(height - 1, 0)), t)
        pools = pools.at[slots.ravel()].set(filler.ravel(), mode="promise_in_bounds")
        return (height + (way == 0) - (way == 4), pools), partners

    steps = jnp.arange(size, dtype=jnp.int32)
    uniforms = threefry.uniform(seed, 0, (size, 3, num_rows), chances.dtype)
    start = jnp.zeros(num_rows, jnp.int32), jnp.zeros(2 * num_rows * width, jnp.int32)
    _, partners = lax.scan(advance, start, (steps, chances, uniforms))
    items, positions = partners[:, 0].T, partners[:, 1].T
    return jnp.put_along_axis(positions, items, steps, axis=1, inplace=False, mode="drop")
