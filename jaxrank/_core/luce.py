"""The Plackett-Luce likelihood, which serves both the model and the ListMLE loss."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import anywhere
from jaxrank._core.counting import is_observed, places
from jaxrank._core.indexing import take
from jaxrank._core.lineup import Groups, Lineup
from jaxrank._core.quadrature import log_all_ahead

TIES = ("exact", "efron", "breslow")


def log_likelihood(scores: Array, keys: Array, ties: str, weights: Array | None = None) -> Array:
    """The log-likelihood of each list, given its `sort_keys`. The arrays broadcast."""
    *batch, size = jnp.broadcast_shapes(*(x.shape for x in (scores, keys, weights) if x is not None))
    if math.prod(batch) == 0:
        return jnp.zeros(batch, scores.dtype)
    lists = jax.tree.map(lambda x: jnp.broadcast_to(x, (*batch, size)).reshape(-1, size), (keys, scores, weights))
    return _total(ties, *lists).reshape(batch)


class Stages(NamedTuple):
    """From each place on, the sum of `exp(scores)` is `exp(top) * (own + behind)`, whatever their spread."""

    scores: Array
    top: Array
    own: Array
    behind: Array
    later: Array
    """The next place's `own + behind`."""

    @classmethod
    def of(cls, scores: Array) -> Stages:
        # Infinite scores take their limits without a NaN on the way.
        huge = _huge(scores)
        scores = jnp.where(jnp.abs(scores) > huge, jnp.sign(lax.stop_gradient(scores)) * huge, scores)
        fixed = lax.stop_gradient(scores)
        _, top = lax.scan(lambda top, x: (jnp.maximum(top, x),) * 2, fixed[-1], fixed, reverse=True)
        own, decay = jnp.exp(scores - top), jnp.exp(_next(top) - top)
        later = _carried(decay, own, reverse=True)
        return cls(scores, top, own, later * decay, later)


def place_terms(stages: Stages, lineup: Lineup, ties: str | None) -> Array:
    """Each place's part of the log-likelihood. `ties=None` promises that only last places are tied."""
    scores, top, own, behind, later = stages
    terms = _log_share(scores - top, behind)
    if ties is not None:
        groups = Groups.of(lineup)
        top_after, after = take(_next(top), groups.last), take(later, groups.last)
        if ties == "exact":
            lead = scores - top_after - jnp.log(jnp.where(lineup.ahead, after, 1))
            tied = log_all_ahead(lead, groups, lineup.ahead) / groups.size
        else:
            peak, pool = take(top, groups.first), take(own + behind, groups.first)
            if ties == "efron":
                share = groups.remaining.astype(scores.dtype) / groups.size
                pool = share * pool + (1 - share) * after * jnp.exp(top_after - peak)
            tied = scores - peak - jnp.log(pool)
        terms = jnp.where(groups.size == 1, terms, tied)
    terms -= jnp.where(terms < -_huge(scores) / 2, jnp.inf, 0)
    # The product keeps a NaN score from vanishing where no term reads it, as in a list of one item.
    return jnp.where(lineup.ahead, terms, 0 * lax.stop_gradient(scores))


def untied_derivatives(stages: Stages, counts: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
    """The loss's gradient, Hessian diagonal and Hessian product, when each place counts `counts` times.

    These closed forms make a fit twice as fast as automatic differentiation does.
    """
    wins, passes = (x / (stages.own + stages.behind) for x in (stages.own, stages.behind))
    # Each earlier stage counts for a place by the chance that its draw passes all the items in between.
    reaching = _carried(passes, counts * passes)
    squares = _carried(passes**2, counts * passes**2)

    def hessian_times(v: Array) -> Array:
        later_mean = _carried(passes, wins * v, reverse=True)
        earlier_means = _carried(passes, counts * passes * (wins * v + passes * later_mean))
        return wins * (counts * passes * (v - later_mean) + reaching * v - earlier_means)

    diagonal = wins * (counts * passes + jnp.maximum(reaching - wins * squares, 0))
    return wins * reaching - counts * passes, diagonal, hessian_times


def _carried(factors: Array, terms: Array, *, reverse: bool = False) -> Array:
    """The value that `total = total * factor + term` brings to each place.

    It is linear in `terms`, so its derivative is one more scan with nothing saved.
    """
    start = jnp.zeros_like(terms[0])
    return lax.scan(lambda total, x: (total * x[0] + x[1], total), start, (factors, terms), reverse=reverse)[1]


def _next(values: Array) -> Array:
    return jnp.concatenate([values[1:], values[-1:]])


def _huge(scores: Array) -> float:
    return float(jnp.finfo(scores.dtype).max) / 4


@jax.custom_jvp
def _log_share(score: Array, others: Array) -> Array:
    """`log(exp(score) / (exp(score) + others))`, for a score of at most 0 and a total of at least 1."""
    return score - jnp.log1p(jnp.exp(score) - 1 + others)


@_log_share.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """As `1 - share`, the gradient of a near-certain win would be rounded away."""
    score, others = primals
    return _log_share(score, others), (others * tangents[0] - tangents[1]) * (1 / (jnp.exp(score) + others))


def on_needed_path(function: Callable[[str | None], Any], ties: str, lineup: Lineup) -> Any:
    """`function(ties)` if any list of the batch has an inner tie, or else the cheaper `function(None)`."""
    return lax.cond(anywhere(lineup.has_inner_ties()), lambda: function(ties), lambda: function(None))


def _sum_terms(ties: str | None, lineup: Lineup, scores: Array, weights: Array | None) -> Array:
    terms = place_terms(Stages.of(scores), lineup, ties)
    if weights is not None:
        if ties is not None:  # The order within a group is arbitrary, so its members share their weights.
            groups = Groups.of(lineup)
            weights = groups.sum(weights) / groups.size
        terms = weights * jnp.where((weights == 0) & jnp.isinf(terms), 0, terms)
    return terms.sum(0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _total(ties: str, keys: Array, scores: Array, weights: Array | None) -> Array:
    lineup = Lineup.of(keys)
    placed = jax.tree.map(lineup.arrange, (scores, weights))
    return on_needed_path(lambda rule: _sum_terms(rule, lineup, *placed), ties, lineup)


@_total.defjvp
def _(ties: str, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Differentiate inside the branch: from outside, JAX fills the other branch's residuals with zeros."""
    keys, *inputs = primals
    place = places(keys)
    lineup = Lineup.of(keys, place)
    placed = jax.tree.map(lineup.arrange, inputs)

    def value_and_gradients(rule: str | None) -> tuple[Array, tuple]:
        value, pull_back = jax.vjp(functools.partial(_sum_terms, rule, lineup), *placed)
        # A NaN value must show in the gradient too.
        return value, pull_back(jnp.where(jnp.isnan(value), value, 1))

    value, gradients = on_needed_path(value_and_gradients, ties, lineup)
    source = place * len(keys) + jnp.arange(len(keys), dtype=jnp.int32)[:, None]
    pairs = zip(jax.tree.leaves(gradients), jax.tree.leaves(tangents[1:]), strict=True)
    change = sum(take(gradient, source) * tangent for gradient, tangent in pairs)
    return value, jnp.where(is_observed(keys), change, 0).sum(1)
