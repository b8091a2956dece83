"""The trainable part of N³POM, in standard units: `f(u, z) = a(u) + b(u) @ z` for `u` from 1 to 10."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrank.ordinal._domain import Domain, clamp, norm

LOW, HIGH = 1.0, 10.0
SPAN, MIDDLE = HIGH - LOW, (LOW + HIGH) / 2
DEFAULT_WIDTH, DEFAULT_INTERVALS = 12, 20
DEFAULT_PENALTY, BEND_PENALTY, SLOPE_PENALTY = 0.1, 0.03, 20
_CELLS = 8
"""How many cells the certificate cuts each interval of `a` into."""

_KINK = 0.5
_ROUNDING = 1e-5


class Curves(eqx.Module):
    """`a` is piecewise linear, and `b[k](u) = v2[k] + w2[k] @ sigmoid(w1[k] * u + v1[k])`.

    Beyond the range of `u`, `a` goes on straight and `b` stays fixed. A first layer of one row is shared.

    Attributes:
        intercept: `a` at the middle of the range.
        slopes: `a` has slope `abs(slopes)` on equal intervals.
    """

    intercept: Float[Array, ""]
    slopes: Float[Array, " intervals"]
    w1: Float[Array, "d width"]
    v1: Float[Array, "d width"]
    w2: Float[Array, "d width"]
    v2: Float[Array, " d"]

    def a(self, u: Array) -> tuple[Array, Array]:
        """The value and slope. An interval holds its left end, also where rounding falls just short of it."""
        edges = np.linspace(LOW, HIGH, len(self.slopes) + 1).astype(u.dtype)
        edges[[0, -1]] = -np.inf, np.inf
        left, right, u, slopes = edges[:-1], edges[1:], u[..., None], jnp.abs(self.slopes)
        run = jnp.where(u < left, left, jnp.where(u >= right, right, u)) - np.clip(MIDDLE, left, right).astype(u.dtype)
        here = (u >= left - _ROUNDING) & (u < right - _ROUNDING)
        return self.intercept + jnp.sum(slopes * run, axis=-1), jnp.where(here, slopes, 0).sum(-1)

    def b(self, u: Array, order: int = 0) -> Array:
        """The coefficients, or their first or second derivative, at the nearest `u` within the range."""
        w1, v1 = self.w1[:, None], self.v1[:, None]
        unit = jax.nn.sigmoid(w1 * clamp(u, LOW, HIGH).reshape(-1, 1) + v1)
        rise = w1 * unit * (1 - unit)
        hidden = (unit, rise, rise * w1 * (1 - 2 * unit))[order]
        sums = jnp.einsum("knl,kl->nk", hidden, self.w2, precision="highest").reshape(*u.shape, len(self.w2))
        return sums if order else sums + self.v2

    def logit(self, u: Array, z: Array) -> tuple[Array, Array]:
        """`f` and its derivative in `u`."""
        value, slope = self.a(u)
        in_range = jnp.abs(u - MIDDLE) <= SPAN / 2 + _ROUNDING
        bend = jnp.where(in_range, jnp.sum(self.b(u, 1) * z, axis=-1), 0)
        return value + jnp.sum(self.b(u) * z, axis=-1), slope + bend

    def extended_logit(self, u: Array, z: Array, domain: Domain) -> tuple[Array, Array]:
        """For any `z`: its part beyond the domain acts through a constant `b`, which cannot break monotonicity."""
        inner = domain.clip(z)
        value, slope = self.logit(u, inner)
        return value + jnp.sum(self.b(jnp.asarray(MIDDLE, u.dtype)) * (z - inner), axis=-1), slope

    def paper_bound(self, domain: Domain) -> Array:
        """A slope of `a` that keeps `f` increasing on the domain, by Okuno and Harada's Theorem 2."""
        return domain.radius * norm(jnp.abs(self.w1 * self.w2).sum(-1)) / 4

    def cell_bound(self, domain: Domain) -> Array:
        """Such a slope for each interval: the steepest fall of `b @ z` on a grid, plus what the grid can miss."""
        fall = domain.support(-self.b(self.grid(), 1))
        worst = jnp.maximum(fall[:-1].reshape(-1, _CELLS).max(1), fall[_CELLS::_CELLS])
        # On a cell, b' is within cell²/8 * max|b'''| of its chord, and |sigmoid'''| <= 1/8.
        steepness, cell = jnp.abs(self.w1), SPAN / (_CELLS * len(self.slopes))
        miss = steepness * ((cell * steepness) ** 2 / 64 + _ROUNDING * (1 + steepness))
        return worst + domain.reach(jnp.sum(jnp.abs(self.w2) * miss, axis=-1))

    def bound(self, domain: Domain) -> Array:
        return jnp.minimum(self.cell_bound(domain), self.paper_bound(domain))

    def roughness(self, strength: Array, correlation: Array) -> Array:
        """`strength * ∫ |b'|² + 0.03 |b''|²` over a unit range, plus the `slope_roughness` of `a`.

        What an effect has beyond the least strength holds it alone, not its correlated neighbors.
        """
        common = strength.min()
        metric = common * correlation + jnp.diag(jnp.broadcast_to(strength - common, self.v2.shape))

        def size(order: int) -> Array:
            v = self.b(self.grid(), order) * SPAN**order
            return jnp.sum(jnp.matmul(v, metric, precision="highest") * v, axis=-1)

        integral = jnp.trapezoid(size(1) + BEND_PENALTY * size(2), dx=1 / (_CELLS * len(self.slopes)))
        return integral + slope_roughness(jnp.diff(jnp.log(jnp.abs(self.slopes))))

    def unshared(self) -> Curves:
        """With a first layer for each effect."""
        return replace(self, w1=jnp.broadcast_to(self.w1, self.w2.shape), v1=jnp.broadcast_to(self.v1, self.w2.shape))

    def grid(self) -> Array:
        return jnp.asarray(np.linspace(LOW, HIGH, _CELLS * len(self.slopes) + 1), self.w1.dtype)


def slope_roughness(changes: Array) -> Array:
    """20 times the square of a small change in the log slope. A large one, as at a gap, costs only its logarithm."""
    return SLOPE_PENALTY * _KINK**2 * jnp.sum(jnp.log1p((changes / _KINK) ** 2))


def proportional_odds(intercept: Array, slope: Array, v2: Array, width: int, num_intervals: int) -> Curves:
    """A straight `a` and a constant `b`, with one shared first layer of evenly spread units."""
    steepness = min(width, DEFAULT_WIDTH) / SPAN
    w1 = jnp.full((1, width), steepness, v2.dtype)
    centers = np.linspace(LOW, HIGH, width) if width > 1 else np.array([MIDDLE])
    w2 = jnp.zeros((len(v2), width), v2.dtype)
    return Curves(intercept, jnp.full(num_intervals, slope, v2.dtype), w1, -w1 * centers.astype(v2.dtype), w2, v2)
