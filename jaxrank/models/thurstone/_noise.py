"""The standard noises. Each has a concave log-density that peaks at 0, on which the integral relies."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

Curve = Callable[[Array], tuple[Array, Array]]

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_NORMAL_TAIL = 4.0
_GUMBEL_FLOOR = -16.0


class Noise(NamedTuple):
    log_pdf: Curve
    """Its value and its slope."""

    log_cdf: Curve

    reach: float
    """A distance from the peak beyond which the mass does not matter."""

    draw: Callable[..., Array]


def _normal_log_pdf(z: Array) -> tuple[Array, Array]:
    return -(z**2) / 2 - _LOG_ROOT_TWO_PI, -z


@jax.custom_jvp
def normal_log_cdf(z: Array) -> tuple[Array, Array]:
    """`log Φ` and `φ / Φ`."""
    return _cut_normal_moments(z)[:2]


@normal_log_cdf.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    value, ratio, excess = _cut_normal_moments(*primals)
    return (value, ratio), (ratio * tangents[0], -ratio * excess * tangents[0])


def _cut_normal_moments(z: Array) -> tuple[Array, Array, Array]:
    """`log Φ`, `φ / Φ` and `z + φ / Φ`. In the tail they come from Laplace's continued fraction, and do not cancel."""
    in_tail = z < -_NORMAL_TAIL
    near, far = jnp.where(in_tail, 0, z), jnp.where(in_tail, -z, _NORMAL_TAIL)
    cdf = jax.lax.erfc(-near * math.sqrt(0.5)) / 2
    num_terms = 18 if z.dtype == jnp.float64 else 6
    excess = (jnp.sqrt(far**2 + 4 * num_terms + 2) - far) / 2
    for k in range(num_terms, 0, -1):
        excess = k / (far + excess)
    log_pdf, _ = _normal_log_pdf(z)
    value = jnp.where(in_tail, log_pdf, 0) + jnp.log(jnp.where(in_tail, 1 / (far + excess), cdf))
    ratio = jnp.where(in_tail, far + excess, jnp.exp(log_pdf) / cdf)
    return value, ratio, jnp.where(in_tail, excess, z + ratio)


def _gumbel_log_cdf(z: Array) -> tuple[Array, Array]:
    """Continued along its tangent, so as not to overflow, where no other item could push an item."""
    held = jnp.where(z < _GUMBEL_FLOOR, _GUMBEL_FLOOR, z)
    slope = jnp.exp(-held)
    return slope * (z - held - 1), slope


def _gumbel_log_pdf(z: Array) -> tuple[Array, Array]:
    value, slope = _gumbel_log_cdf(z)
    return value - z, slope - 1


def _logistic_log_cdf(z: Array) -> tuple[Array, Array]:
    below = z < 0
    small = jnp.exp(jnp.where(below, z, -z))
    return jnp.where(below, z, 0) - jnp.log(1 + small), jnp.where(below, 1, small) / (1 + small)


def _logistic_log_pdf(z: Array) -> tuple[Array, Array]:
    value, slope = _logistic_log_cdf(z)
    return 2 * value - z, 2 * slope - 1


NOISES = {
    "normal": Noise(_normal_log_pdf, normal_log_cdf, 8.0, jax.random.normal),
    "gumbel": Noise(_gumbel_log_pdf, _gumbel_log_cdf, 22.0, jax.random.gumbel),
    "logistic": Noise(_logistic_log_pdf, _logistic_log_cdf, 22.0, jax.random.logistic),
}
