"""Bring curves back within a bound that keeps their CDF monotone."""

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


def least_slopes(bound: str, curves: Curves, domain: Domain) -> Array:
    return _SAFETY * (curves.bound(domain) if bound == "cell" else curves.paper_bound(domain)) + _LEAST_SLOPE


def limited(curves: Curves) -> Curves:
    return Curves(**{name: jnp.clip(getattr(curves, name), -top, top) for name, top in _LIMITS.items()})


def lifted(curves: Curves, least: Array | float) -> Curves:
    return replace(curves, slopes=jnp.copysign(jnp.maximum(jnp.abs(curves.slopes), least), curves.slopes))


def repaired(bound: str, curves: Curves, domain: Domain) -> Curves:
    return (_project if bound == "cell" else _shrink)(limited(curves), domain)


def _shrink(curves: Curves, domain: Domain) -> Curves:
    """The paper's repair. The bound is linear in each of `w1` and `w2`."""
    curves = lifted(curves, _LEAST_SLOPE)
    root = jnp.sqrt(jnp.minimum(1, jnp.abs(curves.slopes).min() / least_slopes("paper", curves, domain)))
    return replace(curves, w1=root * curves.w1, v1=root * curves.v1, w2=root * curves.w2)


def _project(curves: Curves, domain: Domain) -> Curves:
    """Move `w2` and the slopes toward the nearest valid point by Polyak's steps; the slopes take what is left.

    Raising the slopes alone would be valid too, but nothing would then push back on the networks.
    """

    def least_for(w2: Array) -> Array:
        return least_slopes("cell", replace(curves, w2=w2), domain)

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        w2, slopes = state
        least, pull_back = jax.vjp(least_for, w2)
        excess = jnp.maximum(least - slopes, 0)
        size = jnp.maximum(excess.max(), 1e-30)
        (push,) = pull_back(excess / size)
        squares = jnp.sum((excess / size) ** 2)
        length = squares / jnp.maximum(squares + jnp.sum(push**2), 1)
        return w2 - length * size * push, slopes + length * excess

    w2, slopes = lax.fori_loop(0, _PROJECTIONS, step, (curves.w2, jnp.abs(curves.slopes)))
    return lifted(replace(curves, w2=w2), jnp.maximum(slopes, least_for(w2)))
