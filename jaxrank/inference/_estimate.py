"""Fit a convex loss of scores and coefficients by Newton's method, and differentiate the result.

A loss is a sum over weighted rows plus a penalty. Arrays hold several data sets along their first axis.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core.checks import spoil
from jaxrank.inference._fit import Status, status_of
from jaxrank.inference._newton import Local, Solution, centered, conjugate_gradients, minimize


class Inputs(NamedTuple):
    """What an estimate has a derivative in."""

    weights: Any
    """One or more `[sets, rows]` arrays."""

    penalty: Array
    """`[sets, 1]`."""

    design: Array | None = None
    """The values that the coefficients multiply."""


Loss = Callable[[Inputs, Array], Local]


class Estimate(NamedTuple):
    x: Array
    """Scores, then coefficients."""

    loss: Array
    """With the penalty."""

    status: Array
    num_steps: Array


def solve(
    loss: Loss, inputs: Inputs, start: Array, num_scores: int, valid: Array, exists: Array, suspect: Array | None = None
) -> Estimate:
    """Minimize the losses whose input is `valid` and whose estimate `exists`, as far as the caller can tell.

    For `suspect` data sets, that is a linear program, and the solver decides instead. The answer does not
    depend on the weights, so a failure that persists with equal weights shows that there is no estimate.
    """
    inputs, unit = _rescaled(inputs)

    def attempt(inputs: Inputs, needed: Array) -> Solution:
        amounts = jax.tree.leaves((inputs.weights, inputs.penalty))
        lightest = jnp.min(jnp.array([jnp.where(x > 0, x, jnp.inf).min(1, keepdims=True) for x in amounts]), 0)
        always = jnp.bool(False) if suspect is None else suspect[:, None]
        return minimize(lambda x: loss(inputs, x), start, num_scores, needed[:, None], lightest, always)

    if suspect is None:
        solution = attempt(inputs, valid & exists)
    else:

        def again(needed: Array, equal: Array) -> tuple[Array, Solution]:
            weights = jax.tree.map(lambda x: jnp.where(equal & (x > 0), 1, x), inputs.weights)
            # A penalty as heavy as an item's rows is not lost beside them.
            heavy = max(1, jax.tree.leaves(weights)[0].shape[1] // max(num_scores, 1))
            penalty = jnp.where(equal & (inputs.penalty > 0), heavy, inputs.penalty)
            solution = attempt(Inputs(weights, penalty, inputs.design), needed)
            return needed & suspect & ~solution.converged[:, 0], solution

        hopeless, both = lax.scan(again, valid & exists, jnp.array([False, True]))
        solution, exists = jax.tree.map(lambda x: x[0], both), exists & ~hopeless
    status = status_of(valid, exists, solution.converged[:, 0])
    return Estimate(solution.x, (unit * solution.value)[:, 0], status, solution.num_steps[:, 0])


def move(loss: Loss, inputs: Inputs, changes: Inputs, result: Estimate) -> tuple[Array, Array]:
    """The tangents of `x` and `loss`. By the implicit function theorem, `x` moves so that the gradient stays zero."""
    x = result.x.reshape(len(inputs.penalty), -1)
    solved = (result.status == int(Status.CONVERGED)).reshape(-1, 1)
    _, (loss_change, push) = jax.jvp(lambda inputs: loss(inputs, x)[:2], (inputs,), (changes,))
    inputs, unit = _rescaled(inputs)
    local = loss(inputs, x)

    def divide(_: Callable, target: Array) -> Array:
        # Reverse mode runs this too, so a failure is NaN in both. Dividing keeps squares in range.
        size = unit_of(jnp.abs(target).max(1, keepdims=True))
        x, converged, _singular = conjugate_gradients(local, centered(target / size, local.num_scores), solved)
        return spoil(x * size, solved & converged)

    shift = lax.custom_linear_solve(local.hessian_times, -push / unit, divide, symmetric=True)
    return shift.reshape(result.x.shape), loss_change.reshape(result.loss.shape)


def as_tangent(shift: Array, loss_change: Array) -> Estimate:
    constant: Any = np.zeros(loss_change.shape, jax.dtypes.float0)
    return Estimate(shift, loss_change, constant, constant)


def unit_of(largest: Array) -> Array:
    """A constant to divide by, whose reciprocal is also a normal number."""
    tiny = float(jnp.finfo(largest.dtype).tiny)
    return jnp.clip(lax.stop_gradient(largest), tiny, 1 / tiny)


def _rescaled(inputs: Inputs) -> tuple[Inputs, Array]:
    """Divide each data set's loss by a unit, which is returned too, so that the solver's squares stay in range."""
    amounts = inputs.weights, inputs.penalty
    unit = unit_of(jnp.max(jnp.array([x.max(1, keepdims=True) for x in jax.tree.leaves(amounts)]), 0))
    weights, penalty = jax.tree.map(lambda x: x / unit, amounts)
    return Inputs(weights, penalty, inputs.design), unit
