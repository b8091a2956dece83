"""Mallows probabilities and draws."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxrank._core import inputs
from jaxrank._core.batching import in_chunks
from jaxrank._core.checks import Cause, bad_ranks, mark, must, not_permutation, report, spoil, valid_ranks
from jaxrank._core.fingerprint import are_permutations
from jaxrank._core.inputs import ArrayLike
from jaxrank._core.subsets import MAX_SUBSET_ITEMS
from jaxrank.models._kinds import Known
from jaxrank.models.mallows import _likelihood
from jaxrank.models.mallows._metrics import METRICS, check_metric


class Params(NamedTuple):
    center: Int32[Array, "*batch m"]
    concentration: Float[Array, "*batch"]


def log_normalizer(concentration: ArrayLike, num_items: int, *, metric: str = "kendall") -> Float[Array, "*batch"]:
    """`log Z`, from `log m!` at concentration 0 down to 0. Its derivative is minus the mean distance.

    It is exact for any m under `"kendall"`, `"footrule"`, `"hamming"` and `"cayley"`, up to 60 items under `"ulam"`,
    and up to 20 under `"spearman"`, `"euclidean"` and `"chebyshev"`. So are `log_prob` and `sample`.

    Example:
        >>> round(float(log_normalizer(1.0, 4)), 4)
        1.1611
    """
    check_metric(metric, size := inputs.as_size(num_items, "num_items"))
    result = _log_normalizer(metric, size, inputs.as_array(concentration, "concentration"))
    return report(result, bad_concentration(concentration))


def log_prob(
    ranks: ArrayLike,
    center: ArrayLike,
    concentration: ArrayLike,
    *,
    where: ArrayLike | None = None,
    metric: str = "kendall",
) -> Float[Array, "*batch"]:
    """The log-probability of a ranking; for an incomplete one, of all its completions together.

    Args:
        ranks: Lower is better, and equal values are ties. A top-k list has its other items tied last.
        center: The most likely ranking, a permutation of `0..m-1`.
        concentration: 0 gives the uniform distribution, and infinity the center alone.
        where: False for items that were not observed.
        metric: The name of a distance in `jaxrank.distances`. Rows with ties or missing items need `m <= 16` under
            the footrule and Spearman (top-k lists 20), and `m <= 8` under Euclidean, Chebyshev, Cayley and Ulam
            (Cayley's top-k lists have no limit). Under Kendall and Hamming only missing items need `m <= 16`.

    Example:
        >>> round(float(log_prob([1, 0, 2, 3], [0, 1, 2, 3], 1.0)), 4)
        -2.1611
    """
    keys, mask, mode = (inputs.as_keys(ranks, "ranks"), inputs.as_mask(where), inputs.as_indices(center, "center"))
    check_metric(metric, size := inputs.common_shape(mask, ranks=keys, center=mode)[-1])
    rate = inputs.as_array(concentration, "concentration")
    known = _likelihood.known_rows(keys, mask)
    covered = known[0] <= _likelihood.highest_kind(metric, size)
    return report(
        _log_prob(metric, known, keys, mode, rate, mask) if covered else mark(jnp.zeros(()), jnp.array(False)),
        bad_ranks(ranks, where),
        not_permutation(center, "center"),
        bad_concentration(concentration),
        lambda: _likelihood.limit_message(metric, size),
    )


def sample(
    key: PRNGKeyArray,
    center: ArrayLike,
    concentration: ArrayLike,
    *,
    shape: tuple[int, ...] = (),
    metric: str = "kendall",
) -> Int32[Array, "*shape m"]:
    """Draw rank vectors of shape `[*shape, *batch, m]`, exactly.

    Example:
        >>> sample(jax.random.key(0), [2, 0, 1], 30.0, shape=(2,)).tolist()
        [[2, 0, 1], [2, 0, 1]]
    """
    check_metric(metric, size := inputs.as_indices(center, "center").shape[-1])
    cells = 2**size if METRICS[metric].max_items == MAX_SUBSET_ITEMS else size**2 if metric == "footrule" else 1
    return sample_by(METRICS[metric].sample, cells, key, center, concentration, shape)


def sample_by(
    draw: Callable[..., Array],
    cells: int,
    key: Array,
    center: ArrayLike,
    concentration: ArrayLike,
    shape: tuple[int, ...],
) -> Array:
    """Check and broadcast a `Metric.sample` whose tables take `cells` numbers for each concentration."""
    params = inputs.as_indices(center, "center"), inputs.as_array(concentration, "concentration")
    result = _sample(draw, cells, inputs.as_shape(shape), key, *params)
    return report(result, not_permutation(center, "center"), bad_concentration(concentration))


def bad_concentration(concentration: ArrayLike) -> Cause:
    return must(concentration, "concentration", lambda x: x >= 0, "0 or more")


def _prepared(center: Array, concentration: Array) -> tuple[Array, Array, Array]:
    """Parameters that are safe to compute with, and whether they were valid."""
    inputs.broadcast_shape(center=center.shape[:-1], concentration=concentration.shape)
    center, concentration = inputs.to_int32(center), concentration.astype(inputs.float_dtype(concentration))
    return (jnp.clip(center, 0, center.shape[-1] - 1), concentration, are_permutations(center) & (concentration >= 0))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _log_normalizer(metric: str, num_items: int, concentration: Array) -> tuple[Array, Array]:
    concentration = concentration.astype(inputs.float_dtype(concentration))
    return mark(METRICS[metric].log_normalizer(concentration, num_items), concentration >= 0)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _log_prob(
    metric: str, known: Known, ranks: Array, center: Array, concentration: Array, where: Array | None
) -> tuple[Array, Array]:
    center, concentration, ok = _prepared(center, concentration)
    shape = inputs.common_shape(where, ranks=ranks, center=center)
    inputs.broadcast_shape(ranks=shape[:-1], concentration=concentration.shape)
    value, covered = _likelihood.log_prob(metric, known, ranks, where, center, concentration)
    return mark(value, ok & covered & (known[1] == _likelihood.PLAIN or valid_ranks(ranks, where)))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _sample(
    draw: Callable[..., Array], cells: int, shape: tuple[int, ...], key: Array, center: Array, concentration: Array
) -> tuple[Array, Array]:
    center, concentration, ok = _prepared(center, lax.stop_gradient(concentration))
    size, batch, rates = center.shape[-1], (*shape, *ok.shape), jnp.where(concentration >= 0, concentration, 0)
    if size == 1 or 0 in batch:
        draws = jnp.zeros((*batch, size), jnp.int32)
    elif rates.size == 1:
        draws = draw(key, rates.reshape(()), math.prod(batch), size)
    else:
        each = in_chunks(jax.vmap(lambda key, rate: draw(key, rate, math.prod(shape), size)), cells)
        draws = each(jax.random.split(key, ok.size), jnp.broadcast_to(rates, ok.shape).ravel()).swapaxes(0, 1)
    take = jnp.vectorize(functools.partial(jnp.take, mode="clip"), signature="(m),(m)->(m)")
    return spoil(take(draws.reshape(*batch, size), center), jnp.broadcast_to(ok, batch)), ok.all()
