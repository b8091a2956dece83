"""Newton's method for scores that are defined up to a common shift.

The steps come from conjugate gradients, so no m × m matrix is formed. The model supplies a diagonal
preconditioner, with which well-mixed data need two or three products per step, while chains and
nearly separated groups still converge.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


class Local(NamedTuple):
    """A convex loss around one point."""

    value: Array
    gradient: Array
    diagonal: Array
    """Roughly the Hessian's diagonal, and the size of the terms that cancel in the gradient."""

    hessian_times: Callable[[Array], Array]


class _State(NamedTuple):
    x: Array
    value: Array
    direction: Array
    length: Array
    radius: Array
    last_size: Array
    converged: Array
    num_steps: Array


def minimize(expand: Callable[[Array], Local], start: Array, max_steps: Array) -> tuple[Array, Array, Array]:
    """The centered minimizer, whether it was reached, and the number of evaluations."""
    eps = float(jnp.finfo(start.dtype).eps)
    tolerance = eps**0.5

    def step(state: _State) -> _State:
        x = state.x + state.length * state.direction
        local = expand(x)
        # Differences of a large loss are noise in float32, but a downhill slope also proves descent.
        downhill = jnp.vdot(local.gradient, state.direction, precision="highest") <= 0
        accepted = jnp.isfinite(local.value) & (downhill | (local.value <= state.value * (1 + 16 * eps)))
        direction, solved = conjugate_gradients(local, -local.gradient, accepted, inexact=True)
        size = jnp.abs(direction).max()
        stalled = (size < 10 * tolerance * (1 + jnp.abs(x).max())) & (size > 0.9 * state.last_size)
        radius = jnp.where(state.length < 1, 4 * state.length * jnp.abs(state.direction).max(), state.radius)
        converged = solved & ((size < 3 * tolerance) | stalled)
        length = jnp.minimum(1, radius / size)
        last_size = jnp.where(solved, size, jnp.inf)
        onward = _State(x, local.value, direction, length, radius, last_size, converged, state.num_steps + 1)
        back = state._replace(length=state.length / 4, num_steps=state.num_steps + 1)
        return _State(*(jnp.where(accepted, new, old) for new, old in zip(onward, back, strict=True)))

    one = jnp.ones((), start.dtype)
    state = _State(start, jnp.inf * one, 0 * start, one, 4 * one, jnp.inf * one, jnp.bool(False), jnp.int32(0))
    state = lax.while_loop(lambda state: ~state.converged & (state.num_steps < max_steps), step, state)
    x = state.x + jnp.where(state.converged, state.direction, 0)
    return x - x.mean(), state.converged, state.num_steps


def conjugate_gradients(
    local: Local, target: Array, needed: Array | bool = True, *, inexact: bool = False
) -> tuple[Array, Array]:
    """The centered solution of `hessian @ x = target`, and whether it was solved to rounding error.

    With `inexact`, `target` is a gradient, and the solve stops early while that is still large.
    """
    eps = max(float(jnp.finfo(target.dtype).eps), 1e-11)
    diagonal = jnp.maximum(local.diagonal, jnp.finfo(target.dtype).tiny ** 0.5)

    def consistent(residual: Array) -> Array:
        # Rounding leaves a part along the common shift, which no step could remove.
        return residual - diagonal * (residual.sum() / diagonal.sum())

    def norm(residual: Array) -> Array:
        return jnp.sum(residual * (residual / diagonal))

    residual = consistent(target)
    initial = norm(residual)
    goal = floor = (10 * eps) ** 2 * initial
    if inexact:
        floor += (0.1 * eps) ** 2 * diagonal.sum()
        goal = jnp.maximum(floor, initial * jnp.minimum(0.01, initial / diagonal.sum()))

    def step(state: tuple) -> tuple:
        x, residual, direction, size, count = state
        product = local.hessian_times(direction)
        curvature = jnp.sum(direction * product)
        length = size / jnp.maximum(curvature, eps * jnp.sum(direction * direction * diagonal))
        residual = consistent(residual - length * product)
        new_size = norm(residual)
        return x + length * direction, residual, residual / diagonal + new_size / size * direction, new_size, count + 1

    x, _, _, size, _ = lax.while_loop(
        lambda state: needed & (state[3] > goal) & (state[4] < 20 + 4 * len(target)),
        step,
        (jnp.zeros_like(target), residual, residual / diagonal, initial, 0),
    )
    return x - x.mean(), size <= floor
