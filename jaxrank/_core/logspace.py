"""Functions that stay accurate, derivatives included, where their plain forms cancel."""

import math

import jax.numpy as jnp
from jax import Array

# log(sinh(x/2) / (x/2)) in powers of x², highest first.
_SINH_SERIES = (-691 / 15692092416000, 1 / 479001600, -1 / 9676800, 1 / 181440, -1 / 2880, 1 / 24, 0.0)
SERIES_BELOW = 0.5


def log1mexp(x: Array) -> Array:
    """`log(1 - exp(-x))` for `x > 0`."""
    small = x < math.log(2)
    near, far = jnp.where(small, x, 1), jnp.where(small, 1, x)
    return jnp.where(small, jnp.log(-jnp.expm1(-near)), jnp.log1p(-jnp.exp(-far)))


def log1mexp_over_x(x: Array) -> Array:
    """`log((1 - exp(-x)) / x)` for `x >= 0`."""
    small = x < SERIES_BELOW
    near, far = jnp.where(small, x, 0), jnp.where(small, 1, x)
    series = jnp.polyval(jnp.array(_SINH_SERIES, x.dtype), near**2) - near / 2
    return jnp.where(small, series, jnp.log((1 - jnp.exp(-far)) / far))
