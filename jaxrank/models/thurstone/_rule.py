"""The running integral of a log-concave function, in log space and to a small relative error.

In each cell the log of the integrand is taken as the cubic that matches its values and slopes at both
ends. The chord is integrated exactly, however steep, and the rest by its first cumulants under that
exponential weight, which are ratios of the modified spherical Bessel functions.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

_SERIES_BELOW = 2.0


def log_running_integral(value: Array, slope: Array, widths: Array) -> tuple[Array, Array]:
    """From the log of a function and its slope at `[node, ...]`, the same two for its integral from -inf.

    `widths` holds each node's distance from the one before, and 0 for the first.
    """

    def advance(old: tuple, new: tuple) -> tuple[tuple, tuple]:
        peak = jnp.maximum(old[2], lax.stop_gradient(new[0]))
        return (*new, peak), (*old, peak)

    # A scan also shifts by one node: XLA's CPU back end does not vectorize arithmetic on overlapping slices.
    start = value[0], slope[0], lax.stop_gradient(value[0])
    _, (old_value, old_slope, old_peak, peak) = lax.scan(advance, start, (value, slope))
    rising, half = value >= old_value, widths / 2
    mean = _mean_over_top((value - old_value) / 2, old_slope * half, slope * half, rising)

    # Sums are held in units of the running maximum. Left of the grid, the function falls off along its tangent.
    cells = widths * mean * jnp.exp(jnp.where(rising, value, old_value) - peak)
    before = jnp.exp(value[0] - peak[0]) / jnp.maximum(slope[0], 0.01 / widths[1])
    _, total = lax.scan(lambda total, x: (total * x[0] + x[1],) * 2, before, (jnp.exp(old_peak - peak), cells))
    return peak + jnp.log(total), jnp.exp(value - peak) / total


def _mean_over_top(z: Array, left: Array, right: Array, rising: Array) -> Array:
    """The mean of `exp(z y + (1 - y²)(bulge + skew y))` over -1 < y < 1, divided by its value at the higher end."""
    bulge, skew = (left - right) / 4, z / 2 - (left + right) / 4
    size = jnp.where(rising, z, -z)
    z_coth, first, second, third = _bessel_ratios(size)
    mean = 2 * (bulge * first + skew * (z * second))
    spread = 2 * bulge * (2 * second - first**2) + 4 * skew * (z * (2 * third - first * second))
    # Only cells that jump across empty space reach the bound, and there too little does no harm.
    return jnp.exp(jnp.clip(mean + bulge * spread, -1, 1)) / (z_coth + size)


def _bessel_ratios(z: Array) -> tuple[Array, ...]:
    """`z coth z`, and `i_n(z) / (z^n i_0(z))` for n = 1, 2, 3."""
    small = z < _SERIES_BELOW
    square, far = jnp.where(small, z, 0) ** 2, jnp.where(small, _SERIES_BELOW, z)

    def series(n: int) -> Array:
        total = jnp.zeros_like(z)
        for k in reversed(range(10 if z.dtype == jnp.float64 else 6)):
            total = total * square + 1 / (2**k * math.factorial(k) * math.prod(range(1, 2 * (n + k) + 2, 2)))
        return total

    two, three = series(2), series(3)
    one = 5 * two + square * three
    unit = 1 / (3 * one + square * two)
    near = 1 + square * one * unit, one * unit, two * unit, three * unit

    decay, inverse = jnp.exp(-2 * far), 1 / far
    coth = (1 + decay) / (1 - decay)
    first = (coth - inverse) * inverse
    second = (1 - 3 * first) * inverse**2
    closed = far * coth, first, second, (first - 5 * second) * inverse**2
    return tuple(jnp.where(small, a, b) for a, b in zip(near, closed, strict=True))
