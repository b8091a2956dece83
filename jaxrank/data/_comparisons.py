"""The container for a sample of paired comparisons."""

import functools
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from jaxrank._core import inputs
from jaxrank._core.checks import (
    Cause,
    bad_amounts,
    first_row,
    mark,
    must,
    not_finite,
    on_host,
    report,
    valid_amounts,
)
from jaxrank._core.columns import Split
from jaxrank._core.inputs import ArrayLike, Data
from jaxrank.data._ids import as_names, catalog_size
from jaxrank.data._sample import Sample


class Comparisons(Sample):
    """A sample of `n` comparisons between two items each. Leading axes hold separate samples.

    Args:
        first, second: `[n]` item ids from 0.
        outcome: 1 if `first` won, 0.5 for a draw, and 0 if `second` won.
        num_items: Inferred from concrete ids unless given.
        weights: `[n]`. A row counts as this many repeated rows.
        covariates: `[n, d]` values that favor `first`, such as 1 where it is at home, -1 where `second` is,
            and 0 on neutral ground. They are never centered. An `[n]` array is one covariate.
        names: One per item, for summaries and errors.

    Bad values raise if they are concrete. Under tracing, the row's weight becomes NaN.

    Example:
        >>> Comparisons([0, 1, 2], [1, 2, 0], [1, 0.5, 0], names=["Ajax", "PSV", "AZ"]).num_items
        3
    """

    first: Int32[Array, "*batch n"]
    second: Int32[Array, "*batch n"]
    outcome: Float[Array, "*batch n"]
    weights: Float[Array, "*batch n"]
    covariates: Float[Array, "*batch n d"] | None
    remainders: Float[Array, "*batch n d"] | None
    """What rounding took from the covariates, if anything."""

    num_items: int = eqx.field(static=True)
    names: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        first: ArrayLike,
        second: ArrayLike,
        outcome: ArrayLike,
        *,
        num_items: int | None = None,
        weights: ArrayLike | None = None,
        covariates: ArrayLike | None = None,
        names: Iterable[object] | None = None,
    ) -> None:
        left, right = _as_ids(first, "first"), _as_ids(second, "second")
        results = _as_outcomes(outcome)
        counts = None if weights is None else inputs.as_array(weights, "weights")
        values = None if covariates is None else inputs.as_array(covariates, "covariates", ndim=1)
        if values is not None and values.ndim == 1:
            values = values[:, None]
        shapes = {"first": left.shape, "second": right.shape, "outcome": results.shape}
        shapes |= {} if counts is None else {"weights": counts.shape}
        shapes |= {} if values is None else {"each covariate": values.shape[:-1]}
        if len({shape[-1] for shape in shapes.values() if shape}) != 1:
            described = ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
            raise ValueError(f"every array needs one value for each comparison, but {described}.")
        shape = inputs.broadcast_shape(**shapes)
        self.names = as_names(names)
        self.num_items = catalog_size(_extremes(left, right, num_items, self.names), _IDS, None, num_items, self.names)
        self._check_names()
        split = None if values is None or values.shape[-1] == 0 else Split.on_host(values)
        self.first, self.second, self.outcome, self.weights, self.covariates, self.remainders = report(
            _assemble(self.num_items, shape, left, right, results, counts, split),
            _bad_pairs(first, second, self.num_items),
            must(outcome, "outcome", _valid_outcomes, "1 (first won), 0.5 (a draw) or 0 (second won)"),
            bad_amounts(weights, "weights"),
            not_finite(covariates, "covariates"),
        )

    @property
    def num_covariates(self) -> int:
        return 0 if self.covariates is None else self.covariates.shape[-1]


_IDS = "first or second"


def as_comparisons(data: Comparisons) -> Comparisons:
    if not isinstance(data, Comparisons):
        raise TypeError(f"expected Comparisons(first, second, outcome), but got a {type(data).__name__}.")
    return data


def _as_ids(value: ArrayLike, name: str) -> Data:
    array = inputs.as_array(value, name)
    if array.size == 0:
        raise ValueError(f"the sample holds no comparisons: {name} has shape {array.shape}.")
    return inputs.as_indices(array, name) if array.ndim else inputs.as_indices(array[None], name)[0, ...]


def _as_outcomes(value: ArrayLike) -> Data:
    """Outcomes of which no bad one wraps or rounds into a good one."""
    array = inputs.as_array(value, "outcome")
    if not inputs.would_round(array):
        return array
    with np.errstate(over="ignore"):
        narrow = np.array(array, np.float32)
    np.copyto(narrow, np.nan, where=narrow != array)
    return narrow


def _extremes(first: Data, second: Data, num_items: int | None, names: tuple[str, ...] | None) -> Data:
    """As much of the ids as `catalog_size` reads."""
    if num_items is not None or names is not None or inputs.is_traced(first):
        return first
    if inputs.is_traced(second):
        return second
    return np.array([end.reduce(np.asarray(ids), None) for ids in (first, second) for end in (np.fmin, np.fmax)])


def _valid_outcomes(outcome: Any) -> Any:
    return (outcome == 0) | (outcome == 0.5) | (outcome == 1)


def _bad_pairs(first: ArrayLike, second: ArrayLike, num_items: int) -> Cause:
    def cause() -> str | None:
        ids = np.stack(np.broadcast_arrays(on_host(first), on_host(second)))
        requirement = f"an item id in 0..{num_items - 1}"
        if ids.min() > 0 and ids.max() == num_items:
            requirement += " (it looks 1-based: subtract 1)"
        for side, name in zip(ids, ("first", "second"), strict=True):
            if found := must(side, name, lambda x: (x >= 0) & (x < num_items) & (x == np.floor(x)), requirement)():
                return found
        if not (same := ids[0] == ids[1]).any():
            return None
        index, label = first_row(same, "the comparisons")
        return f"{label} sets item {ids[0][index]} against itself."

    return cause


@functools.partial(jax.jit, static_argnums=(0, 1))
def _assemble(
    num_items: int,
    shape: tuple[int, ...],
    first: Array,
    second: Array,
    outcome: Array,
    weights: Array | None,
    covariates: tuple[Array, Array | None] | None,
) -> tuple[tuple, Array]:
    """Give every array the full shape, and spoil the weights of bad rows."""
    first, second = inputs.to_int32(first), inputs.to_int32(second)
    outcome = jax.lax.stop_gradient(outcome).astype(inputs.float_dtype())
    weights = jnp.ones((), outcome.dtype) if weights is None else weights.astype(outcome.dtype)
    ok = (jnp.minimum(first, second) >= 0) & (jnp.maximum(first, second) < num_items) & (first != second)
    ok &= _valid_outcomes(outcome) & valid_amounts(weights)
    columns: tuple = (None, None)
    if covariates is not None:
        split = Split.of(*covariates)
        ok &= jnp.isfinite(split.high).all(-1)
        columns = jax.tree.map(lambda x: jnp.broadcast_to(x, (*shape, x.shape[-1])), split)
    weights, all_ok = mark(weights, jnp.broadcast_to(ok, shape))
    rows = jnp.clip(first, 0, num_items - 1), jnp.clip(second, 0, num_items - 1), outcome
    return (*(jnp.broadcast_to(x, shape) for x in rows), weights, *columns), all_ok
