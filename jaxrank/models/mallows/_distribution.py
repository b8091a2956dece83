"""Mallows probabilities and draws."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxrank._core import inputs
from jaxrank._core.batching import anywhere
from jaxrank._core.checks import Cause, bad_ranks, mark, must, not_permutation, report, spoil, valid_ranks
from jaxrank._core.counting import sort_keys
from jaxrank._core.fingerprint import are_permutations
from jaxrank._core.inputs import ArrayLike
from jaxrank.distances._metrics import measure
from jaxrank.models._stagewise import MAX_INCOMPLETE_ITEMS
from jaxrank.models.mallows import _kendall

METRICS = ("kendall",)


class Params(NamedTuple):
    center: Int32[Array, "*batch m"]
    concentration: Float[Array, "*batch"]


def log_normalizer(concentration: ArrayLike, num_items: int, *, metric: str = "kendall") -> Float[Array, "*batch"]:
    """`log Z`, from `log m!` at concentration 0 down to 0. Its derivative is minus the mean distance.

    Example:
        >>> round(float(log_normalizer(1.0, 4)), 4)
        1.1611
    """
    inputs.check_option(metric, "metric", METRICS)
    result = _log_normalizer(inputs.as_size(num_items, "num_items"), inputs.as_array(concentration, "concentration"))
    return report(result, _bad_concentration(concentration))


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
        where: False for items that were not observed. Such rows take `2^m` steps, and need `m <= 16`.
        metric: The distance.

    Example:
        >>> round(float(log_prob([1, 0, 2, 3], [0, 1, 2, 3], 1.0)), 4)
        -2.1611
    """
    inputs.check_option(metric, "metric", METRICS)
    keys, mask, mode = (inputs.as_keys(ranks, "ranks"), inputs.as_mask(where), inputs.as_indices(center, "center"))
    size = inputs.common_shape(mask, ranks=keys, center=mode)[-1]
    limit = f"all true beyond {MAX_INCOMPLETE_ITEMS} items, as missing items need a sum over 2^m subsets"
    return report(
        _log_prob(keys, mode, inputs.as_array(concentration, "concentration"), mask),
        bad_ranks(ranks, where),
        not_permutation(center, "center"),
        _bad_concentration(concentration),
        must(where, "where", lambda x: x | (size <= MAX_INCOMPLETE_ITEMS), f"{limit} (Plackett-Luce has no limit)"),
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
    inputs.check_option(metric, "metric", METRICS)
    params = inputs.as_indices(center, "center"), inputs.as_array(concentration, "concentration")
    result = _sample(inputs.as_shape(shape), key, *params)
    return report(result, not_permutation(center, "center"), _bad_concentration(concentration))


def _bad_concentration(concentration: ArrayLike) -> Cause:
    return must(concentration, "concentration", lambda x: x >= 0, "0 or more")


def _prepared(center: Array, concentration: Array) -> tuple[Array, Array, Array]:
    """Parameters that are safe to compute with, and whether they were valid."""
    inputs.broadcast_shape(center=center.shape[:-1], concentration=concentration.shape)
    center, concentration = inputs.to_int32(center), concentration.astype(inputs.float_dtype(concentration))
    return (jnp.clip(center, 0, center.shape[-1] - 1), concentration, are_permutations(center) & (concentration >= 0))


@functools.partial(jax.jit, static_argnums=0)
def _log_normalizer(num_items: int, concentration: Array) -> tuple[Array, Array]:
    concentration = concentration.astype(inputs.float_dtype(concentration))
    return mark(_kendall.log_normalizer(concentration, num_items), concentration >= 0)


@jax.jit
def _log_prob(ranks: Array, center: Array, concentration: Array, where: Array | None) -> tuple[Array, Array]:
    center, concentration, ok = _prepared(center, concentration)
    size = center.shape[-1]
    shape = inputs.common_shape(where, ranks=ranks, center=center)
    batch = inputs.broadcast_shape(ranks=shape[:-1], concentration=concentration.shape)
    ok &= valid_ranks(ranks, where)
    distance, plain = measure("kendall", inputs.to_int32(ranks), center, None)

    def by(function: Callable[..., Array]) -> Callable[[], Array]:
        return lambda: jnp.broadcast_to(function(sort_keys(ranks, where), center, concentration), batch)

    def without_ties() -> Array:
        weight = _kendall.log_weight(distance.astype(concentration.dtype), concentration)
        return jnp.broadcast_to(weight - _kendall.log_normalizer(concentration, size), batch)

    paths, path = [without_ties, by(_kendall.log_prob_with_ties)], anywhere(~plain).astype(jnp.int32)
    if where is not None and size <= MAX_INCOMPLETE_ITEMS:
        paths, path = [*paths, by(_kendall.log_prob_with_gaps)], jnp.where(anywhere(~where), 2, path)
    elif where is not None:
        ok &= jnp.all(jnp.broadcast_to(where, shape), axis=-1)
    return mark(lax.switch(path, paths), jnp.broadcast_to(ok, batch))


@functools.partial(jax.jit, static_argnums=0)
def _sample(shape: tuple[int, ...], key: Array, center: Array, concentration: Array) -> tuple[Array, Array]:
    center, concentration, ok = _prepared(center, concentration)
    draws = _kendall.sample(key, concentration, (*shape, *ok.shape, center.shape[-1]))
    ranks = jnp.vectorize(functools.partial(jnp.take, mode="clip"), signature="(m),(m)->(m)")(draws, center)
    return spoil(ranks, jnp.broadcast_to(ok, ranks.shape[:-1])), ok.all()
