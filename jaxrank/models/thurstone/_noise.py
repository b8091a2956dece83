"""The standard noises. Each has a concave log-density that peaks at 0, on which the integral relies."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrank._core.normal import normal_log_cdf, normal_log_pdf

Curve = Callable[[Array], tuple[Array, Array]]

_GUMBEL_FLOOR = -16.0


class Noise(NamedTuple):
    log_pdf: Curve
    """Its value and its slope."""

    log_cdf: Curve

    reach: float
    """A distance from the peak beyond which the mass does not matter."""

    draw: Callable[..., Array]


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
    "normal": Noise(normal_log_pdf, normal_log_cdf, 8.0, jax.random.normal),
    "gumbel": Noise(_gumbel_log_pdf, _gumbel_log_cdf, 22.0, jax.random.gumbel),
    "logistic": Noise(_logistic_log_pdf, _logistic_log_cdf, 22.0, jax.random.logistic),
}
