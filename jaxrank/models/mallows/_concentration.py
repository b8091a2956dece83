"""Minimize a loss over one concentration, by Newton's method within a bracket.

It judges by slopes and exact curvatures, as the loss can be level to rounding long before its minimum.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

_MAX_STEPS = 200
_LONGEST_STEP = 4


class Search(NamedTuple):
    x: Array
    value: Array
    low: Array
    high: Array
    settled: Array
    num_steps: Array


def minimize(loss: Callable[[Array], Array], start: Array, needed: Array) -> Search:
    """Over `x >= 0`, for a mean loss that rises in the end. If `needed` is false, nothing is computed."""
    one = jnp.ones_like(start)
    tolerance = jnp.sqrt(jnp.finfo(start.dtype).eps) / 10

    def step(state: Search) -> Search:
        x = state.x
        (value, slope), (_, curvature) = jax.jvp(lambda x: jax.jvp(loss, (x,), (one,)), (x,), (one,))
        # Far too high a concentration may make some row impossible, and the slope NaN.
        low, high = jnp.where(slope <= 0, x, state.low), jnp.where(slope <= 0, state.high, x)
        newton = jnp.clip(x - slope / curvature, 0, x + _LONGEST_STEP)
        trusted = (curvature > 0) & ((low < newton) & (newton < high) | (newton == x))
        halved = jnp.where(high == jnp.inf, 2 * x + 0.01, jnp.maximum((low + high) / 2, 0))
        onward = jnp.where(trusted, newton, halved)
        scale = jnp.maximum(x, lax.rsqrt(jnp.fmax(curvature, 1)))
        return Search(onward, value, low, high, jnp.abs(onward - x) <= tolerance * scale, state.num_steps + 1)

    first = Search(start, 0 * one, -jnp.inf * one, jnp.inf * one, jnp.array(False), jnp.int32(0))
    return lax.while_loop(lambda state: needed & ~state.settled & (state.num_steps < _MAX_STEPS), step, first)
