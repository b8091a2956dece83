"""The bootstrap (Efron, 1979), as a fit under resampled row weights."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxrank._core import inputs
from jaxrank._core.batching import anywhere, in_chunks
from jaxrank._core.checks import report
from jaxrank._core.indexing import add_at
from jaxrank.data._rankings import as_rankings
from jaxrank.inference._fit import Fit


def bootstrap[T](key: PRNGKeyArray, fit_fn: Callable[[Any], T], data: Any, num_samples: int) -> T:
    """Refit on resamples of whole rows, a few at a time, and stack the results on a leading axis.

    A row of weight `w` stands for `w` rows, each of which is resampled on its own. A resample without an estimate
    has NaN `params`, and `num_failed` counts them. The draws keep no rows, and so have no standard errors of their
    own. Report the fit to the whole data as the estimate.

    Args:
        key: A random key.
        fit_fn: A model's `fit`, or any jittable function of a sample that honors its weights.
        data: A `Rankings`, a `Comparisons`, or a bare `[n, m]` array of ranks.
        num_samples: How many resamples.

    Example:
        >>> from jaxrank import Rankings, aggregate
        >>> ballots = Rankings([[0, 1], [1, 0]], weights=[90, 10])
        >>> bootstrap(jax.random.key(0), aggregate.borda, ballots, 3).ranks.tolist()
        [[0, 1], [0, 1], [0, 1]]
    """
    data = data if isinstance(data, eqx.Module) else as_rankings(data)
    if data.weights.ndim != 1:
        raise ValueError("bootstrap takes one data set; use jax.vmap for a stack of them.")
    count = inputs.as_size(num_samples, "num_samples")
    report((None, data.is_usable()), data.why_unusable)
    too_light = "the weights must add up to 2 or more, since they count the rows that are drawn."
    report((None, data.weights.sum() >= 1.5), lambda: too_light)
    return _bootstrap(fit_fn, count, key, data)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _bootstrap[T](fit_fn: Callable[[Any], T], num_samples: int, key: Array, data: Any) -> T:
    def refit(weights: Array) -> T:
        result = fit_fn(eqx.tree_at(lambda data: data.weights, data, weights))
        return jax.tree.map(_without_rows, result, is_leaf=lambda x: isinstance(x, Fit))

    if not _reads(refit, data.weights):
        raise ValueError(
            "fit_fn ignores the sample's weights, which are all that a resample changes, so every draw would be the "
            "same. Pass on the whole sample that it gets, not only its ranks or outcomes."
        )
    cells, keys = sum(leaf.size for leaf in jax.tree.leaves(data)), jax.random.split(key, num_samples)
    return in_chunks(jax.vmap(lambda key: refit(_resample(key, data.weights))), cells)(keys)


def _reads(function: Callable[[Array], Any], value: Array) -> bool:
    program = jax.make_jaxpr(function)(value).jaxpr
    used = [*program.outvars, *(var for equation in program.eqns for var in equation.invars)]
    return any(var is program.invars[-1] for var in used)


def _without_rows(result: Any) -> Any:
    if not isinstance(result, Fit) or not hasattr(result, "data"):
        return result
    return eqx.tree_at(lambda fit: fit.data, result, replace_fn=lambda data: jax.tree.map(lambda x: x[:0], data))


def _resample(key: Array, weights: Array) -> Array:
    """Multinomial counts with the same total as the weights."""
    weights = lax.stop_gradient(weights)

    def by_index() -> Array:
        return add_at(jax.random.randint(key, weights.shape, 0, len(weights)), weights, len(weights))

    def by_halving() -> Array:
        total = weights.sum()
        num_draws = jnp.where(total >= 1.5, jnp.round(total), jnp.nan)
        counts = _split(key, num_draws, weights) * (total / num_draws)
        return jnp.where(jnp.all(weights == 1), by_index(), counts)  # The same whatever shares a `vmap` with it.

    return lax.cond(anywhere(weights != 1), by_halving, by_index)


def _split(key: Array, num_draws: Array, weights: Array) -> Array:
    """Share the draws between two halves of the rows, then between their halves, and so on.

    `jax.random.multinomial` takes a step for every row, and this a step for every doubling.
    """
    depth = max(1, (len(weights) - 1).bit_length())
    half = 2 ** (depth - 1)

    def merge(sums: Array, _: None) -> tuple[Array, Array]:
        left, right = sums.reshape(half, 2).T
        return jnp.pad(left + right, (0, half)), jnp.stack([left, right])

    def share(counts: Array, level: tuple[Array, Array]) -> tuple[Array, None]:
        (left, right), key = level
        counts = counts[:half]
        lighter = _binomial(key, counts, jnp.minimum(left, right) / jnp.where(left + right > 0, left + right, 1))
        first = jnp.where(left <= right, lighter, counts - lighter)
        return jnp.stack([first, counts - first], axis=1).ravel(), None

    _, levels = lax.scan(merge, jnp.pad(weights, (0, 2 * half - len(weights))), length=depth)
    start = jnp.zeros(2 * half, weights.dtype).at[0].set(num_draws)
    return lax.scan(share, start, (levels, jax.random.split(key, depth)), reverse=True)[0][: len(weights)]


def _binomial(key: Array, counts: Array, chance: Array) -> Array:
    """JAX's sampler loses its digits on large counts, where a normal draw is as good."""
    mean = counts * chance
    large, keys = mean > 1000, jax.random.split(key)
    normal = jnp.round(mean + jnp.sqrt(mean * (1 - chance)) * jax.random.normal(keys[0], mean.shape, mean.dtype))
    return jnp.where(large, normal, jax.random.binomial(keys[1], jnp.where(large, 0, counts), chance, dtype=mean.dtype))
