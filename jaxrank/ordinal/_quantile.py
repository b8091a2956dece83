"""Solve `f(u, z) = target` for `u`."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxrank.ordinal._curves import HIGH, LOW, MIDDLE, SPAN, Curves
from jaxrank.ordinal._domain import Domain


def invert_logit(curves: Curves, domain: Domain, z: Array, target: Array) -> Array:
    """By bisection within the range and in closed form on the straight tails, with implicit derivatives."""
    finite = jnp.where(jnp.isinf(target), 0, target)

    def excess(u: Array) -> Array:
        return curves.extended_logit(u, z, domain)[0] - finite

    def solve(excess: Callable[[Array], Array], start: Array) -> Array:
        def halve(u: Array, step: Array) -> tuple[Array, None]:
            return u - jnp.sign(excess(u)) * step, None

        steps = SPAN / 4 * 0.5 ** jnp.arange(jnp.finfo(start.dtype).nmant + 2, dtype=start.dtype)
        inside, _ = lax.scan(halve, start, steps)
        below, above = (excess(jnp.full_like(start, end)) for end in (LOW, HIGH))
        slopes = jnp.abs(lax.stop_gradient(curves.slopes))
        return jnp.where(below > 0, LOW - below / slopes[0], jnp.where(above < 0, HIGH - above / slopes[-1], inside))

    shape = jnp.broadcast_shapes(z.shape[:-1], target.shape)
    start = jnp.full(shape, MIDDLE, jnp.result_type(z, finite, curves.slopes))
    root = lax.custom_root(excess, start, solve, lambda linear, change: change / linear(jnp.ones_like(change)))
    return jnp.where(jnp.isinf(target), lax.stop_gradient(target), root)
