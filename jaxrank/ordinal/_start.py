"""Untrained models: proportional odds, with small random networks that keep the CDF monotone."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.checks import spoil
from jaxrank._core.inputs import float_dtype
from jaxrank._core.noise import draw
from jaxrank.ordinal._curves import MIDDLE, Curves, proportional_odds
from jaxrank.ordinal._frame import Frame
from jaxrank.ordinal._links import Link
from jaxrank.ordinal._sample import Axes, Rows, Sample
from jaxrank.ordinal._units import Precise

_NEWTON_STEPS = 40


def linear_fit(link: Link, rows: Rows, axes: Axes, width: int, num_intervals: int) -> Curves:
    """The least-squares line with the link's noise."""
    mean, coefficients, deviation = rows.least_squares(axes)
    slope = link.deviation / jnp.maximum(deviation, 1e-5)
    if link.mean:  # In a skewed link's short tail, one far row would outweigh all the others.
        residuals = jnp.where(rows.weights > 0, rows.u - mean - jnp.sum(rows.z * coefficients, axis=1), 0)
        slope = jnp.minimum(slope, 6 / jnp.abs(residuals).max())
    level, v2 = jnp.full_like(slope, link.mean), -slope * coefficients
    if rows.spans.upper is not None:
        level, slope, v2 = _recalibrated(link, rows, mean, slope, v2)
    return proportional_odds(level + slope * (MIDDLE - mean), slope, v2, width, num_intervals)


def _recalibrated(link: Link, rows: Rows, mean: Array, slope: Array, v2: Array) -> tuple[Array, Array, Array]:
    """`f` at the mean, its slope and `v2`, by Newton's method on the level and on the sizes of noise and effects.

    Least squares takes a censored row for an exact one, so where events are rare it is far off in all three.
    """
    share, index = rows.weights / rows.weights.sum(), jnp.sum(rows.z * v2, axis=1)
    size = jnp.maximum(jnp.sqrt(jnp.sum(share * index**2)), 1e-3)
    first, second = rows.spans.pair(lambda u: (slope * (u - mean) + index, slope))

    def loss(theta: Array) -> Array:
        shift = theta[0] + theta[2] * index / size
        pair = theta[1] * first + shift, theta[1] * second + jnp.where(rows.spans.exact, 0, shift)
        return -jnp.sum(share * rows.spans.log_likelihood(link, *pair))

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        theta, value, damping, count, _ = state
        gradient, curvature_along = jax.linearize(jax.grad(loss), theta)
        curvature = jax.vmap(curvature_along)(jnp.eye(3, dtype=theta.dtype))
        move = jnp.linalg.solve(curvature + jnp.diag(1e-5 * curvature.diagonal() + 1e-12), gradient)
        trial = (theta - damping * move).at[1].max(theta[1] / 4)
        better = (new := loss(trial)) < value
        damping = jnp.where(better, jnp.minimum(2 * damping, 1), damping / 4)
        return jnp.where(better, trial, theta), jnp.fmin(new, value), damping, count + 1, jnp.abs(move).max()

    def running(state: tuple[Array, ...]) -> Array:
        return (state[-1] > 0.1) & (state[-2] < _NEWTON_STEPS)

    start, one = jnp.array([link.mean, 1, 0], slope.dtype), jnp.ones_like(slope)
    state: tuple[Array, ...] = start, loss(start), one, jnp.int32(0), one
    level, gain, extra = lax.while_loop(running, step, state)[0]
    return level, gain * slope, (gain + extra / size) * v2


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def start_from_data(
    link: Link, domain: str, width: int, num_intervals: int, key: Array, sample: Sample
) -> tuple[tuple, Array]:
    sample = lax.stop_gradient(sample)
    frame, rows, ok = sample.standardize(domain)
    axes = Axes.of(rows)
    frame, rows = sample.bend(frame, rows, axes)
    return _perturbed(key, linear_fit(link, rows, axes, width, num_intervals), frame, ok)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def start_from_limits(
    size: int, width: int, num_intervals: int, key: Array, response_range: Precise, domain: Precise
) -> tuple[tuple, Array]:
    dtype = float_dtype(response_range.high, domain.high)
    frame = Frame.of_limits(size, response_range, domain, dtype)
    scales = jnp.append(frame.x.scale, frame.y.affine.scale)
    curves = proportional_odds(jnp.zeros((), dtype), jnp.ones((), dtype), jnp.zeros(size, dtype), width, num_intervals)
    return _perturbed(key, curves, frame, jnp.all((scales > 0) & (scales < jnp.inf)))


def _perturbed(key: Array, curves: Curves, frame: Frame, ok: Array) -> tuple[tuple, Array]:
    first, second = draw(jax.random.normal, key, (2, *curves.w2.shape), curves.w2.dtype)
    # Each unit is off at the typical response and turns on toward a tail. Units that were on for most rows
    # would be so many copies of `v2`, and would multiply the noise of an optimizer's steps.
    typical = MIDDLE - curves.intercept / curves.slopes[0]
    sides = jnp.where(curves.w1 * typical + curves.v1 > 0, -1, jnp.ones_like(first))
    curves = dataclasses.replace(curves, w1=sides * curves.w1, v1=sides * curves.v1 + 0.1 * first, w2=second)
    w2 = second * 0.1 * curves.slopes[0] / jnp.maximum(curves.paper_bound(frame.domain), 1)
    return (jax.tree.map(lambda x: spoil(x, ok), dataclasses.replace(curves, w2=w2)), frame), ok
