"""The uniform model, under which all `m!` rankings are equally likely: the usual null hypothesis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxrank._core import inputs
from jaxrank._core.checks import bad_ranks, mark, report, spoil, valid_ranks
from jaxrank._core.counting import is_observed, places, sort_keys
from jaxrank._core.inputs import ArrayLike
from jaxrank.data._rankings import Rankings, as_rankings
from jaxrank.inference._fit import Fit, status_of
from jaxrank.inference._summary import Table
from jaxrank.models import mallows
from jaxrank.models._rows import log_prob_of_rows
from jaxrank.models.mallows._kendall import left_in_group

__all__ = ["Params", "fit", "log_prob", "sample"]


class Params(NamedTuple):
    num_items: Int32[Array, "*batch"]


def log_prob(
    ranks: ArrayLike, num_items: int | None = None, *, where: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """The log of the share of all rankings that complete this one. `num_items`, if given, is only checked.

    Example:
        >>> round(float(jnp.exp(log_prob([0, 1, 1, 1]))), 4)
        0.25
    """
    keys, mask = inputs.as_keys(ranks, "ranks"), inputs.as_mask(where)
    width = inputs.common_shape(mask, ranks=keys)[-1]
    result = _log_prob(keys, mask, inputs.as_array(width if num_items is None else num_items, "num_items"))
    return report(result, bad_ranks(ranks, where), lambda: f"num_items is {num_items}, but ranks has {width} items.")


def sample(key: PRNGKeyArray, num_items: int, *, shape: tuple[int, ...] = ()) -> Int32[Array, "*shape m"]:
    """Draw rank vectors of shape `[*shape, num_items]`."""
    return mallows.sample(key, jnp.arange(inputs.as_size(num_items, "num_items")), 0.0, shape=shape)


def fit(data: Rankings | ArrayLike) -> Fit[Params]:
    """There is nothing to estimate; the result has the log-likelihood, for AIC or `likelihood_ratio_test`."""
    return _fit(as_rankings(data))._or_raise(lambda fit: str(fit.data.why_unusable()))


class UniformFit(Fit[Params]):
    data: Rankings

    @property
    def num_params(self) -> int:
        return 0

    @property
    def covariance(self) -> Array:
        return jnp.zeros_like(self.log_likelihood, shape=(*self.status.shape, 0, 0))

    def log_prob(self, data: Rankings | ArrayLike) -> Array:
        def of_rows(ranks: Array, num_items: int, where: Array | None = None, items: Array | None = None) -> Array:
            return log_prob(ranks, num_items if items is None else None, where=where)

        return log_prob_of_rows(of_rows, self.params, self.data, data)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Array:
        return sample(key, self.data.num_items, shape=(*inputs.as_shape(shape), *self.status.shape))

    def _describe(self) -> Table:
        return f"Uniform over the rankings of {self.data.num_items} items", [], []


@jax.jit
def _log_prob(ranks: Array, where: Array | None, num_items: Array) -> tuple[Array, Array]:
    keys = sort_keys(ranks, where)
    place = places(keys)
    # Place by place, the chance that the next observed item is from the right tie group.
    chances = left_in_group(keys, place).astype(inputs.float_dtype()) / (keys.shape[-1] - place)
    value = jnp.where(is_observed(keys), jnp.log(chances), 0).sum(-1)
    return mark(*jnp.broadcast_arrays(value, valid_ranks(ranks, where) & (num_items == keys.shape[-1])))


@jax.jit
def _fit(data: Rankings) -> UniformFit:
    ok = data.is_usable()
    value = spoil(jnp.sum(data.weights * log_prob(data.ranks, where=data.where), axis=-1), ok)
    size = spoil(jnp.full(ok.shape, data.num_items, jnp.int32), ok)
    return UniformFit(Params(size), value, status_of(ok), jnp.zeros_like(size), data.weights.sum(-1), data)
