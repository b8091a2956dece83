"""Plackett-Luce probabilities and draws."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxrank._core import inputs, luce
from jaxrank._core.checks import bad_ranks, mark, must, report, spoil, valid_ranks
from jaxrank._core.counting import places, sort_keys, valid_ids
from jaxrank._core.inputs import ArrayLike
from jaxrank._core.noise import draw
from jaxrank.data._ids import bad_ids


class Params(NamedTuple):
    scores: Float[Array, "*batch m"]


def log_prob(
    ranks: ArrayLike,
    scores: ArrayLike,
    *,
    where: ArrayLike | None = None,
    ties: str = "exact",
    items: ArrayLike | None = None,
) -> Float[Array, "*batch"]:
    """The log-probability of a ranking; for an incomplete one, of all its completions together.

    Args:
        ranks: Lower is better, and equal values are ties. A top-k list has its other items tied last.
        scores: Higher is better. A NaN score of an observed item makes the result NaN.
        where: False for items that were not offered.
        ties: `"exact"` sums over the orders of each tie group. `"efron"` and `"breslow"` are the faster
            approximations of survival analysis. A tie for last place is exact under all three.
        items: The ids that the columns of `ranks` stand for, when `scores` covers a larger catalog.

    Example:
        >>> round(float(log_prob([1, 2, 0], [2.0, 1.0, 0.0])), 4)
        -2.7209
    """
    inputs.check_option(ties, "ties", luce.TIES)
    keys, mask = inputs.as_keys(ranks, "ranks"), inputs.as_mask(where)
    ids = None if items is None else inputs.as_indices(items, "items")
    inputs.common_shape(mask, ranks=keys, items=ids, scores=inputs.as_rows(scores, "scores") if ids is None else None)
    values = inputs.as_scores(scores, mask if ids is None else None)
    result = _log_prob(ties, keys, values, mask, ids)
    return report(result, bad_ranks(ranks, where), bad_ids(items, "items", where, values.shape[-1]))


def sample(key: PRNGKeyArray, scores: ArrayLike, *, shape: tuple[int, ...] = ()) -> Int32[Array, "*shape m"]:
    """Draw rank vectors of shape `[*shape, *batch, m]`, by sorting the scores plus Gumbel noise.

    Example:
        >>> sample(jax.random.key(0), [0.0, 90.0, -90.0], shape=(2,)).tolist()
        [[1, 0, 2], [1, 0, 2]]
    """
    result = _sample(inputs.as_shape(shape), key, inputs.as_scores(scores))
    return report(result, must(scores, "scores", lambda x: x < float("inf"), "finite or -inf"))


@functools.partial(jax.jit, static_argnums=0)
def _log_prob(ties: str, ranks: Array, scores: Array, where: Array | None, items: Array | None) -> tuple[Array, Array]:
    scores = scores.astype(inputs.float_dtype(scores))
    ok = valid_ranks(ranks, where)
    if items is not None:
        items = inputs.to_int32(items)
        ok &= valid_ids(items, where, scores.shape[-1])
        inputs.broadcast_shape(scores=scores.shape[:-1], items=items.shape[:-1])
        scores = jnp.vectorize(functools.partial(jnp.take, mode="clip"), signature="(m),(k)->(k)")(scores, items)
    value = luce.log_likelihood(scores, sort_keys(ranks, where), ties)
    return mark(value, jnp.broadcast_to(ok, value.shape))


@functools.partial(jax.jit, static_argnums=0)
def _sample(shape: tuple[int, ...], key: Array, scores: Array) -> tuple[Array, Array]:
    scores = scores.astype(inputs.float_dtype(scores))
    ok = jnp.all(scores < jnp.inf, axis=-1)
    utilities = _close_gaps(scores) + draw(jax.random.gumbel, key, shape + scores.shape, scores.dtype)
    ranks = places(sort_keys(utilities, descending=True))
    return spoil(ranks, jnp.broadcast_to(ok, ranks.shape[:-1])), ok.all()


def _close_gaps(scores: Array) -> Array:
    """Shrink every gap between neighboring scores that no noise can bridge, so that noise is not rounded away."""
    limit = -3 * jnp.log(jnp.finfo(scores.dtype).eps)
    place = places(sort_keys(scores, descending=True))
    ordered = jnp.put_along_axis(scores, place, scores, axis=-1, inplace=False)
    above = jnp.concatenate([ordered[..., :1], ordered[..., :-1]], axis=-1)
    gaps = jnp.where(above == ordered, 0, jnp.minimum(above - ordered, limit))
    return -jnp.take_along_axis(gaps.cumsum(-1), place, axis=-1)
