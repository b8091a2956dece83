"""Newton's method for a cumulative link model, and the derivatives of its solution.

Under separation the gradient vanishes too, but each step divides the curvature of some direction by about e.
So a fit has converged only once its variances have settled, and has no estimate if they pass what rounding allows.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core.checks import spoil
from jaxrank.inference._fit import Status, status_of
from jaxrank.ordinal._cumulative._design import product
from jaxrank.ordinal._cumulative._likelihood import Problem, expand
from jaxrank.ordinal._links import as_link

_MAX_STEPS = 200


class Solution(NamedTuple):
    unknowns: Array
    loss: Array
    hessian: Array
    status: Array
    num_steps: Array


class _Point(NamedTuple):
    unknowns: Array
    objective: Array
    hessian: Array
    variances: Array
    direction: Array
    gain: Array
    """What a full step would take off the objective."""

    length: Array
    converged: Array
    hopeless: Array


def inverse_root(matrix: Array) -> Array:
    """The lower triangular `root` for which `root.T @ root` inverts a positive definite matrix."""
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def solve(link: str, problem: Problem, valid: Array, exists: Array) -> Solution:
    """Minimize the loss, if the input is `valid` and an estimate `exists` as far as the caller can tell."""
    eps, penalty = float(jnp.finfo(problem.weights.dtype).eps), problem.penalty_hessian()
    least_ridge, vanished = 2 * eps, eps**1.7
    # Where mixing has canceled a column, its rounding errors pull as hard as rows with this share of their curvature.
    faint = problem.spread(jnp.where(problem.noise > 2 * eps, 3 * problem.noise, vanished))
    reach = problem.spread(jnp.abs(problem.columns * (problem.weights > 0)[:, None]).max((0, 2)))

    def penalty_at(unknowns: Array) -> Array:
        return jnp.sum(unknowns * product(penalty, unknowns)) / 2

    def step(state: tuple[_Point, Array, Array, Array]) -> tuple[_Point, Array, Array, Array]:
        old, first, ridge, count = state
        unknowns = old.unknowns + old.length * old.direction
        loss, gradient, hessian = expand(as_link(link), problem, unknowns)
        objective, diagonal = loss + penalty_at(unknowns), jnp.diag(hessian)
        first = jnp.where(count == 0, jnp.hstack([objective, jnp.maximum(diagonal, eps**2)]), first)
        diagonal = jnp.maximum(diagonal, vanished * first[1:])
        root = inverse_root(hessian + jnp.diag(ridge * diagonal))
        push, variances = product(root, gradient), jnp.sum(root**2, axis=0)
        direction, gain = -product(push, root), jnp.sum(push**2) / 2
        # Curvature that has grown since the start, as where two curves nearly meet, is no sign of separation.
        condition = jnp.sum(variances * jnp.minimum(diagonal, first[1:]))
        flat = (condition > eps ** (-2 / 3)) | jnp.any(variances * first[1:] * faint > 1) | (ridge > least_ridge)
        settled = (old.length == 1) & jnp.all(jnp.abs(variances - old.variances) < eps**0.25 * variances)
        converged, hopeless = ~flat & settled & (gain < eps * objective), flat & (gain < 1e-4 * first[0])
        # A long step could carry a small group of rows so far into a tail that it has no curvature left.
        radius = 8 + 2 * jnp.abs(unknowns * reach).max()
        length = jnp.minimum(1, radius / jnp.abs(direction * reach).max())
        new = _Point(unknowns, objective, hessian, variances, direction, gain, length, converged, hopeless)
        # Differences of a large loss are noise in float32, but a downhill slope also proves descent.
        lower = (objective <= old.objective * (1 + 16 * eps)) | (jnp.sum(gradient * old.direction) <= 0)
        lower &= jnp.isfinite(objective + hessian.sum())
        retry = lower & ~jnp.isfinite(gain) & (ridge < 1)
        back = old._replace(length=jnp.where(retry, old.length, old.length / 2))
        point = jax.tree.map(functools.partial(jnp.where, lower & jnp.isfinite(gain)), new, back)
        return point, first, jnp.where(retry, 100 * ridge, least_ridge), count + 1

    def running(state: tuple[_Point, Array, Array, Array]) -> Array:
        return valid & ~state[0].converged & ~state[0].hopeless & (state[-1] < _MAX_STEPS)

    zero = jnp.zeros((), penalty.dtype)
    table = jnp.pad(problem.levels.start(as_link(link))[:, None], ((0, 0), (0, len(problem.roughness) - 1)))
    start = problem.join(table, zero)
    zeros = jnp.zeros_like(start)
    point = _Point(start, zero + jnp.inf, penalty, zeros, zeros, zero, zero + 1, jnp.array(False), ~exists)
    state = point, jnp.hstack([zero, zeros]), zero + least_ridge, jnp.int32(0)
    point, _, _, count = lax.while_loop(running, step, state)
    # The last step is taken without another evaluation, its value read off the quadratic model.
    unknowns = point.unknowns + jnp.where(point.converged, point.direction, 0)
    loss = point.objective - jnp.where(point.converged, point.gain, 0) - penalty_at(unknowns)
    return Solution(unknowns, loss, point.hessian, status_of(valid, ~point.hopeless, point.converged), count)


@solve.defjvp
def _(link: str, primals: tuple, tangents: tuple) -> tuple[Solution, Solution]:
    """By the implicit function theorem, the unknowns move so that the gradient stays zero."""
    problem, change, found = primals[0], tangents[0], solve(link, *primals)
    function = functools.partial(expand, as_link(link))
    _, push = jax.jvp(lambda problem: function(problem, found.unknowns).gradient, (problem,), (change,))
    root = spoil(inverse_root(found.hessian), found.status == int(Status.CONVERGED))
    shift = -product(product(root, push), root)
    _, moved = jax.jvp(function, (problem, found.unknowns), (change, shift))
    constant: Any = np.zeros((), jax.dtypes.float0)
    return found, Solution(shift, moved.loss, moved.hessian, constant, constant)
