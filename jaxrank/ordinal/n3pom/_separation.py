"""Rows whose likelihood keeps rising as the curves grow without bound."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank.ordinal._curves import DEFAULT_INTERVALS, Curves
from jaxrank.ordinal._links import Link
from jaxrank.ordinal._sample import Axes, Rows

CAUSE = (
    "the covariates separate the rows, as when a group has no events or lies wholly at an end level, so an effect is "
    "infinite. Drop that covariate or merge the group with another."
)
TOO_FEW = "y is a linear function of x, or so few rows are in the order of one. Use more rows or fewer covariates."
_NUM_STEPS, _FLAT = 20, 2e-6
_RUNAWAY = 50


def are_few(rows: Rows) -> Array:
    """Whether `a` and constant effects have as many parameters as there are rows."""
    return jnp.sum(rows.weights > 0) <= rows.z.shape[1] + DEFAULT_INTERVALS + 1


def is_interpolated(link: Link, rows: Rows, axes: Axes, curves: Curves) -> Array:
    """If a linear function of `x` orders a few rows perfectly, `a` bends through them all and the noise vanishes."""
    return are_few(rows) & (curves.slopes.min() * rows.least_squares(axes)[2] > _RUNAWAY * link.deviation)


def is_separated(link: Link, rows: Rows, axes: Axes, curves: Curves) -> Array:
    """From the fitted curves, Newton's method on constant effects either stops at once or runs out of curvature."""
    spans, share = rows.spans, rows.weights / rows.weights.sum()
    if spans.upper is None:
        return jnp.array(False)
    first, second = spans.pair(lambda u: curves.logit(u, rows.z))
    design = jnp.pad(jnp.matmul(rows.z, axes.whitening(), precision="highest"), ((0, 0), (0, 1)), constant_values=1)
    identity = jnp.eye(design.shape[1], dtype=design.dtype)

    def gram(weights: Array) -> Array:
        return jnp.matmul(weights * design.T, design, precision="highest")

    unused = identity - gram(share)  # Projects onto constant and collinear columns.

    def loss(shift: Array) -> Array:
        return -jnp.sum(share * spans.log_likelihood(link, first + shift, second + jnp.where(spans.exact, 0, shift)))

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        shift, _, _, count = state
        slopes, bends = jax.jvp(jax.grad(loss), (shift,), (jnp.ones_like(shift),))
        values, vectors = jnp.linalg.eigh(gram(bends) + jnp.where(jnp.abs(unused) > 1e-3, unused, 0))
        turned = jnp.matmul(design, vectors, precision="highest")
        move = jnp.sum(turned * (jnp.sum(slopes[:, None] * turned, axis=0) / values), axis=1)
        size = jnp.abs(move).max()
        return shift - move / jnp.maximum(size / 2, 1), size, values[0], count + 1

    def running(state: tuple[Array, ...]) -> Array:
        _, size, least, count = state
        return (size > 0.01) & (least > _FLAT) & (count < _NUM_STEPS)

    one = jnp.ones((), first.dtype)
    start: tuple[Array, ...] = jnp.zeros_like(first), one, one, jnp.int32(0)
    least = lax.while_loop(running, step, start)[2]
    # If every interval holds its row's median, steeper curves are better for all of them.
    median = link.of_logit(0 * one)
    inside = ~spans.exact & (jnp.isinf(spans.lower) | (first < median)) & (jnp.isinf(spans.upper) | (second > median))
    return (least <= _FLAT) | jnp.all(inside | (share == 0))
