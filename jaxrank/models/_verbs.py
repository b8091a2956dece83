"""The checks and broadcasting around `log_prob` and `sample`, for models written for one set of parameters."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrank._core import inputs
from jaxrank._core.batching import flat_parameters, per_parameter
from jaxrank._core.checks import Cause, bad_ranks, mark, must, not_permutation, report, spoil, valid_ranks
from jaxrank._core.counting import sort_keys
from jaxrank._core.fingerprint import are_permutations
from jaxrank._core.inputs import ArrayLike, Data
from jaxrank.models._kinds import Known, known_kind


@dataclasses.dataclass(frozen=True)
class Parameter:
    """Real numbers with `ndim` axes of their own, each of which `holds`, on the host or the device."""

    name: str
    ndim: int
    holds: Callable[[Any], Any]
    requirement: str

    def convert(self, value: ArrayLike) -> Data:
        return inputs.as_array(value, self.name, ndim=self.ndim)

    def prepare(self, value: Array, dtype: jnp.dtype) -> tuple[Array, Array]:
        """A value that is safe to compute with, and whether it was valid."""
        value = value.astype(dtype)
        return value, jnp.all(self.holds(value), axis=range(-self.ndim, 0))

    def cause(self, value: ArrayLike) -> Cause:
        return must(value, self.name, self.holds, self.requirement)


class _Center(Parameter):
    def convert(self, value: ArrayLike) -> Data:
        return inputs.as_indices(value, self.name)

    def prepare(self, value: Array, dtype: jnp.dtype) -> tuple[Array, Array]:
        center = inputs.to_int32(value)
        return jnp.clip(center, 0, center.shape[-1] - 1), self.holds(center)

    def cause(self, value: ArrayLike) -> Cause:
        return not_permutation(value, self.name)


class _Scores(Parameter):
    def convert(self, value: ArrayLike) -> Data:
        return inputs.as_scores(value)


CENTER = _Center("center", 1, are_permutations, "a permutation")
SCORES = _Scores("scores", 1, lambda x: abs(x) < math.inf, "finite")


@dataclasses.dataclass(frozen=True)
class Verbs:
    parameters: tuple[Parameter, ...]
    num_items: Callable[..., int]
    """From the shapes of the parameters' own axes. It raises if they do not agree or pass a limit."""

    of_rows: Callable[..., tuple[Array, Array]]
    """`(known, keys[n, m], *params)` gives the log-probabilities, and whether each row is within the limits."""

    draw: Callable[..., Array]
    """`(key, n, *params)` gives `[n, m]` ranks."""

    limit: str = ""
    """The message for a row that is not."""

    def log_prob(self, ranks: ArrayLike, where: ArrayLike | None, *params: ArrayLike) -> Array:
        keys, mask = inputs.as_keys(ranks, "ranks"), inputs.as_mask(where)
        *rows, width = inputs.common_shape(mask, ranks=keys)
        arrays, size = self._convert(params, ranks=tuple(rows))
        if width != size:
            raise ValueError(f"the numbers of items differ: ranks has {width}, but the parameters are for {size}.")
        result = _log_prob(self, known_kind(keys, mask), keys, mask, *arrays)
        return report(result, bad_ranks(ranks, where), *self._causes(params), lambda: self.limit)

    def sample(self, key: Array, shape: tuple[int, ...], *params: ArrayLike) -> Array:
        return report(_sample(self, inputs.as_shape(shape), key, *self._convert(params)[0]), *self._causes(params))

    def _convert(self, params: tuple[ArrayLike, ...], **batches: tuple[int, ...]) -> tuple[list[Data], int]:
        arrays = [parameter.convert(value) for parameter, value in zip(self.parameters, params, strict=True)]
        own = []
        for parameter, array in zip(self.parameters, arrays, strict=True):
            batches[parameter.name] = array.shape[: array.ndim - parameter.ndim]
            own.append(array.shape[array.ndim - parameter.ndim :])
        size = self.num_items(*own)
        inputs.broadcast_shape(**{f"the batch of {name}": shape for name, shape in batches.items()})
        return arrays, size

    def _causes(self, params: tuple[ArrayLike, ...]) -> list[Cause]:
        return [parameter.cause(value) for parameter, value in zip(self.parameters, params, strict=True)]

    def _prepare(self, params: tuple[Array, ...]) -> tuple[tuple[Array, ...], list[int], Array]:
        pairs = list(zip(self.parameters, params, strict=True))
        dtype = inputs.float_dtype(*(value for parameter, value in pairs if parameter is not CENTER))
        arrays, valid = zip(*(parameter.prepare(value, dtype) for parameter, value in pairs), strict=True)
        return arrays, [parameter.ndim for parameter in self.parameters], functools.reduce(jnp.logical_and, valid)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _log_prob(verbs: Verbs, known: Known, ranks: Array, where: Array | None, *params: Array) -> tuple[Array, Array]:
    params, ndims, ok = verbs._prepare(params)
    value, covered = per_parameter(functools.partial(verbs.of_rows, known), sort_keys(ranks, where), params, ndims)
    return mark(value, ok & covered & valid_ranks(ranks, where))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sample(verbs: Verbs, shape: tuple[int, ...], key: Array, *params: Array) -> tuple[Array, Array]:
    params, ndims, ok = verbs._prepare(jax.lax.stop_gradient(params))
    batch, flat = flat_parameters(params, ndims)
    if batch:
        keys = jax.random.split(key, math.prod(batch))
        ranks = jax.vmap(lambda key, *one: verbs.draw(key, math.prod(shape), *one), out_axes=1)(keys, *flat)
    else:
        ranks = verbs.draw(key, math.prod(shape), *params)
    ranks = ranks.reshape((*shape, *batch, ranks.shape[-1]))
    return spoil(ranks, jnp.broadcast_to(ok, ranks.shape[:-1])), ok.all()
