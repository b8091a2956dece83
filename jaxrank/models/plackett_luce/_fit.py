"""Maximum likelihood for Plackett-Luce scores."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxrank._core import inputs, luce
from jaxrank._core.batching import anywhere, over_leading
from jaxrank._core.checks import bad_amounts, spoil, valid_amounts
from jaxrank._core.counting import sort_keys
from jaxrank._core.indexing import add_at, take
from jaxrank._core.inputs import ArrayLike
from jaxrank._core.lineup import Lineup, line_up
from jaxrank._core.sums import total_by_id
from jaxrank.data import Rankings, as_rankings
from jaxrank.data._rankings import explain_invalid
from jaxrank.inference import Fit, Status
from jaxrank.inference._fit import status_of
from jaxrank.inference._newton import Local, conjugate_gradients, minimize
from jaxrank.models._rows import log_prob_of_rows
from jaxrank.models.plackett_luce import _graph
from jaxrank.models.plackett_luce._distribution import Params, log_prob, sample

MAX_COVARIANCE_ITEMS = 10_000
_MAX_STEPS = 200


def fit(data: Rankings | ArrayLike, *, ties: str = "exact", penalty: ArrayLike = 0.0) -> Fit[Params]:
    """Estimate scores, centered to mean zero, from full, top-k, subset or tied rankings.

    Args:
        data: A `Rankings`, or a bare `[n, m]` array of ranks.
        ties: As in `log_prob`.
        penalty: Adds `penalty / 2 * sum(scores²)` to the summed loss, so that an estimate always exists.

    Raises:
        FitError: If some items never lost, never won or were never compared with the rest. Under tracing,
            the scores are NaN and `status` is `Status.NO_ESTIMATE`.

    Example:
        >>> result = fit(Rankings([[0, 1], [1, 0]], weights=[3, 1]))
        >>> [round(score, 3) for score in result.params.scores.tolist()]
        [0.549, -0.549]
    """
    inputs.check_option(ties, "ties", luce.TIES)
    data, amount = as_rankings(data), inputs.as_array(penalty, "penalty")
    if amount.shape not in [(), data.weights.shape[:-1]]:
        raise ValueError(f"penalty must be one number per data set, but has shape {amount.shape}.")
    lists, tied = _prepare(data)
    # Concrete data without inner ties skip compiling the code for them.
    result = _fit(ties, None if inputs.is_traced(tied) else bool(tied), data, lists, amount)
    return result._or_raise(PlackettLuceFit._explain)


class _Lists(NamedTuple):
    ids: Array
    lineup: Lineup


class PlackettLuceFit(Fit[Params]):
    data: Rankings
    penalty: Array
    ties: str = eqx.field(static=True)

    @property
    def num_params(self) -> int:
        return self.data.num_items - 1

    def log_prob(self, data: Rankings | ArrayLike) -> Array:
        return log_prob_of_rows(functools.partial(log_prob, ties=self.ties), self.params, self.data, data)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Array:
        return sample(key, self.params.scores, shape=shape)

    def _covariance(self) -> Array:
        size = self.data.num_items
        if size > MAX_COVARIANCE_ITEMS:
            raise ValueError(
                f"standard errors need an m × m matrix and are limited to {MAX_COVARIANCE_ITEMS} items, but "
                f"there are {size}. Refit on resampled rows instead."
            )
        lists = _line_up(self.data)
        hessian = luce.on_needed_path(
            lambda rule: _hessian(rule, lists, self.data.weights, self.params.scores), self.ties, lists.lineup
        )
        hessian += self.penalty * (jnp.eye(size, dtype=hessian.dtype) - 1 / size)
        # Pinning the best-known item removes the common shift; centering then undoes the choice.
        pin = jnp.argmax(jnp.diag(hessian))
        hessian = hessian.at[pin, pin].add(jnp.where(size > 1, hessian[pin, pin], 1))
        factor = jax.scipy.linalg.cho_factor(hessian)
        inverse = jax.scipy.linalg.cho_solve(factor, jnp.eye(size, dtype=hessian.dtype))
        inverse -= inverse.mean(0)
        return spoil(inverse - inverse.mean(1, keepdims=True), self.converged)

    def _like_params(self, flat: Array) -> Params:
        return Params(flat)

    def _describe(self) -> tuple[str, Sequence[str], Sequence[Sequence[Any]]]:
        size = self.data.num_items
        scores = np.asarray(self.params.scores)
        columns = {"item": self.data.names or range(size), "score": scores.tolist()}
        if size <= MAX_COVARIANCE_ITEMS:
            columns["standard error"] = self.standard_errors.scores.tolist()
        rows = list(zip(*columns.values(), strict=True))
        title = f"Plackett-Luce (ties={self.ties}, penalty={float(self.penalty):g})"
        return title, list(columns), [rows[i] for i in np.argsort(-scores, kind="stable")]

    def _explain(self) -> str:
        if self.status == Status.NO_ESTIMATE:
            ids, lineup = _line_up(self.data)
            return _graph.explain(self.data, ids, _counted(lineup, self.data.weights), self.ties)
        if self.status == Status.INVALID_INPUT:
            return bad_amounts(self.penalty, "penalty")() or explain_invalid(self.data)
        return "The data barely link some items; pass a larger penalty, or enable x64."


def _line_up(data: Rankings) -> _Lists:
    lineup = line_up(sort_keys(data.ranks, data.where), data.where)
    ids = lineup.cell % data.num_items if data.items is None else take(data.items, lineup.cell)
    return _Lists(ids, lineup)


@jax.jit
def _prepare(data: Rankings) -> tuple[_Lists, Array]:
    lists = over_leading(_line_up, data.weights.ndim - 1)(data)
    return lists, lists.lineup.has_inner_ties()


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fit(ties: str, tied: bool | None, data: Rankings, lists: _Lists, penalty: Array) -> PlackettLuceFit:
    def fit_one(data: Rankings, lists: _Lists, penalty: Array) -> PlackettLuceFit:
        weights = data.weights
        valid = jnp.all(valid_amounts(weights)) & valid_amounts(penalty)
        counted = _counted(lists.lineup, weights)
        linked = _graph.strongly_connected(lists.ids, counted, data.num_items, ties, valid & (penalty == 0))
        exists = (penalty > 0) | linked

        def solve(rule: str | None) -> tuple[Array, Array, Array, Array]:
            scores, converged, num_steps = _solve(rule, data.num_items, lists, valid & exists, weights, penalty)
            return scores, -_loss(rule, lists.lineup, weights, take(scores, lists.ids))[0], converged, num_steps

        if tied is None:
            scores, value, converged, num_steps = luce.on_needed_path(solve, ties, lists.lineup)
        else:
            scores, value, converged, num_steps = solve(ties if tied else None)
        scores, value = spoil(scores, valid & exists), spoil(value, valid & exists)
        status = status_of(valid, exists, converged)
        return PlackettLuceFit(Params(scores), value, status, num_steps, weights.sum(), data, penalty, ties)

    batch = data.weights.shape[:-1]
    return over_leading(fit_one, len(batch))(data, lists, jnp.broadcast_to(penalty, batch).astype(data.weights.dtype))


def _counted(lineup: Lineup, weights: Array) -> Lineup:
    """Rows of weight zero link no items."""
    return lineup._replace(observed=lineup.observed & (weights > 0), ahead=lineup.ahead & (weights > 0))


def _loss(rule: str | None, lineup: Lineup, weights: Array, placed: Array) -> tuple[Array, Array]:
    """The negative log-likelihood as a function of the score at each place, and its terms."""
    terms = luce.place_terms(placed, lineup, rule)
    return -jnp.sum(weights * terms), terms


def _expand(rule: str | None, lists: _Lists, weights: Array, penalty: Array, scores: Array) -> Local:
    def by_item(values: Array) -> Array:
        return total_by_id(lists.ids, values, len(scores), row_axis=1)

    def gradient_and_rest(placed: Array) -> tuple[Array, tuple[Array, Array]]:
        loss = functools.partial(_loss, rule, lists.lineup, weights)
        return jax.value_and_grad(loss, has_aux=True)(placed)[::-1]

    gradient, times, (value, terms) = jax.linearize(gradient_and_rest, take(scores, lists.ids), has_aux=True)
    # The gradient is what an item's losses pull down less what its wins pull up; curvature is near their mean.
    wins = weights * -jnp.expm1(jnp.minimum(terms, 0))
    centered = scores - scores.mean()
    return Local(
        value + penalty / 2 * jnp.sum(centered**2),
        by_item(gradient) + penalty * centered,
        by_item(wins + jnp.abs(wins + gradient)) / 2 + penalty,
        lambda v: by_item(times(take(v, lists.ids))) + penalty * (v - v.mean()),
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _solve(
    rule: str | None, size: int, lists: _Lists, solvable: Array, weights: Array, penalty: Array
) -> tuple[Array, Array, Array]:
    expand = functools.partial(_expand, rule, lists, weights, penalty)
    return minimize(expand, jnp.zeros(size, weights.dtype), jnp.where(solvable, _MAX_STEPS, 0))


@_solve.defjvp
def _(rule: str | None, size: int, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """The implicit function theorem: the scores move so that the gradient stays zero."""
    lists, solvable, weights, penalty = primals
    scores, *rest = _solve(rule, size, *primals)
    _, push = jax.jvp(lambda *given: _expand(rule, lists, *given, scores).gradient, primals[2:], tangents[2:])
    local = _expand(rule, lists, weights, penalty, scores)
    shift = lax.custom_linear_solve(
        local.hessian_times, -push, lambda _, b: conjugate_gradients(local, b - b.mean(), solvable)[0], symmetric=True
    )
    return (scores, *rest), (shift, *(np.zeros(x.shape, jax.dtypes.float0) for x in rest))


def _hessian(rule: str | None, lists: _Lists, weights: Array, scores: Array) -> Array:
    """Lists are independent, so one product per place gives that column of every list's Hessian."""
    size = len(scores)
    gradient = jax.grad(lambda placed: _loss(rule, lists.lineup, weights, placed)[0])
    _, times = jax.linearize(gradient, take(scores, lists.ids))
    places = jnp.arange(len(lists.ids))

    def add_column(hessian: Array, place: Array) -> tuple[Array, None]:
        column = times(jnp.broadcast_to((places == place)[:, None], lists.ids.shape).astype(scores.dtype))
        cells = lists.ids[place] * size + lists.ids
        if size**2 > cells.size:
            return hessian.at[cells.ravel()].add(column.ravel()), None
        return hessian + total_by_id(cells, column, size**2, row_axis=1), None

    hessian, _ = lax.scan(add_column, jnp.zeros(size**2, scores.dtype), places)
    return hessian.reshape(size, size)
