"""Newton's method for scores that are defined up to a common shift, followed by coefficients that are not.

The steps come from conjugate gradients, so no m × m matrix is formed. The model supplies a diagonal
preconditioner, with which well-mixed data need two or three products per step, while chains and
nearly separated groups still converge. Coefficients must be scaled so that a change of 1 moves no
log-odds by much more than 1.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_MAX_STEPS = 200


class Local(NamedTuple):
    """Convex losses around one point each. Vectors are `[problems, size]`, and numbers `[problems, 1]`."""

    value: Array
    gradient: Array
    diagonal: Array
    """Roughly the Hessian's diagonal."""

    hessian_times: Callable[[Array], Array]

    gross: Callable[[], Array]
    """Roughly the gradient with its terms added in absolute value, which sets its rounding error."""

    num_scores: int
    """How many entries of a vector are scores. The rest are coefficients."""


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
    probes_left: Array
    """While positive, `direction` is the last probe's response and not a step."""

    failed: Array


def minimize(
    expand: Callable[[Array], Local], start: Array, num_scores: int, needed: Array, lightest: Array, suspect: Array
) -> Solution:
    """Solve the needed problems side by side. The minimizers' scores are centered.

    Rounding can hide a weak link between heavy groups. Where the curvature dwarfs the `lightest` weight
    in the loss, the last steps only probe how far rounding moves the minimizer: too far is a failure.
    They share the loop so that nothing is compiled twice. A `suspect` problem, which may have no
    minimizer or a line of them, is always probed.
    """
    eps = float(jnp.finfo(start.dtype).eps)
    tolerance = 15 * eps**0.5  # A Newton step this short leaves an error of about its square.

    def running(state: _State) -> Array:
        return needed & ~state.at.converged & ~state.failed & (state.at.num_steps < _MAX_STEPS)

    def magnitudes(x: Array) -> Array:
        # One outlying covariate value makes its coefficient huge, which must not loosen the tests of the scores.
        is_score = lax.iota(jnp.int32, x.shape[1]) < num_scores
        return jnp.where(is_score, _largest(only_scores(x, num_scores)), _largest(x))

    def doubted(state: _State, local: Local) -> _State:
        # A link across a wide gap in the scores is weaker than its weight.
        weakest = lightest * jnp.exp(jnp.minimum(0, 4 - _largest(state.at.x)))
        dwarfed = eps * _dot(local.diagonal, local.diagonal) ** 0.5 > tolerance * weakest
        doubt = state.at.converged & (dwarfed | suspect)
        scattered = np.random.default_rng(0).normal(size=start.shape[1]).astype(start.dtype)
        scattered[num_scores:] /= max(num_scores, 1) ** 0.5  # A coefficient sums over far more rows than a score.
        at = state.at._replace(converged=state.at.converged & ~doubt)
        return state._replace(
            at=at,
            direction=jnp.where(doubt, scattered, state.direction),
            probes_left=jnp.where(doubt, 2, state.probes_left),
        )

    def probed(state: _State, local: Local, response: Array) -> _State:
        # The typical rounding error of the minimizer, as a share of what is allowed.
        error = eps / 4 * _largest(response / (tolerance + 1000 * eps * magnitudes(state.at.x)))
        # Items too light to register in the norms of conjugate gradients must be at rest too.
        allowed = tolerance + 100 * eps * magnitudes(state.at.x)
        at_rest = jnp.all(jnp.abs(local.gradient) < allowed * local.diagonal, axis=1, keepdims=True)
        failed = ~(at_rest & (error < 1))
        at = state.at._replace(converged=~failed & ((state.probes_left == 1) | (error < 1e-3)))
        return state._replace(at=at, direction=response, probes_left=state.probes_left - 1, failed=failed)

    def step(state: _State) -> _State:
        probing = state.probes_left > 0
        x = state.at.x + jnp.where(probing, 0, state.length * state.direction)
        local = expand(x)
        # Differences of a large loss are noise in float32, but a downhill slope also proves descent.
        lower = (_dot(local.gradient, state.direction) <= 0) | (local.value <= state.at.value * (1 + 16 * eps))
        accepted = running(state) & jnp.isfinite(local.value) & (lower | probing)
        noise = lax.cond(jnp.any(probing & accepted), lambda: _worst_noise(local, state.direction), lambda: x)
        # A huge coefficient cannot be resolved to the absolute tolerance, so its steps are measured against it.
        units = jnp.maximum(1, tolerance * jnp.abs(x - only_scores(x, num_scores)))
        target, rough_above = jnp.where(probing, noise, -local.gradient), jnp.where(probing, jnp.inf, tolerance * units)
        direction, solved, singular = conjugate_gradients(local, target, accepted, rough_above)
        size = _largest(direction / units)
        at_noise_floor = (size < tolerance * _largest(x)) & (size > 0.9 * state.last_size) & (size < 0.1)
        done = solved & ((size < tolerance) | at_noise_floor)
        # The last step is taken without another evaluation, its value read off the quadratic model.
        value = local.value + jnp.where(done, _dot(local.gradient, direction) / 2, 0)
        num_steps = state.at.num_steps + running(state)
        at = Solution(jnp.where(done, x + direction, x), value, done, num_steps)
        radius = jnp.where(state.length < 1, 4 * state.length * _largest(state.direction), state.radius)
        length, last_size = jnp.minimum(1, radius / _largest(direction)), jnp.where(solved, size, jnp.inf)
        onward = state._replace(at=at, direction=direction, length=length, radius=radius, last_size=last_size)
        onward = _select(probing, probed(state, local, direction), doubted(onward, local))
        if num_scores < start.shape[1]:
            # Where every row is predicted with near certainty, the coefficients only grow.
            hopeless = singular | suspect & (local.value < 1e-3 * lightest)
            at = onward.at._replace(converged=onward.at.converged & ~hopeless)
            onward = onward._replace(at=at, failed=onward.failed | hopeless)
        back = state._replace(at=state.at._replace(num_steps=num_steps), length=state.length / 4)
        return _select(accepted, onward, back)

    one = jnp.ones_like(start[:, :1])
    at = Solution(start, jnp.inf * one, one == 0, jnp.zeros_like(one, jnp.int32))
    state = _State(at, jnp.zeros_like(start), one, 4 * one, jnp.inf * one, at.num_steps, at.converged)
    at = lax.while_loop(lambda state: running(state).any(), step, state).at
    return at._replace(x=centered(at.x, num_scores))


