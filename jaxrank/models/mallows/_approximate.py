"""Draws and normalizers past the exact limits."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxrank._core import inputs, threefry
from jaxrank._core.batching import in_chunks
from jaxrank._core.checks import report, spoil
from jaxrank._core.inputs import ArrayLike
from jaxrank.models.mallows import _growth, _sequential, _swaps
from jaxrank.models.mallows._distribution import bad_concentration, log_normalizer, sample, sample_by
from jaxrank.models.mallows._metrics import METRICS
from jaxrank.models.mallows._mixtures import mixture
from jaxrank.models.mallows._sums import finite

# Here the exact answer costs less than one sweep of a chain.
_CLOSED_FORMS = ("kendall", "hamming", "cayley")


class NormalizerEstimate(NamedTuple):
    """An estimate of `log Z`, and its standard error."""

    estimate: Float[Array, "*batch"]
    standard_error: Float[Array, "*batch"]


def sample_mcmc(
    key: PRNGKeyArray,
    center: ArrayLike,
    concentration: ArrayLike,
    *,
    shape: tuple[int, ...] = (),
    metric: str = "kendall",
    num_steps: int | None = None,
) -> Int32[Array, "*shape m"]:
    """Approximate draws of shape `[*shape, *batch, m]` for any number of items, each the end of its own Markov chain.

    Args:
        key, center, concentration, shape: As in `sample`.
        metric: Under `"kendall"`, `"hamming"` and `"cayley"` no chain is needed, and the draws are exact.
        num_steps: The length of each chain. Under `"ulam"` a step proposes a new Young shape, and the default is 64.
            Otherwise it proposes m / 2 swaps, and the default grows as `log² m`: it is 920 at m = 50.

    Example:
        >>> sample_mcmc(jax.random.key(0), jnp.arange(30), 0.1, shape=(5,), metric="spearman").shape
        (5, 30)
    """
    inputs.check_option(metric, "metric", METRICS)
    steps = None if num_steps is None else inputs.as_size(num_steps, "num_steps")
    if metric in _CLOSED_FORMS:
        return sample(key, center, concentration, shape=shape, metric=metric)
    cells = inputs.as_indices(center, "center").shape[-1] ** 2
    return sample_by(_chains(metric, steps), cells, key, center, concentration, shape)


def estimate_log_normalizer(
    key: PRNGKeyArray, concentration: ArrayLike, num_items: int, *, metric: str = "kendall", num_samples: int = 8192
) -> NormalizerEstimate:
    """Estimate `log Z` for any number of items, by sequential importance sampling.

    The first two derivatives of the estimate are the same draws' estimates of those of `log Z`. Under `"kendall"`,
    `"hamming"` and `"cayley"` the result is exact, with a standard error of 0.

    Example:
        >>> estimate, error = estimate_log_normalizer(jax.random.key(0), 0.1, 30, metric="footrule")
        >>> bool(abs(estimate - log_normalizer(0.1, 30, metric="footrule")) < 4 * error < 0.02)
        True
    """
    inputs.check_option(metric, "metric", METRICS)
    sizes = inputs.as_size(num_items, "num_items"), inputs.as_size(num_samples, "num_samples", least=2)
    if metric in _CLOSED_FORMS:
        value = log_normalizer(concentration, num_items, metric=metric)
        return NormalizerEstimate(value, 0 * value)
    result = _estimate(metric, *sizes, key, inputs.as_array(concentration, "concentration"))
    return report(result, bad_concentration(concentration))


@functools.cache
def _chains(metric: str, num_steps: int | None) -> Callable[..., Array]:
    """Cached, as the function is a static argument."""

    def draw(key: Array, concentration: Array, num_rows: int, size: int) -> Array:
        if metric == "ulam":
            return _growth.sample(concentration, key, num_rows, size, num_steps or _growth.DEFAULT_STEPS)
        parts = mixture(metric, concentration, size)
        return _swaps.sample(parts, key, num_rows, size, num_steps or _swaps.default_steps(size))

    return draw


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _estimate(
    metric: str, size: int, num_samples: int, key: Array, concentration: Array
) -> tuple[NormalizerEstimate, Array]:
    def of_one(concentration: Array) -> NormalizerEstimate:
        fixed = lax.stop_gradient(concentration)
        if metric == "ulam":
            log_weights, distances = (x[None] for x in _growth.weighted_draws(fixed, key, num_samples, size))
            strata = jnp.zeros(1, jnp.int32)
        else:
            parts, seed = mixture(metric, fixed, size), threefry.as_seeds(key)
            log_weights, distances, strata = _sequential.weighted_draws(parts, seed, num_samples, size)
        return _stratified(log_weights, distances, strata, concentration - fixed)

    concentration = concentration.astype(inputs.float_dtype(concentration))
    ok = concentration >= 0
    results = in_chunks(jax.vmap(of_one), size**2 + num_samples)(finite(concentration).ravel())
    return NormalizerEstimate(*(spoil(x.reshape(ok.shape), ok) for x in results)), ok.all()


def _stratified(log_weights: Array, distances: Array, strata: Array, change: Array) -> NormalizerEstimate:
    """The sum of the strata's mean weights, from rows of draws. `change` is 0, and carries the derivatives."""
    top, zeros = log_weights.max(), jnp.zeros(len(strata), log_weights.dtype)
    counts = zeros.at[strata].add(log_weights.shape[1])[strata, None]
    shares = jnp.exp(log_weights - top) / counts
    total = shares.sum()
    means = zeros.at[strata].add(shares.sum(1))[strata, None] / counts
    variance = jnp.sum((shares - means) ** 2 * counts / (counts - 1))
    mean = jnp.sum(shares * distances) / total
    reweighted = jnp.sum(shares * jnp.exp(-change * (distances - mean)))
    # Where the weights are all but equal, what is left is the rounding of their logs.
    rounding = 4 * jnp.finfo(top.dtype).eps * jnp.maximum(jnp.abs(top), 1)
    return NormalizerEstimate(
        top - change * mean + jnp.log(reweighted), jnp.hypot(jnp.sqrt(variance) / total, rounding)
    )
