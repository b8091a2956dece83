"""Newton's method for scores that are defined up to a common shift.

The steps come from conjugate gradients, so no m × m matrix is formed. The model supplies a diagonal
preconditioner, with which well-mixed data need two or three products per step, while chains and
nearly separated groups still converge.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

_MAX_STEPS = 200


class Local(NamedTuple):
    """Convex losses around one point each. Vectors are `[problems, m]`, and numbers `[problems, 1]`."""

    value: Array
    gradient: Array
    diagonal: Array
    """Roughly the Hessian's diagonal."""

    hessian_times: Callable[[Array], Array]


class Solution(NamedTuple):
    x: Array
    value: Array
    converged: Array
    num_steps: Array


class _State(NamedTuple):
    at: Solution
    direction: Array
    length: Array
    radius: Array
    last_size: Array


def minimize(expand: Callable[[Array], Local], start: Array, needed: Array) -> Solution:
    """Solve the needed problems side by side. The minimizers are centered."""
    eps = float(jnp.finfo(start.dtype).eps)
    tolerance = 15 * eps**0.5  # A Newton step this short leaves an error of about its square.

    def running(state: _State) -> Array:
        return needed & ~state.at.converged & (state.at.num_steps < _MAX_STEPS)

    def step(state: _State) -> _State:
        x = state.at.x + state.length * state.direction
        local = expand(x)
        # Differences of a large loss are noise in float32, but a downhill slope also proves descent.
        lower = (_dot(local.gradient, state.direction) <= 0) | (local.value <= state.at.value * (1 + 16 * eps))
        accepted = running(state) & jnp.isfinite(local.value) & lower
        direction, solved = conjugate_gradients(local, -local.gradient, accepted, tolerance)
        size = _largest(direction)
        at_noise_floor = (size < tolerance * _largest(x)) & (size > 0.9 * state.last_size) & (size < 0.1)
        done = solved & ((size < tolerance) | at_noise_floor)
        # The last step is taken without another evaluation, its value read off the quadratic model.
        value = local.value + jnp.where(done, _dot(local.gradient, direction) / 2, 0)
        num_steps = state.at.num_steps + running(state)
        at = Solution(jnp.where(done, x + direction, x), value, done, num_steps)
        radius = jnp.where(state.length < 1, 4 * state.length * _largest(state.direction), state.radius)
        onward = _State(at, direction, jnp.minimum(1, radius / size), radius, jnp.where(solved, size, jnp.inf))
        back = state._replace(at=state.at._replace(num_steps=num_steps), length=state.length / 4)
        return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), onward, back)

    one = jnp.ones_like(start[:, :1])
    at = Solution(start, jnp.inf * one, one == 0, jnp.zeros_like(one, jnp.int32))
    state = _State(at, jnp.zeros_like(start), one, 4 * one, jnp.inf * one)
    at = lax.while_loop(lambda state: running(state).any(), step, state).at
    return at._replace(x=centered(at.x))


def conjugate_gradients(
    local: Local, target: Array, needed: Array, rough_above: float | None = None
) -> tuple[Array, Array]:
    """The centered solution of `hessian @ x = target`, and whether it was solved to rounding error.

    With `rough_above`, `target` is a gradient, and a step longer than that is solved only roughly.
    """
    eps = max(float(jnp.finfo(target.dtype).eps), 1e-11)
    diagonal = jnp.maximum(local.diagonal, float(jnp.finfo(target.dtype).tiny) ** 0.5)
    scale = diagonal.sum(-1, keepdims=True)

    def consistent(residual: Array) -> Array:
        # Rounding leaves a part along the common shift, which no step could remove.
        return residual - diagonal * (residual.sum(-1, keepdims=True) / scale)

    residual = consistent(target)
    initial = _dot(residual, residual / diagonal)
    floor = (10 * eps) ** 2 * initial + (0 if rough_above is None else (0.1 * eps) ** 2 * scale)

    def running(state: tuple) -> Array:
        x, _, _, size, count = state
        unfinished = needed & (size > floor) & (count < 20 + 4 * x.shape[1])
        if rough_above is None:
            return unfinished
        return unfinished & ((size > 0.01 * initial) | (_largest(x) < rough_above))

    def step(state: tuple) -> tuple:
        x, residual, direction, size, count = state
        product = local.hessian_times(direction)
        length = size / jnp.maximum(_dot(direction, product), eps * _dot(direction, direction * diagonal))
        residual = consistent(residual - length * product)
        new_size = _dot(residual, residual / diagonal)
        new = x + length * direction, residual, residual / diagonal + new_size / size * direction, new_size
        return *(jnp.where(running(state), *pair) for pair in zip(new, state[:4], strict=True)), count + 1

    state = (jnp.zeros_like(target), residual, residual / diagonal, initial, 0)
    x, _, _, size, _ = lax.while_loop(lambda state: running(state).any(), step, state)
    return centered(x), size <= floor


def centered(x: Array) -> Array:
    return x - x.mean(-1, keepdims=True)


def _dot(x: Array, y: Array) -> Array:
    return jnp.sum(x * y, axis=-1, keepdims=True)


def _largest(x: Array) -> Array:
    return jnp.abs(x).max(-1, keepdims=True)
