"""Confidence intervals for the differences between scores, and for the items' ranks."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxrank._core.checks import report, spoil
from jaxrank._core.inputs import ArrayLike, as_array, as_scores, float_dtype, is_traced
from jaxrank.inference._fit import Fit

MAX_ITEMS = 10_000


class Interval(NamedTuple):
    lower: Array
    upper: Array


def difference_intervals(fit_or_draws: Fit | ArrayLike, level: float = 0.95) -> Interval:
    """`[m, m]` bounds on `scores[i] - scores[j]`, each of which holds with probability `level`.

    Args:
        fit_or_draws: A fit with scores, which gives normal intervals. Or draws, which give percentiles: the result
            of `bootstrap`, without its failures, or an `[n, m]` array of scores.
        level: Between 0 and 1.
    """
    check_level(level)
    if isinstance(fit_or_draws, Fit) and not fit_or_draws.status.ndim:
        return report(_normal(*_estimate(fit_or_draws), level), lambda: _NO_ERRORS)
    return report(_percentiles(_draws(fit_or_draws, "scores"), level), lambda: _TOO_FEW)


def rank_intervals(fit_or_draws: Fit | ArrayLike, level: float = 0.95) -> Interval:
    """For each item, the best and worst rank that the data allow, 0 best, both included.

    An interval excludes a rank only for each item that is clearly better or worse, after Šidák's correction for
    `m - 1` comparisons. So it holds with probability at least `level` also when scores are nearly equal, where
    percentiles of resampled ranks do not (Mogstad, Romano, Shaikh and Wilhelm, 2024). Draws of a center have no
    scores, and give such percentiles.

    Args:
        fit_or_draws: As in `difference_intervals`, or the `bootstrap` of a model with a center.
        level: Between 0 and 1.

    Example:
        >>> lower, upper = rank_intervals([[9.0, 1.0, 0.0], [9.0, 0.0, 1.0], [9.0, 0.5, 0.0]])
        >>> lower.tolist(), upper.tolist()
        ([0, 1, 1], [0, 2, 2])
    """
    check_level(level)
    if isinstance(fit_or_draws, Fit) and not fit_or_draws.status.ndim:
        return report(_ranks(*_estimate(fit_or_draws), level), lambda: _NO_ERRORS)
    if isinstance(fit_or_draws, Fit) and hasattr(fit_or_draws.params, "center"):
        return report(_rank_percentiles(_draws(fit_or_draws, "center"), level), lambda: _TOO_FEW)
    return report(_ranks(*_moments(_draws(fit_or_draws, "scores")), level), lambda: _TOO_FEW)


_NO_ERRORS = "the fit has no finite scores and standard errors; see its status."
_TOO_FEW = "intervals need at least 2 draws with an estimate. Draw more, or fit with a penalty."


def check_level(level: float) -> None:
    if not is_traced(level) and not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, but is {level}.")


def _field(fit: Fit, name: str) -> Any:
    if not hasattr(fit.params, name):
        hint = " For the ranks in a center, pass bootstrap's draws to rank_intervals." * hasattr(fit.params, "center")
        raise ValueError(f"these intervals need a model with scores, but this one has none.{hint}")
    return getattr(fit.params, name)


def _estimate(fit: Fit) -> tuple[Array, Array]:
    scores = _field(fit, "scores")
    return scores, fit.covariance[: len(scores), : len(scores)]


def _draws(draws: Fit | ArrayLike, name: str) -> Array:
    """`[n, m]`, with NaN for failures."""
    if isinstance(draws, Fit):
        draws = spoil(1.0 * _field(draws, name), draws.converged)
    values = as_array(draws, "draws")
    if values.ndim != 2 or values.shape[1] > MAX_ITEMS:
        raise ValueError(f"draws must be [n, m] with at most {MAX_ITEMS} items, but have shape {values.shape}.")
    values = jnp.asarray(as_scores(values))
    return values.astype(float_dtype(values))


@jax.jit
def _moments(draws: Array) -> tuple[Array, Array]:
    kept = jnp.isfinite(draws).all(1, keepdims=True)
    draws -= draws.mean(1, keepdims=True)
    mean = jnp.mean(draws, axis=0, where=kept)
    deviations = jnp.where(kept, draws - mean, 0)
    return mean, jnp.matmul(deviations.T, deviations, precision="highest") / (kept.sum() - 1)


@jax.jit
def _normal(scores: Array, covariance: Array, level: Array) -> tuple[Interval, Array]:
    ok = _usable(scores, covariance, level)
    return Interval(*(spoil(bound, ok) for bound in _around(scores, covariance, 1 - level))), ok


def _usable(scores: Array, covariance: Array, level: Array) -> Array:
    return jnp.isfinite(covariance).all() & jnp.isfinite(scores).all() & _is_level(level)


def _is_level(level: Array) -> Array:
    return (level > 0) & (level < 1)


def _around(scores: Array, covariance: Array, risk: Array) -> Interval:
    variance = jnp.diag(covariance)
    reach = -ndtri(risk / 2) * jnp.sqrt(jnp.maximum(variance[:, None] + variance - 2 * covariance, 0))
    return Interval(scores[:, None] - scores - reach, scores[:, None] - scores + reach)


@jax.jit
def _ranks(scores: Array, covariance: Array, level: Array) -> tuple[Interval, Array]:
    size, ok = len(scores), _usable(scores, covariance, level)
    lower, upper = _around(scores, covariance, -jnp.expm1(jnp.log(level) / max(size - 1, 1)))
    best, worst = jnp.sum(upper < 0, axis=1, dtype=jnp.int32), size - 1 - jnp.sum(lower > 0, axis=1, dtype=jnp.int32)
    return Interval(spoil(best, ok), spoil(worst, ok)), ok


@jax.jit
def _percentiles(draws: Array, level: Array) -> tuple[Interval, Array]:
    kept = jnp.isfinite(draws).all(1)
    draws, ends = spoil(draws, kept), jnp.stack([1 - level, 1 + level]) / 2
    bounds = lax.map(lambda own: jnp.nanquantile(own[:, None] - draws, ends, axis=0), draws.T)
    return Interval(*spoil(bounds.swapaxes(0, 1), ok := (kept.sum() > 1) & _is_level(level))), ok


@jax.jit
def _rank_percentiles(draws: Array, level: Array) -> tuple[Interval, Array]:
    ok = (jnp.isfinite(draws).all(1).sum() > 1) & _is_level(level)
    ends = {"lower": (1 - level) / 2, "higher": (1 + level) / 2}
    bounds = (jnp.nanquantile(draws, end, axis=0, method=method) for method, end in ends.items())
    return Interval(*(spoil(bound.astype(jnp.int32), ok) for bound in bounds)), ok
