"""How each metric is computed, and its largest value."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import rowwise
from jaxrank._core.checks import Cause, must
from jaxrank._core.cycles import count_cycles
from jaxrank._core.fingerprint import are_permutations, expected_fingerprint, fingerprints
from jaxrank._core.indexing import scatter
from jaxrank._core.inputs import ArrayLike, Data, as_array, check_option, float_dtype
from jaxrank._core.inversions import count_inversions
from jaxrank._core.subsequence import longest_increasing
from jaxrank._core.sums import Combine, reduce_together


class Itemwise(NamedTuple):
    """A metric that combines one term per item, a function of the item's change of position."""

    term: Callable[[Array], Array]
    combine: Combine = lax.add
    finish: Callable[[Array], Array] = lambda total: total


ITEMWISE = {
    "footrule": Itemwise(jnp.abs),
    "spearman": Itemwise(jnp.square),
    "euclidean": Itemwise(jnp.square, finish=jnp.sqrt),
    "chebyshev": Itemwise(jnp.abs, lax.max),
    "hamming": Itemwise(lambda move: (move != 0).astype(move.dtype)),
}

# Edit distances, as functions of the second ranking's positions listed in the first one's order.
_EDITS: dict[str, Callable[[Array], Array]] = {
    "kendall": count_inversions,
    "cayley": lambda x: x.shape[1] - count_cycles(x),
    "ulam": lambda x: x.shape[1] - longest_increasing(x),
}

_LARGEST: dict[str, Callable[[int], float]] = {
    "kendall": lambda m: m * (m - 1) // 2,
    "footrule": lambda m: m * m // 2,
    "spearman": lambda m: (m**3 - m) // 3,
    "euclidean": lambda m: math.sqrt((m**3 - m) // 3),
    "chebyshev": lambda m: m - 1,
    "hamming": lambda m: m,
    "cayley": lambda m: m - 1,
    "ulam": lambda m: m - 1,
}

_SPECIAL_POWERS = {1: "footrule", 2: "euclidean", math.inf: "chebyshev"}


def resolve(metric: str, p: ArrayLike | None) -> tuple[str, Data | None]:
    """Check the options, and replace Minkowski's metric by a named one where `p` allows."""
    check_option(metric, "metric", [*_LARGEST, "minkowski"])
    if (metric == "minkowski") != (p is not None):
        raise ValueError('metric="minkowski" needs p, and no other metric takes it.')
    if p is None:
        return metric, None
    if isinstance(p, int | float) and p in _SPECIAL_POWERS:
        return _SPECIAL_POWERS[p], None
    power = as_array(p, "p")
    if power.ndim:
        raise ValueError(f"p must be one number, but has shape {power.shape}.")
    return metric, power


def bad_power(p: ArrayLike | None) -> Cause:
    return must(p, "p", lambda power: power >= 1, "at least 1")


def measure(metric: str, a: Array, b: Array, p: Array | None) -> tuple[Array, Array]:
    """The distances between int32 rows that broadcast, and whether the input of each was valid."""
    if metric in ITEMWISE:
        return _itemwise(ITEMWISE[metric], a, b)
    if metric in _EDITS:
        return rowwise(lambda a, b: _edit(_EDITS[metric], a, b))(a, b)
    assert p is not None
    return _norm(a - b, p), are_permutations(a) & are_permutations(b) & (p >= 1)


def normalized(metric: str, distance: Array, num_items: int, p: Array | None) -> Array:
    if num_items == 1:
        return distance
    if p is not None:
        return distance / _norm(2 * jnp.arange(num_items) - (num_items - 1), p)
    # Rounding must not carry a long sum past its maximum, nor a product with 1/maximum short of it.
    largest = float(_LARGEST[metric](num_items))
    return jnp.where(distance >= largest, 1, distance / largest)


def _itemwise(metric: Itemwise, a: Array, b: Array) -> tuple[Array, Array]:
    size = a.shape[-1]
    # Integers vectorize best; floats take over before a sum of squares could overflow.
    moves = a - b if size**3 // 3 < 2**31 else (a - b).astype(float_dtype())
    total, *prints = reduce_together(
        [metric.term(moves), fingerprints(a), fingerprints(b)], [metric.combine, lax.add, lax.add]
    )
    expected = expected_fingerprint(size)
    return metric.finish(total.astype(float_dtype())), (prints[0] == expected) & (prints[1] == expected)


def _edit(count: Callable[[Array], Array], a: Array, b: Array) -> tuple[Array, Array]:
    size = a.shape[1]
    dtype = jnp.int8 if size <= 2**7 else jnp.int16 if size <= 2**15 else jnp.int32
    # If either row is not a permutation, a -1 or a repeat is left, so one test covers both.
    in_range = (a >= 0) & (a < size) & (b >= 0) & (b < size)
    relative = scatter(jnp.where(in_range, b, -1).astype(dtype), jnp.clip(a, 0, size - 1), fill=-1)
    return count(jnp.maximum(relative, 0)).astype(float_dtype()), are_permutations(relative)


def _norm(moves: Array, p: Array) -> Array:
    """The p-norm, scaled by the largest move so that no power overflows."""
    moves = jnp.abs(moves).astype(float_dtype())
    largest = moves.max(-1)
    shares = jnp.where(moves == largest[..., None], 1, moves / jnp.maximum(largest, 1)[..., None])
    return largest * jnp.sum(shares**p, axis=-1) ** (1 / p)
