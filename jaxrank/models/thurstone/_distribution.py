"""Thurstonian probabilities and draws, under independent noise."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxrank._core import inputs, luce
from jaxrank._core.checks import Cause, bad_ranks, mark, must, report, spoil, valid_ranks
from jaxrank._core.counting import places, sort_keys
from jaxrank._core.inputs import ArrayLike, Data
from jaxrank._core.noise import draw
from jaxrank.models.plackett_luce._distribution import _close_gaps
from jaxrank.models.thurstone._groups import Groups, without_repeats
from jaxrank.models.thurstone._integral import LIMITS, Bounds, log_integral
from jaxrank.models.thurstone._noise import NOISES

# Too few to repay compiling the search for repeats.
_FEW_ROWS = 256


class Params(NamedTuple):
    scores: Float[Array, "*batch m"]
    scale: Float[Array, "*batch #m"]
    """One number, or one per item."""


def log_prob(
    ranks: ArrayLike,
    scores: ArrayLike,
    scale: ArrayLike = 1.0,
    *,
    where: ArrayLike | None = None,
    noise: str = "normal",
) -> Float[Array, "*batch"]:
    """The log-probability of a ranking; for an incomplete one, of all its completions together.

    It is a numerical integral, accurate to 1e-4 or to the rounding of the result, also for very unlikely rankings.

    Args:
        ranks: Lower is better, and equal values are ties. Up to 200 items may stand ahead of the last tie
            group, which can have any size. Other ties can hold 8 items, or 4 in rows of more than 64.
        scores: Higher is better.
        scale: Multiplies the noise. It is a number, or has a last axis of length m or 1 that broadcasts with
            `scores`. For a number per set of scores, pass `scale[..., None]`.
        where: False for items that were not offered.
        noise: The standard `"normal"`, `"gumbel"` or `"logistic"`. Gumbel noise with one scale is the
            Plackett-Luce model, and has no size limits.

    Example:
        >>> round(float(log_prob([0, 1], [1.0, 0.0])), 3)  # log Φ(1 / √2)
        -0.274
    """
    inputs.check_option(noise, "noise", NOISES)
    keys, mask = inputs.as_keys(ranks, "ranks"), inputs.as_mask(where)
    shape = inputs.common_shape(mask, ranks=keys, scores=inputs.as_rows(scores, "scores"))
    spread = _as_scale(scale, inputs.as_rows(scores, "scores").shape)
    inputs.broadcast_shape(ranks_and_scores=shape, scale=spread.shape)
    bounds = None if noise == "gumbel" and spread.shape[-1] == 1 else Bounds.of(keys, mask)
    result = _log_prob(noise, bounds, keys, inputs.as_scores(scores, mask), spread, mask)
    causes = bad_scores(scores, where), _bad_scale(scale, where if spread.shape[-1] > 1 else None)
    return report(result, bad_ranks(ranks, where), *causes, lambda: LIMITS)


def sample(
    key: PRNGKeyArray, scores: ArrayLike, scale: ArrayLike = 1.0, *, shape: tuple[int, ...] = (), noise: str = "normal"
) -> Int32[Array, "*shape m"]:
    """Draw rank vectors of shape `[*shape, *batch, m]`, by sorting `scores + scale * noise`.

    Example:
        >>> sample(jax.random.key(0), [0.0, 90.0, -90.0], shape=(2,)).tolist()
        [[1, 0, 2], [1, 0, 2]]
    """
    inputs.check_option(noise, "noise", NOISES)
    values = inputs.as_scores(scores)
    spread = _as_scale(scale, values.shape)
    inputs.broadcast_shape(scores=values.shape, scale=spread.shape)
    return report(_sample(noise, inputs.as_shape(shape), key, values, spread), bad_scores(scores), _bad_scale(scale))


def bad_scores(scores: ArrayLike, where: ArrayLike | None = None) -> Cause:
    return must(scores, "scores", np.isfinite, "finite", where)


def sort_utilities(scores: Array, noise: Array, spread: Array) -> Array:
    """The ranks of `scores + noise`, where `spread` is the noise's largest scale."""
    # A power of two, so that dividing by it does not round the scores.
    unit = jnp.ldexp(jnp.ones_like(spread), jnp.frexp(spread)[1])[..., None]
    return places(sort_keys(_close_gaps(scores / unit) + noise / unit, descending=True))


def _as_scale(scale: ArrayLike, shape: tuple[int, ...]) -> Data:
    """With a last axis over the items, or of length 1."""
    array = inputs.as_array(scale, "scale")
    if array.ndim == 0:
        return array[..., None]
    if array.shape[-1] not in (1, shape[-1]):
        raise ValueError(
            f"scale must be a number or have one for each of {shape[-1]} items, but has shape {array.shape}. "
            "For a number per set of scores, pass scale[..., None]."
        )
    return array


def _is_positive(scale: Any) -> Any:
    return (scale > 0) & (scale < math.inf)


def _bad_scale(scale: ArrayLike, where: ArrayLike | None = None) -> Cause:
    def holds(x: np.ndarray) -> np.ndarray:
        limits = np.finfo(inputs.float_dtype())
        return (x >= limits.tiny) & (x <= limits.max)

    return must(scale, "scale", holds, "positive and finite", where)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _log_prob(
    noise: str, bounds: Bounds | None, ranks: Array, scores: Array, scale: Array, where: Array | None
) -> tuple[Array, Array]:
    dtype, shared = inputs.float_dtype(scores, scale), all(x.size == x.shape[-1] for x in (scores, scale))
    scores, scale = scores.astype(dtype), scale.astype(dtype)
    if where is not None:
        scores, scale = jnp.where(where, scores, 0), jnp.where(where, scale, 1) if scale.shape[-1] > 1 else scale
    ok = valid_ranks(ranks, where) & jnp.all(jnp.isfinite(scores) & _is_positive(scale), -1)
    if bounds is None:
        # The offset goes first, or dividing would round the differences.
        size = jnp.abs(scores) if where is None else jnp.where(where, jnp.abs(scores), jnp.inf)
        offset = jax.lax.stop_gradient(jnp.take_along_axis(scores, size.argmin(-1, keepdims=True), -1))
        return mark(luce.log_likelihood((scores - offset) / scale, sort_keys(ranks, where), "exact"), ok)
    groups = Groups(*(jnp.broadcast_to(x, (*ok.shape, x.shape[-1])) for x in Groups.of(ranks, where)))
    ok &= bounds.admit(groups)
    of_rows = functools.partial(log_integral, noise, bounds, scores, scale)
    return mark(without_repeats(of_rows, groups, ok) if shared and ok.size > _FEW_ROWS else of_rows(groups, ok), ok)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sample(noise: str, shape: tuple[int, ...], key: Array, scores: Array, scale: Array) -> tuple[Array, Array]:
    dtype = inputs.float_dtype(scores, scale)
    scores, scale = jnp.broadcast_arrays(*jax.lax.stop_gradient((scores.astype(dtype), scale.astype(dtype))))
    ok = jnp.all(jnp.isfinite(scores) & _is_positive(scale), -1)
    ranks = sort_utilities(scores, scale * draw(NOISES[noise].draw, key, shape + scores.shape, dtype), scale.max(-1))
    return spoil(ranks, jnp.broadcast_to(ok, ranks.shape[:-1])), ok.all()
