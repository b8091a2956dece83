"""The laws `F` in `P(Y <= y | x) = F(f(y, x))`, and the likelihood of an interval, for every ordinal model."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from jaxrank._core.inputs import check_option
from jaxrank._core.logspace import log1mexp, log1mexp_over_x
from jaxrank._core.normal import normal_log_cdf, normal_log_pdf

Curve = Callable[[Array], Array]


class Link(NamedTuple):
    """The curves take finite values. Every density here is log-concave."""

    log_cdf: Curve
    log_survival: Curve
    log_pdf: Curve
    of_logit: Curve
    """The quantile at the probability with this logit, which unlike the probability keeps both tails."""

    mean: float
    deviation: float

    def log_interval(self, lower: Array, upper: Array) -> Array:
        """`log(F(upper) - F(lower))`. The ends may be infinite; equal ends give -inf, and crossed ones NaN."""
        no_lower, no_upper, empty = lower == -jnp.inf, upper == jnp.inf, lower == upper
        # Infinite ends take their limits outside the arithmetic, where they would spoil gradients.
        low, high = jnp.where(no_lower | empty, 0, lower), jnp.where(no_upper | empty, 0, upper)
        in_upper_tail = no_upper | ~no_lower & (low + high > 0)
        outer = jnp.where(in_upper_tail, self.log_survival(low), self.log_cdf(high))
        inner = jnp.where(in_upper_tail, self.log_survival(high), self.log_cdf(low))
        closed = ~(no_lower | no_upper | empty)
        value = outer + jnp.where(closed, log1mexp(jnp.where(closed, outer - inner, 1)), 0)
        return jnp.where(empty, -jnp.inf, jnp.where(no_lower & no_upper, 0, value))

    def cdf(self, t: Array) -> Array:
        """Also at infinite `t`."""
        return jnp.where(jnp.isinf(t), t > 0, jnp.exp(self.log_cdf(jnp.where(jnp.isinf(t), 0, t))))

    def reflected(self) -> Link:
        """The law of the negative."""
        return Link(
            lambda t: self.log_survival(-t),
            lambda t: self.log_cdf(-t),
            lambda t: self.log_pdf(-t),
            lambda logit: -self.of_logit(-logit),
            -self.mean,
            self.deviation,
        )


def as_link(name: str) -> Link:
    check_option(name, "link", LINKS)
    return LINKS[name]


def _normal_log_cdf(t: Array) -> Array:
    tail = normal_log_cdf(jnp.where(t > 0, -t, t))[0]
    return jnp.where(t > 0, jnp.log1p(-jnp.exp(tail)), tail)


def _normal_of_logit(logit: Array) -> Array:
    tail = ndtri(jax.nn.sigmoid(jnp.where(logit > 0, -logit, logit)))
    return jnp.where(logit > 0, -tail, tail)


def _exp(t: Array) -> Array:
    """Continued along its tangent where its square would overflow, so that gradients stay finite."""
    held = jnp.where(t > (top := math.log(jnp.finfo(t.dtype).max) / 2.5), top, t)
    return jnp.exp(held) * (1 + (t - held))


def _extreme_log_cdf(t: Array) -> Array:
    low = t < 0
    hazard = _exp(t)
    return jnp.where(low, t + log1mexp_over_x(jnp.where(low, hazard, 1)), log1mexp(jnp.where(low, 1, hazard)))


def _extreme_of_logit(logit: Array) -> Array:
    return jnp.where(logit < -30, logit, jnp.log(jax.nn.softplus(jnp.where(logit < -30, 0, logit))))


_CLOGLOG = Link(
    _extreme_log_cdf,
    lambda t: -_exp(t),
    lambda t: t - _exp(t),
    _extreme_of_logit,
    -0.5772156649015329,
    math.pi / math.sqrt(6),
)
LINKS = {
    "logit": Link(
        jax.nn.log_sigmoid,
        lambda t: jax.nn.log_sigmoid(-t),
        lambda t: jax.nn.log_sigmoid(t) + jax.nn.log_sigmoid(-t),
        lambda logit: logit,
        0.0,
        math.pi / math.sqrt(3),
    ),
    "probit": Link(
        _normal_log_cdf, lambda t: _normal_log_cdf(-t), lambda t: normal_log_pdf(t)[0], _normal_of_logit, 0.0, 1.0
    ),
    "cloglog": _CLOGLOG,
    "loglog": _CLOGLOG.reflected(),
}
