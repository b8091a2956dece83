"""Bring curves and thresholds back to where their CDF is monotone."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank.ordinal._curves import Curves
from jaxrank.ordinal._domain import Domain

BOUNDS = ("cell", "paper")
# Room for rounding, and a density above zero at the worst point of the domain.
_SAFETY, _LEAST_SLOPE = 1.01, 1e-4
# A diverging optimizer is held where the bound is still finite in float32.
_LIMITS = {"intercept": 1e12, "slopes": 1e12, "w1": 1e3, "v1": 1e4, "w2": 1e6, "v2": 1e12}
_PROJECTIONS = 3
# How readily these move at the bound, beside an output weight. With a larger share, the units would sharpen and
# swing without end, and the slopes could rise faster than Adam lowers them.
_LAYER_SHARE, _SLOPE_SHARE = 0.1, 0.3

LEAST_GAP = 1e-4
"""Between thresholds. A level in between keeps a gradient that can reopen it."""


def least_slopes(bound: str, curves: Curves, domain: Domain) -> Array:
    return _SAFETY * (curves.bound(domain) if bound == "cell" else curves.paper_bound(domain)) + _LEAST_SLOPE


def limited(curves: Curves) -> Curves:
    return Curves(**{name: jnp.clip(getattr(curves, name), -top, top) for name, top in _LIMITS.items()})


def lifted(curves: Curves, least: Array | float) -> Curves:
    return replace(curves, slopes=jnp.copysign(jnp.maximum(jnp.abs(curves.slopes), least), curves.slopes))


def damped(curves: Curves, before: Curves) -> Curves:
    """With only a share of the first layer's step."""
    w1, v1 = (old + _LAYER_SHARE * (new - old) for new, old in [(curves.w1, before.w1), (curves.v1, before.v1)])
    return replace(curves, w1=w1, v1=v1)


def repaired(bound: str, curves: Curves, domain: Domain, free: tuple[Array | bool, ...] = (True,) * 3) -> Curves:
    """`free` says which of `w1`, `v1` and `w2` the cell bound's repair may move."""
    return _project(limited(curves), domain, free) if bound == "cell" else _shrink(limited(curves), domain)


def increasing(thresholds: Array) -> Array:
    """The nearest thresholds that are `LEAST_GAP` apart, by the max-min formula of isotonic regression."""
    index = jnp.arange(len(thresholds))
    offsets, counts = LEAST_GAP * index.astype(thresholds.dtype), index - index[:, None] + 1
    values = thresholds - offsets
    means = jnp.where(counts > 0, values, 0).cumsum(1) / jnp.maximum(counts, 1)
    pooled = jnp.max(lax.cummin(means, 1, reverse=True), 0, where=counts > 0, initial=-jnp.inf)
    return jnp.where(pooled == values, thresholds, pooled + offsets)


def _shrink(curves: Curves, domain: Domain) -> Curves:
    """The paper's repair. The bound is linear in each of `w1` and `w2`."""
    curves = lifted(curves, _LEAST_SLOPE)
    root = jnp.sqrt(jnp.minimum(1, jnp.abs(curves.slopes).min() / least_slopes("paper", curves, domain)))
    return replace(curves, w1=root * curves.w1, v1=root * curves.v1, w2=root * curves.w2)


def _project(curves: Curves, domain: Domain, free: tuple[Array | bool, ...]) -> Curves:
    """Move the units and slopes at fault toward the nearest valid point, by Polyak's steps.

    Raising the slopes alone would be valid too, but nothing would then push back on the networks.
    """

    def least_for(weights: tuple[Array, ...]) -> Array:
        return least_slopes("cell", replace(curves, w1=weights[0], v1=weights[1], w2=weights[2]), domain)

    def step(_: Array, state: tuple[tuple[Array, ...], Array]) -> tuple[tuple[Array, ...], Array]:
        weights, slopes = state
        least, pull_back = jax.vjp(least_for, weights)
        excess = jnp.maximum(least - slopes, 0)
        size = jnp.maximum(excess.max(), 1e-30)
        normal = jnp.stack(pull_back(excess / size)[0])
        pushes = normal * (jnp.array(free) * jnp.array([_LAYER_SHARE, _LAYER_SHARE, 1], normal.dtype))[:, None, None]
        squares = jnp.sum((excess / size) ** 2)
        length = squares / jnp.maximum(_SLOPE_SHARE * squares + jnp.sum(normal * pushes), _SLOPE_SHARE)
        weights = jax.tree.map(lambda x, push: x - length * size * push, weights, tuple(pushes))
        return weights, slopes + _SLOPE_SHARE * length * excess

    start = (curves.w1, curves.v1, curves.w2), jnp.abs(curves.slopes)
    (w1, v1, w2), slopes = lax.fori_loop(0, _PROJECTIONS, step, start)
    curves = limited(replace(curves, slopes=slopes, w1=w1, v1=v1, w2=w2))
    # A little is left. Were it always added to the slopes, they would ratchet up; were it always taken
    # from the output weights, one slope near 0 where there are no rows would flatten every effect.
    least = least_slopes("cell", curves, domain)
    scale = jnp.minimum(1, jnp.min(jnp.maximum(curves.slopes, curves.slopes.mean()) / least))
    scale = jnp.where(free[2], scale, 1)
    return lifted(replace(curves, w2=scale * curves.w2), scale * (least - _LEAST_SLOPE) + _LEAST_SLOPE)
