"""The running integral of a log-concave function, in log space and to a small relative error.

In each cell the log of the integrand is taken as the cubic that matches its values and slopes at both
ends. The chord is integrated exactly, however steep, and the rest by its first cumulants under that
exponential weight, which are ratios of the modified spherical Bessel functions.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

_SERIES_BELOW = 2.0


@jax.custom_jvp
def log_running_integral(value: Array, slope: Array, widths: Array) -> tuple[Array, Array]:
    """From the log of a function and its slope at `[node, ...]`, the same two for its integral from -inf.

    `widths` holds each node's distance from the one before, and 0 for the first. It is not differentiated.
    """
    return _integrate(value, slope, widths)[0]


@log_running_integral.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The log of an integral changes by the mean change of the log of its integrand.

    Automatic differentiation would store and revisit every term of the Bessel ratios.
    """
    (value, slope), moments = _integrate(*primals)

    def advance(old: tuple, node: tuple) -> tuple[tuple, Array]:
        (mean, old_value, old_slope), (value, slope, share, by_rise, by_left, by_right) = old, node
        cell = old_value + by_rise * (value - old_value) + by_left * old_slope + by_right * slope
        mean += share * (cell - mean)
        return (mean, value, slope), mean

    first = tangents[0][0]
    _, change = lax.scan(advance, (first, first, jnp.zeros_like(first)), (*tangents[:2], *moments))
    return (value, slope), (change, slope * (tangents[0] - change))


def _integrate(value: Array, slope: Array, widths: Array) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
    """Also each cell's share of the integral so far, and the derivatives of its log in its rise and two slopes."""

    def advance(old: tuple, new: tuple) -> tuple[tuple, tuple]:
        peak = jnp.maximum(old[2], lax.stop_gradient(new[0]))
        return (*new, peak), (*old, peak)

    # XLA would compute `value` anew for each use. Far in a tail, the roundings can differ by more than `exp` holds.
    value = lax.optimization_barrier(value)
    # A scan also shifts by one node: XLA's CPU back end does not vectorize arithmetic on overlapping slices.
    start = value[0], slope[0], lax.stop_gradient(value[0])
    _, (old_value, old_slope, old_peak, peak) = lax.scan(advance, start, (value, slope))
    rising, half = value >= old_value, widths / 2
    z, left, right = (value - old_value) / 2, old_slope * half, slope * half
    mean, by_z, by_bulge, by_skew = _mean_over_top(z, (left - right) / 4, z / 2 - (left + right) / 4, rising)

    # Sums are held in units of the running maximum. Left of the grid, the function falls off along its tangent.
    cells = widths * mean * jnp.exp(jnp.where(rising, value, old_value) - peak)
    before = jnp.exp(value[0] - peak[0]) / jnp.maximum(slope[0], 0.01 / widths[1])
    _, total = lax.scan(lambda total, x: (total * x[0] + x[1],) * 2, before, (jnp.exp(old_peak - peak), cells))
    slopes = (by_bulge - by_skew) * half / 4, -(by_bulge + by_skew) * half / 4
    return (peak + jnp.log(total), jnp.exp(value - peak) / total), (
        cells / total,
        (1 + by_z) / 2 + by_skew / 4,
        *slopes,
    )


def _mean_over_top(z: Array, bulge: Array, skew: Array, rising: Array) -> tuple[Array, ...]:
    """The mean of `exp(z y + (1 - y²)(bulge + skew y))` over -1 < y < 1, divided by its value at the higher end.

    Then the derivatives of the log of the undivided mean, in the three coefficients.
    """
    size = jnp.where(rising, z, -z)
    z_coth, first, second, third = _bessel_ratios(size)
    variance, covariance = 4 * (2 * second - first**2), 4 * z * (2 * third - first * second)
    excess = 2 * (bulge * first + skew * (z * second)) + bulge * (bulge * variance / 2 + skew * covariance)
    # Only cells that jump across empty space reach the bound, and there too little does no harm.
    mean, free = jnp.exp(jnp.clip(excess, -1, 1)) / (z_coth + size), jnp.abs(excess) < 1
    first_slope, second_slope = z * (second - first**2), z * (third - first * second)
    by_z = 2 * bulge * (first_slope + 2 * bulge * (second_slope - first * first_slope))
    by_z += 2 * skew * (second + z * second_slope)
    slopes = by_z, 2 * first + bulge * variance + skew * covariance, 2 * z * second + bulge * covariance
    by_z, by_bulge, by_skew = (jnp.where(free, slope, 0) for slope in slopes)
    return mean, z * first + by_z, by_bulge, by_skew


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
