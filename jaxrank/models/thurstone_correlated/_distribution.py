"""Probabilities and draws under correlated normal utilities."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxrank._core import inputs
from jaxrank._core.checks import bad_ranks, mark, report, spoil, valid_ranks
from jaxrank._core.inputs import ArrayLike
from jaxrank._core.noise import draw
from jaxrank.models.thurstone._distribution import bad_scores, sort_utilities
from jaxrank.models.thurstone._groups import Groups, without_repeats
from jaxrank.models.thurstone_correlated._covariance import as_covariance, bad_covariance, checked
from jaxrank.models.thurstone_correlated._likelihood import LIMIT, log_likelihood, most_orders, num_orders
from jaxrank.models.thurstone_correlated._orthant import sobol_points

NUM_POINTS = 4096
MAX_ITEMS = 50
_NUM_SCRAMBLES = 16


class Params(NamedTuple):
    scores: Float[Array, "*batch m"]
    covariance: Float[Array, "*batch m m"]


def log_prob(
    ranks: ArrayLike,
    scores: ArrayLike,
    covariance: ArrayLike,
    *,
    where: ArrayLike | None = None,
    num_points: int = NUM_POINTS,
) -> Float[Array, "*batch"]:
    """The log-probability of a ranking; for an incomplete one, of all its completions together.

    It is a quasi-Monte Carlo estimate on fixed points, so it is deterministic and differentiable.
    By default its error is about 2e-5 for 4 items, 1e-3 for 10 and 1e-2 for 50 at correlations of 0.9, and
    smaller at weaker ones. `log_prob_error` measures it for each row.

    Args:
        ranks: Lower is better, and equal values are ties, of up to 50 items. The last tie group can have any
            size. The others can have 720 orders between them.
        scores: The mean utilities. Higher is better.
        covariance: Of the utilities: symmetric and positive semidefinite, and such that every contrast varies.
        where: False for items that were not offered.
        num_points: A power of 2. More points give a smaller error.

    Example:
        >>> round(float(log_prob([0, 1], [1.0, 0.0], [[1.0, 0.5], [0.5, 1.0]])), 3)  # log Φ(1)
        -0.173
    """
    return _estimate(False, ranks, scores, covariance, where, num_points)


def log_prob_error(
    ranks: ArrayLike,
    scores: ArrayLike,
    covariance: ArrayLike,
    *,
    where: ArrayLike | None = None,
    num_points: int = NUM_POINTS,
) -> Float[Array, "*batch"]:
    """The standard error of `log_prob` with the same arguments: its spread over 16 scramblings of the points.

    Example:
        >>> float(log_prob_error([0, 1, 2], [1.0, 0.0, 2.0], jnp.eye(3))) < 1e-3
        True
    """
    return _estimate(True, ranks, scores, covariance, where, num_points)


def sample(
    key: PRNGKeyArray, scores: ArrayLike, covariance: ArrayLike, *, shape: tuple[int, ...] = ()
) -> Int32[Array, "*shape m"]:
    """Draw rank vectors of shape `[*shape, *batch, m]` exactly, by sorting normal utilities.

    Example:
        >>> sample(jax.random.key(0), [0.0, 90.0, -90.0], jnp.eye(3), shape=(2,)).tolist()
        [[1, 0, 2], [1, 0, 2]]
    """
    values = inputs.as_scores(scores)
    matrix = as_covariance(covariance, values.shape)
    result = _sample(inputs.as_shape(shape), key, values, matrix)
    return report(result, bad_scores(scores), bad_covariance(matrix, None))


def as_num_points(num_points: int) -> int:
    count = inputs.as_size(num_points, "num_points")
    if count & (count - 1) or count > 2**20:
        raise ValueError(f"num_points must be a power of 2 up to 2^20, but is {count}.")
    return count


def _estimate(
    error: bool, ranks: ArrayLike, scores: ArrayLike, covariance: ArrayLike, where: ArrayLike | None, num_points: int
) -> Array:
    keys, mask = inputs.as_keys(ranks, "ranks"), inputs.as_mask(where)
    shape = inputs.common_shape(mask, ranks=keys, scores=inputs.as_rows(scores, "scores"))
    matrix = as_covariance(covariance, shape)
    if shape[-1] > MAX_ITEMS:
        raise ValueError(f"thurstone_correlated takes up to {MAX_ITEMS} items, not {shape[-1]}. Use thurstone.")
    options = error, as_num_points(num_points), most_orders(keys, mask)
    result = _log_prob(*options, keys, inputs.as_scores(scores, mask), matrix, mask)
    causes = bad_ranks(ranks, where), bad_scores(scores, where), bad_covariance(matrix, mask)
    return report(result, *causes, lambda: LIMIT)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _log_prob(
    error: bool, num_points: int, bound: int, ranks: Array, scores: Array, covariance: Array, where: Array | None
) -> tuple[Array, Array]:
    dtype, size = inputs.float_dtype(scores, covariance), scores.shape[-1]
    shared = scores.size == size and covariance.size == size**2
    scores = (scores if where is None else jnp.where(where, scores, 0)).astype(dtype)
    covariance, passed = checked(covariance.astype(dtype), where)
    params = lax.stop_gradient((scores, covariance)) if error else (scores, covariance)
    ok = valid_ranks(ranks, where) & jnp.isfinite(scores).all(-1) & passed.all(-1)
    groups = Groups(*(jnp.broadcast_to(x, (*ok.shape, size)) for x in Groups.of(ranks, where)))
    ok &= num_orders(groups) <= bound
    points = np.stack([sobol_points(size - 1, num_points, seed) for seed in range(_NUM_SCRAMBLES if error else 1)])

    def estimate(points: np.ndarray, scramble: Array | None) -> Array:
        of_rows = functools.partial(log_likelihood, bound, points, *params, scramble=scramble)
        return without_repeats(of_rows, groups, ok) if shared else of_rows(groups, ok)

    if error:
        return mark(lax.map(functools.partial(estimate, points), jnp.arange(len(points))).std(0, ddof=1), ok)
    value = estimate(points[0], None)
    return mark(value - lax.stop_gradient(jnp.maximum(value, 0)), ok)


@functools.partial(jax.jit, static_argnums=0)
def _sample(shape: tuple[int, ...], key: Array, scores: Array, covariance: Array) -> tuple[Array, Array]:
    dtype = inputs.float_dtype(scores, covariance)
    scores, covariance = lax.stop_gradient((scores.astype(dtype), covariance.astype(dtype)))
    covariance, passed = checked(covariance, None)
    ok = jnp.isfinite(scores).all(-1) & passed[..., :-1].all(-1)
    # Factoring the correlations keeps a small variance from drowning in a large one.
    unit = jnp.sqrt(jnp.diagonal(covariance, axis1=-2, axis2=-1))
    divisor = jnp.where(unit > 0, unit, 1)
    values, vectors = jnp.linalg.eigh(covariance / divisor[..., None] / divisor[..., None, :])
    factor = unit[..., None] * vectors * jnp.sqrt(jnp.maximum(values, 0))[..., None, :]
    normal = draw(jax.random.normal, key, (*shape, *ok.shape, scores.shape[-1]), dtype)
    noise = jnp.einsum("...ij,...j->...i", factor, normal, precision="highest")
    ranks = sort_utilities(scores, noise, unit.max(-1))
    return spoil(ranks, jnp.broadcast_to(ok, ranks.shape[:-1])), ok.all()
