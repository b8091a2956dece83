"""Find the Plackett-Luce scores that maximize the penalized likelihood, and its curvature there."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core import luce
from jaxrank._core.batching import in_chunks, stacked
from jaxrank._core.checks import spoil, valid_amounts
from jaxrank._core.indexing import take
from jaxrank._core.sums import Tally
from jaxrank.data import Rankings
from jaxrank.inference._fit import Status, status_of
from jaxrank.inference._newton import Local, centered, conjugate_gradients, minimize
from jaxrank.models._graph import strongly_connected
from jaxrank.models._lists import Lists

T = TypeVar("T")


class Estimate(NamedTuple):
    scores: Array
    log_likelihood: Array
    status: Array
    num_steps: Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def estimate(ties: str, tied: bool | None, data: Rankings, penalty: Array) -> Estimate:
    """Fit a stack of data sets. `tied` says whether any list has an inner tie, if that is known."""

    def solve_all(data: Rankings, penalty: Array) -> Estimate:
        lists = Lists.of(data)
        valid = data.is_usable() & valid_amounts(penalty)
        start = jnp.zeros((len(penalty), data.num_items), penalty.dtype)
        linked = strongly_connected(lists.ids, lists.links(), ties, start.shape, valid & (penalty == 0))
        exists = (penalty > 0) | linked
        lists, amounts, unit = _rescaled(lists, penalty[:, None])
        lightest = jnp.min(data.weights, 1, where=data.weights > 0, initial=jnp.inf)
        lightest = jnp.where(penalty > 0, jnp.minimum(lightest, penalty), lightest)[:, None] / unit

        def solve(rule: str | None) -> Estimate:
            expand = functools.partial(_expand, rule, lists, amounts)
            scores, loss, converged, num_steps = minimize(expand, start, (valid & exists)[:, None], lightest)
            log_likelihood = unit[:, 0] * (amounts[:, 0] / 2 * jnp.sum(scores**2, axis=1) - loss[:, 0])
            return Estimate(scores, log_likelihood, status_of(valid, exists, converged[:, 0]), num_steps[:, 0])

        return _on_path(solve, ties, tied, lists)

    return stacked(in_chunks(solve_all, math.prod(data.ranks.shape[-2:])), data, penalty, num_axes=penalty.ndim)


@estimate.defjvp
def _(ties: str, tied: bool | None, primals: tuple, tangents: tuple) -> tuple[Estimate, Estimate]:
    """The implicit function theorem: the scores move so that the gradient stays zero."""
    data, penalty = primals
    result = estimate(ties, tied, data, penalty)
    lists, amounts = Lists.of(data), penalty.reshape(-1, 1)
    scores = result.scores.reshape(len(amounts), -1)
    solved = (result.status == int(Status.CONVERGED)).reshape(-1, 1)

    def move(rule: str | None) -> tuple[Array, Array]:
        def value_and_gradient(weights: Array, penalty: Array) -> tuple[Array, Array]:
            likelihood = _expand(rule, lists._replace(weights=weights), 0 * amounts, scores)
            return likelihood.value, likelihood.gradient + penalty * scores

        changes = tangents[0].weights.ravel(), tangents[1].reshape(-1, 1)
        _, (loss_change, push) = jax.jvp(value_and_gradient, (lists.weights, amounts), changes)
        scaled_lists, scaled_amounts, unit = _rescaled(lists, amounts)
        local = _expand(rule, scaled_lists, scaled_amounts, scores)

        def solve(_: Callable, target: Array) -> Array:
            # Reverse mode runs this too, so a failure is NaN in both. Dividing keeps squares in range.
            size = _unit(jnp.abs(target).max(1, keepdims=True))
            x, converged = conjugate_gradients(local, centered(target / size), solved)
            return spoil(x * size, solved & converged)

        shift = lax.custom_linear_solve(local.hessian_times, -push / unit, solve, symmetric=True)
        return shift, jnp.sum(amounts * scores * shift, axis=1) - loss_change[:, 0]

    shift, gain = _on_path(move, ties, tied, lists)
    constant: Any = np.zeros(penalty.shape, jax.dtypes.float0)
    return result, Estimate(shift.reshape(result.scores.shape), gain.reshape(penalty.shape), constant, constant)


def information(ties: str, tied: bool | None, data: Rankings, scores: Array) -> Array:
    """The Hessian of the negative log-likelihood of one data set."""
    lists, size = Lists.of(data), len(scores)
    places = jnp.arange(len(lists.ids))

    def assemble(rule: str | None) -> Array:
        *_, hessian_times = _derivatives(rule, lists, take(scores, lists.ids))

        def add_column(hessian: Array, place: Array) -> tuple[Array, None]:
            # Lists are independent, so one product gives this place's column of every list's Hessian.
            column = hessian_times(jnp.where((places == place)[:, None], 1, jnp.zeros_like(lists.weights)))
            cells = lists.ids[place] * size + lists.ids
            if size**2 > cells.size:
                return hessian.at[cells.ravel()].add(column.ravel()), None
            return hessian + Tally.of(cells, 1, size**2, row_axis=1).total(column)[0], None

        return lax.scan(add_column, jnp.zeros(size**2, scores.dtype), places)[0].reshape(size, size)

    return _on_path(assemble, ties, tied, lists)


def _rescaled(lists: Lists, penalty: Array) -> tuple[Lists, Array, Array]:
    """Divide each data set's loss by a unit, which is returned too, so that the solver's squares stay in range."""
    weights = lists.weights.reshape(len(penalty), -1)
    unit = _unit(jnp.maximum(weights.max(1, keepdims=True), penalty))
    return lists._replace(weights=(weights / unit).ravel()), penalty / unit, unit


def _unit(largest: Array) -> Array:
    """A constant to divide by, whose reciprocal is also a normal number."""
    tiny = float(jnp.finfo(largest.dtype).tiny)
    return jnp.clip(lax.stop_gradient(largest), tiny, 1 / tiny)


def _on_path(function: Callable[[str | None], T], ties: str, tied: bool | None, lists: Lists) -> T:
    return luce.on_needed_path(function, ties, lists.lineup) if tied is None else function(ties if tied else None)


def _derivatives(rule: str | None, lists: Lists, placed: Array) -> tuple[Array, Array, Array, Callable]:
    """By place: the loss's terms, gradient, approximate Hessian diagonal and Hessian product."""
    stages = luce.Stages.of(placed)
    gradient, diagonal, hessian_times = luce.untied_derivatives(stages, lists.lineup.ahead * lists.weights)
    if rule is None:
        return (-lists.weights * luce.place_terms(stages, lists.lineup, None), gradient, diagonal, hessian_times)

    def loss(placed: Array) -> tuple[Array, Array]:
        terms = -lists.weights * luce.place_terms(luce.Stages.of(placed), lists.lineup, rule)
        return terms.sum(), terms

    gradient_of = jax.grad(loss, has_aux=True)
    gradient, terms = gradient_of(placed)
    return terms, gradient, diagonal, lambda v: jax.jvp(gradient_of, (placed,), (v,), has_aux=True)[1]


def _expand(rule: str | None, lists: Lists, penalty: Array, scores: Array) -> Local:
    tally = lists.tally
    terms, gradient, diagonal, hessian_times = _derivatives(rule, lists, tally.look_up(scores))
    loss = terms.sum(0).reshape(len(scores), -1).sum(1, keepdims=True)
    return Local(
        loss + penalty / 2 * jnp.sum(centered(scores) ** 2, axis=1, keepdims=True),
        tally.total(gradient) + penalty * centered(scores),
        tally.total(diagonal) + penalty,
        lambda v: tally.total(hessian_times(tally.look_up(v))) + penalty * centered(v),
        lambda: tally.total(jnp.abs(gradient) + diagonal) + penalty,
    )
