"""What one N³POM says about `y` given `x`. Each kernel also returns where its input is valid."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core.batching import in_chunks
from jaxrank._core.checks import spoil, valid_amounts
from jaxrank.ordinal._censored import Censored, Spans
from jaxrank.ordinal._curves import HIGH, LOW, Curves
from jaxrank.ordinal._frame import Frame
from jaxrank.ordinal._links import Link
from jaxrank.ordinal._quantile import invert_logit
from jaxrank.ordinal._units import Precise

Checked = tuple[Array, Array]

# The trapezoid rule over the logit of the probability, with its nodes closest where the mass is.
_NODES = np.linspace(-3.5, 3.5, 769)
_LOGITS = 1.5 * np.sinh(_NODES)
_SHARES = (_NODES[1] - _NODES[0]) * 1.5 * np.cosh(_NODES) / (2 * np.cosh(_LOGITS / 2)) ** 2


class Distribution(NamedTuple):
    curves: Curves
    frame: Frame
    link: Link

    def log_prob(self, x: Precise, y: Precise | Censored) -> Checked:
        (spans, log_rate), z = Spans.of(y, self.frame.y), self.frame.x(x)
        pair = spans.pair(lambda u: self.curves.extended_logit(u, z, self.frame.domain))
        value = spans.log_likelihood(self.link, *pair) + log_rate
        if isinstance(y, Censored):
            return value, _valid(x, y.lower) & (y.width() >= 0)
        return jnp.where(jnp.isinf(spans.lower), -jnp.inf, value), _valid(x, y)

    def cdf(self, x: Precise, y: Precise) -> Checked:
        return self.link.cdf(self._logit(x, y)[0]), _valid(x, y)

    def cumulative_hazard(self, x: Precise, y: Precise) -> Checked:
        value, _ = self._logit(x, y)
        return -self.link.log_interval(value, jnp.full_like(value, jnp.inf)), _valid(x, y)

    def hazard(self, x: Precise, y: Precise) -> Checked:
        """By differentiation, since far out the density and the survival function would cancel."""
        value, slope = self._logit(x, y)
        value = jnp.where(jnp.isinf(value), 1e9 * jnp.sign(value), value)
        rate = -jax.jvp(self.link.log_survival, (value,), (jnp.ones_like(value),))[1]
        return rate * slope * jnp.where(slope < 0, jnp.nan, 1), _valid(x, y)

    def quantile(self, x: Precise, logits: Precise) -> Checked:
        target = self.link.of_logit(logits.high.astype(jnp.result_type(logits.high, self.curves.slopes)))
        u = invert_logit(self.curves, self.frame.domain, self.frame.x(x), target)
        return self.frame.y.offset(u) + self.frame.y.affine.origin, _valid(x, logits) & (self.margin()[0] >= 0)

    def mean(self, x: Precise) -> Checked:
        """The mean of the quantiles, which are read off the certificate's grid: `f` is all but straight on a cell."""
        z, grid, slopes = self.frame.x(x), self.curves.grid(), jnp.abs(self.curves.slopes)
        targets = self.link.of_logit(jnp.asarray(_LOGITS, grid.dtype))

        def of_row(z: Array) -> Array:
            values, _ = self.curves.extended_logit(grid, z, self.frame.domain)
            below, above = LOW + (targets - values[0]) / slopes[0], HIGH + (targets - values[-1]) / slopes[-1]
            u = jnp.where(below < LOW, below, jnp.where(above > HIGH, above, jnp.interp(targets, values, grid)))
            return jnp.sum(_SHARES.astype(u.dtype) * self.frame.y.offset(u))

        offsets = in_chunks(jax.vmap(of_row), len(targets))(z.reshape(-1, z.shape[-1])).reshape(z.shape[:-1])
        return offsets + self.frame.y.affine.origin, jnp.isfinite(x.high).all(-1) & (self.margin()[0] >= 0)

    def effects(self, y: Precise) -> Checked:
        return -self.curves.b(self.frame.y(y)[0]) / self.frame.x.scale, ~jnp.isnan(y.high)

    def margin(self) -> Checked:
        return jnp.min(jnp.abs(self.curves.slopes) - self.curves.bound(self.frame.domain)), jnp.array(True)

    def penalty(self, strength: Array) -> Checked:
        return self.curves.roughness(strength, self.frame.correlation), valid_amounts(strength).all()

    def _logit(self, x: Precise, y: Precise) -> tuple[Array, Array]:
        """`f`, which is infinite where `y` is, and its slope per unit of `y`."""
        u, log_rate = self.frame.y(y)
        outside = jnp.where(jnp.isinf(u), 2 * HIGH * jnp.sign(u), u)
        value, slope = self.curves.extended_logit(outside, self.frame.x(x), self.frame.domain)
        value = spoil(value, jnp.isfinite(value))  # Or a bad x would pass for a limit, whose gradient is 0.
        return jnp.where(jnp.isinf(u), jax.lax.stop_gradient(u), value), slope * jnp.exp(log_rate)


def _valid(x: Precise, values: Precise) -> Array:
    return jnp.isfinite(x.high).all(-1) & ~jnp.isnan(values.high)
