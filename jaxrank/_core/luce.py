"""The Plackett-Luce likelihood, which serves both the model and the ListMLE loss."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import anywhere
from jaxrank._core.checks import spoil
from jaxrank._core.indexing import take
from jaxrank._core.lineup import Groups, Lineup, line_up
from jaxrank._core.quadrature import log_all_ahead

TIES = ("exact", "efron", "breslow")


def log_likelihood(
    scores: Array, keys: Array, where: Array | None, ties: str, weights: Array | None = None
) -> Array:
    """The log-likelihood of each list, given its `sort_keys`. All arrays broadcast."""
    given = [x for x in (scores, keys, where, weights) if x is not None]
    *batch, size = jnp.broadcast_shapes(*(x.shape for x in given))
    if math.prod(batch) == 0:
        return jnp.zeros(batch, scores.dtype)

    def as_lists(x: Array) -> Array:
        return jnp.broadcast_to(x, (*batch, size)).reshape(-1, size)

    lineup = line_up(as_lists(keys), None if where is None else as_lists(where))

    def sort(values: Array) -> Array:
        values = take(as_lists(values), lineup.cell)
        return values if where is None else jnp.where(lineup.observed, values, 0)

    total = _total(ties, lineup, sort(scores), None if weights is None else sort(weights)).reshape(batch)
    # A NaN score counts even where no term reads it, as in a list of one item.
    unknown = jnp.isnan(scores) if where is None else jnp.isnan(scores) & where
    return spoil(total, jnp.broadcast_to(~unknown.any(-1), batch))


def place_terms(scores: Array, lineup: Lineup, ties: str | None) -> Array:
    """Each place's part of the log-likelihood. `ties=None` promises that only last places are tied."""
    # Infinite scores take their limits without a NaN on the way.
    huge = jnp.finfo(scores.dtype).max / 4
    scores = jnp.where(jnp.abs(scores) > huge, jnp.sign(lax.stop_gradient(scores)) * huge, scores)
    top, total = _suffix_sums(scores)
    top_behind, total_behind = (jnp.concatenate([x[1:], x[-1:]]) for x in (top, total))
    if ties is not None:
        groups = Groups.of(lineup)
        top_behind, total_behind = take(top_behind, groups.last), take(total_behind, groups.last)
    # As a logistic function of this lead, a near-certain win keeps a gradient that 1 - p would round away.
    lead = (scores - top_behind) - jnp.log(total_behind)
    terms = jax.nn.log_sigmoid(lead)
    if ties == "exact":
        terms = jnp.where(groups.size == 1, terms, log_all_ahead(lead, groups, lineup.ahead) / groups.size)
    elif ties is not None:
        peak, pool = take(top, groups.first), take(total, groups.first)
        if ties == "efron":
            share = (groups.remaining / groups.size).astype(scores.dtype)
            pool = share * pool + (1 - share) * total_behind * jnp.exp(top_behind - peak)
        terms = jnp.where(groups.size == 1, terms, (scores - peak) - jnp.log(pool))
    return jnp.where(lineup.ahead, terms - jnp.where(terms < -huge / 2, jnp.inf, 0), 0)


def _suffix_sums(scores: Array) -> tuple[Array, Array]:
    """The sum of `exp(scores)` from each place on, as `total * exp(top)`, for scores of any spread."""
    fixed = lax.stop_gradient(scores)
    _, top = lax.scan(lambda top, x: (jnp.maximum(top, x),) * 2, fixed[-1], fixed, reverse=True)
    decay = jnp.exp(jnp.concatenate([top[1:], top[-1:]]) - top)
    # This recurrence is linear in the weights, so its derivative is one more scan with nothing saved.
    weights = jnp.exp(scores - top)
    _, total = lax.scan(
        lambda total, x: (total * x[0] + x[1],) * 2, jnp.zeros_like(fixed[0]), (decay, weights), reverse=True
    )
    return top, total


def _sum_terms(ties: str | None, lineup: Lineup, scores: Array, weights: Array | None) -> Array:
    terms = place_terms(scores, lineup, ties)
    if weights is not None:
        if ties is not None:  # The order within a group is arbitrary, so its members share their weights.
            groups = Groups.of(lineup)
            weights = groups.sum(weights) / groups.size
        terms = weights * jnp.where((weights == 0) & jnp.isinf(terms), 0, terms)
    return terms.sum(0)


def on_needed_path(function: Callable[[str | None], Any], ties: str, lineup: Lineup) -> Any:
    """`function(ties)` if any list of the batch has an inner tie, or else the cheaper `function(None)`."""
    return lax.cond(anywhere(lineup.has_inner_ties()), lambda: function(ties), lambda: function(None))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _total(ties: str, lineup: Lineup, scores: Array, weights: Array | None) -> Array:
    return on_needed_path(lambda rule: _sum_terms(rule, lineup, scores, weights), ties, lineup)


@_total.defjvp
def _(ties: str, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Differentiate inside the branch: from outside, JAX fills the other branch's residuals with zeros."""
    lineup, *inputs = primals

    def value_and_gradient(rule: str | None) -> tuple[Array, tuple]:
        value, pull_back = jax.vjp(functools.partial(_sum_terms, rule, lineup), *inputs)
        return value, pull_back(jnp.ones_like(value))

    value, gradients = on_needed_path(value_and_gradient, ties, lineup)
    pairs = zip(jax.tree.leaves(gradients), jax.tree.leaves(tangents[1:]), strict=True)
    return value, jnp.sum(sum(gradient * tangent for gradient, tangent in pairs), axis=0)
