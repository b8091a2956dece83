"""Bands for the effects, and a test of whether they vary, from refits under random row weights (Rubin, 1981)."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrank._core import inputs
from jaxrank._core.batching import anywhere, in_chunks
from jaxrank._core.checks import bad_amounts, report, spoil, valid_amounts
from jaxrank._core.inputs import ArrayLike
from jaxrank.inference._intervals import Interval, check_level
from jaxrank.ordinal._curves import Curves
from jaxrank.ordinal._links import LINKS
from jaxrank.ordinal._model import N3POM, as_strength, assemble
from jaxrank.ordinal._response import quantiles
from jaxrank.ordinal._sample import Axes
from jaxrank.ordinal.n3pom._result import N3POMFit
from jaxrank.ordinal.n3pom._smooth import Problem

_LOOSE = 1.0
_LEVELS = tuple((k + 0.5) / 20 for k in range(20))


class VariationTest(NamedTuple):
    statistic: Float[Array, " d"]
    """The standard deviation of each effect over the responses, in the units of `effects`."""

    pvalue: Float[Array, " d"]


def bootstrap(key: PRNGKeyArray, fit: N3POMFit, num_samples: int = 200, *, penalty: ArrayLike | None = None) -> N3POM:
    """A stack of refits, for `bands` and `variation_test`. Any method of the stack gives draws of its result.

    Args:
        key: Seeds the weights. A row of weight `w` gets the sum of `w` exponential ones.
        fit: From the default method of `n3pom.fit`.
        num_samples: How many refits.
        penalty: Of the refits. By default the fit's, but at most 1, so that an effect that the fit holds constant
            is free to vary.
    """
    if fit.method != "auto":
        raise ValueError('bootstrap needs a fit by method="auto": the paper\'s descent is too noisy to refit.')
    if fit.status.ndim:
        raise ValueError("bootstrap takes one fit; use jax.vmap for a stack of them.")
    amount = jnp.minimum(fit.penalty, _LOOSE) if penalty is None else as_strength(penalty, "penalty", len(fit.penalty))
    result = _bootstrap(inputs.as_size(num_samples, "num_samples"), key, fit, amount)
    return report(result, bad_amounts(penalty, "penalty"), lambda: "the fit has not converged; see its status.")


def bands(fit: N3POMFit, draws: N3POM, y: ArrayLike, level: float = 0.95, *, simultaneous: bool = False) -> Interval:
    """Lower and upper bounds on `fit.params.effects(y)`, of the same shape.

    The bounds reach beyond both the estimate and the mean of the draws, which has less smoothing bias.

    Args:
        fit: The fit that was bootstrapped.
        draws: From `bootstrap`.
        y: Responses. The bands are trustworthy only where there are data.
        level: The chance that a bound holds the truth.
        simultaneous: Whether that chance is for a covariate's whole curve, at all of `y` together.
    """
    check_level(level)
    _check_draws(fit, draws)
    return _bands(simultaneous, fit.params.effects(y), draws.effects(y), level)


def variation_test(fit: N3POMFit, draws: N3POM) -> VariationTest:
    """For each covariate, test that its effect is the same at every response, as under proportional odds.

    The p-value is at least `1 / (num_samples + 1)`.
    """
    _check_draws(fit, draws)
    return _variation_test(fit, draws)


def _check_draws(fit: N3POMFit, draws: N3POM) -> None:
    shape = draws.curves.v2.shape
    if len(shape) != 2 or shape[0] < 2 or shape[1:] != fit.penalty.shape:
        raise ValueError("draws must be n3pom.bootstrap's result for this one fit, with at least 2 samples.")


@functools.partial(jax.jit, static_argnums=0)
def _bootstrap(num_samples: int, key: Array, fit: N3POMFit, penalty: Array) -> tuple[N3POM, Array]:
    model, rows = fit.params, fit.rows
    problem = Problem.of(LINKS[model.link], model.frame, rows, Axes.of(rows), model.curves.w2.shape[1], fit.max_steps)
    penalty, weights = jnp.broadcast_to(penalty, fit.penalty.shape).astype(fit.penalty.dtype), rows.weights

    def factors(key: Array) -> Array:
        def of_counts() -> Array:
            counts = jnp.where(weights > 0, weights, 1)
            return jnp.where(weights == 1, plain, jax.random.gamma(key, counts, dtype=counts.dtype) / counts)

        plain = jax.random.exponential(key, weights.shape, weights.dtype)
        return lax.cond(anywhere((weights != 1) & (weights > 0)), of_counts, lambda: plain)

    def refit(keys: Array) -> Curves:
        return jax.vmap(Curves.unshared)(problem.solve(jax.vmap(factors)(keys), penalty))

    curves = in_chunks(refit, 2**20, least=min(50, max(1, 2**24 // len(weights))))(jax.random.split(key, num_samples))
    ok = fit.converged & valid_amounts(penalty).all()
    frames = jax.tree.map(lambda x: lax.broadcast(x, [num_samples]), model.frame)
    return assemble(jax.tree.map(lambda x: spoil(x, ok), curves), frames, model.link), ok


@functools.partial(jax.jit, static_argnums=0)
def _bands(simultaneous: bool, estimate: Array, draws: Array, level: Array) -> Interval:
    center, deviation = draws.mean(0), draws.std(0, ddof=1)
    reach = -ndtri((1 - level) / 2)
    if simultaneous:
        scores = jnp.abs(draws - center) / jnp.where(deviation > 0, deviation, 1)
        worst = scores.max(range(1, draws.ndim - 1), initial=0)
        reach = jnp.maximum(reach, jnp.quantile(worst, level, axis=0, method="higher"))
    return Interval(
        jnp.minimum(estimate, center) - reach * deviation, jnp.maximum(estimate, center) + reach * deviation
    )


@jax.jit
def _variation_test(fit: N3POMFit, draws: N3POM) -> VariationTest:
    u = quantiles(fit.rows.u, fit.rows.weights, _LEVELS)
    effects = jax.vmap(lambda curves: curves.b(u))(draws.curves) / fit.params.frame.x.scale
    center = effects.mean(0)
    statistic, null = center.std(0), (effects - center).std(1)
    pvalue = (1 + jnp.sum(null >= statistic, axis=0)).astype(statistic.dtype) / (1 + len(null))
    return VariationTest(statistic, spoil(pvalue, jnp.isfinite(statistic)))