def conjugate_gradients(
    local: Local, target: Array, needed: Array, rough_above: Array | None = None
) -> tuple[Array, Array, Array]:
    """Solve `hessian @ x = target` for centered scores. Also says whether that was done to rounding error, and
    whether it stopped at a change of the coefficients that has no curvature.

    With `rough_above`, `target` is a gradient, and a step that passes it in some entry is solved only roughly.
    """
    eps = float(jnp.finfo(target.dtype).eps)
    diagonal = jnp.maximum(local.diagonal, float(jnp.finfo(target.dtype).tiny) ** 0.5)
    scale = _sum(diagonal)
    scores = functools.partial(only_scores, num_scores=local.num_scores)
    shift = scores(diagonal) / _sum(scores(diagonal)) if local.num_scores else 0

    def consistent(residual: Array) -> Array:
        # Rounding leaves a part along the common shift, which no step could remove.
        return residual - shift * _sum(scores(residual))

    residual = consistent(target)
    initial = _dot(residual, residual / diagonal)
    floor = max(10 * eps, 1e-10) ** 2 * initial + (0 if rough_above is None else (0.1 * eps) ** 2 * scale)

    def running(state: tuple) -> Array:
        x, _, _, size, singular, count = state
        unfinished = needed & ~singular & (size > floor) & (count < 20 + 4 * x.shape[1])
        if rough_above is None:
            return unfinished
        return unfinished & ((size > 0.01 * initial) | jnp.all(jnp.abs(x) < rough_above, axis=1, keepdims=True))

    def step(state: tuple) -> tuple:
        x, residual, direction, size, singular, count = state
        product = local.hessian_times(direction)
        curvature, parts = _dot(direction, product), direction * direction * diagonal
        length = size / jnp.maximum(curvature, eps * _sum(parts))
        if local.num_scores < x.shape[1]:
            singular = curvature < eps * _sum(parts - scores(parts))
        residual = consistent(residual - length * product)
        new_size = _dot(residual, residual / diagonal)
        new = x + length * direction, residual, residual / diagonal + new_size / size * direction, new_size, singular
        return *(jnp.where(running(state), *pair) for pair in zip(new, state[:-1], strict=True)), count + 1

    state = (jnp.zeros_like(target), residual, residual / diagonal, initial, jnp.zeros_like(initial, bool), 0)
    x, _, _, size, singular, _ = lax.while_loop(lambda state: running(state).any(), step, state)
    return centered(x, local.num_scores), size <= floor, singular


def _select(which: Array, new: _State, old: _State) -> _State:
    return jax.tree.map(lambda *pair: jnp.where(which, *pair), new, old)


def _worst_noise(local: Local, response: Array) -> Array:
    """Errors in proportion to `gross`, of unit norm, that push along `response`: a step of inverse iteration."""
    gross, tiny = local.gross(), jnp.finfo(response.dtype).tiny
    shift = only_scores(gross, local.num_scores)
    push = gross * response - shift * (_dot(shift**2, response) / jnp.maximum(_dot(shift, shift), tiny))
    return gross * push / jnp.maximum(_dot(push, push), tiny) ** 0.5


def only_scores(x: Array, num_scores: int) -> Array:
    """`x` with its coefficients set to 0."""
    return x if num_scores == x.shape[-1] else jnp.where(lax.iota(jnp.int32, x.shape[-1]) < num_scores, x, 0)


def centered(x: Array, num_scores: int | None = None) -> Array:
    """Shift the scores, which are all entries by default, to mean 0."""
    if num_scores is None or num_scores == x.shape[-1]:
        return x - x.mean(-1, keepdims=True)
    mean = _sum(x[..., :num_scores]) / max(num_scores, 1)
    return x - only_scores(jnp.broadcast_to(mean, x.shape), num_scores)


def _sum(x: Array) -> Array:
    return jnp.sum(x, axis=-1, keepdims=True)


def _dot(x: Array, y: Array) -> Array:
    return _sum(x * y)


def _largest(x: Array) -> Array:
    return jnp.abs(x).max(-1, keepdims=True)
