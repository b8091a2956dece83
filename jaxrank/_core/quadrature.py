"""The exact Plackett-Luce probability of a tie, for groups of any size.

A group finishes, in whatever order, ahead of everything behind it with probability

    ∫ exp(-t) ∏ (1 - exp(-t exp(lead_i))) dt        over t > 0

(Kalbfleisch and Prentice, 1973). With t = softplus(v)², the integrand is a smooth bump of similar
width wherever it peaks, on which the trapezoid rule converges geometrically, down to rounding error.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core.batching import anywhere
from jaxrank._core.indexing import take
from jaxrank._core.lineup import Groups


def log_all_ahead(lead: Array, groups: Groups, needed: Array) -> Array:
    """At each needed place, the log of that integral for its group."""
    digits = -math.log(jnp.finfo(lead.dtype).eps)
    spacing, count = _grid(len(lead), digits)
    v = -digits / 2 + spacing * np.arange(count)
    root = np.logaddexp(v, 0)
    table = np.stack([2 * np.log(root), np.log(2 * spacing * root) - np.logaddexp(-v, 0) - root**2], axis=1)
    nodes = jnp.asarray(table, lead.dtype)
    largest = jnp.max(jnp.where(needed, groups.size, 0))

    # Below this floor a member's factor is proportional to its weight, which comes out of the integral.
    floor = -digits - math.log(_reach(len(lead), digits))
    inside = jnp.where(lead < floor, floor, jnp.where(lead > 3 * digits, 3 * digits, lead))
    outside = groups.collect(jnp.where(lead < floor, lead - floor, 0))

    def log_integrand(rates: Array, node: Array) -> Array:
        x = rates * jnp.exp(node[0])
        return node[1] + groups.collect(jnp.log(-jnp.expm1(-x)))

    # A rough peak is enough to scale by, and keeps the sum linear so that its gradient saves nothing.
    rates = jnp.exp(inside)
    fixed = lax.stop_gradient(rates)
    lowest = jnp.full_like(outside, -jnp.inf)
    peak, _ = lax.scan(lambda top, node: (jnp.maximum(top, log_integrand(fixed, node)), None), lowest, nodes[::8])

    @jax.checkpoint
    def term(rates: Array, node: Array) -> Array:
        matters = anywhere(jnp.exp(node[0]) < _reach(largest, digits))
        return lax.cond(matters, lambda: jnp.exp(log_integrand(rates, node) - peak), lambda: 0 * peak)

    total, _ = lax.scan(lambda total, node: (total + term(rates, node), None), 0 * peak, nodes)
    return take(outside + peak + jnp.log(total), groups.first)


def _reach(size: Any, digits: float) -> Any:
    """The t beyond which the integrand of a group this large is lost in rounding."""
    return size + (2 * digits * size) ** 0.5 + digits + 4


def _grid(size: int, digits: float) -> tuple[float, int]:
    spacing = 7.0 / digits / (2.0 + 0.55 * math.log(size))
    return spacing, math.ceil((digits / 2 + _reach(size, digits) ** 0.5) / spacing)
