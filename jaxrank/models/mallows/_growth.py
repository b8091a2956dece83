"""Importance sampling of the shapes in Ulam's normalizer, and a Markov chain on them, for any number of items.

A shape at distance d is a first row of m - d cells over a shape of d cells. One run of the Plancherel growth
process proposes the lower part for every d in turn, and only the hooks of the first row are left to weigh.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy from scipy.special import gammaln

from jaxrank._core import threefry
from jaxrank._core.choice import choose, column_sums
from jaxrank._core.tableaux import bends, corner_factor, random_permutations
from jaxrank.models.mallows._sums import IMPOSSIBLE, finite

DEFAULT_STEPS = 64


def weighted_draws(concentration: Array, key: Array, num_samples: int, size: int) -> tuple[Array, Array]:
    """Log-weights, whose mean weight estimates Z, and a distance for each."""

    def draw(seed: Array, count: int) -> Array:
        log_weights, distances, _ = _grow(concentration, seed, 0, count, size)
        return jnp.stack([log_weights, distances.astype(log_weights.dtype)], axis=1)

    log_weights, distances = threefry.draw_in_chunks(draw, key, num_samples, size).T
    return log_weights, distances


def sample(concentration: Array, key: Array, num_rows: int, size: int, num_steps: int) -> Array:
    """An independence Metropolis chain on the shape, then uniform tableaux of it."""
    reach, dtype = _reach(size), concentration.dtype

    def draw(seed: Array, count: int) -> Array:
        def step(state: tuple[Array, ...], stream: Array) -> tuple[tuple[Array, ...], None]:
            proposal = _grow(concentration, seed, stream, count, size)
            accepted = jnp.log(threefry.uniform(seed, stream + 1, (count,), dtype)) < proposal[0] - state[0]
            return tuple(jnp.where(accepted, *pair) for pair in zip(proposal, state, strict=True)), None

        start: tuple[Array, ...] = jnp.full(count, -jnp.inf, dtype), jnp.zeros(count, jnp.int32), _empty(reach, count)
        _, distances, lower = lax.scan(step, start, 1 + 2 * jnp.arange(num_steps, dtype=jnp.int32))[0]
        # Under the first row, every cell moves down by one row and so to the next diagonal.
        diagonal = jnp.arange(-reach - 1, size + 2, dtype=jnp.int32)[:, None]
        depths = jnp.pad(lower, ((0, len(diagonal) - len(lower)), (0, 0))) + (diagonal < size - distances)
        return random_permutations(depths, threefry.uniform(seed, 0, (size, 2 * count), dtype))

    return threefry.draw_in_chunks(draw, key, num_rows, size)


def _reach(size: int) -> int:
    """Plancherel shapes extend to about 2√m, and pass this with a chance below 10^-20."""
    return min(size + 1, math.ceil(3 * math.sqrt(size)) + 10)


def _empty(reach: int, count: int) -> Array:
    return jnp.broadcast_to(
        jnp.maximum(-jnp.arange(-reach, reach + 1, dtype=jnp.int32), 0)[:, None], (2 * reach + 1, count)
    )


def _grow(concentration: Array, seed: Array, stream: Array | int, count: int, size: int) -> tuple[Array, ...]:
    """Each run's log-weight, summed over d; and one d, in proportion to its term, with the depths of its shape."""
    reach, dtype, distance = _reach(size), concentration.dtype, np.arange(size)
    diagonal, empty = jnp.arange(-reach, reach + 1, dtype=jnp.int32)[:, None], _empty(reach, count)
    inner = diagonal[1:-1]
    log_scales = 2 * (gammaln(size + 1) - gammaln(size - distance + 1)) - gammaln(distance + 1)

    def add(state: tuple, step: tuple[Array, Array, Array]) -> tuple[tuple, None]:
        (depths, chances, corner, log_total, kept), (d, log_scale, uniforms) = state, step
        depths, chances = depths + (diagonal == corner), chances * corner_factor((inner - corner).astype(dtype))
        # Each cell lengthens one hook of the first row, and none may stick out beyond it.
        room = (size - d - diagonal).astype(dtype)
        log_hooks = column_sums((depths - empty) * jnp.where(room > 0, jnp.log1p(1 / room), -IMPOSSIBLE / size))
        log_term = log_scale - 2 * log_hooks - finite(concentration) * d
        log_total = jnp.logaddexp(log_total, log_term)
        keep = uniforms[0] < jnp.exp(log_term - log_total)
        kept = jnp.where(keep, d, kept[0]), jnp.where(keep, depths, kept[1])
        corner = choose(jnp.where(bends(depths) > 0, chances, 0), uniforms[1])[0] + 1 - reach
        return (depths, chances, corner, log_total, kept), None

    chances = jnp.broadcast_to(1 / jnp.maximum(jnp.abs(inner), 1).astype(dtype), (len(inner), count))
    zero = jnp.zeros(count, jnp.int32)
    start = empty, chances, zero - 2**30, jnp.full(count, IMPOSSIBLE, dtype), (zero, empty)
    uniforms = threefry.uniform(seed, stream, (size, 2, count), dtype)
    *_, log_total, kept = lax.scan(
        add, start, (jnp.arange(size, dtype=jnp.int32), jnp.asarray(log_scales, dtype), uniforms)
    )[0]
    return log_total, *kept
