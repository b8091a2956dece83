"""From the first item's lead to the chances of the outcomes, and the derivatives of their logs.

Each formula is written for the favorite and the underdog, so that no small chance is a difference of large ones.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfcx


class Outcomes(NamedTuple):
    """One value for each outcome, from the first item's side."""

    win: Array
    loss: Array
    draw: Array | None = None


class DrawTerms(NamedTuple):
    """Derivatives in Davidson's `draw`."""

    slope: Array
    curvature: Array
    with_lead: Array


class Terms(NamedTuple):
    """Minus the log-likelihood of each row, and its derivatives in the lead."""

    value: Array
    slope: Array
    curvature: Array
    draw: DrawTerms | None = None


def log_chances(link: str, lead: Array, draw: Array | None) -> Outcomes:
    gap = _size(lead)
    if link == "probit":
        return _sided(lead, *_normal(gap)[:2])
    if draw is None:
        favorite = -jnp.log1p(jnp.exp(-gap))
        return _sided(lead, favorite, favorite - gap)
    level = draw - gap / 2
    likeliest = level > 0
    top = jnp.where(likeliest, level, 0)
    favorite = -jnp.log1p(jnp.exp(-gap - top) + jnp.exp(jnp.where(likeliest, -level, level)))
    return _sided(lead, favorite - top, favorite - top - gap, favorite + jnp.where(likeliest, 0, level))


def terms(link: str, lead: Array, draw: Array | None, counts: Outcomes, *, expected: bool = False) -> Terms:
    """For rows that hold `counts` of each outcome. Only the probit's `expected` curvature differs from the observed."""
    # A row of weight 0 must stay finite, however far out it is.
    gap = jnp.minimum(_size(lead), 1e15)
    if link == "probit":
        *logs, favorite, underdog = _normal(gap)
        win, loss, _ = _sided(lead, favorite, underdog)
        bends = _sided(lead, favorite * (favorite + gap), jnp.clip(underdog * (underdog - gap), 0.5, 1))
        curvature = (counts.win + counts.loss) * win * loss if expected else _weighted(counts, bends)
        return Terms(-_weighted(counts, _sided(lead, *logs)), counts.loss * loss - counts.win * win, curvature)
    decided = counts.win + counts.loss
    if draw is None or counts.draw is None:
        # XLA writes out each quotient and exponential that has several uses, so everything follows from one.
        upset = jax.nn.sigmoid(-gap)
        p, q, _ = _sided(lead, 1 - upset, upset)
        value = jnp.where(lead >= 0, counts.loss, counts.win) * gap - decided * jnp.log1p(-upset)
        return Terms(value, counts.loss * p - counts.win * q, decided * upset * (1 - upset))
    root = jnp.exp(-gap / 2)
    level = jnp.exp(draw) * root
    others = root**2 + level
    favorite, surprise = 1 / (1 + others), jnp.log1p(others)
    (p, q, _), r = _sided(lead, favorite, root**2 * favorite), level * favorite
    value, total = _weighted(counts, _sided(lead, surprise, surprise + gap)), decided + counts.draw
    return Terms(
        value + counts.draw * (surprise + gap / 2 - jnp.where(draw == -jnp.inf, 0, draw)),
        counts.loss * (p + r / 2) - counts.win * (q + r / 2) + counts.draw * (p - q) / 2,
        total * (p * q + r * (p + q) / 4),
        DrawTerms(decided * r - counts.draw * (p + q), total * r * (p + q), total * r * (q - p) / 2),
    )


def _normal(gap: Array) -> tuple[Array, Array, Array, Array]:
    """The log-chances of the favorite and the underdog, then the normal density over each chance."""
    finite = gap < jnp.inf
    gap = jnp.where(finite | jnp.isnan(gap), gap, 1e30)
    scaled, density = erfcx(gap / math.sqrt(2)) / 2, jnp.exp(-(gap**2) / 2)
    upset, root = scaled * density, math.sqrt(2 * math.pi)
    underdog = jnp.where(finite, jnp.log(scaled), -jnp.inf) - gap**2 / 2
    return jnp.log1p(-upset), underdog, density / (root * (1 - upset)), 1 / (root * scaled)


def _size(lead: Array) -> Array:
    """The absolute value, on the same branch at 0 as `_sided`, so that all derivatives are right there."""
    return jnp.where(lead >= 0, lead, -lead)


def _sided(lead: Array, favorite: Array, underdog: Array, draw: Array | None = None) -> Outcomes:
    return Outcomes(jnp.where(lead >= 0, favorite, underdog), jnp.where(lead >= 0, underdog, favorite), draw)


def _weighted(counts: Outcomes, values: Outcomes) -> Array:
    return counts.win * values.win + counts.loss * values.loss
