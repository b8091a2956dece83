"""Find the Plackett-Luce scores that maximize the penalized likelihood, and its curvature there."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core import luce
from jaxrank._core.batching import in_chunks, stacked
from jaxrank._core.checks import valid_amounts
from jaxrank._core.indexing import take
from jaxrank._core.lineup import Lineup
from jaxrank._core.sums import Tally
from jaxrank.data import Rankings
from jaxrank.inference._covariance import coefficient_root
from jaxrank.inference._estimate import Estimate, Inputs, as_tangent, move, solve
from jaxrank.inference._newton import Local, centered
from jaxrank.models._graph import strongly_connected
from jaxrank.models._lists import Lists


class Problem(NamedTuple):
    """What is fitted. Every array has the full batch shape."""

    data: Rankings
    lineup: Lineup | None
    """From `line_up`, if that has been run."""

    penalty: Array
    columns: Array | None
    """The features in their basis, `[d, m]`. With them, the solver finds coefficients instead of scores."""

    valid: Array
    independent: Array
    """Whether the features are."""


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def estimate(ties: str, tied: bool | None, problem: Problem) -> Estimate:
    """Fit a stack of data sets. `tied` says whether any list has an inner tie, if that is known."""

    def solve_all(problem: Problem) -> Estimate:
        data, lineup, penalty, columns, valid, exists = problem
        lists, inputs = Lists.of(data, lineup), _inputs(problem)
        valid &= data.is_usable() & valid_amounts(penalty)
        start = jnp.zeros((len(penalty), data.num_items if columns is None else columns.shape[1]), penalty.dtype)
        num_scores, suspect = (data.num_items, None) if columns is None else (0, penalty == 0)
        if columns is None:
            linked = strongly_connected(lists.ids, lists.links(), ties, start.shape, valid & (penalty == 0))
            exists = (penalty > 0) | linked

        def on_path(rule: str | None) -> Estimate:
            return solve(functools.partial(_loss, rule, lists), inputs, start, num_scores, valid, exists, suspect)

        return _on_path(on_path, ties, tied, lists)

    chunked = in_chunks(solve_all, math.prod(problem.data.ranks.shape[-2:]))
    return stacked(chunked, problem, num_axes=problem.penalty.ndim)


@estimate.defjvp
def _(ties: str, tied: bool | None, primals: tuple, tangents: tuple) -> tuple[Estimate, Estimate]:
    (problem,), (change,) = primals, tangents
    result, lists = estimate(ties, tied, problem), Lists.of(problem.data, problem.lineup)

    def on_path(rule: str | None) -> tuple[Array, Array]:
        return move(functools.partial(_loss, rule, lists), _inputs(problem), _inputs(change), result)

    return result, as_tangent(*_on_path(on_path, ties, tied, lists))


def _inputs(problem: Problem) -> Inputs:
    penalty, columns = problem.penalty.reshape(-1, 1), problem.columns
    design = None if columns is None else columns.reshape(len(penalty), *columns.shape[-2:])
    return Inputs(problem.data.weights.reshape(len(penalty), -1), penalty, design)


def feature_root(ties: str, tied: bool | None, data: Rankings, penalty: Array, columns: Array, x: Array) -> Array:
    """The `coefficient_root` of one data set."""
    lists, inputs = Lists.of(data), Inputs(data.weights[None], penalty.reshape(1, 1), columns[None])

    def on_path(rule: str | None) -> Array:
        return coefficient_root(jnp.zeros((0, 0), x.dtype), _loss(rule, lists, inputs, x[None]), len(x))

    return _on_path(on_path, ties, tied, lists)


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


def _on_path[T](function: Callable[[str | None], T], ties: str, tied: bool | None, lists: Lists) -> T:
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


def _loss(rule: str | None, lists: Lists, inputs: Inputs, x: Array) -> Local:
    lists, columns = lists._replace(weights=inputs.weights.ravel()), inputs.design
    if columns is None:
        return _expand(rule, lists, inputs.penalty, x)

    def to_scores(x: Array) -> Array:
        return jnp.einsum("sd,sdm->sm", x, columns, precision="highest")

    def collect(columns: Array, values: Array) -> Array:
        return jnp.sum(columns * values[:, None], axis=-1)

    local = _expand(rule, lists, inputs.penalty, to_scores(x))
    return Local(
        local.value,
        collect(columns, local.gradient),
        collect(columns**2, local.diagonal),
        lambda v: collect(columns, local.hessian_times(to_scores(v))),
        lambda: collect(jnp.abs(columns), local.gross()),
        0,
    )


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
        scores.shape[1],
    )
