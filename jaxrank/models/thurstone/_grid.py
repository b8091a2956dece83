"""Where to evaluate the integral of each row. Arrays are `[place, row]` or `[node, row]`.

Given a ranking, the utilities lie near their most likely values, which for an unlikely ranking are far
from the scores. Nodes crowd around those centers, more so where more items meet, and thin out geometrically.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrank.models.thurstone._noise import NOISES, Noise

# Within this many scales of a center the spacing is nearly even.
_CORE = 2.0


class Grid(NamedTuple):
    """A node is `center + offset`. The sum would lose digits far from 0, so it is never formed."""

    center: Array
    offset: Array
    widths: Array
    """Each node's distance from the one before."""

    def standardize(self, score: Array, scale: Array) -> Array:
        return ((self.center - score) + self.offset) * (1 / scale)


def place_nodes(noise: Noise, scores: Array, scale: Array, observed: Array, num_nodes: int) -> Grid:
    """The grid for items in finishing order, with those that were not observed last."""
    scores, scale = lax.stop_gradient((scores, scale))
    reach = noise.reach * jnp.where(observed, scale, 0).max(0)
    if noise is NOISES["logistic"]:
        # The log-density bends only near a score, and between scores the mass can lie anywhere.
        bridged = jnp.full_like(reach, jnp.inf)
        order = jnp.argsort(jnp.where(observed, -scores, jnp.inf), axis=0)
        centers, scale = (jnp.take_along_axis(x, order, 0) for x in (scores, scale))
        spread = scale
    else:
        centers, bridged, spread = _most_likely(noise, scores, scale, observed), reach, scale
        if noise is NOISES["gumbel"]:
            spread *= jnp.exp(jnp.clip((centers - scores) / scale, -16, 0) / 2)
    centers = jnp.where(observed, centers, jnp.where(observed, centers, jnp.inf).min(0))

    def meet(state: tuple[Array, Array], item: tuple[Array, ...]) -> tuple[tuple[Array, Array], None]:
        center, own_scale, own_spread, present = item
        crowd = state[0] + jnp.where(present, 1 / (1 + ((centers - center) / (_CORE * own_scale)) ** 2), 0)
        core = jnp.where(present, jnp.hypot(_CORE * own_spread, centers - center), jnp.inf)
        return (crowd, jnp.minimum(state[1], core)), None

    start = jnp.zeros_like(centers), jnp.full_like(centers, jnp.inf)
    (crowd, core), _ = lax.scan(meet, start, (centers, scale, spread, observed))

    # From the lowest center up, each owns the nodes out to the middle of the gaps on both sides.
    centers, density, core = centers[::-1], jnp.sqrt(crowd[::-1]), core[::-1]
    halves = jnp.minimum(jnp.diff(centers, axis=0) / 2, bridged)
    below = density * jnp.arcsinh(jnp.concatenate([reach[None], halves]) / core)
    above = density * jnp.arcsinh(jnp.concatenate([halves, reach[None]]) / core)
    ends = lax.scan(lambda total, share: (total + share,) * 2, jnp.zeros_like(reach), below + above)[1]
    along = jnp.linspace(0, 1, num_nodes, dtype=ends.dtype)[:, None] * ends[-1]
    owner, _ = lax.scan(lambda count, end: (count + (end < along), None), jnp.zeros(along.shape, jnp.int32), ends[:-1])
    center, middle, density, core = (
        jnp.take_along_axis(x, owner, 0, mode="promise_in_bounds") for x in (centers, ends - above, density, core)
    )
    growth = jnp.exp((along - middle) / density)
    offset = core * (growth - 1 / growth) / 2
    widths = jnp.diff(center, axis=0, prepend=center[:1]) + jnp.diff(offset, axis=0, prepend=offset[:1])
    return Grid(center, offset, jnp.maximum(widths, 0))


def _most_likely(noise: Noise, scores: Array, scale: Array, observed: Array) -> Array:
    """The isotonic regression of the scores under the noise's log-density, by bisecting for all items at once.

    The items above a level are the leading run whose slopes there have the largest sum. Items that an
    earlier level has separated no longer interact.
    """
    tolerance = 1e5 * jnp.finfo(scores.dtype).eps * jnp.where(observed, scale, jnp.inf).min(0)

    def is_open(bounds: tuple[Array, Array]) -> Array:
        low, high = bounds
        middle = low + (high - low) / 2
        return observed & (high - low > tolerance) & (low < middle) & (middle < high)

    def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        level = low + (high - low) / 2
        slope = jnp.where(observed, noise.log_pdf((level - scores) / scale)[1] / scale, 0)
        joined = level == jnp.roll(level, -1, 0)

        def add_gain(below: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
            gain = item[0] + jnp.where(item[1], below, 0)
            return jnp.maximum(gain, 0), gain > 0

        def follow(allowed: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
            return allowed & item[0] | ~item[1], allowed & item[0]

        _, gains = lax.scan(add_gain, jnp.zeros_like(level[0]), (slope, joined), reverse=True)
        _, higher = lax.scan(follow, jnp.ones_like(joined[0]), (gains, joined))
        moves = is_open(bounds)
        return jnp.where(moves & higher, level, low), jnp.where(moves & ~higher, level, high)

    scores = jnp.where(observed, scores, scores[0])
    start = jnp.broadcast_to(scores.min(0), scores.shape), jnp.broadcast_to(scores.max(0), scores.shape)
    return lax.while_loop(lambda bounds: is_open(bounds).any(), halve, start)[1]
