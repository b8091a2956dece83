"""The map from the response `y` to the standard scale `u`, on which the pieces of `a` are equally wide."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrank.ordinal._curves import LOW, SPAN
from jaxrank.ordinal._domain import clamp
from jaxrank.ordinal._units import Affine, Precise

_STRAIGHT = 1e-4
"""Up to here, `asinh(t)` is `t` within float32's rounding."""

_WIDTHS = np.array([0.001, 0.01, 0.1, 0.3, 1, 3, 10])
# A bend must gain this much log-density per row, and gains by spreading the rows over the pieces.
_LEAST_GAIN, _SPREADING = 0.35, 0.2


class Response(eqx.Module):
    """`u` is linear in `asinh(t)` for `t = affine(y)` between two ends, and goes on straight beyond them."""

    affine: Affine
    ends: Float[Array, "2"]

    @classmethod
    def straight(cls, origin: Array, lowest: Array, highest: Array) -> "Response":
        """The ends are measured from the origin."""
        return cls(Affine(origin, lowest, (highest - lowest) / _STRAIGHT), jnp.array([0, _STRAIGHT], origin.dtype))

    def __call__(self, y: Precise) -> tuple[Array, Array]:
        """`u`, and the logarithm of its derivative."""
        t, (lowest, highest) = self.affine(y), jnp.arcsinh(self.ends)
        inner = clamp(t, *self.ends)
        run, gain = jnp.hypot(1, inner), SPAN / (highest - lowest)
        u = LOW + gain * (jnp.arcsinh(inner) - lowest + (t - inner) / run)
        return u, jnp.log(gain / self.affine.scale / run)

    def offset(self, u: Array) -> Array:
        """The `y` of `u`, less the origin."""
        lowest, highest = jnp.arcsinh(self.ends)
        angle = lowest + (u - LOW) / SPAN * (highest - lowest)
        inner = clamp(angle, lowest, highest)
        return (jnp.sinh(inner) + (angle - inner) * jnp.cosh(inner)) * self.affine.scale + self.affine.shift

    def bent_to_fit(self, y: Precise, weights: Array, limits: Array, noise_of: Callable[[Array], Array]) -> "Response":
        """This straight map, unless a skewed response or a far outlier calls for one with logarithmic tails.

        As in Box and Cox (1964), a map scores the normal likelihood of a linear fit, whose residual
        deviation `noise_of(u)` gives. `y` is `[1, n]` values, or the `[2, n]` ends of intervals.
        `limits` are the ends of the range, less the origin.
        """
        origin, share = self.affine.origin, weights / weights.sum()
        offsets = jnp.where(weights > 0, y.minus(origin), self.affine.shift)
        first, lower, median, upper, last = quantiles(offsets.mean(0), weights, (0.01, 0.25, 0.5, 0.75, 0.99))
        centers = jnp.append(jnp.append(limits, median).repeat(len(_WIDTHS)), limits)
        scales = jnp.tile((upper - lower) * _WIDTHS.astype(share.dtype), 3)
        # The last two are all but logarithms, for rows that spread over many powers of ten next to a limit.
        scales = jnp.append(scales, jnp.abs(jnp.stack([first, last]) - limits) * (upper > lower))
        # Narrower than the gap beside tied exact values, a bend would only make a spike of them.
        gaps = jnp.abs(offsets[0] - centers[:, None])
        gaps = jnp.min(gaps, axis=1, where=(gaps > 0) & (offsets[0] == offsets[-1]) & (weights > 0), initial=jnp.inf)
        scales = jnp.where((scales > 0) & (gaps < jnp.inf), jnp.maximum(scales, gaps), scales)
        bent = jax.vmap(lambda center, scale: Response(Affine(origin, center, scale), (limits - center) / scale))
        maps = jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), self, bent(centers, scales))

        def score(candidate: Response) -> Array:
            ends, log_rates = (jnp.where(weights > 0, x, 0) for x in candidate(y))
            u, rise = ends.mean(0), ends[-1] - ends[0]
            log_rate = jnp.where(rise > 1e-3, jnp.log(rise / (offsets[-1] - offsets[0])), log_rates[0])
            spread = jnp.sum(share * jnp.abs(u - jnp.sum(share * u)))
            return jnp.sum(share * log_rate) - jnp.log(noise_of(u)) + _SPREADING * jnp.log(spread)

        scores = jax.vmap(score)(maps).at[0].add(_LEAST_GAIN)
        best = jnp.argmax(jnp.where(jnp.isnan(scores), -jnp.inf, scores))
        return jax.tree.map(lambda x: x[best], maps)


def quantiles(values: Array, weights: Array, levels: tuple[float, ...]) -> Array:
    """Just below the levels, so that rounding does not choose between two rows."""
    ordered, shares = jax.lax.sort((values, weights / weights.sum()), num_keys=1)
    return ordered[jnp.sum(shares.cumsum() < jnp.array(levels, shares.dtype)[:, None] - 1e-5, axis=1)]
