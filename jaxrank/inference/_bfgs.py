"""A quasi-Newton solver for up to a few hundred parameters, with lower bounds.

General-purpose solvers judge progress by the loss, whose differences are noise in float32 well before the
estimate has settled, and they take a loss that flattens out toward infinity for a minimum. This one judges by
slopes, reports a minimum that the data do not pin down, and compiles the loss once.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank.inference._fit import status_of

_SHORT_STEP, _LONGEST_STEP = 0.1, 4.0
_PATIENCE = 5
_LARGEST_VARIANCE = 1e4


class Minimum(NamedTuple):
    x: Array
    value: Array
    status: Array
    num_steps: Array


class _State(NamedTuple):
    x: Array
    value: Array
    gradient: Array
    hessian: Array
    direction: Array
    length: Array
    size: Array
    """Of `direction`, in units of the tolerance."""

    least_size: Array
    idle: Array
    """For how many steps the size has been acceptable without falling further."""

    variance: Array
    """The largest diagonal entry of the inverse Hessian."""

    num_steps: Array


def minimize(
    loss: Callable[[Array], Array],
    start: Array,
    curvature: Array,
    lightest: Array,
    lower: Array | float = -jnp.inf,
    needed: Array | bool = True,
    bar: Array | float = jnp.inf,
) -> Minimum:
    """Minimize by projected BFGS with Powell's damping.

    Args:
        loss: A mean over rows, of parameters for which a change of 1 is large.
        start: Within the bounds, with a finite loss.
        curvature: A positive definite guess at the Hessian. Too small is safer than too large.
        lightest: The least share that a row or the penalty has in the loss. A parameter with a standard error
            above 100, were that share one observation, has `Status.NO_ESTIMATE`.
        lower: The bounds.
        needed: If false, nothing is computed.
        bar: The search is given up once four times the predicted fall would leave the loss above this.
    """
    eps = float(jnp.finfo(start.dtype).eps)
    acceptable, identity = 100, jnp.eye(len(start), dtype=start.dtype)
    max_steps = 200 + 4 * len(start)

    def flat(state: _State) -> Array:
        return state.variance * lightest > _LARGEST_VARIANCE

    def settled(state: _State) -> Array:
        return (state.size < 1) | (state.idle >= _PATIENCE)

    def running(state: _State) -> Array:
        hopeless = (state.num_steps > 2) & (state.value + 2 * jnp.sum(state.gradient * state.direction) > bar)
        stuck = flat(state) | (state.num_steps >= max_steps) | (state.length <= eps)
        return needed & ~(settled(state) | hopeless | stuck)

    def step(state: _State) -> _State:
        x = jnp.maximum(state.x + state.length * state.direction, lower)
        value, gradient = jax.value_and_grad(loss)(x)
        move, first = x - state.x, state.num_steps == 0
        before, after = jnp.sum(state.gradient * move), jnp.sum(gradient * move)
        noise = 100 * eps * (1 + jnp.abs(value))
        lower_loss = (value < state.value - noise) | (value <= state.value + noise) & (after <= -0.8 * before)
        accepted = lower_loss & jnp.isfinite(gradient).all() & jnp.isfinite(value)

        hessian, damped = _updated(state.hessian, move, gradient - state.gradient)
        hessian = jnp.where(first, curvature, hessian)
        free = (x > lower) | (gradient < 0)
        factor = jnp.linalg.cholesky(jnp.where(free & free[:, None], hessian, identity))
        inverse = jax.scipy.linalg.cho_solve((factor, True), identity)
        direction = -jnp.sum(inverse * jnp.where(free, gradient, 0), axis=1)
        tolerance = 0.5 * eps**0.65 * jnp.minimum(1, jnp.sqrt(jnp.diag(inverse)))
        size = jnp.max(jnp.abs(direction) / tolerance, initial=0)
        # After a long move, or one that the update had to damp, the Hessian may be far too large.
        stale = (jnp.max(jnp.abs(move), initial=0) > _SHORT_STEP) | damped & ~first
        size = jnp.maximum(size, stale)
        length = jnp.minimum(1, _LONGEST_STEP / jnp.max(jnp.abs(direction), initial=0))
        idle = jnp.where((size < acceptable) & (size > state.least_size / 2), state.idle + 1, 0)
        least_size = jnp.where(idle > 0, state.least_size, size)
        variance = jnp.max(jnp.diag(inverse), initial=0)
        onward = _State(
            x, value, gradient, hessian, direction, length, size, least_size, idle, variance, state.num_steps
        )

        shrink = jnp.clip(jnp.nan_to_num(before / (before - after)), 0.1, 0.5)
        back = state._replace(length=state.length * shrink, idle=state.idle + (state.size < acceptable))
        state = jax.tree.map(lambda *pair: jnp.where(accepted & jnp.isfinite(size), *pair), onward, back)
        return state._replace(num_steps=state.num_steps + 1)

    zero, one, count = jnp.zeros_like(start), jnp.ones((), start.dtype), jnp.int32(0)
    inf = jnp.inf * one
    end = lax.while_loop(running, step, _State(start, inf, zero, curvature, zero, one, inf, inf, count, 0 * one, count))
    return Minimum(end.x, end.value, verdict(end.variance, lightest, settled(end)), end.num_steps)


def verdict(variance: Array, lightest: Array, settled: Array | bool = True) -> Array:
    """The status of a point where the inverse Hessian's largest diagonal entry is `variance`, or NaN if it has none."""
    # Where the curvature is as small as rounding, a gradient of zero proves nothing.
    resolved = variance * jnp.finfo(variance.dtype).eps < 0.03
    return status_of(jnp.array(True), variance * lightest <= _LARGEST_VARIANCE, settled & resolved)


def _updated(hessian: Array, move: Array, change: Array) -> tuple[Array, Array]:
    """The new Hessian, and whether it was damped to stay positive definite where the loss is not convex."""
    predicted = jnp.sum(hessian * move, axis=1)
    expected, found = jnp.sum(move * predicted), jnp.sum(move * change)
    trust = jnp.where(found < 0.2 * expected, 0.8 * expected / (expected - found), 1)
    change = trust * change + (1 - trust) * predicted
    update = jnp.outer(change, change / jnp.sum(move * change)) - jnp.outer(predicted, predicted / expected)
    return hessian + jnp.where(expected > 0, update, 0), trust < 1
