"""The standard normal law in log space, with derivatives that hold far into the tail."""

import math

import jax
import jax.numpy as jnp
from jax import Array

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_NORMAL_TAIL = 4.0


def normal_log_pdf(z: Array) -> tuple[Array, Array]:
    """Its value and its slope."""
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
    log_pdf, _ = normal_log_pdf(z)
    value = jnp.where(in_tail, log_pdf, 0) + jnp.log(jnp.where(in_tail, 1 / (far + excess), cdf))
    ratio = jnp.where(in_tail, far + excess, jnp.exp(log_pdf) / cdf)
    return value, ratio, jnp.where(in_tail, excess, z + ratio)
